"""Checks the texts that users pass in."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from glot_jax.errors import GlotError

# One text; or a pair, to be read as one input.
Text = str | tuple[str, ...]
# In characters.
LONGEST_TEXT = 10_000_000


def as_list(values: Any, name: str) -> list[Any]:
    """One value for each row, from a list, an array, a pandas column or any other ordered iterable."""
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise GlotError(f"{name} must be a list with one value for each row; got one {type(values).__name__}")
    if getattr(values, "ndim", 1) != 1:
        raise GlotError(f"{name} must be a single column; got an array or table of {values.ndim} dimensions")  # type: ignore[attr-defined]
    return list(values)


def as_texts(texts: Iterable[str]) -> list[str]:
    return [checked_text(text, f"texts[{index}]") for index, text in enumerate(as_list(texts, "texts"))]


def as_pairs(pairs: Any, name: str = "pairs", *, longer: bool = False) -> list[tuple[str, ...]]:
    """Rows of two texts, or of more if `longer`: from tuples, lists, or an array or table with those columns."""
    checked = []
    for index, row in enumerate(as_rows(pairs, name)):
        if not _is_row(row) or len(row) < 2 or (len(row) > 2 and not longer):
            raise GlotError(f"{name}[{index}] is {row!r:.60}, not a pair of texts")
        checked.append(tuple(checked_text(text, f"{name}[{index}][{place}]") for place, text in enumerate(row)))
    return checked


def as_texts_or_pairs(texts: Any) -> Sequence[Text]:
    rows = as_rows(texts, "texts")
    return as_pairs(rows, "texts") if rows and _is_row(rows[0]) else as_texts(rows)


def as_inputs(texts: Any, pairs: bool, model: str) -> Sequence[Text]:
    """Texts for a model of texts, and pairs for one of pairs."""
    rows = as_texts_or_pairs(texts)
    if rows and isinstance(rows[0], str) == pairs:
        kinds = ("single texts", "pairs of texts")
        trained, given = kinds[::-1] if pairs else kinds
        raise GlotError(f"the {model} is trained on {trained}, but these are {given}")
    return rows


def backbone_inputs(inputs: Sequence[Any], pairs: str | None) -> list[Text]:
    """What the backbone reads of these rows: each as one input, or their texts one by one."""
    return list(inputs) if pairs == "joint" else [text for row in inputs for text in texts_of(row)]


def texts_of(row: str | Sequence[str]) -> Sequence[str]:
    return [row] if isinstance(row, str) else row


def as_rows(values: Any, name: str) -> list[Any]:
    if getattr(values, "ndim", 1) == 2 and values.shape[1] > 1:
        return np.asarray(values, object).tolist()
    return as_list(values, name)


def _is_row(value: object) -> bool:
    return isinstance(value, tuple | list | np.ndarray)


def check_text_size(text: str, where: str) -> None:
    if len(text) > LONGEST_TEXT:
        raise GlotError(f"{where}: the text is longer than the limit of {LONGEST_TEXT:,} characters; split it")


def checked_text(text: object, where: str) -> str:
    if not isinstance(text, str):
        raise GlotError(f"{where} is {text!r:.60}, not a string")
    check_text_size(text, where)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise GlotError(f"{where} is not valid Unicode: it holds half of a surrogate pair") from error
    return str(text)
