"""What the cells of a spreadsheet mean as labels, as tags and as scores."""

import ast
import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import date, time
from typing import Any

import numpy as np

# A spreadsheet runs a cell that begins with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
is_whole = re.compile(r"(0|[-+]?[1-9]\d{0,17})(\.0+)?").fullmatch
# The first that any cell of a column holds is its separator.
_TAG_SEPARATORS = ";|\n,"
# NumPy writes no commas between them.
_LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,]+""")
is_interval = re.compile(r"\[[-\d.]+, ?[-\d.]+\]").fullmatch
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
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


def word_key(word: str) -> str:
    """The same for `Spam ` and `spam`."""
    return " ".join(word.casefold().split())


def label_key(label: object) -> str:
    """As `word_key`; and the same for `1`, `1.0` and the number 1."""
    words = word_key(label if isinstance(label, str) else json.dumps(label, default=str))
    return str(int(whole[1])) if (whole := is_whole(words)) else words


def split_tags(cells: Collection[object]) -> list[list[Any]]:
    """Each cell is a list, a list as JSON, Python or NumPy writes it, or tags with a separator between them."""
    parsed = list(map(written_list, cells))
    joined = "".join(cell for cell in parsed if isinstance(cell, str))
    separator = next((mark for mark in _TAG_SEPARATORS if mark in joined), _TAG_SEPARATORS[0])

    def split(cell: object) -> list[Any]:
        if isinstance(cell, list):
            return cell
        if not isinstance(cell, str):
            return [] if cell is None else [cell]
        return [tag.strip() for tag in cell.split(separator) if tag.strip()]

    return list(map(split, parsed))


def written_list(cell: object) -> object:
    """What is no list comes back as it is."""
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
            cell = list(map(ast.literal_eval, _LIST_ITEM.findall(cell[1:-1])))
    return list(cell) if isinstance(cell, list | tuple | np.ndarray) else cell


def as_flag(cell: object) -> bool | None:
    """An empty cell is a 0, and None stands for what is neither 0 nor 1."""
    return _FLAGS.get(label_key(spelled(cell)) or "0")


def as_number(cell: object) -> object:
    """A decimal comma counts as a point. What is no number comes back as it is."""
    written = cell.strip().replace("−", "-") if isinstance(cell, str) else ""
    return float(written.replace(",", ".")) if _NUMBER.fullmatch(written) else cell


def commas_may_be_thousands(cells: Iterable[object]) -> bool:
    """If all numbers are written alike, either reading gives the same model."""
    written = [spelled(cell).strip() for cell in cells]
    with_commas = [number for number in written if "," in number]
    return 0 < len(with_commas) < len(written) and all(map(_THOUSANDS.fullmatch, with_commas))
