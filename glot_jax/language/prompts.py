"""Prompts and continuations ↔ token ids."""

from collections.abc import Sequence

import numpy as np

from glot_jax.decoding.scoring import Passage
from glot_jax.errors import GlotError
from glot_jax.features.backbone import Backbone
from glot_jax.features.tokenizing import TokenIds


def prompt_ids(backbone: Backbone, prompt: str) -> TokenIds:
    """A prompt of no tokens is read as the start-of-text token, since something has to predict the first one."""
    return ids if len(ids := backbone.token_ids(prompt)) else np.array([start_token(backbone)], np.int32)


def start_token(backbone: Backbone) -> int:
    tokenizer = backbone.tokenizer
    if (start := tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id) is None:
        raise GlotError(f"a prompt is empty, and {backbone.name} has no start-of-text token to stand in for it")
    return int(start)


def continued_prompt(backbone: Backbone, prompt: str, continuation: str) -> Passage:
    """The tokens that the two have as one text, unless one of those would span them both.

    Spaces that end the prompt count as the continuation's, because tokenizers join a space to the word after it.
    """
    stripped = prompt.rstrip(" ") if continuation else prompt
    context, whole = prompt_ids(backbone, stripped), backbone.token_ids(prompt + continuation)
    if not np.array_equal(whole[: len(context)], context):
        whole = np.concatenate([context, _ids_within_a_text(backbone, prompt[len(stripped) :] + continuation)])
    return Passage(whole, len(context))


def _ids_within_a_text(backbone: Backbone, text: str) -> TokenIds:
    """SentencePiece puts a space before a text's first word. A line break, which joins no word, takes that instead."""
    before, whole = (backbone.token_ids(f"\n{rest}", special_tokens=False) for rest in ("", text))
    joined = not np.array_equal(whole[: len(before)], before)
    return backbone.token_ids(text, special_tokens=False) if joined else whole[len(before) :]


def continuation_text(backbone: Backbone, prompt: TokenIds, new: list[int]) -> str:
    """Decoded after its prompt, since some tokenizers drop the space that begins a text."""
    before, whole = (
        backbone.tokenizer.decode(prompt.tolist() + more, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        for more in ([], new)
    )
    return whole[len(before) :]


def end_tokens(backbone: Backbone, stops: Sequence[str]) -> list[int]:
    """The model's own; and the special tokens among the stop strings, which decoded text does not show."""
    added = backbone.tokenizer.added_tokens_decoder.items()
    return backbone.checkpoint.end_tokens() + [id for id, token in added if token.special and token.content in stops]


def cut_at_stop(text: str, stops: Sequence[str]) -> str:
    return text[: min((text.index(stop) for stop in stops if stop in text), default=len(text))]
