"""Refuses texts that a backbone cannot read, since its tokenizer does not know their script."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex

from glot_jax.backbones.backbone import Backbone
from glot_jax.errors import GlotError, GlotWarning
from glot_jax.text.inputs import Text, texts_of
from glot_jax.text.tokenizer import Tokenizer

_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_SAMPLED_ROWS, _CHARACTERS_READ = 500, 1000
# A text cannot be read if this share of its letters are unknown.
_UNKNOWN_SHARE = 0.5
# Shares of the texts.
_MOST_UNREADABLE, _NOTABLE = 0.5, 0.1


def check_readable(backbone: Any, inputs: Sequence[Text]) -> None:
    if not isinstance(backbone, Backbone) or not inputs:
        return
    drawn = np.random.default_rng(0).permutation(len(inputs))[:_SAMPLED_ROWS]
    texts = [text[:_CHARACTERS_READ] for row in drawn for text in texts_of(inputs[row]) if isinstance(text, str)]
    shares = [_unknown_share(backbone.plain_tokenizer, text) for text in texts]
    unreadable = np.mean(np.array(shares) >= _UNKNOWN_SHARE) if shares else 0.0

    found = f"{backbone.name} cannot read {unreadable:.0%} of the texts, since its tokenizer does not know their script"
    way_on = f"use a multilingual backbone, such as {_MULTILINGUAL}"
    if unreadable > _MOST_UNREADABLE:
        raise GlotError(f"{found}; {way_on}")
    if unreadable >= _NOTABLE:
        warnings.warn(f"{found}, so its results for those are guesses; {way_on}", GlotWarning, stacklevel=2)


def _unknown_share(tokenizer: Tokenizer, text: str) -> float:
    """Of its letters, since a whole sentence in a script without spaces may be one unknown token."""
    words = _WORD.findall(text)
    others = [word for word in words if not word.isascii()]
    if not others:
        return 0.0
    unknown_letters = 0.0
    for word, encoded in zip(others, tokenizer.encode(others, special_tokens=False), strict=True):
        if encoded.ids:  # The unknown token is the one special token that plain text gives.
            unknown_letters += len(word) * np.isin(encoded.ids, tokenizer.all_special_ids).mean()
    return unknown_letters / sum(map(len, words))
