"""Refuses texts that a backbone cannot read, since its tokenizer does not know their script."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.data.texts import Text, texts_of
from glot_jax.errors import GlotError, GlotWarning

_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SAMPLED_ROWS, _CHARACTERS_READ = 500, 1000
# A text cannot be read if this share of its tokens are unknown.
_UNKNOWN_SHARE = 0.5
# Shares of the texts.
_MOST_UNREADABLE, _NOTABLE = 0.5, 0.1


def check_readable(backbone: Any, inputs: Sequence[Text]) -> None:
    if not isinstance(backbone, Backbone) or not inputs:
        return
    drawn = np.random.default_rng(0).permutation(len(inputs))[:_SAMPLED_ROWS]
    texts = [text[:_CHARACTERS_READ] for row in drawn for text in texts_of(inputs[row]) if isinstance(text, str)]
    # ASCII is no unknown script, though a long hash or address may be one unknown token.
    others = [text for text in texts if not text.isascii()]
    if not others:
        return
    tokenizer = backbone.plain_tokenizer
    sequences = [own.ids for own in tokenizer.encode(others, special_tokens=False) if own.ids]
    # The unknown token is the one special token that plain text gives.
    unreadable = sum(np.isin(ids, tokenizer.all_special_ids).mean() >= _UNKNOWN_SHARE for ids in sequences) / len(texts)

    found = f"{backbone.name} cannot read {unreadable:.0%} of the texts, since its tokenizer does not know their script"
    way_on = f"use a multilingual backbone, such as {_MULTILINGUAL}"
    if unreadable > _MOST_UNREADABLE:
        raise GlotError(f"{found}; {way_on}")
    if unreadable >= _NOTABLE:
        warnings.warn(f"{found}, so its answers for those are guesses; {way_on}", GlotWarning, stacklevel=2)
