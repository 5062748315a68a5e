"""Texts → token ids, through a checkpoint's own tokenizer."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from glot_jax.backbones.network import NetworkConfig
from glot_jax.data.texts import Text
from glot_jax.errors import GlotError, GlotWarning, check_integer

TokenIds = Int[np.ndarray, " tokens"]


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


def tokenize_texts(tokenizer: Any, config: NetworkConfig, texts: Sequence[Text], limit: int) -> Tokenized:
    """At most `limit` tokens of each text. A pair becomes one sequence, and its longer text is cut first."""
    if not texts:
        return Tokenized([], [], 0)
    if not isinstance(texts[0], str):
        check_integer("max_length, for pairs,", limit, tokenizer.num_special_tokens_to_add(pair=True) + 2)
        if config.causal:  # Most decoders' tokenizers put nothing between the two.
            texts = [(pair[0], f"\n{pair[1]}") for pair in texts]

    def encode(chosen: Sequence[Text], most: int) -> list[tuple[list[int], list[int]]]:
        found = tokenizer(
            list(chosen), truncation=True, max_length=most, return_token_type_ids=True, return_attention_mask=False
        )
        return list(zip(found["input_ids"], found["token_type_ids"], strict=True))

    # One token more than the limit tells a text that was cut from one that just fits.
    encodings = encode(texts, limit + 1)
    over_long = [index for index, (ids, _) in enumerate(encodings) if len(ids) > limit]
    for index in over_long:
        (encodings[index],) = encode([texts[index]], limit)
    sequences = [checked_ids(tokenizer, config, ids) for ids, _ in encodings]
    second_lengths = [sum(types) for _, types in encodings]
    return Tokenized(sequences, second_lengths, len(over_long))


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
