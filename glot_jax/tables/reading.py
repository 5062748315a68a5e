"""Tells what kind of source some rows come from, and reads it whole or a run of rows at a time."""

import atexit
import codecs
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from glot_jax.addresses import refuse_address
from glot_jax.errors import GlotError
from glot_jax.tables.conll import CONLL_SUFFIXES, conll_sheet, starts_as_conll
from glot_jax.tables.fasttext import fasttext_sheet, starts_as_fasttext
from glot_jax.tables.opening import BYTE_ORDER_MARK, COMPRESSED, File
from glot_jax.tables.records import (
    dataset_sheet,
    frame_sheet,
    hub_sheet,
    json_sheet,
    parquet_sheet,
    starts_as_json_lines,
)
from glot_jax.tables.sheet import Columns, Sheet, without_guards
from glot_jax.tables.spreadsheets import delimited_sheet
from glot_jax.tables.table import Table
from glot_jax.tables.workbooks import workbook_sheet
from glot_jax.text.inputs import LONGEST_TEXT, as_rows, check_text_size

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_HUB_NAME = re.compile(r"hf:/*(?P<name>[^/:]+/[^/:]+)(?:/(?P<config>[^:]+))?(?::(?P<split>.+))?")
_OTHER_FORMATS = (".xls", ".ods", ".numbers", ".zip", ".tar", ".zst", ".pkl", ".pickle", ".docx", ".pdf")
# These are text, but their lines are not rows.
_MARKED_UP = {
    **dict.fromkeys((".yml", ".yaml"), "YAML, such as Rasa's training data"),
    ".conllu": "CoNLL-U, with a line for each word",
    ".arff": "Weka's ARFF",
    ".xml": "XML",
}


def is_table(value: object) -> bool:
    """A `datasets.Dataset` or a pandas `DataFrame`, told without importing either."""
    return hasattr(value, "column_names") or (hasattr(value, "columns") and hasattr(value, "notna"))


def is_saved_dataset(path: Path) -> bool:
    return (path / "state.json").is_file()


def is_collection(path: Path) -> bool:
    """Any other folder is taken for one in BEIR's layout."""
    return path.is_dir() and not is_saved_dataset(path)


def open_sheet(source: Any, named: Columns, split: str = "train") -> Sheet:
    """`split` is the one to take of a hub data set that names none."""
    if isinstance(source, Sheet):
        return source
    if is_table(source):
        return dataset_sheet(source) if hasattr(source, "column_names") else frame_sheet(source)
    if not isinstance(source, str | os.PathLike):
        raise GlotError(f"rows come from a file, a hub name, a Dataset or a DataFrame; got {source!r:.60}")
    path = Path(source).expanduser()
    if str(source).startswith("hf:") and not path.exists():
        if not (hub := _HUB_NAME.fullmatch(str(source))):
            raise GlotError(f"name a hub data set as hf:OWNER/NAME[/CONFIG][:SPLIT]; got {source}")
        return hub_sheet(hub["name"], hub["config"], hub["split"] or split)
    if is_saved_dataset(path):
        from datasets import load_from_disk

        return dataset_sheet(load_from_disk(path), str(source))
    return _file_sheet(open_file(str(source), named), format_suffix(path), named)


def format_suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def _file_sheet(file: File, suffix: str, named: Columns) -> Sheet:
    if suffix in _OTHER_FORMATS:
        raise GlotError(f"{file.name} is a {suffix} file; unpack it, or save it as CSV, xlsx, JSON Lines or Parquet")
    if suffix in _MARKED_UP:
        raise GlotError(
            f"{file.name} is {_MARKED_UP[suffix]}, which glot does not read; "
            "write its examples as CSV or JSON Lines, with the columns text and label"
        )
    if suffix in (".xlsx", ".xlsm"):
        return workbook_sheet(file, named)
    if named.sheet is not None:
        raise GlotError(f"--sheet does not apply, since {file.name} is not an xlsx workbook")
    if suffix in (".parquet", ".pq"):
        return parquet_sheet(file)
    wants_mark = next(file.pieces(1), "") == BYTE_ORDER_MARK or codecs.lookup(file.encoding).name != "utf-8"
    return replace(_text_sheet(file, suffix, named), wants_mark=wants_mark)


def _text_sheet(file: File, suffix: str, named: Columns) -> Sheet:
    if suffix in JSON_SUFFIXES or starts_as_json_lines(file):
        return json_sheet(file, named, suffix)
    if suffix in CONLL_SUFFIXES or (named.header and suffix != ".csv" and starts_as_conll(file)):
        return conll_sheet(file)
    if named.header and suffix != ".csv" and starts_as_fasttext(file):
        return fasttext_sheet(file)
    return without_guards(delimited_sheet(file, named, suffix))


def open_file(name: str, named: Columns) -> File:
    """A file is checked before it is used, so a pipe is first copied to disk."""
    refuse_address(name, "a file to read")
    path, encoding = Path(name).expanduser(), named.encoding or "UTF-8"
    try:
        with path.open("rb") as stream:
            if path.is_file():
                return File(path, name, encoding)
            with tempfile.NamedTemporaryFile(delete=False) as copy:
                atexit.register(os.unlink, copy.name)
                shutil.copyfileobj(stream, copy)
    except OSError as error:
        raise GlotError(f"cannot read {name}: {error.strerror}") from error
    return File(Path(copy.name), name, encoding)


_CHUNK_ROWS, _CHUNK_CHARACTERS = 4096, 8_000_000


def read_table(source: Any, named: Columns, *, may_be_empty: bool = True, split: str = "train") -> Table:
    """Without the rows that are marked as having no label."""
    return every_row(source, named, split, may_be_empty=may_be_empty).labelled()


def labels_in(table: Table, classes: Sequence[Any] | None) -> list[Any]:
    """None for a row that has none. Where the classes are known, a table need not have a column of labels."""
    return table.labels(classes) if classes is None or table.holds_labels_of(classes) else [None] * len(table.rows)


def labelled_rows(texts: Any, labels: Any, classes: Sequence[Any] | None = None) -> tuple[Any, Any]:
    """A classifier's two arguments, from a `Dataset` or `DataFrame` where that is all that was given."""
    if labels is not None or not is_table(texts):
        inputs = inputs_of(texts, None)
        if _is_frame(texts) and inputs is not texts and _has_second_text(texts, inputs, labels):
            raise GlotError(
                f"the frame's columns {list(texts.columns)} may be pairs, or texts and other labels than those given; "
                "pass the column of texts alone, or frame.to_numpy() for pairs"
            )
        if labels is not None:
            return inputs, labels
        if classes is None:
            raise GlotError("there are no labels; give some, or name the classes with classes=")
        return (inputs := as_rows(inputs, "texts")), [None] * len(inputs)
    table = every_row(texts, Columns())
    if classes is None and table.holds_tags:
        table = table.labelled()
        return table.inputs(table.holds_pairs), table.tags()
    return table.inputs(table.holds_pairs), labels_in(table, classes)


def numbered_rows(texts: Any, numbers: Any, pairs: bool | None = None) -> tuple[Any, Any]:
    """Likewise a regressor's."""
    if numbers is not None or not is_table(texts):
        return inputs_of(texts, pairs), numbers
    table = read_table(texts, Columns())
    return table.inputs(table.holds_pairs if pairs is None else pairs), table.scores()


def scored_rows(pairs: Any, scores: Any) -> tuple[Any, Any]:
    """Likewise a sentence encoder's. Without usual names, a `DataFrame`'s columns are its texts in order."""
    if not is_table(pairs):
        return pairs, scores
    table = every_row(pairs, Columns())
    if not table.holds_pairs and table.holds_texts and not _may_be_a_pair(pairs, table):
        return table.texts(), scores
    if scores is not None:
        return inputs_of(pairs, pairs=True), scores
    is_named = table.holds_scores or (table.holds_pairs and (table.holds_negatives or len(table.columns) == 2))
    if is_named or not _is_frame(pairs):
        return table.labelled().encoder_rows()
    return pairs if len(table.columns) > 1 else inputs_of(pairs, None), None


def inputs_of(texts: Any, pairs: bool | None) -> Any:
    """A table's texts or pairs, by its columns' names. `pairs` says which are wanted, if that is known.

    A `DataFrame` whose names do not settle it is taken column by column, like an array.
    """
    if not is_table(texts):
        return texts
    if _is_frame(texts) and texts.shape[1] == 1:
        return texts.iloc[:, 0]
    table = every_row(texts, Columns())
    if not _is_frame(texts):
        return table.inputs(table.holds_pairs if pairs is None else pairs)
    if table.holds_pairs:
        return table.pairs()
    is_single = pairs is False or (pairs is None and not (len(table.columns) == 2 and _may_be_a_pair(texts, table)))
    return table.texts() if table.holds_texts and is_single else texts


def every_row(source: Any, named: Columns, split: str = "train", *, may_be_empty: bool = True) -> Table:
    rows = dict((sheet := open_sheet(source, named, split)).records())
    if not (rows or may_be_empty):
        raise GlotError(f"{sheet.name} has no rows")
    return Table(sheet, _columns(sheet, rows.values()), rows, named).corrected()


def _has_second_text(frame: Any, inputs: Any, labels: Any) -> bool:
    """Whether the words beside the texts say more than the labels do, as a "target" of a stance does."""
    if frame.shape[1] != 2 or not isinstance(labels, Collection) or getattr(labels, "ndim", 1) != 1:
        return False
    columns = frame.to_numpy().T.tolist()
    other = columns[1] if columns[0] == inputs else columns[0]
    beside = set(zip(map(str, labels), map(str, other), strict=False))
    return all(isinstance(cell, str) for cell in (*inputs, *other)) and len(beside) > len(dict(beside))


def _is_frame(table: Any) -> bool:
    return hasattr(table, "iloc")


def _may_be_a_pair(source: Any, table: Table) -> bool:
    """As a frame of a title and a text is; and one of a text and its label, or its number, is not."""
    are_texts = all(isinstance(cell, str | None) for row in table.rows.values() for cell in row.values())
    return _is_frame(source) and len(table.columns) > 1 and are_texts and not table.holds_labels


class Chunks:
    """A source of any size as tables of a few thousand rows. It is read anew each time that it is iterated."""

    def __init__(self, source: Any, named: Columns) -> None:
        self.sheet, self._named = open_sheet(source, replace(named, keeps_blanks=True), "test"), named
        self.columns = _columns(self.sheet, (row for _, row in self.sheet.records()))

    def default_to(self, trained_on: Mapping[str, str]) -> None:
        """As `Table.defaulting_to`."""
        self._named = Table(self.sheet, self.columns, {}, self._named).defaulting_to(trained_on).named

    def __iter__(self) -> Iterator[Table]:
        rows, characters = {}, 0
        for number, row in self.sheet.records():
            rows[number] = row
            characters += sum(len(value) for value in row.values() if isinstance(value, str))
            if len(rows) == _CHUNK_ROWS or characters > _CHUNK_CHARACTERS:
                yield Table(self.sheet, self.columns, rows, self._named)
                rows, characters = {}, 0
        if rows:
            yield Table(self.sheet, self.columns, rows, self._named)


def read_documents(source: str, named: Columns, show: Callable[[Table], None]) -> list[str]:
    """The texts of JSON, of a format that is not text, or of a named column; else all of the file, as one text.

    `show` is given any table that was read.
    """
    has_rows = format_suffix(Path(source)) in (*JSON_SUFFIXES, ".xlsx", ".parquet")
    if named.text is not None or source.startswith("hf:") or has_rows:
        table = every_row(source, named, "test")
        texts = table.texts()
        show(table)
        return texts
    text = open_file(source, named).read(LONGEST_TEXT + 1)
    check_text_size(text, source)
    return [text]


def _columns(sheet: Sheet, rows: Iterable[dict[str, Any]]) -> list[str]:
    return list(sheet.header or dict.fromkeys(column for row in rows for column in row))
