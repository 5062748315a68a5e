"""Reads a source whole, or a run of rows at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from glot_jax.data.columns import Columns
from glot_jax.data.files import File
from glot_jax.data.limits import LONGEST_TEXT, check_text_size
from glot_jax.data.sheet import Sheet
from glot_jax.data.sources import JSON_SUFFIXES, is_table, open_sheet
from glot_jax.data.tables import Table
from glot_jax.errors import GlotError

_CHUNK_ROWS, _CHUNK_CHARACTERS = 4096, 8_000_000


def read_table(source: Any, named: Columns, *, may_be_empty: bool = True, split: str = "train") -> Table:
    sheet = open_sheet(source, named, split)
    if not ((rows := dict(sheet.records())) or may_be_empty):
        raise GlotError(f"{sheet.name} has no rows")
    return Table(sheet, _columns(sheet, rows.values()), rows, named)


def labelled_rows(texts: Any, labels: Any, pairs: bool | None = None) -> tuple[Any, Any]:
    """A classifier's two arguments, from a `Dataset` or `DataFrame` where that is all that was given."""
    if labels is not None or not is_table(texts):
        return inputs_of(texts, pairs), labels
    table = read_table(texts, Columns())
    return table.inputs(table.holds_pairs if pairs is None else pairs), table.labels()


def numbered_rows(texts: Any, numbers: Any, pairs: bool | None = None) -> tuple[Any, Any]:
    """Likewise a regressor's."""
    if numbers is not None or not is_table(texts):
        return inputs_of(texts, pairs), numbers
    table = read_table(texts, Columns())
    return table.inputs(table.holds_pairs if pairs is None else pairs), table.scores()


def scored_rows(pairs: Any, scores: Any) -> tuple[Any, Any]:
    """Likewise a sentence encoder's, from a `Dataset`. A `DataFrame` is all texts, unless it has scores."""
    if scores is None and is_table(pairs):
        table = read_table(pairs, Columns())
        if not hasattr(pairs, "ndim") or table.holds_scores:
            return table.encoder_rows()
    return inputs_of(pairs, pairs=True), scores


def inputs_of(texts: Any, pairs: bool | None) -> Any:
    """A `Dataset`'s texts or pairs. A `DataFrame` is taken column by column, like an array."""
    if not is_table(texts) or hasattr(texts, "ndim"):
        return texts
    table = read_table(texts, Columns())
    return table.inputs(table.holds_pairs if pairs is None else pairs)


class Chunks:
    """A source of any size as tables of a few thousand rows. It is read anew each time that it is iterated."""

    def __init__(self, source: Any, named: Columns) -> None:
        self.sheet, self._named = open_sheet(source, named, "test"), named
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


def read_documents(source: str, text_column: str | None) -> list[str]:
    """The texts of JSON, of a format that is not text, or of a named column; else all of the file, as one text."""
    suffixes = (*JSON_SUFFIXES, ".xlsx", ".parquet")
    if text_column is not None or source.startswith("hf:") or source.lower().endswith(suffixes):
        return read_table(source, Columns(text_column), split="test").texts()
    with File.at(Path(source)).text() as stream:
        check_text_size(text := stream.read(LONGEST_TEXT + 1), source)
    return [text]


def _columns(sheet: Sheet, rows: Iterable[dict[str, Any]]) -> list[str]:
    return list(sheet.header or dict.fromkeys(column for row in rows for column in row))
