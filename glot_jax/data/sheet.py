"""Rows of any format, in one shape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

# A row's number in its source, and its values by column.
Record = tuple[int, dict[str, Any]]


@dataclass(frozen=True)
class Sheet:
    name: str
    # Reads from the start at each call, one row at a time.
    records: Callable[[], Iterator[Record]]
    # The columns, where the format states them.
    header: tuple[str, ...] = ()
    # What a record's number counts.
    unit: str = "line"
    # Whether people type the cells, so that "1" may mean a number, and "Spam " the same as "spam".
    typed_by_hand: bool = False
    # Of a CSV or TSV file.
    separator: str | None = None
    # Of Parquet or a data set: the Arrow schema.
    schema: Any = None
    # Whether text that is written from it should begin with a byte-order mark, by which Excel knows UTF-8.
    wants_mark: bool = False
    # Plain lines have none.
    has_columns: bool = True
    # Of each `ClassLabel` column of `datasets`: the names that its numbers stand for.
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)

    def where(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"
