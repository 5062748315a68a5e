"""Writes rows in the format that a file's name asks for, a run of them at a time. Text always stays text."""

import csv
import json
import tempfile
from collections.abc import Iterable
from datetime import date, time
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from glot_jax.data.cells import FORMULA_STARTS, as_number, spelled
from glot_jax.data.files import BYTE_ORDER_MARK
from glot_jax.data.sheet import Sheet
from glot_jax.errors import GlotError

Row = dict[str, Any]
Runs = Iterable[list[Row]]

GRID_SUFFIXES = (".csv", ".tsv", ".xlsx")
SUFFIXES = (*GRID_SUFFIXES, ".jsonl", ".json", ".parquet")
_XLSX_ROWS, _XLSX_CHARACTERS = 1_048_576, 32_767


def write_file(file: Path, suffix: str, source: Sheet, columns: list[str], runs: Runs) -> None:
    if suffix == ".xlsx":
        return _write_workbook(file, columns, runs)
    if suffix == ".parquet":
        return _write_parquet(file, source, columns, runs)
    with file.open("w", encoding="utf-8", newline="") as stream:
        if suffix in (".json", ".jsonl"):
            return (write_json_list if suffix == ".json" else write_json_lines)(stream, runs)
        separator = "\t" if suffix == ".tsv" else ";" if source.separator == ";" else ","
        write_delimited(stream, separator, columns, runs, source.wants_mark)


def write_json_lines(stream: TextIO, runs: Runs) -> None:
    for rows in runs:
        stream.writelines(f"{as_json(row)}\n" for row in rows)


def write_json_list(stream: TextIO, runs: Runs, before: str = "", after: str = "") -> None:
    stream.write(f"{before}[")
    for number, row in enumerate(row for rows in runs for row in rows):
        stream.write(", " * bool(number) + as_json(row))
    stream.write(f"]{after}\n")


def write_delimited(stream: TextIO, separator: str, columns: list[str], runs: Runs, marked: bool) -> None:
    stream.write(BYTE_ORDER_MARK * marked)
    writer = csv.writer(stream, delimiter=separator)
    writer.writerow(map(_inert, columns))
    for rows in runs:
        writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)


def _inert(value: object) -> str:
    text = as_json(value) if isinstance(value, list | dict) else spelled(value)
    return f"'{text}" if text.startswith(FORMULA_STARTS) and isinstance(as_number(text), str) else text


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
        text = as_json(value) if isinstance(value, list | dict) else spelled(value)
        text = ILLEGAL_CHARACTERS_RE.sub(lambda control: f"_x{ord(control[0]):04X}_", text)
        if len(text) > _XLSX_CHARACTERS or number >= _XLSX_ROWS:
            raise GlotError(
                f"xlsx cannot hold row {number}: its limits are {_XLSX_ROWS:,} rows and {_XLSX_CHARACTERS:,} "
                "characters a cell; write .csv or .jsonl"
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
    import pyarrow.parquet as pq

    known = {field.name: field.type for field in source.schema or ()}

    def arrow(rows: list[Row]) -> Any:
        return pa.table({name: pa.array([row.get(name) for row in rows], known.get(name)) for name in columns})

    # A column's type may show only in a late run, so the runs wait on disk until all are known.
    try:
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            parts: list[Path] = []
            for rows in chain([[]], runs):
                parts.append(Path(folder, str(len(parts))))
                pq.write_table(arrow(rows), parts[-1])
            schema = pa.unify_schemas(list(map(pq.read_schema, parts)), promote_options="permissive")
            with pq.ParquetWriter(file, schema) as writer:
                for part in parts:
                    writer.write_table(pq.read_table(part).cast(schema))
    except (pa.ArrowException, OverflowError) as error:
        raise GlotError(f"Parquet needs one type in each column ({error}); write .csv or .jsonl") from error


def as_json(value: object, indent: int | None = None) -> str:
    """JSON has no NaN or infinity, so those become null."""
    return json.dumps(json.loads(json.dumps(value, default=spelled), parse_constant=lambda _: None), indent=indent)
