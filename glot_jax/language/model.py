"""A frozen decoder that scores and generates text, with or without a plug-in."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, overload

import numpy as np

from glot_jax.arach.analysis import attention_mass
from glot_jax.arach.mass import AttentionMass
from glot_jax.arach.plugins import Arach, Plugin
from glot_jax.arach.sweep import FEWEST_TOKENS, Logprobs, Sweep, compare_offsets, perplexity
from glot_jax.backbones.attention import Plain
from glot_jax.data.benchmarks import DataDir, find_benchmark
from glot_jax.data.texts import as_list, as_texts
from glot_jax.decoding.causal_lm import CausalLM
from glot_jax.decoding.generation import Request, generate
from glot_jax.decoding.sampling import Sampler
from glot_jax.decoding.scoring import Passage, Scores, score, sliding_windows
from glot_jax.errors import GlotError, check_integer
from glot_jax.features.backbone import Backbone, BackboneLike, as_backbone
from glot_jax.features.calls import packed_calls
from glot_jax.features.tokenizing import TokenIds
from glot_jax.language import tasks
from glot_jax.language.prompts import continuation_text, continued_prompt, cut_at_stop, end_tokens, prompt_ids
from glot_jax.progress import progress_bar

# Attention's time grows with the square of the window, so a longer one has to be asked for.
_LONGEST_DEFAULT_WINDOW = 2048

Texts = str | Iterable[str]


class Likelihood(NamedTuple):
    # The natural logarithm of the continuation's probability.
    logprob: float
    # Whether each of its tokens was the model's first choice.
    greedy: bool


class LanguageModel:
    """Scores and generates text with a frozen decoder.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one. Models made from one `Backbone` share its weights.
        plugin: `Arach(...)`, `SinkOffset(...)`, or None for the plain model.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.
    """

    def __init__(self, backbone: BackboneLike, plugin: Plugin | None = None, *, progress: bool | None = None) -> None:
        if not isinstance(plugin, Plugin | None):
            raise GlotError(f"plugin must be Arach(...), SinkOffset(...) or None; got {plugin!r:.60}")
        self._backbone, self._plugin, self._progress = as_backbone(backbone), plugin, progress
        if not self._backbone.config.causal:
            raise GlotError(f"{self._backbone.name} is an encoder; only a decoder can score and generate text")

    @property
    def backbone(self) -> Backbone:
        return self._backbone

    @property
    def plugin(self) -> Plugin | None:
        return self._plugin

    @property
    def max_length(self) -> int:
        """The most tokens in a window, or in a prompt and its continuation. A plug-in takes up one position."""
        return self.backbone.max_length - (self.plugin is not None)

    def token_logprobs(self, text: str, *, window: int | None = None, stride: int | None = None) -> Logprobs:
        """One value for each token after the first. A text longer than the window is read as in `perplexity`."""
        return self._logprobs(self._windows([text], window, stride, None))

    def perplexity(
        self, texts: Texts, *, window: int | None = None, stride: int | None = None, max_tokens: int | None = None
    ) -> float:
        """Over every token after the first of each text, or of its first `max_tokens`.

        Windows start `stride` tokens apart, by default half a window. The default window is the same with and without
        a plug-in: one less than the backbone's limit, and at most 2,048.
        """
        return perplexity(self._text_logprobs(texts, window, stride, max_tokens))

    def sweep(
        self,
        texts: Texts,
        offsets: Iterable[float] = (0, -0.25, -0.5, -1, -2),
        *,
        window: int | None = None,
        stride: int | None = None,
        max_tokens: int | None = None,
    ) -> Sweep:
        """The perplexity at each offset beside the plain model's, for this model's plug-in, or ARACH if it has none."""
        plugins = {replace(self.plugin or Arach(), offset=offset): None for offset in as_list(offsets, "offsets")}
        if not (models := [self._with(plugin) for plugin in plugins]):
            raise GlotError("offsets is empty")
        windows = models[0]._windows(texts, window, stride, max_tokens)
        if (tokens := _count_scored(windows)) < FEWEST_TOKENS:
            raise GlotError(f"a sweep needs at least {FEWEST_TOKENS} tokens to score; these texts have {tokens}")
        found = {float(plugin.offset): model._logprobs(windows) for plugin, model in zip(plugins, models, strict=True)}
        return compare_offsets(self._with(None)._logprobs(windows), found)

    def attention(self, texts: Texts, *, window: int | None = None, max_tokens: int | None = None) -> AttentionMass:
        """Where attention goes, by layer. A long text is read in windows that do not overlap."""
        window, sequences = self._window(window), self._sequences(texts, max_tokens)
        if not (pieces := [ids[start : start + window] for ids in sequences for start in range(0, len(ids), window)]):
            raise GlotError("there is nothing to analyse: no text has a token")
        decoder, _, strategy = self._model
        return attention_mass(decoder, strategy, (rows for rows, _ in packed_calls(pieces, mesh=decoder.mesh)))

    @overload
    def likelihood(self, prompts: str, continuations: str) -> Likelihood: ...  # type: ignore[overload-overlap]
    @overload
    def likelihood(self, prompts: Iterable[str], continuations: Iterable[str]) -> list[Likelihood]: ...
    def likelihood(self, prompts: Texts, continuations: Texts) -> Likelihood | list[Likelihood]:
        """How likely each continuation is after its prompt. Two strings give one result."""
        starts, ends = _as_texts(prompts), _as_texts(continuations)
        if len(starts) != len(ends):
            raise GlotError(f"there are {len(starts)} prompts but {len(ends)} continuations")
        passages = [continued_prompt(self.backbone, *pair) for pair in zip(starts, ends, strict=True)]
        for number, (ids, first_scored) in enumerate(passages):
            self._check_fit(number, first_scored, len(ids) - first_scored)
        found = self._likelihoods(passages)
        return found[0] if isinstance(prompts, str) else found

    def generate(
        self,
        prompts: Texts,
        max_new_tokens: int = 40,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: Texts = (),
        seed: int = 0,
        batch_size: int = 8,
    ) -> str | list[str]:
        """Each prompt's continuation, up to the model's end token or a `stop` string; a string gives a string.

        It is greedy unless `temperature`, `top_k` or `top_p` is given. Samples depend on `seed` and on the prompt's
        place in the list, not on the batch.
        """
        sampler, stops = Sampler.checked(temperature, top_k, top_p), _as_texts(stop)
        check_integer("max_new_tokens", max_new_tokens, 0)
        check_integer("seed", seed, 0, 2**32 - 1)
        check_integer("batch_size", batch_size, 1)
        if "" in stops:
            raise GlotError("a stop string is empty")
        sequences = [prompt_ids(self.backbone, prompt) for prompt in _as_texts(prompts)]
        for number, ids in enumerate(sequences):
            self._check_fit(number, len(ids), max_new_tokens)
        found = self._generate(sequences, max_new_tokens, sampler, stops, seed, batch_size)
        return found[0] if isinstance(prompts, str) else found

    def evaluate(
        self,
        task: str,
        *,
        data_dir: DataDir = None,
        split: str | None = None,
        rows: int | None = None,
        window: int | None = None,
        stride: int | None = None,
        max_tokens: int | None = None,
        shots: int = 2,
        template: str = tasks.QUESTION_TEMPLATE,
    ) -> tasks.Outcomes:
        """Scores lambada, books, wikitext, storycloze or squad, from the hub or from DATA_DIR/TASK/SPLIT.jsonl.

        `rows` takes a seeded sample. `window`, `stride` and `max_tokens` are those of `perplexity`. For SQuAD, `shots`
        answered questions come before each real one, all in the form of `template`.
        """
        name = (benchmark := find_benchmark(task, ("language",))).name
        every = tasks.checked_rows(name, benchmark.sheet(split or str(benchmark.split), data_dir))
        if benchmark.metric == "perplexity":
            logprobs = self._text_logprobs(tasks.running_texts(name, every, rows), window, stride, max_tokens)
            return tasks.Outcomes({"loss": -logprobs}, {"perplexity": perplexity(logprobs)})
        if name == "squad":
            return tasks.answers(self, tasks.sample(every, rows), tasks.shown_answers(every, shots), template)
        return (tasks.last_tokens if name == "lambada" else tasks.story_endings)(self, tasks.sample(every, rows))

    def __repr__(self) -> str:
        return f"LanguageModel({self.backbone!r}, plugin={self.plugin!r})"

    @cached_property
    def _model(self) -> CausalLM:
        head, decoder = self.backbone.output_head, self.backbone.frozen_network
        return CausalLM(decoder, head, Plain() if self.plugin is None else self.plugin._strategy(decoder))

    def _with(self, plugin: Plugin | None) -> "LanguageModel":
        return LanguageModel(self.backbone, plugin, progress=self._progress)

    def _window(self, window: int | None) -> int:
        if window is None:
            return min(self.backbone.max_length - 1, _LONGEST_DEFAULT_WINDOW)
        check_integer("window", window, 2, self.max_length)
        return window

    def _sequences(self, texts: Texts, max_tokens: int | None) -> list[TokenIds]:
        if max_tokens is not None:
            check_integer("max_tokens", max_tokens, 2)
        return [self.backbone.token_ids(text)[:max_tokens] for text in _as_texts(texts)]

    def _windows(self, texts: Texts, window: int | None, stride: int | None, max_tokens: int | None) -> list[Passage]:
        window = self._window(window)
        stride = (window + 1) // 2 if stride is None else stride
        # Windows overlap by a token at least, so that none begins with a token that has yet to be scored.
        check_integer("stride", stride, 1, window - 1)
        return [part for ids in self._sequences(texts, max_tokens) for part in sliding_windows(ids, window, stride)]

    def _check_fit(self, number: int, prompt_tokens: int, new_tokens: int) -> None:
        if prompt_tokens + new_tokens > self.max_length:
            raise GlotError(
                f"prompts[{number}] does not fit: its {prompt_tokens} tokens and {new_tokens} more exceed the limit of "
                f"{self.max_length}; shorten the prompt or its continuation"
            )

    def _score(self, passages: Sequence[Passage]) -> list[Scores]:
        with progress_bar("Scoring tokens", _count_scored(passages), self._progress, transient=True) as advance:
            return score(self._model, passages, advance)

    def _logprobs(self, passages: Sequence[Passage]) -> Logprobs:
        return np.concatenate([np.zeros(0), *(scores.logprobs for scores in self._score(passages))])

    def _text_logprobs(self, texts: Texts, window: int | None, stride: int | None, max_tokens: int | None) -> Logprobs:
        if not (windows := self._windows(texts, window, stride, max_tokens)):
            raise GlotError("there is nothing to score: no text has two tokens or more")
        return self._logprobs(windows)

    def _likelihoods(self, passages: Sequence[Passage]) -> list[Likelihood]:
        return [Likelihood(float(logprobs.sum()), bool(greedy.all())) for logprobs, greedy in self._score(passages)]

    def _generate(
        self, prompts: list[TokenIds], new_tokens: int, sampler: Sampler, stops: list[str], seed: int, batch_size: int
    ) -> list[str]:
        def has_stopped(prompt: TokenIds, new: list[int]) -> bool:
            return bool(stops) and any(map(continuation_text(self.backbone, prompt, new).__contains__, stops))

        requests = [Request(ids, new_tokens, number, partial(has_stopped, ids)) for number, ids in enumerate(prompts)]
        # Prompts of like length share a batch, since its longest sets the size of the cache.
        requests.sort(key=lambda request: len(request.prompt))
        texts = [""] * len(requests)
        with progress_bar("Generating", len(requests), self._progress, transient=True) as advance:
            for first in range(0, len(requests), batch_size):
                batch = requests[first : first + batch_size]
                generated = generate(self._model, batch, sampler, seed, end_tokens(self.backbone, stops))
                for request, new in zip(batch, generated, strict=True):
                    texts[request.number] = cut_at_stop(continuation_text(self.backbone, request.prompt, new), stops)
                advance(len(batch))
        return texts


def _as_texts(texts: Texts) -> list[str]:
    return as_texts([texts] if isinstance(texts, str) else texts)


def _count_scored(passages: Sequence[Passage]) -> int:
    return sum(len(ids) - first_scored for ids, first_scored in passages)
