"""How a backbone is to read texts; and a list of them, tokenized once, with their states in the store."""

import hashlib
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from glot_jax.arach.plugins import Plugin, attention_strategy, strategy_digest
from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.packing import round_up, tokens_per_call
from glot_jax.backbones.passes import ForwardPass, extract
from glot_jax.devices import is_ours, wait_for_hosts
from glot_jax.errors import GlotError
from glot_jax.progress import progress_bar
from glot_jax.states.store import KEY, MEANS, StateStore, StoreLabel, check_room
from glot_jax.text.inputs import Text
from glot_jax.text.reader import TextReader, TextSettings, TokenIds, Tokenized, warn_of_cut_texts
from glot_jax.text.windows import Windows


@dataclass(frozen=True)
class Reader(TextSettings):
    """How a backbone reads texts, and the states to take. Of several layers, a token's are joined end to end."""

    backbone: Backbone
    layers: tuple[int, ...]
    max_length: int
    # Whether to take the mean of every layer as well.
    means: bool = False
    plugin: Plugin | None = None
    # In place of the backbone's own.
    pair_separator: str | None = None

    @cached_property
    def text(self) -> TextReader:
        return self.backbone.text_reader(self.max_length, self.pair_separator, **self.text_settings)

    def tokenize(self, texts: Sequence[Text]) -> Tokenized:
        return self.text.tokenize(texts)

    @property
    def windows(self) -> Windows | None:
        return self.text.windows if self.reads_whole else None

    @property
    def is_live(self) -> bool:
        """It takes no states at all, since training computes them from the token ids."""
        return not self.stored

    @property
    def stored(self) -> list[int | str]:
        return [*self.layers, MEANS] if self.means else [*self.layers]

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

    @cached_property
    def _plugin_digest(self) -> bytes:
        if self.plugin is None:
            return b""
        digest = strategy_digest(self.forward.strategy, self.backbone.frozen_network)
        return hashlib.sha256(digest + repr(self.forward.stream).encode()).digest()

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


_TEXTS_PER_TOKENIZER_CALL = 512
# At least this much is packed together.
_TOKENS_PER_CHUNK, _CALLS_PER_CHUNK = 32768, 4

Entries = Int[np.ndarray, " entries"]


class Corpus:
    """Texts by their token ids, which decide their states together with the weights, dtype, layer and way of reading.

    Texts with the same ids, whatever the tokenizer, prompt or length limit that made them so, share one entry.

    Attributes:
        entries: Each text's entry.
        keys, lengths: Each entry's key in the store, and its number of tokens.
        tokens_computed: How many tokens `store` has sent through the backbone.
    """

    def __init__(self, reader: Reader, texts: Sequence[Text], progress: bool | None = None) -> None:
        self.reader = reader
        self.tokens_computed = 0
        self._progress = progress
        self._stores: dict[int | str, StateStore] = {}
        self._cut = 0
        keys = np.empty(len(texts), KEY)
        lengths, second_lengths = np.empty((2, len(texts)), np.int32)
        ids = [np.zeros(0, np.int32)]
        for first in range(0, len(texts), _TEXTS_PER_TOKENIZER_CALL):
            span = slice(first, first + _TEXTS_PER_TOKENIZER_CALL)
            tokenized = reader.tokenize(texts[span])
            keys[span] = list(map(self._key, tokenized.sequences, tokenized.second_lengths))
            lengths[span] = list(map(len, tokenized.sequences))
            second_lengths[span] = tokenized.second_lengths
            ids.append(np.concatenate(tokenized.sequences))
            self._cut += tokenized.cut
        self.keys, first_texts, self.entries = np.unique(keys, return_index=True, return_inverse=True)
        self.lengths = lengths[first_texts]
        self._second_lengths = second_lengths[first_texts]
        self._ids = np.concatenate(ids)
        self._ends = np.cumsum(lengths, dtype=np.int64)[first_texts]

    def read_by(self, reader: Reader) -> "Corpus":
        """The same texts and open stores, for a reader of other layers."""
        other = copy(self)
        other.reader = reader
        return other

    @property
    def needs_windows(self) -> bool:
        """If not, reading these texts whole is the same as cutting them."""
        return bool(np.any(self.lengths > self.reader.max_length))

    @property
    def forward(self) -> ForwardPass:
        """The reader's, but good for these texts alone: under `jit` it makes no room for windows that none needs."""
        forward = self.reader.forward
        if forward.windows is None or not self.needs_windows:
            return replace(forward, windows=None)
        shorter = np.minimum(self._second_lengths, self.lengths - self._second_lengths)
        is_long = self.lengths > forward.windows.length
        if not self._second_lengths[is_long].any():
            return replace(forward, windows=replace(forward.windows, pair=None))
        return replace(forward, windows=replace(forward.windows, shorter=round_up(shorter[is_long].max(), steps=2)))

    def warn_of_cut_texts(self) -> None:
        warn_of_cut_texts(self._cut, len(self.entries), self.reader.max_length)

    def sequences(self, entries: Entries) -> tuple[list[TokenIds], list[int]]:
        """Their token ids, and how many of each one's last tokens are a pair's second text."""
        spans = zip(self._ends[entries].tolist(), self.lengths[entries].tolist(), strict=True)
        return [self._ids[end - length : end] for end, length in spans], self._second_lengths[entries].tolist()

    def chunks(self, entries: Entries) -> list[Entries]:
        """Runs of entries to pack together."""
        size = max(_TOKENS_PER_CHUNK, _CALLS_PER_CHUNK * tokens_per_call() * jax.local_device_count())
        chunk_numbers = np.cumsum(self.lengths[entries].clip(min=1), dtype=np.int64) // size
        return np.split(entries, np.flatnonzero(np.diff(chunk_numbers)) + 1) if len(entries) else []

    def stored_states(self, layer: int | str, entries: Entries) -> list[Shaped[np.ndarray, "tokens width"]]:
        """Views of the store's file. For `MEANS`, each has a row for every layer."""
        store = self._store(layer)
        return [store[entry] for entry in entries]

    def mean_vectors(self, entries: Entries) -> Float[np.ndarray, "entries width"]:
        """Of the last layer that is read. A text of no tokens gets zeros."""
        if self.reader.means:
            return np.array([means[-1] for means in self.stored_states(MEANS, entries)], np.float32)
        sums = [states.sum(0, dtype=np.float32) for states in self.stored_states(self.reader.layers[-1], entries)]
        return np.array(sums) / self.lengths[entries, None].clip(min=1).astype(np.float32)

    def is_stored(self, entries: Entries) -> Bool[np.ndarray, " entries"]:
        return np.all([self._store(layer).present[entries] for layer in self.reader.stored], axis=0)

    def stored_bytes(self, layer: int | str) -> Int[np.ndarray, " entries"]:
        backbone = self.reader.backbone
        rows = np.full(len(self.keys), backbone.depth + 1) if layer == MEANS else self.lengths
        return rows.astype(np.int64) * backbone.width * jnp.dtype(backbone.dtype).itemsize

    def store(self) -> None:
        """Computes the states that the store lacks, and writes them as they come. Each host takes a share."""
        if self.reader.is_live:
            return
        waiting = self._missing(np.arange(len(self.keys)))
        if len(waiting):
            lacking = (self.stored_bytes(layer)[~self._store(layer).present] for layer in self.reader.stored)
            check_room(sum(int(sizes.sum()) for sizes in lacking))
            self._write(waiting[is_ours(waiting)])
        wait_for_hosts()
        self._refresh()
        if len(self._missing(waiting)):
            raise GlotError(
                "the state store was cleared during the extraction, or the hosts do not share GLOT_CACHE; run it again"
            )

    def _write(self, waiting: Entries) -> None:
        for layer in self.reader.stored:
            self._store(layer).create()
        with progress_bar("Extracting states", len(waiting), self._progress) as advance:
            for chunk in self.chunks(waiting):
                self._refresh()
                missing = self._missing(chunk)
                advance(len(chunk) - len(missing))
                if not len(missing):
                    continue
                sequences, second_lengths = self.sequences(missing)
                self.tokens_computed += sum(map(len, sequences))
                backbone = self.reader.backbone
                averaged = range(backbone.depth + 1) if self.reader.means else ()
                network, layers = backbone.frozen_network, self.reader.layers
                for finished in extract(network, sequences, layers, averaged, second_lengths, self.reader.forward):
                    for number, layer in enumerate(self.reader.stored):
                        self._store(layer).add({missing[text]: arrays[number] for text, arrays in finished.items()})
                    advance(len(finished))

    def _store(self, layer: int | str) -> StateStore:
        if layer not in self._stores:
            backbone = self.reader.backbone
            label = StoreLabel(model=backbone.name, digest=backbone.digest, dtype=backbone.numerics, layer=layer)
            self._stores[layer] = StateStore(label, backbone.width, jnp.dtype(backbone.dtype), self.keys)
        return self._stores[layer]

    def _refresh(self) -> None:
        for layer in self.reader.stored:
            self._store(layer).refresh()

    def _missing(self, entries: Entries) -> Entries:
        return entries[~self.is_stored(entries)]

    def _key(self, ids: TokenIds, second_length: int) -> bytes:
        # No token has a negative id, so a pair never has the key of a single text.
        marked = np.append(ids, np.int32(-second_length)) if second_length else ids
        salt = self.reader.store_salt(len(ids), is_pair=second_length > 0)
        return hashlib.blake2b(marked.tobytes() + salt, digest_size=KEY.itemsize).digest()
