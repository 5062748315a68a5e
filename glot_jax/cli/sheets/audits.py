"""The sheet that `glot audit` writes: every labelled row, with an empty cell for its correction."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from glot_jax.cli.sheets.piles import PAIR, other_columns, text_cells
from glot_jax.cli.sheets.writing import Row
from glot_jax.tables.sheet import AUDIT_COLUMNS, CORRECTION, LABEL, plain
from glot_jax.tables.table import Table

if TYPE_CHECKING:
    from pandas import DataFrame

# A table, and a row's number in it.
Source = tuple[Table, int]

_CONFLICT, _FILE = "equal_texts_have", "audited_file"
_OWN_COLUMNS = (*AUDIT_COLUMNS, "text", PAIR, LABEL, CORRECTION, _CONFLICT, _FILE)


def sheet_rows(found: "DataFrame", sources: Sequence[Source]) -> list[Row]:
    """From what `audit` gave. The files' other columns come last."""
    tables = {id(table): table for table, _ in sources}
    kept = {key: _kept_columns(table) for key, table in tables.items()}
    conflicts = _conflicting_labels(found)
    rows = []
    for record in found.to_dict("records"):
        table, number = sources[record["row"]]
        row: Row = {"row": number} | text_cells(record["text"])
        row |= {LABEL: record["label"], CORRECTION: None, "suggestion": None, "probability": None}
        if not math.isnan(record["probability"]):
            row |= {"suggestion": record["suggestion"], "probability": round(record["probability"], 3)}
        if conflicts:
            row[_CONFLICT] = conflicts.get(record["row"])
        if len(tables) > 1:
            row[_FILE] = table.sheet.name
        rows.append(row | {name: table.rows[number].get(column) for column, name in kept[id(table)].items()})
    return rows


def _kept_columns(table: Table) -> dict[str, str]:
    """Each with its name in the sheet, which is none of ours. What an earlier audit found is left out."""
    columns = other_columns(table)
    if table.is_audit_sheet:
        columns = [column for column in columns if column not in _OWN_COLUMNS]
    names: dict[str, str] = {}
    for column in columns:
        name = column
        while plain(name) in _OWN_COLUMNS or (name != column and name in (*columns, *names.values())):
            name = f"source_{name}"
        names[column] = name
    return names


def _conflicting_labels(found: "DataFrame") -> dict[int, str]:
    """For each row whose text has several labels, all of those."""
    labels: dict[int, Any] = dict(zip(found["row"], found["label"], strict=True))
    by_row: dict[int, str] = {}
    for rows in found.attrs["conflicts"]:
        by_row |= dict.fromkeys(rows, " / ".join(dict.fromkeys(str(labels[row]) for row in rows)))
    return by_row
