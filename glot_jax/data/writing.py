"""Writes rows in the format that a file's name asks for, a run of them at a time. Text always stays text."""

import csv
import json
from collections.abc import Iterable
from datetime import date, time
from pathlib import Path
from typing import Any, TextIO

from glot_jax.data.cells import as_number, spelled
from glot_jax.data.files import replacing
from glot_jax.data.sheet import Sheet
from glot_jax.errors import GlotError

Row = dict[str, Any]
Runs = Iterable[list[Row]]

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet")
# A spreadsheet runs a cell that begins with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_XLSX_ROWS, _XLSX_CHARACTERS = 1_048_576, 32_767


def write_file(file: Path, source: Sheet, columns: list[str], runs: Runs) -> None:
    suffix = file.suffix.lower()
    with replacing(file) as draft:
        if suffix == ".xlsx":
            return _write_workbook(draft, columns, runs)
        if suffix == ".parquet":
            return _write_parquet(draft, source, columns, runs)
        with draft.open("w", encoding="utf-8", newline="") as stream:
            if suffix == ".json":
                write_json_list(stream, runs)
            elif suffix == ".jsonl":
                write_json_lines(stream, runs)
            else:
                separator = "\t" if suffix == ".tsv" else ";" if source.separator == ";" else ","
                write_delimited(stream, separator, columns, runs)


def write_json_lines(stream: TextIO, runs: Runs) -> None:
    for rows in runs:
        stream.writelines(f"{_json(row)}\n" for row in rows)


def write_json_list(stream: TextIO, runs: Runs, before: str = "", after: str = "") -> None:
    stream.write(f"{before}[")
    for number, row in enumerate(row for rows in runs for row in rows):
        stream.write(", " * bool(number) + _json(row))
    stream.write(f"]{after}\n")


def write_delimited(stream: TextIO, separator: str, columns: list[str], runs: Runs) -> None:
    writer = csv.writer(stream, delimiter=separator)
    writer.writerow(map(_inert, columns))
    for rows in runs:
        writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)


def _inert(value: object) -> str:
    text = _json(value) if isinstance(value, list | dict) else spelled(value)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and isinstance(as_number(text), str) else text


def _write_workbook(file: Path, columns: list[str], runs: Runs) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    workbook = openpyxl.Workbook(write_only=True)
    page = workbook.create_sheet()

    def cell(value: Any, number: int) -> Any:
        # A sheet's numbers hold 15 digits, and its dates no time zone.
        is_native = isinstance(value, int | float) and abs(value) < 1e15
        if value is None or is_native or (isinstance(value, date | time) and not getattr(value, "tzinfo", None)):
            return value
        text = _json(value) if isinstance(value, list | dict) else spelled(value)
        if len(text) > _XLSX_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text) or number >= _XLSX_ROWS:
            raise GlotError(
                f"xlsx cannot hold row {number}: its limits are {_XLSX_ROWS:,} rows, {_XLSX_CHARACTERS:,} characters "
                "a cell, and no control characters; write .csv or .jsonl"
            )
        made = WriteOnlyCell(page, text)
        made.data_type = "s"
        return made

    try:
        page.append([cell(column, 0) for column in columns])
        for number, row in enumerate((row for rows in runs for row in rows), 1):
            page.append([cell(row.get(column), number) for column in columns])
    finally:
        workbook.save(file)  # Also deletes openpyxl's own temporary file.


def _write_parquet(file: Path, source: Sheet, columns: list[str], runs: Runs) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    known = {field.name: field.type for field in source.schema or ()}

    def arrow(rows: list[Row]) -> Any:
        return pa.table({name: pa.array([row.get(name) for row in rows], known.get(name)) for name in columns})

    try:
        first = next(tables := map(arrow, runs), arrow([]))
        with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table.cast(first.schema))
    except (pa.ArrowException, OverflowError) as error:
        raise GlotError(f"Parquet needs one type in each column ({error}); write .csv or .jsonl") from error


def _json(value: object) -> str:
    return json.dumps(value, default=spelled)
