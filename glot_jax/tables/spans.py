"""Checks the spans that users give: offsets in characters, or a tag for each word."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from glot_jax.errors import GlotError
from glot_jax.text.inputs import as_list, checked_text
from glot_jax.text.words import trimmed

_EXAMPLE = '{"start": 0, "end": 5, "label": "city"}'
# BIOES, and BILOU, which spaCy writes.
_PREFIXED_TAG = re.compile(r"(?P<prefix>[BIESLU])(?:-(?P<label>.+))?")
# Of tags that are only a prefix.
_ONLY_LABEL = "entity"


class Span(NamedTuple):
    start: int
    end: int
    label: str


def as_span_rows(texts: Any, spans: Any) -> tuple[list[str], list[list[Span]]]:
    """From texts with their spans, or from lists of words with their tags."""
    if spans is None:
        raise GlotError(f"there are no spans; for each text, give a list of them, such as [{_EXAMPLE}]")
    inputs, given = as_list(texts, "texts"), as_list(spans, "spans")
    if len(inputs) != len(given):
        raise GlotError(f"there are {len(inputs)} texts but {len(given)} lists of spans")
    checked_texts, found = as_tagger_texts(inputs), []
    for row, (text, own) in enumerate(zip(checked_texts, given, strict=True)):
        if _is_list(inputs[row]):
            found.append(spans_of_tags(inputs[row], own, f"spans[{row}]"))
        else:
            found.append(checked_spans(text, own, f"spans[{row}]"))
    return checked_texts, found


def as_tagger_texts(texts: Any) -> list[str]:
    found = []
    for row, text in enumerate(as_list(texts, "texts")):
        if isinstance(text, tuple):
            raise GlotError(f"texts[{row}] is a tuple, and a tagger reads no pairs; give a text, or a list of words")
        found.append(joined_words(text, f"texts[{row}]") if _is_list(text) else checked_text(text, f"texts[{row}]"))
    return found


def joined_words(words: Iterable[Any], where: str) -> str:
    """With one space between each two."""
    return checked_text(" ".join(checked_text(word, f"{where}: a word") for word in words), where)


def checked_spans(text: str, given: Any, where: str) -> list[Span]:
    """From left to right, without white space at their ends. A span that is listed twice counts once."""
    spans = sorted({_checked_span(text, span, where) for span in _listed(given, where)})
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise GlotError(
                f"{where}: the spans {_shown(text, first)} and {_shown(text, second)} overlap, and a word has only one "
                "label; keep one of them, or train a tagger for each level"
            )
    return spans


def spans_of_tags(words: Sequence[str], tags: Any, where: str) -> list[Span]:
    """Offsets into the joined words. A tag that cannot go on with a span begins one, as in IOB1 and in plain tags."""
    if not _is_list(tags) or len(tags) != len(words):
        raise GlotError(f"{where}: each of the {len(words)} words needs one tag; got {tags!r:.60}")
    spans: list[Span] = []
    start, open_label = 0, None
    for word, tag in zip(words, tags, strict=True):
        prefix, label = _split_tag(tag, where)
        end = start + len(word)
        if label is not None and label == open_label and prefix in "IEL":
            spans[-1] = spans[-1]._replace(end=end)
        elif label is not None:
            spans.append(Span(start=start, end=end, label=label))
        start, open_label = end + 1, label if prefix in "BI" else None
    return checked_spans(" ".join(words), spans, where)


def is_iob_tag(tag: str) -> bool:
    return tag == "O" or _PREFIXED_TAG.fullmatch(tag) is not None


def _split_tag(tag: Any, where: str) -> tuple[str, str | None]:
    if not isinstance(tag, str) or not tag:
        raise GlotError(f"{where}: the tag {tag!r:.60} is not a name such as O or B-city; give the tags' names")
    if tag == "O":
        return "O", None
    if found := _PREFIXED_TAG.fullmatch(tag):
        return found["prefix"], found["label"] or _ONLY_LABEL
    return "I", str(tag)


def _listed(given: Any, where: str) -> Sequence[Any]:
    if isinstance(given, Mapping) and given.keys() == {"entities"}:  # spaCy's training examples.
        given = given["entities"]
    elif isinstance(given, Mapping) and all(map(_is_list, given.values())):
        if "label" not in given:  # spaCy's groups of spans, by name.
            given = [span for group in given.values() for span in group]
        elif len(set(map(len, given.values()))) == 1:  # `datasets` keeps a list for each field.
            given = [dict(zip(given, values, strict=True)) for values in zip(*given.values(), strict=True)]
    if not _is_list(given):
        raise GlotError(f"{where}: {given!r:.60} is not a list of spans, such as [{_EXAMPLE}]")
    return given


def _checked_span(text: str, given: Any, where: str) -> Span:
    quoted = None
    if isinstance(given, Mapping):
        start, end = (given.get(side, given.get(f"{side}_offset")) for side in ("start", "end"))
        label, quoted = given.get("label"), given.get("text")
    elif _is_list(given) and len(given) == 3:
        start, end, label = given
    else:
        raise GlotError(f"{where}: {given!r:.60} is not a span, such as {_EXAMPLE}; tags need a list of words")

    if not all(isinstance(offset, Integral) and not isinstance(offset, bool) for offset in (start, end)):
        raise GlotError(f"{where}: the span {given!r:.80} needs whole numbers as its start and its end")
    if not isinstance(label, str) or not label.strip():
        raise GlotError(f"{where}: the span {given!r:.80} needs a name as its label")
    start, end = int(start), int(end)
    if not 0 <= start < end <= len(text):
        raise GlotError(
            f"{where}: the span from {start} to {end} is empty or lies outside the text, which has {len(text)} "
            "characters; offsets count characters from 0, and the end is one past the last"
        )
    if isinstance(quoted, str) and quoted.strip() != text[start:end].strip():
        raise GlotError(
            f"{where}: the span from {start} to {end} is {text[start:end]!r:.60}, but its text says {quoted!r:.60}; "
            "offsets count characters as Python does, and not bytes or UTF-16 units"
        )
    if text[start:end].isspace():
        raise GlotError(f"{where}: the span from {start} to {end} holds only white space")
    return Span(*trimmed(text, start, end), label=checked_text(label, f"{where}: a label"))


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _shown(text: str, span: Span) -> str:
    return f"{text[span.start : span.end]!r:.60} ({span.label:.60})"
