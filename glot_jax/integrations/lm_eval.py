"""A model for lm-evaluation-harness, named `glot`. Run as a module, this is the harness's own command line."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import lm_eval.models  # noqa: F401 (the harness lists its own models only if it finds none registered)
import numpy as np
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import handle_stop_sequences, normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from glot_jax.arach.built_in import named_plugin
from glot_jax.arach.plugins import Plugin, warn_of_rotary_model
from glot_jax.decoding.sampling import Sampler
from glot_jax.decoding.scoring import Passage
from glot_jax.errors import GlotError, GlotWarning, check_choice, check_integer
from glot_jax.features.backbone import Backbone
from glot_jax.language.chat import Messages, Prompt, chat_text
from glot_jax.language.generation_config import warn_of_unfollowed_settings
from glot_jax.language.prompts import open_ids, start_token
from glot_jax.language.runner import DecoderRunner

__all__ = ["HarnessModel"]

_GENERATION_SETTINGS = ("until", "max_gen_toks", "do_sample", "temperature", "top_k", "top_p", "repetition_penalty")
_NEUTRAL_SETTINGS = [("num_beams", 1), ("num_return_sequences", 1), ("min_p", 0)]


@register_model("glot")
class HarnessModel(TemplateLM):
    """A frozen decoder, with or without a plug-in, to pass to `lm_eval.simple_evaluate`.

    It follows the harness's `hf` model: a context that does not fit loses its start.

    Args:
        pretrained: A `Backbone`, or the hub name or folder of one.
        plugin: `Arach(...)` or `SinkOffset(...)`; or "arach" or "sink".
        offset: The offset of a plug-in that is given by name.
        revision: For a hub name, a branch, tag or commit.
        dtype: For a name or folder, what the model computes in: "float32" or "bfloat16".
        max_length: The most tokens read at once. The default is `LanguageModel`'s window, with or without a plug-in.
        seed: Decides the samples, in tasks that sample.
        batch_size: Prompts generated together. Scoring packs its own rows.
        max_batch_size: Unused. The harness passes this and the next two to every model.
        device: Unused, since JAX chooses the device.
        trust_remote_code: Unused, since no remote code is ever run.
    """

    def __init__(
        self,
        pretrained: Backbone | str,
        plugin: Plugin | str | None = None,
        offset: float | None = None,
        *,
        revision: str | None = None,
        dtype: str = "float32",
        max_length: int | None = None,
        seed: int = 0,
        batch_size: int | str = "auto",
        max_batch_size: int | None = None,
        device: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(plugin, str | None):
            plugin = named_plugin(plugin, offset)
        elif offset is not None:
            raise GlotError("offset goes with a plugin's name; a plugin object holds its own")
        if not isinstance(pretrained, Backbone):
            pretrained = Backbone.from_pretrained(pretrained, revision=revision, dtype=dtype)
        self._runner = DecoderRunner(pretrained, plugin)
        warn_of_rotary_model(plugin, self._runner.backbone.config)
        self.tokenizer = pretrained.tokenizer
        self._seed = seed
        self.max_length = self._runner.window_length(max_length)
        self._batch_size = 8 if str(batch_size).startswith("auto") else int(batch_size)
        check_integer("batch_size", self._batch_size, 1)

    @property
    def eot_token_id(self) -> int:
        """The end-of-text token."""
        return self._runner.backbone.tokenizer.eos_token_id

    @property
    def prefix_token_id(self) -> int:
        """The token that stands in for an empty context."""
        return start_token(self._runner.backbone)

    def tok_encode(self, string: str, add_special_tokens: bool | None = None) -> list[int]:
        """Tokenizes a text. By default it gets the tokenizer's start token, unless it has one, and no end token."""
        backbone = self._runner.backbone
        if add_special_tokens is None:
            return open_ids(backbone, Prompt(string)).tolist()
        return backbone.token_ids(string, special_tokens=add_special_tokens).tolist()

    @property
    def tokenizer_name(self) -> str:
        """Tells apart the harness's caches of requests that went through a chat template."""
        return self._runner.backbone.name.replace("/", "__")

    def apply_chat_template(self, chat_history: Messages, add_generation_prompt: bool = True) -> str:
        """Serves the harness's `--apply_chat_template`."""
        return chat_text(self._runner.backbone, chat_history, starts_answer=add_generation_prompt)

    def _loglikelihood_tokens(
        self, requests: Sequence[tuple[Any, list[int], list[int]]], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        self._warn_of_cuts([len(context) + len(continuation) - 1 for _, context, continuation in requests])
        passages = [self._passage(context, continuation) for _, context, continuation in requests]
        found = [tuple(likelihood) for likelihood in self._runner.likelihoods(passages)]
        return self._cached("loglikelihood", [request[0] for request in requests], found)

    def loglikelihood_rolling(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[float]:
        """Computes the log-probability of each request's whole text, in the harness's rolling windows."""
        owners = []
        passages = []
        for number, request in enumerate(requests):
            ids = self.tok_encode(request.args[0])
            for window in get_rolling_token_windows(ids, self.prefix_token_id, self.max_length, context_len=1):
                owners.append(number)
                passages.append(self._passage(*make_disjoint_window(window)))
        totals = [0.0] * len(requests)
        for number, likelihood in zip(owners, self._runner.likelihoods(passages), strict=True):
            totals[number] += likelihood.logprob
        return self._cached("loglikelihood_rolling", [request.args for request in requests], totals)

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        """Continues each request's context. Requests with the same generation settings share batches."""
        alike = defaultdict(list)
        for number, request in enumerate(requests):
            alike[repr(request.args[1])].append(number)
        texts: dict[int, str] = {}
        for numbers in alike.values():
            contexts = [requests[number].args[0] for number in numbers]
            texts |= zip(numbers, self._generate(contexts, requests[numbers[0]].args[1]), strict=True)
        return self._cached("generate_until", [request.args for request in requests], [texts[n] for n in sorted(texts)])

    def _passage(self, context: list[int], continuation: list[int]) -> Passage:
        if len(continuation) > self.max_length:
            raise GlotError(f"a continuation of {len(continuation)} tokens exceeds max_length, {self.max_length}")
        # A context of spaces alone leaves no tokens. The last token is never read, so one more fits.
        ids = ((context or [self.prefix_token_id]) + continuation)[-self.max_length - 1 :]
        return Passage(np.array(ids, np.int32), len(ids) - len(continuation))

    def _generate(self, contexts: list[str], task_settings: dict[str, Any]) -> list[str]:
        settings = normalize_gen_kwargs(task_settings)
        for name in (name for name, value in settings.items() if (name, value) not in _NEUTRAL_SETTINGS):
            check_choice("a task's generation setting", name, _GENERATION_SETTINGS)
        new_tokens = settings["max_gen_toks"]
        check_integer("max_gen_toks, within max_length,", new_tokens, 0, self.max_length - 1)
        temperature = settings.get("temperature", 1.0) if settings["do_sample"] else 0
        top_k = settings.get("top_k") or None
        sampler = Sampler.checked(temperature, top_k, settings.get("top_p"), settings.get("repetition_penalty"))
        warn_of_unfollowed_settings(self._runner.backbone, {*settings, "temperature"}, samples=settings["do_sample"])
        stops = list(filter(None, handle_stop_sequences(settings["until"], eos=None)))
        sequences = [self.tok_encode(context) or [self.prefix_token_id] for context in contexts]
        self._warn_of_cuts([len(ids) + new_tokens for ids in sequences])
        prompts = [np.array(ids[new_tokens - self.max_length :], np.int32) for ids in sequences]
        return self._runner.generate(
            prompts, new_tokens, sampler, stops=stops, seed=self._seed, batch_size=self._batch_size
        )

    def _warn_of_cuts(self, lengths: list[int]) -> None:
        cut = sum(length > self.max_length for length in lengths)
        if cut:
            message = f"{cut} of {len(lengths)} contexts lost their start to fit max_length, {self.max_length} tokens"
            warnings.warn(message, GlotWarning, stacklevel=2)

    def _cached(self, method: str, keys: list[Any], results: list[Any]) -> list[Any]:
        for key, result in zip(keys, results, strict=True):
            self.cache_hook.add_partial(method, key, result)
        return results


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
