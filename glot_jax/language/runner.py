"""Runs a decoder under a plug-in. `LanguageModel`, its benchmarks and the harness's model all work through this."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from glot_jax.arach.plugins import Plugin, attention_strategy, check_plugin, strategy_digest
from glot_jax.arach.sweep import Logprobs
from glot_jax.backbones.backbone import Backbone, BackboneLike, as_backbone
from glot_jax.backbones.decoder import DecoderConfig
from glot_jax.errors import GlotError, check_integer
from glot_jax.hosts import check_hosts_agree
from glot_jax.language.generation import Generated, GenerationRequest, Sampler, generate
from glot_jax.language.prompts import (
    Prompt,
    continuation_text,
    continued_prompt,
    cut_at_stop,
    end_tokens,
    whole_text_ids,
)
from glot_jax.language.scoring import CausalLM, Passage, Scores, score, sliding_windows
from glot_jax.monitors.continuations import Monitor, Monitored
from glot_jax.progress import progress_bar
from glot_jax.text.inputs import as_texts
from glot_jax.text.reader import TokenIds

# Attention's time grows with the square of the window, so a longer one has to be asked for.
_LONGEST_DEFAULT_WINDOW = 2048

Texts = str | Iterable[str]


class Likelihood(NamedTuple):
    """How likely a continuation is after its prompt.

    Attributes:
        logprob: The natural logarithm of the continuation's probability.
        greedy: Whether each of its tokens was the model's first choice.
    """

    logprob: float
    greedy: bool


class DecoderRunner:
    """A decoder and a plug-in: the lengths that they allow, and scoring and generation with progress bars."""

    def __init__(self, backbone: BackboneLike, plugin: Plugin | None = None, progress: bool | None = None) -> None:
        check_plugin(plugin)
        self.backbone = as_backbone(backbone)
        self.plugin = plugin
        self._progress = progress
        self._built: tuple[str, CausalLM] | None = None
        if not self.backbone.config.causal:
            raise GlotError(f"{self.backbone.name} is an encoder; only a causal decoder can score and generate text")

    @property
    def causal_lm(self) -> CausalLM:
        """Loads the weights. It is built anew once the plug-in has been trained further."""
        if self._built is None or self._built[0] != repr(self.plugin):
            plugin = self.plugin and self.plugin.for_decoder(cast(DecoderConfig, self.backbone.config))
            head = self.backbone.output_head
            decoder = self.backbone.frozen_network
            self._built = repr(self.plugin), CausalLM(decoder, head, attention_strategy(plugin, decoder))
        return self._built[1]

    @property
    def max_length(self) -> int:
        """A plug-in takes up one position."""
        return self.backbone.max_length - (self.plugin is not None)

    def with_plugin(self, plugin: Plugin | None) -> "DecoderRunner":
        return DecoderRunner(self.backbone, plugin, self._progress)

    def window_length(self, window: int | None) -> int:
        if window is None:
            return default_window(self.backbone)
        check_integer("window", window, 2, self.max_length)
        return window

    def check_fit(self, number: int, prompt_tokens: int, new_tokens: int) -> None:
        if prompt_tokens + new_tokens > self.max_length:
            raise GlotError(
                f"prompts[{number}] does not fit: its {prompt_tokens} tokens and {new_tokens} more exceed the limit of "
                f"{self.max_length}; shorten the prompt or its continuation"
            )

    def tokenize(self, texts: Texts, max_tokens: int | None = None) -> list[TokenIds]:
        if max_tokens is not None:
            check_integer("max_tokens", max_tokens, 2)
        return [whole_text_ids(self.backbone, text)[:max_tokens] for text in text_list(texts)]

    def windows(
        self, texts: Texts, window: int | None, stride: int | None, max_tokens: int | None = None
    ) -> list[Passage]:
        """Passages that between them score every token after the first of each text, once."""
        window = self.window_length(window)
        if stride is None:
            stride = (window + 1) // 2
        # Windows overlap by a token at least, so that none begins with a token that has yet to be scored.
        check_integer("stride", stride, 1, window - 1)
        sequences = self.tokenize(texts, max_tokens)
        return [passage for ids in sequences for passage in sliding_windows(ids, window, stride)]

    def continuations(self, contexts: Sequence[Prompt], continuations: Texts) -> list[Passage]:
        """For each prompt, a passage that scores its continuation."""
        continuations = text_list(continuations)
        if len(contexts) != len(continuations):
            raise GlotError(f"there are {len(contexts)} prompts but {len(continuations)} continuations")
        passages = [continued_prompt(self.backbone, *pair) for pair in zip(contexts, continuations, strict=True)]
        for number, (ids, first_scored) in enumerate(passages):
            self.check_fit(number, first_scored, len(ids) - first_scored)
        return passages

    def logprobs(self, passages: Sequence[Passage]) -> Logprobs:
        """One value for each scored token, passage after passage."""
        by_passage = [scores.logprobs for scores in self._score(passages)]
        return np.concatenate([np.zeros(0), *by_passage])

    def text_logprobs(self, texts: Texts, window: int | None, stride: int | None, max_tokens: int | None) -> Logprobs:
        """As `logprobs` on the texts' windows, but never empty, so that it has a mean."""
        windows = self.windows(texts, window, stride, max_tokens)
        if not windows:
            raise GlotError("there is nothing to score: no text has two tokens or more")
        return self.logprobs(windows)

    def likelihoods(self, passages: Sequence[Passage]) -> list[Likelihood]:
        return [Likelihood(float(logprobs.sum()), bool(greedy.all())) for logprobs, greedy in self._score(passages)]

    def generate(
        self,
        prompts: Sequence[TokenIds],
        max_new_tokens: int,
        sampler: Sampler,
        *,
        stops: Sequence[str],
        seed: int,
        batch_size: int,
        monitor: Monitor | None = None,
    ) -> list[Any]:
        """Each prompt's continuation, cut before its first stop string: a text, or with a monitor a `Monitored`.

        The caller sees to it that the prompts fit.
        """

        def has_stopped(prompt: TokenIds, new_ids: list[int]) -> bool:
            if not stops:
                return False
            text = continuation_text(self.backbone, prompt, new_ids)
            return any(stop in text for stop in stops)

        ends = end_tokens(self.backbone, stops)
        generated = self.generate_ids(prompts, max_new_tokens, sampler, has_stopped, ends, seed, batch_size, monitor)
        results: list[str | Monitored] = []
        for prompt, (ids, log_odds) in zip(prompts, generated, strict=True):
            text = cut_at_stop(continuation_text(self.backbone, prompt, ids), stops)
            if monitor is None:
                results.append(text)
            else:
                results.append(monitor.result(text, up_to_stop(ids, partial(has_stopped, prompt)), log_odds))
        return results

    def generate_ids(
        self,
        prompts: Sequence[TokenIds],
        max_new_tokens: int,
        sampler: Sampler,
        has_stopped: Callable[[TokenIds, list[int]], bool],
        ends: Sequence[int],
        seed: int,
        batch_size: int,
        monitor: Monitor | None = None,
    ) -> list[Generated]:
        """Each prompt's new tokens, up to the model's limit. A few may follow the one with which it has stopped."""
        requests = [
            GenerationRequest(
                prompt=prompt,
                max_new_tokens=min(max_new_tokens, self.max_length - len(prompt)),
                number=number,
                is_complete=partial(has_stopped, prompt),
            )
            for number, prompt in enumerate(prompts)
        ]
        # Prompts of like length share a batch, since its longest sets the size of the cache.
        requests.sort(key=lambda request: len(request.prompt))
        generated: dict[int, Generated] = {}
        with progress_bar("Generating", len(requests), self._progress, transient=True) as advance:
            for first in range(0, len(requests), batch_size):
                batch = requests[first : first + batch_size]
                numbers = [request.number for request in batch]
                generated |= zip(numbers, generate(self.causal_lm, batch, sampler, seed, ends, monitor), strict=True)
                advance(len(batch))
        return [generated[number] for number in range(len(prompts))]

    def _fingerprint(self) -> list[object]:
        of_plugin = self.plugin and strategy_digest(self.causal_lm.strategy, self.backbone.frozen_network)
        return [self.backbone.digest, self.backbone.numerics, of_plugin]

    def _score(self, passages: Sequence[Passage]) -> list[Scores]:
        check_hosts_agree("backbone or plug-in", self._fingerprint)
        check_hosts_agree("texts to score", lambda: _digest_of(passages))
        with progress_bar("Scoring tokens", count_scored(passages), self._progress, transient=True) as advance:
            return score(self.causal_lm, passages, advance)


def _digest_of(passages: Sequence[Passage]) -> str:
    digest = hashlib.sha256()
    for ids, first_scored in passages:
        digest.update(np.array([len(ids), first_scored, *ids], np.int64).tobytes())
    return digest.hexdigest()


def up_to_stop(new_ids: list[int], has_stopped: Callable[[list[int]], bool]) -> list[int]:
    """Without the tokens after the first with which it has stopped."""
    last = bisect_left(range(len(new_ids)), True, key=lambda last: has_stopped(new_ids[: last + 1]))
    return new_ids[: last + 1]


def default_window(backbone: Backbone) -> int:
    """It leaves a position free, so that runs with and without a plug-in read the same contexts."""
    return min(backbone.max_length - 1, _LONGEST_DEFAULT_WINDOW)


def text_list(texts: Texts) -> list[str]:
    return as_texts([texts] if isinstance(texts, str) else texts)


def count_scored(passages: Sequence[Passage]) -> int:
    return sum(len(ids) - first_scored for ids, first_scored in passages)
