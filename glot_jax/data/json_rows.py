"""JSON Lines, and JSON: a list of rows, or an object that holds such a list, its columns, or its rows by name."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from typing import Any

from glot_jax.data.columns import Columns
from glot_jax.data.files import BYTE_ORDER_MARK, File
from glot_jax.data.limits import DEEPEST_NESTING, LONGEST_ROW, row_too_long
from glot_jax.data.sheet import Record, Sheet
from glot_jax.errors import GlotError

_EXAMPLE = 'like {"text": "Fine.", "label": "good"}'
_PIECE = 1 << 16
_SPACE = re.compile(rf"[\s{BYTE_ORDER_MARK}]*")


def starts_as_json_lines(file: File) -> bool:
    try:
        return isinstance(json.loads(next(filter(str.strip, file.lines()), "")), dict)
    except (ValueError, RecursionError):
        return False


def json_sheet(file: File, named: Columns, suffix: str) -> Sheet:
    """A file called .json may hold either."""
    if next(filter(None, (piece.lstrip(BYTE_ORDER_MARK).strip() for piece in file.pieces(_PIECE))), "")[:1] == "[":
        return Sheet(file.name, partial(_listed_rows, file), unit="row")
    start = list(islice(filter(None, map(str.strip, file.lines())), 2))
    if suffix != ".json" or not start or (len(start) > 1 and start[0].endswith("}")):
        return Sheet(file.name, partial(_json_lines, file))
    text = _read(file.pieces(_PIECE), LONGEST_ROW + 1)
    if len(text) > LONGEST_ROW:
        raise row_too_long(f"The JSON object in {file.name}")
    with _parsing(file.name, f"it must hold rows {_EXAMPLE}"):
        rows = _rows_within(json.loads(text.lstrip(BYTE_ORDER_MARK)), named)
    return Sheet(file.name, lambda: (_row(file, *row) for row in enumerate(rows, 1)), unit="row")


def _json_lines(file: File) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            with _parsing(f"{file.name}, line {number}", f"each line must be one JSON object, {_EXAMPLE}"):
                row = json.loads(line.rstrip())
                if not isinstance(row, dict):
                    raise TypeError(f"this is a {type(row).__name__}")
            yield number, row


def _rows_within(document: Any, named: Columns) -> list[Any]:
    if not isinstance(document, dict) or any(
        named.recognises(key) and isinstance(x, str) for key, x in document.items()
    ):
        return [document]
    from pandas import DataFrame

    values = list(document.values())
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if {"columns", "data"} <= document.keys():  # pandas' orient="split".
        return DataFrame(document["data"], columns=document["columns"], dtype=object).to_dict("records")
    if len(tables) == 1:
        return tables[0]
    if set(map(type, values)) not in ({list}, {dict}):
        return [document]
    if isinstance(values[0], dict) and any(map(named.recognises, values[0])):  # pandas' orient="index".
        return values
    frame = DataFrame(document, dtype=object)
    return frame.where(frame.notna(), None).to_dict("records")


def _listed_rows(file: File) -> Iterator[Record]:
    """A row at a time, so that memory does not grow with the file."""
    pieces, decode = file.pieces(_PIECE), json.JSONDecoder().raw_decode
    text, place = "", 0

    def next_mark() -> str:
        nonlocal text, place
        while (place := _SPACE.match(text, place).end()) == len(text):  # type: ignore[union-attr]
            text, place = _read(pieces, _PIECE), 0
            if not text:
                break
        return text[place : place + 1]

    for number in count(1):
        with _parsing(f"{file.name} is not valid JSON after row {number - 1}", f"it must list rows {_EXAMPLE}"):
            mark = next_mark()
            place += 1
            if mark == "]" or (mark == "[" and number == 1 and next_mark() == "]"):
                place += mark == "["
                if next_mark():
                    raise ValueError("more follows the list")
                return
            if mark != ("[" if number == 1 else ",") or not next_mark():
                raise ValueError("the list is cut short, or lacks a comma")
            while True:
                try:
                    row, place = decode(text, place)
                    break
                except json.JSONDecodeError as error:
                    if len(text) - place > LONGEST_ROW:
                        raise row_too_long(f"{file.name}, row {number},") from error
                    more = _read(pieces, len(text) - place)
                    if not more:
                        raise ValueError(error.msg.removesuffix(" at")) from error
                    text, place = text[place:] + more, 0
        yield _row(file, number, row)


def _read(pieces: Iterator[str], size: int) -> str:
    """At least this many characters, unless the file ends."""
    parts = []
    while size > 0 and (piece := next(pieces, "")):
        parts.append(piece)
        size -= len(piece)
    return "".join(parts)


def _row(file: File, number: int, row: object) -> Record:
    if not isinstance(row, str | dict):
        raise GlotError(f"{file.name}, row {number}: each row must be a text, or an object {_EXAMPLE}")
    return number, {"text": row} if isinstance(row, str) else row


@contextmanager
def _parsing(where: str, expected: str) -> Iterator[None]:
    try:
        yield
    except GlotError:
        raise
    except RecursionError as error:
        raise GlotError(f"{where}: lists or objects are nested past the limit of {DEEPEST_NESTING} levels") from error
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " * (error.lineno > 1) + f"character {error.colno}"
        raise GlotError(f"{where}: {error.msg.removesuffix(' at')} at {place}; {expected}") from error
    except (TypeError, ValueError) as error:
        raise GlotError(f"{where}: {error}; {expected}") from error
