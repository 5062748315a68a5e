"""Prompts and continuations ↔ token ids."""

from collections.abc import Sequence

import numpy as np

from glot_jax.decoding.scoring import Passage
from glot_jax.errors import GlotError
from glot_jax.features.backbone import Backbone
from glot_jax.features.extraction import TokenIds


def prompt_ids(backbone: Backbone, prompt: str) -> TokenIds:
    """A prompt of no tokens is read as the start-of-text token, since something has to predict the first one."""
    return ids if len(ids := backbone._token_ids(prompt)) else np.array([start_token(backbone)], np.int32)


def start_token(backbone: Backbone) -> int:
    tokenizer = backbone._tokenizer
    if (start := tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id) is None:
        raise GlotError(f"a prompt is empty, and {backbone.name} has no start-of-text token to stand in for it")
    return int(start)


def continued_prompt(backbone: Backbone, prompt: str, continuation: str) -> Passage:
    """The tokens that the two have as one text, unless one of those would span them both.

    Spaces that end the prompt count as the continuation's, because tokenizers join a space to the word after it.
    """
    stripped = prompt.rstrip(" ") if continuation else prompt
    context, whole = prompt_ids(backbone, stripped), backbone._token_ids(prompt + continuation)
    if not np.array_equal(whole[: len(context)], context):
        rest = backbone._token_ids(prompt[len(stripped) :] + continuation, special_tokens=False)
        whole = np.concatenate([context, rest])
    return Passage(whole, len(context))


def continuation_text(backbone: Backbone, prompt: TokenIds, new: list[int]) -> str:
    """Decoded after its prompt, since some tokenizers drop the space that begins a text."""
    before, whole = (
        backbone._tokenizer.decode(prompt.tolist() + more, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        for more in ([], new)
    )
    return whole[len(before) :]


def cut_at_stop(text: str, stops: Sequence[str]) -> str:
    return text[: min((text.index(stop) for stop in stops if stop in text), default=len(text))]
