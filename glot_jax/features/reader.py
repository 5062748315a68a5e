"""What to take from a backbone, and how it is to read the texts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import jax

from glot_jax.arach.plugins import Plugin, attention_strategy, strategy_digest
from glot_jax.backbones.windows import Windows
from glot_jax.data.texts import Text
from glot_jax.errors import GlotError
from glot_jax.features.backbone import Backbone
from glot_jax.features.passes import ForwardPass
from glot_jax.features.store import MEANS
from glot_jax.features.tokenizer import Tokenizer
from glot_jax.features.tokenizing import Tokenized, prompted_frame, tokenize_whole

# Windows share a quarter of their tokens, so that each token has context at the price of a third more work.
_OVERLAP_SHARE = 0.25


@dataclass(frozen=True)
class Reader:
    """Where there are several layers, a token's states are joined end to end."""

    backbone: Backbone
    layers: tuple[int, ...]
    # Of a text; or, with `reads_whole`, of a window.
    max_length: int
    # Whether to take the mean of every layer as well.
    means: bool = False
    prompt: str = ""
    lower_case: bool = False
    reads_whole: bool = False
    plugin: Plugin | None = None
    # Models saved in format 2 read a long pair as if it were one text, and counted a prompt before lower-casing it.
    format_2_windows: bool = False

    def tokenize(self, texts: Sequence[Text]) -> Tokenized:
        backbone = self.backbone
        if not self.reads_whole:
            return backbone.token_sequences(texts, self.max_length, self.prompt, self.lower_case)
        settings = (self.max_length, self.prompt, backbone.pair_separator, not self.format_2_windows)
        return tokenize_whole(self._tokenizer, backbone.config, texts, *settings)

    @property
    def is_live(self) -> bool:
        """It takes no states at all, since training computes them from the token ids."""
        return not self.stored

    @property
    def stored(self) -> list[int | str]:
        return [*self.layers, MEANS] if self.means else [*self.layers]

    @cached_property
    def windows(self) -> Windows | None:
        if not self.reads_whole:
            return None
        tokenizer = self.backbone.plain_tokenizer if self.format_2_windows else self._tokenizer
        frame = prompted_frame(tokenizer, self.prompt)
        body = self.max_length - frame.size
        if body < 1:
            raise GlotError(f"the prompt leaves no room in a window of {self.max_length} tokens; raise max_length")
        pair = prompted_frame(tokenizer, self.prompt, self.backbone.pair_separator)
        # With no room for a token of each text, a long pair is refused when it is tokenized.
        reads_pairs = self.max_length - pair.size >= 2 and not self.format_2_windows
        overlap, causal = int(_OVERLAP_SHARE * body), self.backbone.config.causal
        return Windows(self.max_length, overlap, frame.opening, frame.closing, causal, pair if reads_pairs else None)

    @cached_property
    def forward(self) -> ForwardPass:
        """With a plug-in, this loads the weights."""
        if self.plugin is None:
            return ForwardPass(windows=self.windows)
        with jax.core.eval_context():  # Its first use may be under a user's `jit`.
            strategy = attention_strategy(self.plugin, self.backbone.frozen_network)
        return ForwardPass(strategy, self.plugin.pooled_stream, self.windows)

    def store_salt(self, tokens: int, is_pair: bool = False) -> bytes:
        """All that the states of a text of this length depend on, besides its ids, its types and the backbone."""
        if tokens <= self.max_length or self.windows is None:
            return self._plugin_digest
        of_pair = repr(self.windows.pair) if is_pair and self.windows.pair else ""
        return self._plugin_digest + (repr(self.windows) + of_pair).encode()

    @property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = self.backbone.plain_tokenizer
        return tokenizer.lower_casing if self.lower_case else tokenizer

    @cached_property
    def _plugin_digest(self) -> bytes:
        if self.plugin is None:
            return b""
        digest = strategy_digest(self.forward.strategy, self.backbone.frozen_network)
        return hashlib.sha256(digest + repr(self.forward.stream).encode()).digest()

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
