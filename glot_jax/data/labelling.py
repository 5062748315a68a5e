"""The files of a labelling job: the list of classes, the pile, and the sheets that `glot suggest` writes."""

import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from glot_jax.data import cells
from glot_jax.data.labels import Label, as_typed_labels
from glot_jax.data.reading import every_row, labels_in, open_file, open_sheet
from glot_jax.data.sheet import GUESS, Columns, plain
from glot_jax.data.tables import Table
from glot_jax.data.texts import LONGEST_TEXT, Text, texts_of
from glot_jax.data.writing import SUFFIXES, Row
from glot_jax.errors import GlotError, GlotWarning

# A sheet has these names whatever the pile's are, so it is read back with no options.
_TEXT, _PAIR, _LABEL, _PROBABILITY, _ROW = "text", "text_pair", "label", "model_probability", "pile_row"
_NAME_TITLES = ("class", "classes", "class_name", "label", "labels", "category", "categories", "name", "names")
_ROWS_ABOVE_A_HEADER = 5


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
    if len(rows) < 2:
        raise GlotError(f"--classes needs at least two classes, and {given!r:.60} has {len(rows)}")
    keys = [cells.label_key(row[0]) for row in rows]
    for row in (row for place, row in enumerate(rows) if keys[place] in keys[:place]):
        raise GlotError(f"--classes lists {row[0]!r:.60} twice")
    names = as_typed_labels([row[0] for row in rows], given, exact=False)
    return {name: " ".join(row[1:2]) or None for name, row in zip(names, rows, strict=True)}


def _class_rows(file: str, named: Columns) -> list[Sequence[Any]]:
    rows: list[Sequence[Any]]
    suffix = Path(file).suffix.lower()
    if suffix not in SUFFIXES:
        return [re.split(r"\t|:(?:\s|$)", line, maxsplit=1) for line in open_file(file, named).lines()]
    if suffix == ".json":
        with suppress(json.JSONDecodeError):  # The reader of tables says where.
            listed = json.loads(open_file(file, named).read(LONGEST_TEXT))
            names = listed if isinstance(listed, list) else [listed]
            rows = list(listed.items()) if isinstance(listed, dict) else [[name] for name in names]
            if not any(isinstance(cell, dict | list) for row in rows for cell in row):
                return rows
    table = every_row(file, named)
    rows = [table.columns, *([row.get(column) for column in table.columns] for row in table.rows.values())]
    rows = rows[1:] if table.sheet.separator or suffix == ".xlsx" else rows  # The columns of those have no names.
    may_be_header = True
    for place, row in enumerate(rows[: _ROWS_ABOVE_A_HEADER + 1]):
        titles = {column: plain(cells.spelled(cell)) for column, cell in enumerate(row) if not cells.is_blank(cell)}
        names_at = [column for name in _NAME_TITLES for column, title in titles.items() if title == name]
        described = [column for column, title in titles.items() if title.startswith("description")]
        # Further down a list of single names, "name" is a class like any other.
        is_a_class = place and len(titles) == 1 and names_at and titles[names_at[0]].startswith("name")
        if names_at and (described or (may_be_header and not is_a_class)):
            wanted = names_at[0], *(described or [column for column in titles if column > names_at[0]])[:1]
            return [[own[column] for column in wanted] for own in rows[place + 1 :]]
        # Below more than one title, only a row that names both columns is a header.
        may_be_header = not place and len(titles) <= 1
    return rows


def read_files(files: Sequence[str], named: Columns, split: str = "train") -> list[Table]:
    """Piles, labelled files and filled-in sheets. A label column that is named need not be in all of them."""
    tables = [_own_sheet(file, named) or every_row(file, named, split, may_be_empty=False) for file in files]
    has_labels = [plain(named.label or "") in map(plain, own.columns) for own in tables]
    if named.label is None or not any(has_labels):
        return tables
    return [
        replace(own, named=replace(own.named, label=named.label if has else _LABEL if own.is_own_sheet else None))
        for own, has in zip(tables, has_labels, strict=True)
    ]


def _own_sheet(file: str, named: Columns) -> Table | None:
    """The options that say how to read the pile do not apply to it. A pipe can be read only once."""
    own = Columns(_TEXT, label=_LABEL, exact_labels=named.exact_labels, weight=named.weight)
    for page in dict.fromkeys((named.sheet, None)) if Path(file).expanduser().is_file() else ():
        try:
            sheet = open_sheet(file, replace(own, sheet=page, encoding="latin-1"))  # The header is ASCII.
            columns = sheet.header or next(sheet.records(), (0, ()))[1]
        except GlotError:
            continue
        if GUESS not in columns:
            return None
        try:
            return every_row(file, replace(own, sheet=page, pair=_PAIR if _PAIR in columns else None))
        except GlotError as error:
            if isinstance(error.__cause__, UnicodeDecodeError):  # --encoding would garble the pile.
                raise GlotError(f"{file} is no longer UTF-8 text; save it as CSV UTF-8, or as xlsx") from error
            raise
    return None


def rows_of(tables: Sequence[Table], classes: Sequence[Label] | None) -> tuple[list[Any], list[Label | None]]:
    """The texts or pairs of all the tables, and each one's label or None."""
    pairs = tables[0].holds_pairs
    inputs = [table.inputs(pairs) for table in tables]
    labels = [labels_in(table, classes) for table in tables] if classes or len(tables) == 1 else _spelled_alike(tables)
    # The label and the place of each text that an earlier file has labelled.
    earlier: dict[Text, tuple[Label, str]] = {}
    for table, rows, own in zip(tables, inputs, labels, strict=True):
        if table.is_own_sheet and own.count(None) == len(own):
            warnings.warn(f"{table.sheet.name} has no label filled in", GlotWarning, stacklevel=1)
        found = {}
        for place, (number, row, label) in enumerate(zip(table.rows, rows, own, strict=True)):
            if label is not None and row not in earlier:
                found[row] = label, table.sheet.where(number)
            elif label is not None:
                if label != earlier[row][0]:
                    raise GlotError(
                        f"{table.sheet.where(number)}: the label is {label!r:.60}, but the same text has "
                        f"{earlier[row][0]!r:.60} in {earlier[row][1]}; correct one of them"
                    )
                own[place] = None
        earlier |= found
    return [row for rows in inputs for row in rows], [label for own in labels for label in own]


def _spelled_alike(tables: Sequence[Table]) -> list[list[Label | None]]:
    """Beside a filled-in sheet, a pile's column such as "rating" holds labels only if it has the sheet's."""
    filled_in = [label for own in tables if own.is_own_sheet for label in own.labels() if label is not None]
    given = [
        own.labels() if (own.holds_labels_of(filled_in) if filled_in else own.holds_labels) else [None] * len(own.rows)
        for own in tables
    ]
    known = [label for own in given for label in own if label is not None]
    spelled = iter(as_typed_labels(known, "--train", tables[0].named.exact_labels))
    return [[None if label is None else next(spelled) for label in own] for own in given]


def sheet_row(source: tuple[Table, int], row: Text, guess: tuple[Label, float]) -> Row:
    """The guess has a column of its own, so that it is never taken for a label. The pile's other columns come last."""
    table, number = source
    own: Row = dict(zip((_TEXT, _PAIR), texts_of(row), strict=False))
    own |= {_LABEL: None, GUESS: guess[0], _PROBABILITY: round(guess[1], 3), _ROW: number}
    others = [name for name in table.columns if name not in table.columns_read.values()]
    return own | {name: table.rows[number].get(name) for name in others if plain(name) not in (*own, _PAIR)}
