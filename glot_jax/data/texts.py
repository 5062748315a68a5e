"""Checks the texts that users pass in."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from glot_jax.errors import GlotError


def as_list(values: Any, name: str) -> list[Any]:
    """One value for each row, from a list, an array, a pandas column or any other ordered iterable."""
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise GlotError(f"{name} must be a list with one value for each row; got one {type(values).__name__}")
    if getattr(values, "ndim", 1) != 1:
        raise GlotError(f"{name} must be a single column; got an array or table of {values.ndim} dimensions")  # type: ignore[attr-defined]
    return list(values)


def as_texts(texts: Iterable[str]) -> list[str]:
    checked = as_list(texts, "texts")
    for index, text in enumerate(checked):
        if not isinstance(text, str):
            raise GlotError(f"texts[{index}] is {text!r:.60}, not a string")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise GlotError(f"texts[{index}] is not valid Unicode: it holds half of a surrogate pair") from error
    return [str(text) for text in checked]
