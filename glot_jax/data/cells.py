"""What the cells of a spreadsheet mean as labels, as tags and as scores."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time

import numpy as np

# A spreadsheet runs a cell that begins with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
is_whole = re.compile(r"(0|[-+]?[1-9]\d{0,17})(\.0+)?").fullmatch
# A # is one only within a word, so that C# and #news stay whole.
TAG_SEPARATOR = re.compile(r"[;|,\n]|(?<=\w)#(?=\w)")
is_bracketed = re.compile(r"\[.*\]|\{.*\}|\([^()]*,[^()]*\)", re.DOTALL).fullmatch
# NumPy writes no commas between them.
_LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,]+""")
_INTERVAL = re.compile(r"[\[(](-?\d+\.?\d*), ?(-?\d+\.?\d*)[\])]")
_FLAGS = dict.fromkeys(("0", "false", "no"), False) | dict.fromkeys(("1", "true", "yes", "x"), True)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_SWAPPED_MARKS = str.maketrans(".,", ",.")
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


def visible(word: str) -> str:
    """The same for words that nobody could tell apart, as with a zero-width space or a decomposed accent."""
    return unicodedata.normalize("NFC", "".join(mark for mark in word if unicodedata.category(mark) != "Cf"))


def word_key(word: str) -> str:
    """The same for `Spam ` and `spam`."""
    return " ".join((word if word.isascii() else visible(word)).casefold().split())


def label_key(label: object) -> str:
    """As `word_key`; and the same for `1`, `1.0` and the number 1."""
    words = word_key(label if isinstance(label, str) else json.dumps(label, default=str))
    return str(int(whole[1])) if (whole := is_whole(words)) else words


def written_list(cell: object) -> object:
    """A list, tuple or set as JSON, Python or NumPy writes it, as a list. Anything else comes back as it is."""
    written = cell.strip().removeprefix("set") if isinstance(cell, str) else ""
    if written[:1] + written[-1:] in ("[]", "()", "{}"):
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
            cell = list(map(ast.literal_eval, _LIST_ITEM.findall(written[1:-1])))
    return list(cell) if isinstance(cell, list | tuple | set | np.ndarray) else cell


def is_interval(cell: object) -> bool:
    ends = _INTERVAL.fullmatch(cell) if isinstance(cell, str) else None
    return ends is not None and float(ends[1]) < float(ends[2])


def as_flag(cell: object) -> bool | None:
    """An empty cell is a 0, and None stands for what is neither 0 nor 1."""
    return _FLAGS.get(label_key(spelled(cell)) or "0")


def as_number(cell: object, decimals: str = ".,") -> object:
    """With one of these decimal marks, the other marking thousands. What is no number comes back as it is."""
    written = cell.strip().replace("−", "-") if isinstance(cell, str) else ""
    readings = (written if mark == "." else written.translate(_SWAPPED_MARKS) for mark in decimals)
    numbers = [float(reading.replace(",", "")) for reading in readings if _NUMBER.fullmatch(reading)]
    return min(numbers, key=abs, default=cell)
