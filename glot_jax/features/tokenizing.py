"""Texts → token ids, through a checkpoint's own tokenizer."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from tokenizers import normalizers

from glot_jax.backbones.network import NetworkConfig
from glot_jax.data.texts import Text, checked_text
from glot_jax.errors import GlotError, GlotWarning, check_integer

TokenIds = Int[np.ndarray, " tokens"]
# In a prompt.
TEXT_PLACE = "{text}"
# In characters; and how far past the limit a cut can no longer change a token that is kept.
_ALWAYS_READ_WHOLE, _SPARE_TOKENS = 100_000, 1000
# In characters. Only endless white space, or one endless word, has too few tokens in so many.
_MOST_READ, _MOST_READ_FOR_A_TOKEN = 1_000_000, 100


class Tokenized(NamedTuple):
    sequences: list[TokenIds]
    # How many of each sequence's last tokens have type 1: those of a pair's second text, for a model that asks.
    second_lengths: list[int]
    # The number of texts that were cut.
    cut: int


class CutTexts(GlotWarning):
    """Its `args` are how many texts were cut, of how many, and to what length."""

    def __str__(self) -> str:
        return "{} of {} texts were cut to the length limit of {} tokens".format(*self.args)


def warn_of_cut_texts(cut: int, total: int, limit: int) -> None:
    if cut:
        warnings.warn(CutTexts(cut, total, limit), stacklevel=3)


def tokenize_texts(
    tokenizer: Any, config: NetworkConfig, texts: Sequence[Text], limit: int, prompt: str, pair_separator: str
) -> Tokenized:
    """At most `limit` tokens of each text. A pair becomes one sequence, and its longer text is cut first.

    The `prompt` goes before each; or, where it has a place for the text, around it. Its end is never cut.
    """
    if not texts:
        return Tokenized([], [], 0)
    are_pairs = not isinstance(texts[0], str)
    if are_pairs:
        check_integer("max_length, for pairs,", limit, tokenizer.num_special_tokens_to_add(pair=True) + 2)
        texts = [(pair[0], pair_separator + pair[1]) for pair in texts]
    given, texts = texts, [_enough_of(tokenizer, text, limit) for text in texts]
    before, _, after = prompt.partition(TEXT_PLACE)
    if prompt and len(tokenizer(before + after, verbose=False)["input_ids"]) + are_pairs >= limit:
        raise GlotError(f"the prompt leaves no room for a text within {limit} tokens; shorten it, or raise max_length")

    # One token more than the limit tells a text that was cut from one that just fits.
    whole = [_between(before, text, after) for text in texts]
    found = tokenizer(
        whole, truncation=True, max_length=limit + 1, return_token_type_ids=True, return_attention_mask=False
    )
    encodings = list(zip(found["input_ids"], found["token_type_ids"], strict=True))
    over_long = [index for index, (ids, _) in enumerate(encodings) if len(ids) > limit]
    for index in over_long:
        encodings[index] = _cut(tokenizer, _between(before, texts[index], ""), after, limit)
    sequences = [checked_ids(tokenizer, config, ids) for ids, _ in encodings]
    second_lengths = [sum(types) for _, types in encodings]
    shortened = [index for index, text in enumerate(texts) if text != given[index]]
    return Tokenized(sequences, second_lengths, len({*over_long, *shortened}))


def checked_prompt(prompt: str | None) -> str:
    if prompt is None:
        return ""
    if checked_text(prompt, "prompt").count(TEXT_PLACE) > 1:
        raise GlotError(f"the prompt may hold {TEXT_PLACE} once at most; got {prompt!r:.60}")
    return prompt


def start_tokens(tokenizer: Any) -> TokenIds:
    found = tokenizer("0 a", return_special_tokens_mask=True)
    return np.array(found["input_ids"][: np.argmin(found["special_tokens_mask"])], np.int32)


def surrounding_tokens(tokenizer: Any, prompt: str) -> tuple[int, int]:
    """How many tokens come before any text, and how many after it: special ones, and the prompt's."""
    before, _, after = prompt.partition(TEXT_PLACE)
    starts = len(start_tokens(tokenizer))
    ends = tokenizer.num_special_tokens_to_add() - starts
    # A space at the prompt's end joins the text's first token.
    opening, closing = tokenizer([before.rstrip(" "), after], add_special_tokens=False)["input_ids"]
    return starts + len(opening), ends + len(closing)


def lower_casing(tokenizer: Any) -> Any:
    """A copy. `str.lower` would also change special tokens that a text spells out."""
    copy = deepcopy(tokenizer)
    own = copy.backend_tokenizer.normalizer
    copy.backend_tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *([] if own is None else [own])])
    return copy


def _enough_of(tokenizer: Any, text: Text, limit: int) -> Any:
    """A start of a very long text that has tokens to spare, since a tokenizer reads all before it cuts."""
    if not isinstance(text, str):
        return tuple(_enough_of(tokenizer, part, limit) for part in text)
    size = max(_ALWAYS_READ_WHOLE, limit)
    most = max(_MOST_READ, _MOST_READ_FOR_A_TOKEN * limit)
    while size < min(len(text), most):
        if len(tokenizer(text[:size], verbose=False)["input_ids"]) >= 2 * limit + _SPARE_TOKENS:
            break
        size = min(8 * size, most)
    return text[:size]


def _between(before: str, text: Text, after: str) -> Text:
    return before + text + after if isinstance(text, str) else (before + text[0], text[1] + after)


def _cut(tokenizer: Any, text: Text, ending: str, limit: int) -> tuple[list[int], list[int]]:
    """The ids and types of as much of the text as leaves room for the ending."""
    ending_ids = tokenizer(ending, add_special_tokens=False)["input_ids"]
    room = limit - len(ending_ids)
    found = tokenizer(
        [text], truncation=True, max_length=room, return_token_type_ids=True, return_special_tokens_mask=True
    )
    (ids,), (types,), (is_added,) = found["input_ids"], found["token_type_ids"], found["special_tokens_mask"]
    end = len(ids) - int(np.argmin(is_added[::-1]))
    return [*ids[:end], *ending_ids, *ids[end:]], types + types[-1:] * len(ending_ids)


def checked_ids(tokenizer: Any, config: NetworkConfig, ids: list[int]) -> TokenIds:
    # JAX would not raise on an id outside the embedding table.
    highest = max(ids, default=0)
    if highest >= config.vocabulary:
        token = tokenizer.convert_ids_to_tokens(highest)
        raise GlotError(f"the backbone's tokenizer gives the token {token!r}, which the model has no embedding for")
    return np.array(ids, np.int32)


def readable_tokens(tokenizer: Any, ids: TokenIds) -> list[str]:
    """As people read them. White space, and a piece of a character, keep the tokenizer's own name."""

    def readable(token: int) -> str:
        piece = tokenizer.decode([token]).strip()
        if piece and piece.isprintable() and "\ufffd" not in piece:
            return piece
        name = tokenizer.convert_ids_to_tokens(token)
        return name if name.isprintable() else ascii(name)[1:-1]

    return [readable(token) for token in ids.tolist()]
