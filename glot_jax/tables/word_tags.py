"""Tells a tag for each word, as in named-entity data, from the tags of a whole text."""

import re
from collections.abc import Sequence
from typing import Any

WORD_TAGS_FAULT = (
    "has a tag for each word, which needs a span tagger: SpanTagger, or --objective spans; "
    "to tag whole texts, list each of a text's tags once"
)
_SPAN_TAG = re.compile(r"O|[BIESLU](-\S+)?")
_TOKEN = re.compile(r"\w+|\S")


def find_word_tags(rows: Sequence[Sequence[Any]], texts: Sequence[Any] = ()) -> int | None:
    """The place of a row that shows it. Such rows repeat a tag, and mark spans or are as long as their texts."""
    repeating = next((place for place, row in enumerate(rows) if len(set(map(str, row))) < len(row)), None)
    if repeating is None:
        return None
    tags = {str(tag) for row in rows for tag in row}
    if all(map(_SPAN_TAG.fullmatch, tags)) and any(tag == "O" or tag.startswith("I-") for tag in tags):
        return repeating
    lengths = list(map(len, rows))
    if len(set(lengths)) == 1 and tags <= {"0", "1", "False", "True"}:  # A flag for each tag.
        return None
    word_counts = [len(str(text).split()) for text in texts]
    character_counts = [len(str(text)) for text in texts]
    is_as_long = lengths in (word_counts, character_counts) or _are_as_long_as_tokens(rows, texts)
    return repeating if is_as_long else None


def _are_as_long_as_tokens(rows: Sequence[Sequence[Any]], texts: Sequence[Any]) -> bool:
    """A tokenizer parts some of the punctuation from its words, so a row's length lies between two counts."""
    repeating = sum(len(set(map(str, row))) < len(row) for row in rows)
    # In a script without spaces, a few tags of the whole text lie between those counts too.
    if len(rows) != len(texts) or repeating < len(rows) / 2:
        return False
    return all(
        len(str(text).split()) <= len(row) <= len(_TOKEN.findall(str(text)))
        for row, text in zip(rows, texts, strict=True)
    )
