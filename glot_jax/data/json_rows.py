"""JSON Lines, and JSON: a list of rows, or an object that holds such a list or a list for each column."""

import codecs
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from glot_jax.data.columns import Columns
from glot_jax.data.files import File
from glot_jax.data.limits import LONGEST_ROW, row_too_long
from glot_jax.data.sheet import Record, Sheet
from glot_jax.errors import GlotError

_EXAMPLE = 'like {"text": "Fine.", "label": "good"}'


def json_lines(file: File) -> Iterator[Record]:
    """Blank lines are passed over."""
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            where, expected = f"{file.name}, line {number}", f"each line must be one JSON object, {_EXAMPLE}"
            if not isinstance(row := _parse(line.rstrip(), where, expected), dict):
                raise GlotError(f"{where}: {expected}")
            yield number, row


def starts_as_json_lines(file: File) -> bool:
    try:
        return isinstance(json.loads(_start(file)), dict)
    except (ValueError, RecursionError):
        return False


def json_sheet(file: File, named: Columns, suffix: str) -> Sheet:
    """A file called .json may hold either."""
    if _start(file).startswith("["):
        return Sheet(file.name, partial(_listed_rows, file), unit="row")
    lines = Sheet(file.name, partial(json_lines, file))
    content = filter(str.strip, file.lines())
    if suffix != ".json" or not next(content, None) or (next(content, None) and _start(file).endswith("}")):
        return lines
    with file.text() as stream:
        if len(text := stream.read(LONGEST_ROW + 1)) > LONGEST_ROW:
            raise row_too_long(f"The JSON object in {file.name}")
    rows = _rows_within(_parse(text, file.name, f"it must hold rows {_EXAMPLE}"), named)
    return Sheet(file.name, lambda: (_row(file, *row) for row in enumerate(rows, 1)), unit="row")


def _start(file: File) -> str:
    with file.text() as stream:
        return next(filter(None, map(str.strip, iter(partial(stream.readline, LONGEST_ROW), ""))), "")


def _rows_within(document: Any, named: Columns) -> list[Any]:
    if not isinstance(document, dict) or any(
        named.recognises(key) and isinstance(document[key], str) for key in document
    ):
        return [document]
    values = list(document.values())
    if {"columns", "data"} <= document.keys():  # pandas' orient="split".
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(tables) == 1:
        return tables[0]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):  # pandas' default: each column by row number.
        numbers = dict.fromkeys(number for column in values for number in column)
        return [{name: column.get(number) for name, column in document.items()} for number in numbers]
    return [document]


def _listed_rows(file: File) -> Iterator[Record]:
    import ijson  # Late: only a JSON list needs it.

    number = 0
    with file.path.open("rb") as stream:
        stream.seek(len(codecs.BOM_UTF8) * stream.peek().startswith(codecs.BOM_UTF8))
        try:
            for number, row in enumerate(ijson.items(stream, "item", use_float=True), 1):
                yield _row(file, number, row)
        except (ijson.JSONError, UnicodeDecodeError) as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise GlotError(f"{file.name} is not valid JSON after row {number}: {cause}") from error


def _row(file: File, number: int, row: object) -> Record:
    if not isinstance(row, str | dict):
        raise GlotError(f"{file.name}, row {number}: each row must be a text, or an object {_EXAMPLE}")
    return number, {"text": row} if isinstance(row, str) else row


def _parse(text: str, where: str, expected: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " * (error.lineno > 1) + f"character {error.colno}"
        raise GlotError(f"{where}: {error.msg.removesuffix(' at')} at {place}; {expected}") from error
    except (ValueError, RecursionError) as error:
        raise GlotError(f"{where}: {error}; {expected}") from error
