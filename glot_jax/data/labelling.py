"""The files of a labelling job: the list of classes, the pile, and the sheets that `glot suggest` writes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from glot_jax.data import cells
from glot_jax.data.labels import Label, as_typed_labels
from glot_jax.data.reading import every_row, labels_in, open_file, open_sheet
from glot_jax.data.sheet import GUESS, LABEL_NAMES, Columns, plain
from glot_jax.data.tables import Table
from glot_jax.data.texts import LONGEST_TEXT, Text, texts_of
from glot_jax.data.writing import SUFFIXES, Row
from glot_jax.errors import GlotError

# A sheet has these names whatever the pile's are, so it is read back with no options.
_TEXT, _PAIR, _LABEL, _PROBABILITY, _ROW = "text", "text_pair", "label", "model_probability", "pile_row"
_CLASS_TITLES = ("name", "names", "classes", "class_name", *LABEL_NAMES[0], *LABEL_NAMES[1])


def read_classes(given: str, encoding: str | None = None) -> dict[Label, str | None]:
    """From `a,b,c`, or from a file of names with any descriptions."""
    path = Path(given)
    if path.suffix.lower() in (*SUFFIXES, ".txt") or ("," not in given and path.expanduser().exists()):
        rows = _class_rows(given, Columns(header=False, encoding=encoding))
    elif "," in given:
        rows = [[name] for name in given.split(",")]
    else:
        raise GlotError(f"--classes needs names with commas between them, or a file that exists; got {given!r:.60}")
    rows = [[cells.spelled(cell).strip() for cell in row] for row in rows if not all(map(cells.is_blank, row))]
    keys = [cells.label_key(row[0]) for row in rows]
    for row in (row for place, row in enumerate(rows) if keys[place] in keys[:place]):
        raise GlotError(f"--classes lists {row[0]!r:.60} twice")
    names = as_typed_labels([row[0] for row in rows], given, exact=False)
    return {name: " ".join(row[1:2]) or None for name, row in zip(names, rows, strict=True)}


def _class_rows(file: str, named: Columns) -> list[Sequence[Any]]:
    rows: list[Sequence[Any]]
    suffix = Path(file).suffix.lower()
    if suffix not in SUFFIXES:
        return [line.replace("\t", ": ").split(": ", 1) for line in open_file(file, named).lines()]
    if suffix == ".json":
        with suppress(json.JSONDecodeError):  # The reader of tables says where.
            listed = json.loads(open_file(file, named).read(LONGEST_TEXT))
            rows = list(listed.items()) if isinstance(listed, dict) else [[name] for name in listed or ()]
            if not any(isinstance(cell, dict | list) for row in rows for cell in row):
                return rows
    table = every_row(file, named)
    rows = [table.columns, *([row.get(column) for column in table.columns] for row in table.rows.values())]
    titles = [[plain(cells.spelled(cell)) for cell in row] for row in rows]
    # A header is optional. With one, the columns may come in any order, and a title may stand above it.
    for place, row in enumerate(titles[:6]):
        if "description" in row or (row[:1] and row[0] in _CLASS_TITLES and place < 2):
            name = next((column for column, title in enumerate(row) if title in _CLASS_TITLES), 0)
            wanted = [name, *(column for column, title in enumerate(row) if title == "description")]
            return [[own[column] for column in wanted] for own in rows[place + 1 :]]
    return rows[1:]


def read_files(files: Sequence[str], named: Columns) -> list[Table]:
    """Piles, labelled files and filled-in sheets. A label column that is named need not be in all of them."""
    tables = [_own_sheet(file, named) or every_row(file, named, may_be_empty=False) for file in files]
    has_labels = [GUESS in own.columns or plain(named.label or "") in map(plain, own.columns) for own in tables]
    if named.label is None or not any(has_labels):
        return tables
    unnamed = replace(named, label=None)
    return [own if has else replace(own, named=unnamed) for own, has in zip(tables, has_labels, strict=True)]


def _own_sheet(file: str, named: Columns) -> Table | None:
    """The options that say how to read the pile do not apply to it. A pipe can be read only once."""
    for encoding in dict.fromkeys((None, named.encoding)) if Path(file).expanduser().is_file() else ():
        own = Columns(_TEXT, label=_LABEL, encoding=encoding, exact_labels=named.exact_labels, weight=named.weight)
        with suppress(GlotError):
            sheet = open_sheet(file, own)
            if GUESS in (columns := sheet.header or next(sheet.records(), (0, ()))[1]):
                return every_row(sheet, replace(own, pair=_PAIR if _PAIR in columns else None))
    return None


def rows_of(tables: Sequence[Table], classes: Sequence[Label] | None) -> tuple[list[Any], list[Label | None]]:
    """The texts or pairs of all the tables, and each one's label or None."""
    pairs = tables[0].holds_pairs
    inputs = [row for table in tables for row in table.inputs(pairs)]
    if classes is not None or len(tables) == 1:
        return inputs, [label for table in tables for label in labels_in(table, classes)]
    given = [label for own in tables for label in (own.labels() if own.holds_labels else [None] * len(own.rows))]
    known = [label for label in given if label is not None]
    spelled = iter(as_typed_labels(known, "--train", tables[0].named.exact_labels))
    return inputs, [None if label is None else next(spelled) for label in given]


def sheet_row(table: Table, number: int, row: Text, guess: tuple[Label, float]) -> Row:
    """The guess has a column of its own, so that it is never taken for a label. The pile's other columns come last."""
    own: Row = dict(zip((_TEXT, _PAIR), texts_of(row), strict=False))
    own |= {_LABEL: None, GUESS: guess[0], _PROBABILITY: round(guess[1], 3), _ROW: number}
    others = [name for name in table.columns if name not in table.columns_read.values()]
    return own | {name: table.rows[number].get(name) for name in others if plain(name) not in (*own, _PAIR)}
