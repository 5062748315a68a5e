"""The files of a labelling job: the pile, and the sheets that `glot suggest` and `glot audit` write."""

import shlex
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from glot_jax.cli.sheets.corrections import LabelledFile, carry_over
from glot_jax.cli.sheets.writing import Row
from glot_jax.errors import AdvisedError, GlotError, GlotWarning
from glot_jax.tables.labels import Label, as_typed_labels, class_finder, is_padded
from glot_jax.tables.reading import every_row, labels_in, open_sheet
from glot_jax.tables.sheet import GUESS, LABEL, OWN_PAIR, Columns, is_audit_sheet, listed_names, plain
from glot_jax.tables.table import Table
from glot_jax.text.inputs import Text, texts_of

_CLASSES_CURE = "to start with no labels, name the classes with glot train --classes a,b,c"
# A sheet has these names whatever the pile's are, so it is read back with no options.
_TEXT, PAIR = OWN_PAIR
_PROBABILITY, _ROW = "model_probability", "pile_row"
_GROUP_SHARE = "group_share"


def read_files(files: Sequence[str], named: Columns, split: str = "train") -> list[Table]:
    """Piles, labelled files and filled-in sheets. A label column that is named need not be in all of them."""
    tables = [_own_sheet(file, named) or every_row(file, named, split, may_be_empty=False) for file in files]
    has_labels = [plain(named.label or "") in map(plain, own.columns) for own in tables]
    if named.label is None or not any(has_labels):
        return tables
    return [
        replace(own, named=replace(own.named, label=named.label if has else LABEL if own.is_own_sheet else None))
        for own, has in zip(tables, has_labels, strict=True)
    ]


def named_text_columns(named: Columns) -> dict[str, str]:
    """What a model remembers of its training file. A column's number says nothing of another file."""
    by_role = {"text": named.text, "pair": named.pair}
    return {role: names for role, names in by_role.items() if names is not None and named.header}


def _own_sheet(file: str, named: Columns) -> Table | None:
    """The options that say how to read the pile do not apply to it. A pipe can be read only once."""
    if not Path(file).expanduser().is_file():
        return None
    own = Columns(
        text=_TEXT,
        label=LABEL,
        exact_labels=named.exact_labels,
        objective=named.objective,
        weight=named.weight,
        keeps_conflicts=named.keeps_conflicts,
    )
    for page in dict.fromkeys((named.sheet, None)):
        try:
            sheet = open_sheet(file, replace(own, sheet=page, encoding="latin-1"))  # The header is ASCII.
            columns = sheet.header or next(sheet.records(), (0, ()))[1]
        except GlotError:
            continue
        if GUESS not in columns and not is_audit_sheet(columns):
            return None
        try:
            return every_row(file, replace(own, sheet=page, pair=PAIR if PAIR in columns else None))
        except GlotError as error:
            if isinstance(error.__cause__, UnicodeDecodeError):  # --encoding would garble the pile.
                raise GlotError(f"{file} is no longer UTF-8 text; save it as CSV UTF-8, or as xlsx") from error
            raise
    return None


def rows_of(tables: Sequence[Table], classes: Sequence[Label] | None) -> tuple[list[Any], list[Label | None]]:
    """The texts or pairs of all the tables, and each one's label or None."""
    pairs = tables[0].holds_pairs
    inputs = [table.inputs(pairs) for table in tables]
    _check_ignored(tables)
    # Beside other files, an audit's rows are known by the labels that they had.
    audited = [table.uncorrected() for table in tables if table.is_audit_sheet and len(tables) > 1]
    every = [*tables, *audited]
    labels = [_known_labels(table, classes) for table in every] if classes else _given_labels(every)
    files = list(map(LabelledFile, tables, inputs, labels))
    for file in files:
        if file.table.is_own_sheet and file.labels.count(None) == len(file.labels):
            warnings.warn(f"{file.table.sheet.name} has no label filled in", GlotWarning, stacklevel=1)
    if audited:
        _correct(files, labels[len(tables) :])
    _drop_repeats(files)
    if not tables[0].named.keeps_conflicts:
        _refuse_conflicts(files)
    return [row for file in files for row in file.inputs], [label for file in files for label in file.labels]


def without_spent_rows(tables: Sequence[Table], inputs: list[Any], labels: list[Any]) -> tuple[list[Table], Any, Any]:
    """Of what `rows_of` gave. An audit's row that has handed its label to another is not an unlabelled row."""
    kept_tables = []
    is_kept: list[bool] = []
    for table in tables:
        own = labels[len(is_kept) : len(is_kept) + len(table.rows)]
        stays = [label is not None or not table.is_audit_sheet for label in own]
        kept_tables.append(replace(table, rows=dict(compress(table.rows.items(), stays))))
        is_kept += stays
    return kept_tables, list(compress(inputs, is_kept)), list(compress(labels, is_kept))


def _correct(files: Sequence[LabelledFile], uncorrected: Sequence[list[Label | None]]) -> None:
    """An audit's sheet corrects the other files, and the sheets before it."""
    corrected = [file for file in files if not file.table.is_audit_sheet]
    sheets = [file for file in files if file.table.is_audit_sheet]
    for sheet, labels in zip(sheets, uncorrected, strict=True):
        _drop_repeats(corrected)  # As the audit did, so that a correction leaves no copy of the old label.
        carry_over(sheet, labels, corrected)
        corrected.append(sheet)


def _drop_repeats(files: Sequence[LabelledFile]) -> None:
    """A text loses its label where an earlier file has given it the same one."""
    earlier: set[tuple[Text, Label | None]] = set()
    for file in files:
        labelled = list(zip(file.inputs, file.labels, strict=True))
        for place, row in enumerate(labelled):
            if row in earlier:
                file.labels[place] = None
        earlier.update(labelled)


def _refuse_conflicts(files: Sequence[LabelledFile]) -> None:
    """Once the repeats are dropped, no text may have a label in two files."""
    # The label and the place of each text.
    earlier: dict[Text, tuple[Label, str]] = {}
    for table, rows, own in files:
        found = {}
        for number, row, label in zip(table.rows, rows, own, strict=True):
            if label is None:
                continue
            if row in earlier:
                raise GlotError(
                    f"{table.sheet.where(number)}: the label is {label!r:.60}, but the same text has "
                    f"{earlier[row][0]!r:.60} in {earlier[row][1]}; correct one of them"
                )
            found[row] = label, table.sheet.where(number)
        earlier |= found


def _check_ignored(tables: Sequence[Table]) -> None:
    present = {plain(column) for table in tables for column in table.columns}
    absent = [name for table in tables for name in table.named.ignored if plain(name) not in present]
    if absent:
        raise GlotError(f"--ignore-column names {absent[0]!r:.60}, but no file has such a column; correct it")


def _known_labels(table: Table, classes: Sequence[Label]) -> list[Label | None]:
    try:
        return labels_in(table, classes)
    except GlotError as error:
        if table.named.label is not None:
            raise
        column = shlex.quote(table.columns_read.get("label", "NAME"))
        raise GlotError(f"{error}; if that column holds no labels, pass --ignore-column {column}") from error


def _given_labels(tables: Sequence[Table]) -> list[list[Label | None]]:
    """Where the labels alone say what the classes are."""
    try:
        labels = [tables[0].labels()] if len(tables) == 1 else _spelled_alike(tables)
    except GlotError as error:
        if any(table.holds_labels for table in tables):
            raise
        raise AdvisedError(str(error), f"or, {_CLASSES_CURE}") from error
    if all(label is None for own in labels for label in own):
        names = ", ".join(table.sheet.name for table in tables)
        raise AdvisedError(f"no row of {names} has a label", f"fill some in or, {_CLASSES_CURE}")
    return labels


def _spelled_alike(tables: Sequence[Table]) -> list[list[Label | None]]:
    """Beside a filled-in sheet, a pile's column such as "rating" holds labels only if it has the sheet's."""
    filled_in = [label for own in tables if own.is_own_sheet for label in own.labels() if label is not None]
    filled_in = list(dict.fromkeys(filled_in))
    given: list[list[Label | None]] = [
        own.labels() if (own.holds_labels_of(filled_in) if filled_in else own.holds_labels) else [None] * len(own.rows)
        for own in tables
    ]
    if not tables[0].named.exact_labels:
        given = _with_zeros_restored(given)
    known = [label for own in given for label in own if label is not None]
    spelled = iter(as_typed_labels(known, "--train", tables[0].named.exact_labels))
    return [[None if label is None else next(spelled) for label in own] for own in given]


def _with_zeros_restored(given: list[list[Label | None]]) -> list[list[Label | None]]:
    """Where one file has 01 and another only 1, a spreadsheet has saved the second."""
    intact = [own for own in given if any(map(is_padded, own))]
    find = class_finder(list({label for own in intact for label in own if label is not None}))

    def restored(label: Label | None) -> Label | None:
        found = find(label)
        return found if is_padded(found) else label

    return [list(map(restored, own)) for own in given]


def class_guess(label: Label, probability: float) -> Row:
    return {GUESS: label, _PROBABILITY: round(probability, 3)}


def group_guess(words: Sequence[str], share: float) -> Row:
    """With no classes, the model's guess at one is the telling words of the row's group."""
    return {GUESS: ", ".join(words), _GROUP_SHARE: round(share, 3)}


def sheet_row(source: tuple[Table, int], row: Text, guess: Row) -> Row:
    """The guess has a column of its own, so that it is never taken for a label. The pile's other columns come last."""
    table, number = source
    own = text_cells(row) | {LABEL: None, **guess, _ROW: number}
    others = [name for name in other_columns(table) if plain(name) not in (*own, PAIR)]
    return own | {name: table.rows[number].get(name) for name in others}


def text_cells(row: Text) -> Row:
    return dict(zip((_TEXT, PAIR), texts_of(row), strict=False))


def other_columns(table: Table) -> list[str]:
    """Those from which no text or label was read."""
    read = {part for names in table.columns_read.values() for part in (names, *listed_names(names))}
    return [name for name in table.columns if name not in read]
