"""Prompts and continuations ↔ token ids."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from glot_jax.decoding.scoring import Passage
from glot_jax.errors import GlotError
from glot_jax.features.backbone import Backbone
from glot_jax.features.tokenizing import TokenIds
from glot_jax.language.chat import Prompt


def open_ids(backbone: Backbone, prompt: Prompt) -> TokenIds:
    """Of a text that goes on: with the tokenizer's start tokens once, and without the end token that it may add."""
    ids, start = backbone.token_ids(prompt.text, special_tokens=False), backbone.start_tokens
    is_started = prompt.is_chat or np.array_equal(ids[: len(start)], start)
    return ids if is_started else np.concatenate([start, ids])


def whole_text_ids(backbone: Backbone, text: str) -> TokenIds:
    """The tokenizer's own, but with no second start token where the text spells one out."""
    ids, start = backbone.token_ids(text), backbone.start_tokens
    is_doubled = len(start) and text and np.array_equal(ids[len(start) : 2 * len(start)], start)
    return ids[len(start) :] if is_doubled else ids


def prompt_ids(backbone: Backbone, prompt: Prompt) -> TokenIds:
    """A prompt of no tokens is read as the start-of-text token, since something has to predict the first one."""
    ids = open_ids(backbone, prompt)
    return ids if len(ids) else np.array([start_token(backbone)], np.int32)


def start_token(backbone: Backbone) -> int:
    tokenizer = backbone.tokenizer
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start is None:
        raise GlotError(f"a prompt is empty, and {backbone.name} has no start-of-text token to stand in for it")
    return int(start)


def continued_prompt(backbone: Backbone, prompt: Prompt, continuation: str) -> Passage:
    """The tokens that the two have as one text, unless one of those would span them both.

    Spaces that end the prompt count as the continuation's, because tokenizers join a space to the word after it.
    """
    stripped = prompt.text.rstrip(" ") if continuation else prompt.text
    context = prompt_ids(backbone, prompt._replace(text=stripped))
    whole = open_ids(backbone, prompt._replace(text=prompt.text + continuation))
    if not np.array_equal(whole[: len(context)], context):
        whole = np.concatenate([context, _ids_within_a_text(backbone, prompt.text[len(stripped) :] + continuation)])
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
