"""What the cells of a spreadsheet mean as labels, as tags and as scores."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time
from typing import Any

import numpy as np

# A spreadsheet runs a cell that begins with one of these marks. A text that only looks guarded gets a guard too.
_NEEDS_GUARD = re.compile(r"'*[-=+@\t\r]")
is_whole = re.compile(r"(0|[-+]?[1-9]\d{0,17})(\.0+)?").fullmatch
# A # is one only within a word, so that C# and #news stay whole.
TAG_SEPARATOR = re.compile(r"[;|,\n；｜，、]|(?<=\w)#(?=\w)")
is_bracketed = re.compile(r"\[.*\]|\{.*\}|\([^()]*,[^()]*\)", re.DOTALL).fullmatch
# NumPy writes no commas between them.
_LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,]+""")
_INTERVAL = re.compile(r"[\[(](-?\d+\.?\d*), ?(-?\d+\.?\d*)[\])]")
_FLAGS = dict.fromkeys(("0", "false", "no"), False) | dict.fromkeys(("1", "true", "yes", "x"), True)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_SWAPPED_MARKS = str.maketrans(".,", ",.")
# What a look-up gives for a row that it does not find.
NOT_FOUND = "#N/A"
_FAILED_FORMULAS = {
    NOT_FOUND,
    *"#GETTING_DATA #UNKNOWN! #PYTHON! #EXTERNAL! #TIMEOUT!".split(),
    *"#REF! #VALUE! #NAME? #DIV/0! #NUM! #NULL! #SPILL! #CALC! #FIELD! #BLOCKED! #CONNECT! #BUSY! #ERROR!".split(),
    # A CSV file has them in the spreadsheet's own language.
    *"#BEZUG! #WERT! #ZAHL! #NOM? #VALEUR! #NOMBRE! #¿NOMBRE? #¡VALOR! #¡REF! #¡DIV/0! #NOME? #VALOR! #VALORE!".split(),
    *"#NV #N/D #N/B #NAAM? #WAARDE! #VERW! #RIF! #NAZWA? #ARG! #ADR! #Н/Д #ИМЯ? #ЗНАЧ! #ССЫЛКА! #ДЕЛ/0!".split(),
}


class Uncalculated(str):
    """A formula that no spreadsheet has run. pandas writes any text that begins with = as one."""


class ShownNumber(str):
    """A number as its format shows it, such as 007. As a score or a weight it is still the `stored` number."""

    stored: float


def shown_alike(column: list[Any]) -> list[Any]:
    """A number that has a format in only some of its cells is one value."""
    shown = {cell.stored: cell for cell in column if isinstance(cell, ShownNumber)}
    return [shown.get(cell, cell) if type(cell) in (int, float) else cell for cell in column]


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip() in ("", NOT_FOUND))


def is_failed_formula(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip() in _FAILED_FORMULAS


def shows_nothing(text: str) -> bool:
    return all(mark.isspace() or unicodedata.category(mark) == "Cf" for mark in text)


def guarded(text: str) -> str:
    """With a `'` before it, where a spreadsheet would run it as a formula."""
    if _NEEDS_GUARD.match(text) and isinstance(as_number(text), str):
        return f"'{text}"
    return text


def unguarded(cell: Any) -> Any:
    if isinstance(cell, str) and cell.startswith("'") and _NEEDS_GUARD.match(cell):
        return cell[1:]
    return cell


def is_total(row: Iterable[object]) -> bool:
    words = [label_key(cell).rstrip(":") for cell in row if isinstance(cell, str) and cell.strip()]
    return [word for word in words if isinstance(as_number(word), str)] in (["total"], ["sum"], ["average"], ["mean"])


def spelled(cell: object) -> str:
    """As a spreadsheet shows it."""
    if isinstance(cell, date | time):
        return cell.isoformat().removesuffix("T00:00:00")
    return str(cell).upper() if isinstance(cell, bool) else "" if cell is None else str(cell)


def as_json(value: object, indent: int | None = None, ensure_ascii: bool = True) -> str:
    """JSON has no NaN or infinity, so those become null."""
    finite = json.loads(json.dumps(value, default=spelled), parse_constant=lambda _: None)
    return json.dumps(finite, indent=indent, ensure_ascii=ensure_ascii)


def as_text(value: object) -> str:
    """What a cell holds of any value. People read it, so a list's letters are not escaped."""
    return as_json(value, ensure_ascii=False) if isinstance(value, list | dict) else spelled(value)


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


def narrow(mark: str) -> str:
    """The same for `;` and the full-width `；`, which a Chinese keyboard types."""
    return unicodedata.normalize("NFKC", mark)


def is_interval(cell: object) -> bool:
    ends = _INTERVAL.fullmatch(cell) if isinstance(cell, str) else None
    return ends is not None and float(ends[1]) < float(ends[2])


def as_flag(cell: object) -> bool | None:
    """An empty cell is a 0, and None stands for what is neither 0 nor 1."""
    return _FLAGS.get(label_key(spelled(cell)) or "0")


def as_number(cell: object, decimals: str = ".,") -> object:
    """With one of these decimal marks, the other marking thousands. What is no number comes back as it is."""
    if isinstance(cell, ShownNumber):
        return cell.stored
    written = cell.strip().replace("−", "-") if isinstance(cell, str) else ""
    readings = (written if mark == "." else written.translate(_SWAPPED_MARKS) for mark in decimals)
    numbers = [float(reading.replace(",", "")) for reading in readings if _NUMBER.fullmatch(reading)]
    return min(numbers, key=abs, default=cell)
