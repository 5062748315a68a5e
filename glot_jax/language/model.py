"""A frozen decoder that scores and generates text, with or without a plug-in."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypedDict, Unpack, overload

from glot_jax.arach.analysis import AttentionMass, attention_mass
from glot_jax.arach.built_in import Arach
from glot_jax.arach.plugins import Plugin, with_settings
from glot_jax.arach.sweep import FEWEST_TOKENS, Logprobs, Sweep, compare_offsets, perplexity
from glot_jax.backbones.backbone import Backbone, BackboneLike
from glot_jax.backbones.packing import packed_calls
from glot_jax.errors import GlotError, GlotWarning, check_integer, check_number
from glot_jax.language import tasks
from glot_jax.language.generation import Sampler
from glot_jax.language.prompts import (
    Messages,
    Prompts,
    TemplateArgs,
    checked_template_args,
    is_one_prompt,
    prompt_ids,
    read_prompts,
)
from glot_jax.language.runner import DecoderRunner, Likelihood, Texts, count_scored, text_list
from glot_jax.monitors.continuations import Classifier, Monitored, checked_monitor
from glot_jax.tables.benchmarks import DataDir, find_benchmark
from glot_jax.text.inputs import as_list


class _Decoding(TypedDict, total=False):
    """The settings that all of `generate`'s overloads share."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    stop: Texts
    seed: int
    batch_size: int


class LanguageModel:
    """Scores and generates text with a frozen decoder.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one. Models made from one `Backbone` share its weights.
        plugin: `Arach(...)`, `SinkOffset(...)`, an `arach.Plugin` of your own, or None for the plain model.
        chat_template_args: Variables for the chat template, such as {"enable_thinking": False}.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Examples:
        ```python
        model = gj.LanguageModel("openai-community/gpt2", plugin=gj.Arach(offset=-0.5))
        model.perplexity("The river rose all night.")
        model.generate("The river", max_new_tokens=20)
        ```
    """

    def __init__(
        self,
        backbone: BackboneLike,
        plugin: Plugin | None = None,
        *,
        chat_template_args: TemplateArgs | None = None,
        progress: bool | None = None,
    ) -> None:
        self._runner = DecoderRunner(backbone, plugin, progress)
        self._template_args = checked_template_args(chat_template_args)

    @property
    def backbone(self) -> Backbone:
        """The frozen decoder and its tokenizer."""
        return self._runner.backbone

    @property
    def plugin(self) -> Plugin | None:
        """The plug-in that changes how the decoder attends; None for the plain model."""
        return self._runner.plugin

    @property
    def max_length(self) -> int:
        """The most tokens in a window, or in a prompt and its continuation. A plug-in takes up one position."""
        return self._runner.max_length

    def token_logprobs(self, text: str, *, window: int | None = None, stride: int | None = None) -> Logprobs:
        """Computes the log-probability of each token of a text, given the tokens before it.

        Args:
            text: A text of any length. One that is longer than the window is read as in `perplexity`.
            window: How many tokens are read at once, as in `perplexity`.
            stride: How many tokens apart the windows start; by default half a window.

        Returns:
            Natural logarithms, of shape [tokens − 1]: nothing predicts the first token.
        """
        return self._runner.logprobs(self._runner.windows([text], window, stride))

    def perplexity(
        self, texts: Texts, *, window: int | None = None, stride: int | None = None, max_tokens: int | None = None
    ) -> float:
        """Computes exp(−mean log-probability) over every token after the first of each text.

        A long text is read in overlapping windows. Each token is scored once, in the first window that holds it.

        Args:
            texts: A text, or several. Their tokens are pooled, so a longer text counts for more.
            window: How many tokens are read at once. The default is the same with and without a plug-in: one less
                than the backbone's limit, and at most 2,048.
            stride: How many tokens apart the windows start; by default half a window.
            max_tokens: Read only this many tokens of each text.

        Returns:
            The perplexity. Lower is better.
        """
        return perplexity(self._runner.text_logprobs(texts, window, stride, max_tokens))

    def sweep(
        self,
        texts: Texts,
        offsets: Iterable[float] = (0, -0.25, -0.5, -1, -2),
        *,
        window: int | None = None,
        stride: int | None = None,
        max_tokens: int | None = None,
    ) -> Sweep:
        """Compares the perplexity at each offset with the plain model's, on the same tokens.

        Args:
            texts: A text or several, with at least 128 tokens to score in all.
            offsets: The offsets to try in this model's plug-in, or in ARACH if it has none.
            window: How many tokens are read at once, as in `perplexity`.
            stride: How many tokens apart the windows start; by default half a window.
            max_tokens: Read only this many tokens of each text.

        Returns:
            A `Sweep`. Print it for a table; its `best_offset` is None if no offset clearly helps.
        """
        plugin: Any = self.plugin or Arach()
        plugins: list[Any] = [with_settings(plugin, {"offset": offset}) for offset in as_list(offsets, "offsets")]
        if not plugins:
            raise GlotError("offsets is empty")
        for plugin in plugins:
            check_number("offset", plugin.offset)
        runners = {float(plugin.offset): self._runner.with_plugin(plugin) for plugin in plugins}
        # Every run reads the same windows, so they must leave room for a plug-in.
        windows = self._runner.with_plugin(plugins[0]).windows(texts, window, stride, max_tokens)
        tokens = count_scored(windows)
        if tokens < FEWEST_TOKENS:
            raise GlotError(f"a sweep needs at least {FEWEST_TOKENS} tokens to score; these texts have {tokens}")
        by_offset = {offset: runner.logprobs(windows) for offset, runner in runners.items()}
        plain = self._runner.with_plugin(None).logprobs(windows)
        return compare_offsets(plain, by_offset)

    def attention(self, texts: Texts, *, window: int | None = None, max_tokens: int | None = None) -> AttentionMass:
        """Measures each layer's share of attention on the first token, on the hub or sink, and on the other tokens.

        Args:
            texts: A text, or several. A long one is read in windows that do not overlap.
            window: How many tokens are read at once, as in `perplexity`.
            max_tokens: Read only this many tokens of each text.

        Returns:
            An `AttentionMass`, of means over heads and positions. Print it for a table, or call its `plot`.
        """
        window = self._runner.window_length(window)
        sequences = self._runner.tokenize(texts, max_tokens)
        windows = [ids[start : start + window] for ids in sequences for start in range(0, len(ids), window)]
        if not windows:
            raise GlotError("there is nothing to analyse: no text has a token")
        decoder, _, strategy = self._runner.causal_lm
        batches = (rows for rows, _ in packed_calls(windows, mesh=decoder.mesh))
        return attention_mass(decoder, strategy, batches)

    @overload
    def likelihood(self, prompts: str | Messages, continuations: str) -> Likelihood: ...  # type: ignore[overload-overlap]
    @overload
    def likelihood(self, prompts: Iterable[str | Messages], continuations: Iterable[str]) -> list[Likelihood]: ...
    def likelihood(self, prompts: Prompts, continuations: Texts) -> Likelihood | list[Likelihood]:
        """Computes how likely each continuation is after its prompt.

        Args:
            prompts: As in `generate`. Each must fit in `max_length` together with its continuation.
            continuations: One for each prompt. It is joined on as it is, so a new word needs its space: " rose".

        Returns:
            For each prompt, `(logprob, greedy)`: the continuation's log-probability, and whether greedy decoding
            gives it. One prompt gives one result, and lists give a list.
        """
        passages = self._runner.continuations(read_prompts(self.backbone, prompts, self._template_args), continuations)
        likelihoods = self._runner.likelihoods(passages)
        return likelihoods[0] if is_one_prompt(prompts) else likelihoods

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompts: str | Messages,
        max_new_tokens: int = ...,
        *,
        monitor: None = ...,
        stop_above: None = ...,
        **decoding: Unpack[_Decoding],
    ) -> str: ...
    @overload
    def generate(
        self,
        prompts: Iterable[str | Messages],
        max_new_tokens: int = ...,
        *,
        monitor: None = ...,
        stop_above: None = ...,
        **decoding: Unpack[_Decoding],
    ) -> list[str]: ...
    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompts: str | Messages,
        max_new_tokens: int = ...,
        *,
        monitor: Classifier,
        stop_above: Mapping[Any, float] | None = ...,
        **decoding: Unpack[_Decoding],
    ) -> Monitored: ...
    @overload
    def generate(
        self,
        prompts: Iterable[str | Messages],
        max_new_tokens: int = ...,
        *,
        monitor: Classifier,
        stop_above: Mapping[Any, float] | None = ...,
        **decoding: Unpack[_Decoding],
    ) -> list[Monitored]: ...
    def generate(
        self,
        prompts: Prompts,
        max_new_tokens: int = 40,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        stop: Texts = (),
        seed: int = 0,
        batch_size: int = 8,
        monitor: Classifier | None = None,
        stop_above: Mapping[Any, float] | None = None,
    ) -> str | list[str] | Monitored | list[Monitored]:
        """Continues each prompt, up to the model's end token, a `stop` string or `max_new_tokens`.

        Decoding is greedy unless `temperature`, `top_k` or `top_p` is given. They apply in that order.

        Args:
            prompts: A prompt, or several. Each is a text, or a list of messages such as {"role": "user", "content":
                "Hello"} for the chat template, and must fit in `max_length` together with `max_new_tokens`.
            max_new_tokens: The most tokens to add to a prompt.
            temperature: Divides the logits; 0 is greedy. It is 1 if only `top_k` or `top_p` is given.
            top_k: Sample among this many likeliest tokens.
            top_p: Sample among the fewest likeliest tokens that hold this share of the probability.
            repetition_penalty: Above 1, it makes every token that has appeared less likely, as in transformers.
            stop: A string, or several. The continuation ends before the first that appears.
            seed: A sample depends on this and on the prompt's place in the list, not on its batch.
            batch_size: How many prompts are continued together.
            monitor: A `TextClassifier` that was fitted on this backbone, under this plug-in. It reads the prompt and
                each new token, from the states that generation computes anyway.
            stop_above: For some of the monitor's classes, a probability, as in {"harmful": 0.9}. A continuation ends
                with the first token at which one is passed, and is empty if its prompt passes one.

        Returns:
            The continuations, without their prompts. One prompt gives a string, and several give a list. With a
            monitor, each is a `Monitored`, which has the `text` and the `probabilities` after each token.
        """
        sampler = Sampler.checked(temperature, top_k, top_p, repetition_penalty)
        stops = text_list(stop)
        check_integer("max_new_tokens", max_new_tokens, 0)
        check_integer("seed", seed, 0, 2**32 - 1)
        check_integer("batch_size", batch_size, 1)
        if "" in stops:
            raise GlotError("a stop string is empty")
        checked = None
        if monitor is not None:
            checked = checked_monitor(monitor, stop_above, self.backbone, self.plugin)
        elif stop_above is not None:
            raise GlotError("stop_above needs a monitor, whose probabilities it is compared with")
        contexts = read_prompts(self.backbone, prompts, self._template_args)
        sequences = [prompt_ids(self.backbone, prompt) for prompt in contexts]
        for number, ids in enumerate(sequences):
            self._runner.check_fit(number, len(ids), max_new_tokens)
        chosen = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "repetition_penalty": repetition_penalty}
        given = [name for name, value in chosen.items() if value is not None]
        warn_of_unfollowed_settings(self.backbone, given, samples=sampler.temperature is not None)
        results = self._runner.generate(
            sequences, max_new_tokens, sampler, stops=stops, seed=seed, batch_size=batch_size, monitor=checked
        )
        return results[0] if is_one_prompt(prompts) else results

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
        """Scores the model on a benchmark of the ARACH paper (arXiv 2603.11067).

        Args:
            task: "lambada", "books", "wikitext", "storycloze" or "squad".
            data_dir: Read DATA_DIR/TASK/SPLIT.jsonl in place of the hub's data set.
            split: By default the one that the benchmark is scored on.
            rows: Score a seeded sample of this many rows. WikiText is one text, which only `max_tokens` shortens.
            window: For books and WikiText, how many tokens are read at once, as in `perplexity`.
            stride: For those, how many tokens apart the windows start; by default half a window.
            max_tokens: For those, read only this many tokens of each text.
            shots: For SQuAD, how many answered questions come before each real one.
            template: For SQuAD, the form of a question, with `{context}` and `{question}` in it.

        Returns:
            The `metrics` by name, and under `values` each example's own figures, for a paired comparison.
        """
        benchmark = find_benchmark(task, ("language",))
        sheet = benchmark.sheet(split or str(benchmark.split), data_dir)
        all_rows = tasks.checked_rows(benchmark.name, sheet)
        if benchmark.metric == "perplexity":
            texts = tasks.running_texts(benchmark.name, all_rows, rows)
            logprobs = self._runner.text_logprobs(texts, window, stride, max_tokens)
            return tasks.Outcomes({"loss": -logprobs}, {"perplexity": perplexity(logprobs)})
        sampled = tasks.sample_rows(all_rows, rows)
        if benchmark.name == "squad":
            return tasks.score_squad(self._runner, sampled, tasks.few_shot_examples(all_rows, shots), template)
        if benchmark.name == "lambada":
            return tasks.score_lambada(self._runner, sampled)
        return tasks.score_story_cloze(self._runner, sampled)

    def __repr__(self) -> str:
        return f"LanguageModel({self.backbone!r}, plugin={self.plugin!r})"


# End tokens are followed, and the length is always the caller's. The rest cannot change a text.
_HARMLESS = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens", "transformers_version"),
    *("_from_model_config", "use_cache", "cache_implementation", "cache_config", "compile_config", "disable_compile"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"),
    *("assistant_lookbehind", "target_lookbehind", "length_penalty", "early_stopping", "attn_implementation"),
}
_NEUTRAL_AT_ONE = {
    *("temperature", "top_p", "typical_p", "repetition_penalty", "encoder_repetition_penalty", "guidance_scale"),
    *("num_beams", "num_beam_groups", "num_return_sequences"),
}
_OF_SAMPLING = {"temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"}


def warn_of_unfollowed_settings(backbone: Backbone, given: Collection[str], *, samples: bool) -> None:
    """`given` names the settings that the caller chose, which take the place of the file's."""
    settings = backbone.checkpoint.generation_settings()
    has_chosen_a_way = bool(_OF_SAMPLING.intersection(given))
    settled = {*given, "do_sample"} if has_chosen_a_way else given
    would_sample = samples or (not has_chosen_a_way and bool(settings.get("do_sample")))
    if unfollowed := unfollowed_settings(settings, settled, samples=would_sample):
        message = (
            f"the generation config of {backbone.name} has {unfollowed}, which this text does not "
            "follow; temperature, top_k, top_p and repetition_penalty can be given as arguments"
        )
        warnings.warn(message, GlotWarning, stacklevel=3)


def unfollowed_settings(settings: Mapping[str, Any], followed: Collection[str], *, samples: bool) -> str:
    """Lists the others that would change a text."""
    settled = {*_HARMLESS, *followed, *(() if samples else _OF_SAMPLING)}
    unfollowed = (name for name, value in settings.items() if name not in settled and not _is_neutral(name, value))
    return ", ".join(f"{name}={settings[name]!r:.60}" for name in unfollowed)


def _is_neutral(name: str, value: object) -> bool:
    if name in _NEUTRAL_AT_ONE:
        return value in (None, 1)
    return value is None if name.endswith("_token_id") else not value
