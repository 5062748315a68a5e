"""Prompts and continuations ↔ token ids."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from glot_jax.decoding.scoring import Passage
from glot_jax.errors import GlotError
from glot_jax.features.backbone import Backbone
from glot_jax.features.tokenizing import TokenIds


def prompt_ids(backbone: Backbone, prompt: str) -> TokenIds:
    """A prompt of no tokens is read as the start-of-text token, since something has to predict the first one."""
    ids = backbone.token_ids(prompt)
    return ids if len(ids) else np.array([start_token(backbone)], np.int32)


def start_token(backbone: Backbone) -> int:
    tokenizer = backbone.tokenizer
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start is None:
        raise GlotError(f"a prompt is empty, and {backbone.name} has no start-of-text token to stand in for it")
    return int(start)


def continued_prompt(backbone: Backbone, prompt: str, continuation: str) -> Passage:
    """The tokens that the two have as one text, unless one of those would span them both.

    Spaces that end the prompt count as the continuation's, because tokenizers join a space to the word after it.
    """
    stripped = prompt.rstrip(" ") if continuation else prompt
    context = prompt_ids(backbone, stripped)
    whole = backbone.token_ids(prompt + continuation)
    if not np.array_equal(whole[: len(context)], context):
        whole = np.concatenate([context, _ids_within_a_text(backbone, prompt[len(stripped) :] + continuation)])
    return Passage(whole, len(context))


def _ids_within_a_text(backbone: Backbone, text: str) -> TokenIds:
    """SentencePiece puts a space before a text's first word. A line break, which joins no word, takes that instead."""
    line_break = backbone.token_ids("\n", special_tokens=False)
    whole = backbone.token_ids(f"\n{text}", special_tokens=False)
    if np.array_equal(whole[: len(line_break)], line_break):
        return whole[len(line_break) :]
    return backbone.token_ids(text, special_tokens=False)


def continuation_text(backbone: Backbone, prompt: TokenIds, new_ids: list[int]) -> str:
    """Decoded after its prompt, since some tokenizers drop the space that begins a text."""
    decode = partial(backbone.tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    prompt_text = decode(prompt.tolist())
    whole = decode(prompt.tolist() + new_ids)
    return whole[len(prompt_text) :]


def end_tokens(backbone: Backbone, stops: Sequence[str]) -> list[int]:
    """The model's own; and the special tokens among the stop strings, which decoded text does not show."""
    added = backbone.tokenizer.added_tokens_decoder.items()
    special_stops = [token_id for token_id, token in added if token.special and token.content in stops]
    return backbone.checkpoint.end_tokens() + special_stops


def cut_at_stop(text: str, stops: Sequence[str]) -> str:
    starts = [text.index(stop) for stop in stops if stop in text]
    return text[: min(starts, default=len(text))]
