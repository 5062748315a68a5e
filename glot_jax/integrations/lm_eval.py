"""A model for lm-evaluation-harness, named `glot`. Run as a module, this is the harness's own command line."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

import lm_eval.models  # noqa: F401 (the harness lists its own models only if it finds none registered)
import numpy as np
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import handle_stop_sequences, normalize_gen_kwargs, postprocess_generated_text
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from transformers import GenerationConfig

from glot_jax.arach.built_in import named_plugin
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.decoder import DecoderConfig
from glot_jax.errors import GlotError, GlotWarning, check_integer
from glot_jax.language.generation import Sampler
from glot_jax.language.model import unfollowed_settings
from glot_jax.language.prompts import (
    Messages,
    Prompt,
    TemplateArgs,
    chat_text,
    checked_template_args,
    open_ids,
    start_token,
)
from glot_jax.language.runner import DecoderRunner, up_to_stop
from glot_jax.language.scoring import Passage

__all__ = ["HarnessModel"]

_FOLLOWED_SETTINGS = ("until", "max_gen_toks", "do_sample", "temperature", "top_k", "top_p", "repetition_penalty")
# transformers samples among this many tokens, unless the task or the checkpoint says otherwise.
_DEFAULT_TOP_K = 50


@register_model("glot")
class HarnessModel(TemplateLM):
    """A frozen decoder, with or without a plug-in, to pass to `lm_eval.simple_evaluate`.

    It follows the harness's `hf` model: a context that does not fit loses its start, and generation takes the
    checkpoint's settings where the task gives none.

    Args:
        pretrained: A `Backbone`, or the hub name or folder of one.
        plugin: `Arach(...)` or `SinkOffset(...)`; or "arach" or "sink".
        offset: The offset of a plug-in that is given by name.
        revision: For a hub name, a branch, tag or commit.
        dtype: For a name or folder, "float32" or "bfloat16"; by default the one that suits the device.
        max_length: The most tokens read at once. By default the model's limit, as in `hf`, less one for a plug-in.
        chat_template_args: Variables for the chat template.
        enable_thinking: The chat template's variable of that name.
        think_end_token: The text or the id of the token that ends a model's thinking. What follows is its answer.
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
        dtype: str | None = None,
        max_length: int | None = None,
        chat_template_args: TemplateArgs | None = None,
        enable_thinking: bool | None = None,
        think_end_token: str | int | None = None,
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
        if enable_thinking and think_end_token is None:
            raise GlotError("enable_thinking needs think_end_token, or the thinking would be scored as the answer")
        thinking = {} if enable_thinking is None else {"enable_thinking": enable_thinking}
        self._template_args = {**checked_template_args(chat_template_args), **thinking}
        self._think_end_token = think_end_token
        if not isinstance(pretrained, Backbone):
            pretrained = Backbone.from_pretrained(pretrained, revision=revision, dtype=dtype)
        self._runner = DecoderRunner(pretrained, plugin)
        if plugin is not None:
            plugin.for_decoder(cast(DecoderConfig, pretrained.config))  # Refuses it before the tasks are loaded.
        self.tokenizer = pretrained.tokenizer
        self._seed = seed
        self.max_length = self._runner.max_length if max_length is None else self._runner.window_length(max_length)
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
        variables = "".join(f",{name}={value}" for name, value in self._template_args.items())
        return (self._runner.backbone.name + variables).replace("/", "__")

    def apply_chat_template(self, chat_history: Messages, add_generation_prompt: bool = True) -> str:
        """Serves the harness's `--apply_chat_template`."""
        return chat_text(self._runner.backbone, chat_history, self._template_args, starts_answer=add_generation_prompt)

    def _loglikelihood_tokens(
        self, requests: Sequence[tuple[Any, list[int], list[int]]], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        if self._template_args.get("enable_thinking"):
            raise GlotError("enable_thinking suits only tasks that generate; this one scores given answers")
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
        settings = self._generation_settings(task_settings)
        room = settings["max_gen_toks"]
        check_integer("max_gen_toks, within max_length,", room, 0, self.max_length - 1)
        temperature = settings.get("temperature", 1.0) if settings["do_sample"] else 0
        top_k = settings.get("top_k", _DEFAULT_TOP_K) or None
        sampler = Sampler.checked(temperature, top_k, settings.get("top_p"), settings.get("repetition_penalty"))
        stops = handle_stop_sequences(settings["until"], eos=self.tokenizer.eos_token)
        ends = set(self._runner.backbone.checkpoint.end_tokens())

        def has_stopped(new_ids: list[int]) -> bool:
            text = self.tokenizer.decode(new_ids)  # With its special tokens, in which `hf` finds stop strings too.
            return not ends.isdisjoint(new_ids) or any(stop in text for stop in stops)

        sequences = [self.tok_encode(context) or [self.prefix_token_id] for context in contexts]
        self._warn_of_cuts([len(ids) + room for ids in sequences])
        prompts = [np.array(ids[room - self.max_length :], np.int32) for ids in sequences]
        # In transformers, a checkpoint's own max_new_tokens counts for more than the length that `hf` asks for.
        new_tokens = settings.get("max_new_tokens") or room
        generated = self._runner.generate_ids(
            prompts, new_tokens, sampler, lambda _, new_ids: has_stopped(new_ids), (), self._seed, self._batch_size
        )
        return [self._answer(up_to_stop(own.ids, has_stopped), stops) for own in generated]

    def _generation_settings(self, task_settings: dict[str, Any]) -> dict[str, Any]:
        """The task's, laid over the checkpoint's."""
        asked = normalize_gen_kwargs(task_settings)
        for name in sorted(asked.keys() - _FOLLOWED_SETTINGS):
            if name in ("max_length", "eos_token_id") or not hasattr(GenerationConfig(), name):
                raise GlotError(
                    f"a task has the generation setting {name}; it may have {', '.join(_FOLLOWED_SETTINGS)}"
                )
        settings = self._runner.backbone.checkpoint.generation_settings() | asked
        if unfollowed := unfollowed_settings(settings, _FOLLOWED_SETTINGS, samples=settings["do_sample"]):
            raise GlotError(
                f"the task or the checkpoint's generation config has {unfollowed}, which cannot be followed; "
                "switch that off with the harness's --gen_kwargs"
            )
        return settings

    def _answer(self, new_ids: list[int], stops: list[str]) -> str:
        """As in `hf`, it is decoded apart from its context, and any thinking is left out."""
        end = self._think_end_token
        if not isinstance(end, int):
            return postprocess_generated_text(self.tokenizer.decode(new_ids, skip_special_tokens=True), stops, end)
        start = max((place + 1 for place, token in enumerate(new_ids) if token == end), default=0)
        text = self.tokenizer.decode(new_ids[start:], skip_special_tokens=True)
        return postprocess_generated_text(text.lstrip(), stops, None)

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
