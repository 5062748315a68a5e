"""JSON Lines, and JSON: a list of rows, or an object that holds such a list, its columns, or its rows by name."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from glot_jax.data.columns import Columns
from glot_jax.data.files import File
from glot_jax.data.limits import DEEPEST_NESTING, LONGEST_JSON
from glot_jax.data.sheet import Record, Sheet
from glot_jax.errors import GlotError

_EXAMPLE = 'like {"text": "Fine.", "label": "good"}'


def starts_as_json_lines(file: File) -> bool:
    try:
        return isinstance(json.loads(next(filter(str.strip, file.lines()), "")), dict)
    except (ValueError, RecursionError):
        return False


def json_sheet(file: File, named: Columns, suffix: str) -> Sheet:
    """A file called .json may hold either. Only JSON Lines is read a row at a time."""
    is_list = file.read(1000).lstrip().startswith("[")
    start = [] if is_list else list(islice(filter(None, map(str.strip, file.lines())), 2))
    if not is_list and (suffix != ".json" or not start or (len(start) > 1 and start[0].endswith("}"))):
        return Sheet(file.name, partial(_json_lines, file))
    if len(text := file.read(LONGEST_JSON)) > LONGEST_JSON:
        raise GlotError(f"{file.name} is longer than the limit of {LONGEST_JSON:,} characters; save it as JSON Lines")
    with _parsing(file.name, f"it must hold rows {_EXAMPLE}"):
        rows = _rows_within(json.loads(text), named)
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
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or any(named.recognises(k) and isinstance(x, str) for k, x in document.items()):
        return [document]
    from pandas import DataFrame

    values = list(document.values())
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if {"columns", "data"} <= document.keys():  # pandas' orient="split".
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    if len(tables) == 1:
        return tables[0]
    if set(map(type, values)) not in ({list}, {dict}):
        return [document]
    if isinstance(values[0], dict) and any(map(named.recognises, values[0])):  # pandas' orient="index".
        return values
    frame = DataFrame(document, dtype=object)
    return frame.where(frame.notna(), None).to_dict("records")


def _row(file: File, number: int, row: object) -> Record:
    if not isinstance(row, str | dict):
        raise GlotError(f"{file.name}, row {number}: each row must be a text, or an object {_EXAMPLE}")
    return number, {"text": row} if isinstance(row, str) else row


@contextmanager
def _parsing(where: str, expected: str) -> Iterator[None]:
    try:
        yield
    except RecursionError as error:
        raise GlotError(f"{where}: lists or objects are nested past the limit of {DEEPEST_NESTING} levels") from error
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " * (error.lineno > 1) + f"character {error.colno}"
        raise GlotError(f"{where}: {error.msg.removesuffix(' at')} at {place}; {expected}") from error
    except (TypeError, ValueError) as error:
        raise GlotError(f"{where}: {error}; {expected}") from error
