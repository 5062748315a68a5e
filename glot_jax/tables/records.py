"""The formats that keep their own types: JSON, JSON Lines, Parquet, the `datasets` library and pandas."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from glot_jax.errors import GlotError
from glot_jax.tables.opening import LONGEST_JSON, File
from glot_jax.tables.sheet import Columns, Record, Sheet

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
        raise GlotError(f"{where}: lists or objects are nested too deeply") from error
    except json.JSONDecodeError as error:
        place = f"character {error.colno}"
        if error.lineno > 1:
            place = f"line {error.lineno}, {place}"
        raise GlotError(f"{where}: {error.msg.removesuffix(' at')} at {place}; {expected}") from error
    except (TypeError, ValueError) as error:
        raise GlotError(f"{where}: {error}; {expected}") from error


_ROWS_AT_ONCE = 1024


def parquet_sheet(file: File) -> Sheet:
    import pyarrow.parquet

    def records() -> Iterator[Record]:
        with _reading_parquet(file):
            batches = pyarrow.parquet.ParquetFile(file.path).iter_batches(_ROWS_AT_ONCE)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)

    with _reading_parquet(file):
        schema = pyarrow.parquet.read_schema(file.path)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return Sheet(
        name=file.name,
        records=records,
        header=tuple(schema.names),
        unit="row",
        schema=schema,
        class_names=_class_names(features),
    )


def dataset_sheet(dataset: Any, name: str = "the data set") -> Sheet:
    if isinstance(dataset, dict):
        raise GlotError(f"{name} has the splits {', '.join(dataset)}; pass one of them")
    rows, columns = dataset.with_format(None), tuple(dataset.column_names or ())
    names = _class_names(dataset.features.to_dict() if dataset.features else {})
    return Sheet(name=name, records=lambda: enumerate(rows, 1), header=columns, unit="row", class_names=names)


def hub_sheet(name: str, config: str | None, split: str, **options: Any) -> Sheet:
    """`options` are those of `datasets.load_dataset`."""
    import datasets

    try:
        dataset = datasets.load_dataset(name, config, split=split, **options)
    except Exception as error:  # Each stage of a download has errors of its own.
        raise GlotError(f"cannot load the {split} split of the data set {name}: {error}") from error
    return dataset_sheet(dataset, f"{name} ({split})")


def frame_sheet(frame: Any) -> Sheet:
    rows = frame.astype(object).where(frame.notna(), None).rename(columns=str)
    return Sheet(
        name="the table", records=lambda: enumerate(rows.to_dict("records"), 1), header=tuple(rows.columns), unit="row"
    )


def _class_names(features: dict[str, Any]) -> dict[str, Sequence[str]]:
    """Of the columns that hold a `ClassLabel`, or a list of them."""
    kinds = {name: kind[0] if isinstance(kind, list) else kind.get("feature", kind) for name, kind in features.items()}
    return {name: kind["names"] for name, kind in kinds.items() if kind.get("_type") == "ClassLabel"}


@contextmanager
def _reading_parquet(file: File) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Arrow has many kinds.
        raise GlotError(f"{file.name} is not a readable Parquet file: {error}") from error
