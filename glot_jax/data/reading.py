"""Reads a source whole, or a run of rows at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from glot_jax.data.columns import Columns
from glot_jax.data.limits import LONGEST_TEXT, check_text_size
from glot_jax.data.sheet import Sheet
from glot_jax.data.sources import JSON_SUFFIXES, format_suffix, is_table, open_file, open_sheet
from glot_jax.data.tables import Table
from glot_jax.errors import GlotError

_CHUNK_ROWS, _CHUNK_CHARACTERS = 4096, 8_000_000


def read_table(source: Any, named: Columns, *, may_be_empty: bool = True, split: str = "train") -> Table:
    """The rows to train or to score on."""
    table = _every_row(source, named, split)
    if not (table.rows or may_be_empty):
        raise GlotError(f"{table.sheet.name} has no rows")
    return table.labelled()


def labelled_rows(texts: Any, labels: Any) -> tuple[Any, Any]:
    """A classifier's two arguments, from a `Dataset` or `DataFrame` where that is all that was given."""
    if labels is not None or not is_table(texts):
        inputs = inputs_of(texts, None)
        if _is_frame(texts) and inputs is not texts and _has_second_text(texts, inputs, labels):
            raise GlotError(
                f"the frame's columns {list(texts.columns)} may be pairs, or texts and other labels than those given; "
                "pass the column of texts alone, or frame.to_numpy() for pairs"
            )
        return inputs, labels
    table = read_table(texts, Columns())
    return table.inputs(table.holds_pairs), table.tags() if table.holds_tags else table.labels()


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
    table = _every_row(pairs, Columns())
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
    table = _every_row(texts, Columns())
    if not _is_frame(texts):
        return table.inputs(table.holds_pairs if pairs is None else pairs)
    if table.holds_pairs:
        return table.pairs()
    is_single = pairs is False or (pairs is None and not (len(table.columns) == 2 and _may_be_a_pair(texts, table)))
    return table.texts() if table.holds_texts and is_single else texts


def _every_row(source: Any, named: Columns, split: str = "train") -> Table:
    rows = dict((sheet := open_sheet(source, named, split)).records())
    return Table(sheet, _columns(sheet, rows.values()), rows, named)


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
        table = _every_row(source, named, "test")
        texts = table.texts()
        show(table)
        return texts
    text = open_file(source, named).read(LONGEST_TEXT + 1)
    check_text_size(text, source)
    return [text]


def _columns(sheet: Sheet, rows: Iterable[dict[str, Any]]) -> list[str]:
    return list(sheet.header or dict.fromkeys(column for row in rows for column in row))
