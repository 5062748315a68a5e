"""What the cells of a spreadsheet mean as labels and as scores."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import date, time

from glot_jax.data.labels import Label

_WHOLE = re.compile(r"(0|[-+]?[1-9]\d{0,17})(\.0+)?")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FAILED_FORMULAS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")


class Uncalculated(str):
    """A formula that no spreadsheet has run. pandas writes any text that begins with = as one."""


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip() in ("", *_FAILED_FORMULAS))


def is_total(row: Iterable[object]) -> bool:
    words = [label_key(cell).rstrip(":") for cell in row if isinstance(cell, str) and cell.strip()]
    return [word for word in words if isinstance(as_number(word), str)] in (["total"], ["sum"], ["average"], ["mean"])


def spelled(cell: object) -> str:
    """As a spreadsheet shows it."""
    if isinstance(cell, date | time):
        return cell.isoformat().removesuffix("T00:00:00")
    return str(cell).upper() if isinstance(cell, bool) else "" if cell is None else str(cell)


def label_key(label: object) -> str:
    """The same for all the ways of typing one label: `Spam ` and `spam`; `1`, `1.0` and the number 1."""
    words = " ".join((label if isinstance(label, str) else json.dumps(label, default=str)).casefold().split())
    return str(int(whole[1])) if (whole := _WHOLE.fullmatch(words)) else words


def as_typed_labels(cells: Collection[object]) -> list[Label]:
    """Whole numbers or booleans if all cells are; else words, each in its commonest spelling. "007" is a word."""
    words = [spelled(cell).strip() for cell in cells]
    keys = list(map(label_key, words))
    if all(map(_WHOLE.fullmatch, keys)) or set(keys) <= {"true", "false"}:
        return list(map(json.loads, keys))
    commonest = {label_key(word): word for word, _ in reversed(Counter(words).most_common())}
    return [commonest[key] for key in keys]


def as_number(cell: object) -> object:
    """A decimal comma counts as a point. What is no number comes back as it is."""
    written = cell.strip().replace("−", "-") if isinstance(cell, str) else ""
    return float(written.replace(",", ".")) if _NUMBER.fullmatch(written) else cell


def commas_may_be_thousands(cells: Iterable[object]) -> bool:
    """If all numbers are written alike, either reading gives the same model."""
    written = [spelled(cell).strip() for cell in cells]
    with_commas = [number for number in written if "," in number]
    return 0 < len(with_commas) < len(written) and all(map(_THOUSANDS.fullmatch, with_commas))
