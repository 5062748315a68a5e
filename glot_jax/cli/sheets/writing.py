"""Writes rows in the format that a file's name asks for, a run of them at a time. Text always stays text."""

import csv
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from glot_jax.cli.sheets.xlsx import write_form, write_workbook
from glot_jax.errors import GlotError
from glot_jax.outputs.files import Output
from glot_jax.tables.cells import as_json, as_text, guarded
from glot_jax.tables.opening import BYTE_ORDER_MARK
from glot_jax.tables.sheet import Sheet

Row = dict[str, Any]
Runs = Iterable[list[Row]]

GRID_SUFFIXES = (".csv", ".tsv", ".xlsx")
SUFFIXES = (*GRID_SUFFIXES, ".jsonl", ".json", ".parquet")


def write_file(file: Path, suffix: str, source: Sheet, columns: list[str], runs: Runs) -> None:
    if suffix == ".xlsx":
        return write_workbook(file, columns, chain.from_iterable(runs))
    if suffix == ".parquet":
        return _write_parquet(file, source, columns, runs)
    with file.open("w", encoding="utf-8", newline="") as stream:
        if suffix in (".json", ".jsonl"):
            return (write_json_list if suffix == ".json" else write_json_lines)(stream, runs)
        separator = "\t" if suffix == ".tsv" else ";" if source.separator == ";" else ","
        write_delimited(stream, separator, columns, runs, source.wants_mark)


def write_sheet_to_fill(output: Output, source: Sheet, rows: list[Row], to_fill: str, choices: Sequence[Any]) -> None:
    """In a workbook, each cell of the column `to_fill` offers any `choices`."""
    columns, suffix = column_names(rows), output.file.suffix.lower()
    with output.writing() as draft:
        if suffix == ".xlsx":
            write_form(draft, columns, rows, to_fill, choices)
        else:  # The mark keeps Excel to UTF-8, in which alone a sheet is read back.
            write_file(draft, suffix, replace(source, schema=None, wants_mark=True), columns, [rows])


def column_names(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def write_json_lines(stream: TextIO, runs: Runs) -> None:
    for rows in runs:
        stream.writelines(f"{as_json(row)}\n" for row in rows)


def write_json_list(stream: TextIO, runs: Runs, before: str = "", after: str = "") -> None:
    stream.write(f"{before}[")
    for number, row in enumerate(row for rows in runs for row in rows):
        if number:
            stream.write(", ")
        stream.write(as_json(row))
    stream.write(f"]{after}\n")


def write_delimited(stream: TextIO, separator: str, columns: list[str], runs: Runs, marked: bool) -> None:
    stream.write(BYTE_ORDER_MARK * marked)
    writer = csv.writer(stream, delimiter=separator)
    writer.writerow(map(_inert, columns))
    for rows in runs:
        writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)


def _inert(value: object) -> str:
    return guarded(as_text(value)).encode(errors="backslashreplace").decode()  # JSON can hold half of an emoji.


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
    except UnicodeEncodeError as error:
        raise GlotError(f"Parquet cannot hold {error.object!r:.60}, which is not Unicode; write .jsonl") from error
    except (pa.ArrowException, OverflowError) as error:
        raise GlotError(f"Parquet needs one type in each column ({error}); write .csv or .jsonl") from error
