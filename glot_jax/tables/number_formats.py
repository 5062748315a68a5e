"""Ids, codes and postcodes that a workbook stores as numbers, and shows with their leading zeros."""

import re
from functools import lru_cache

from glot_jax.tables.cells import ShownNumber

_COLOUR_OR_LOCALE = re.compile(r"\[(?:[A-Za-z]+\d*|\$-[\w-]+)\]")
# A digit's place, a quoted text, an escaped character, or a mark that needs no escape.
_PART = re.compile(r'[0#]|"[^"]*"|\\.|[-+()/: ]')
# Leaves room as wide as the next character.
_SPACER = re.compile(r"(?:_.)+$|^(?:_.)+")
_PLACES = ("0", "#")


def shown_number(number: float, number_format: str) -> float | str:
    """42 is "000042" under `000000`, and "A-042" under `"A-"000`. A quantity stays a number, and is never rounded."""
    parts = _code_parts(number_format)
    if not parts or number < 0 or number % 1:
        return number
    digits = list(str(int(number)).zfill(parts.count("0")))
    places = [place for place, part in enumerate(parts) if part in _PLACES]
    shown = [_literal(part) for part in parts]
    for place in reversed(places[1:]):
        shown[place] = digits.pop() if digits else ""
    shown[places[0]] = "".join(digits)
    code = ShownNumber("".join(shown))
    code.stored = number
    return code


@lru_cache(maxsize=256)
def _code_parts(number_format: str) -> tuple[str, ...]:
    """Empty unless the format pads with zeros, and has no decimals, thousands, percentage or exponent."""
    for_positives = _SPACER.sub("", _COLOUR_OR_LOCALE.sub("", number_format.split(";")[0]))
    parts = tuple(_PART.findall(for_positives))
    if "".join(parts) != for_positives or parts.count("0") < 2:
        return ()
    return parts


def _literal(part: str) -> str:
    if part.startswith('"'):
        return part[1:-1]
    return part.removeprefix("\\")
