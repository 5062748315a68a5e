"""Finds the table in a grid of cells, as CSV and xlsx hold them: below any title, and among empty rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, count, islice
from typing import Any

from glot_jax.data.columns import Columns
from glot_jax.data.sheet import Record, Sheet
from glot_jax.errors import GlotError

# A row's number, and its cells.
GridRow = tuple[int, Sequence[Any]]
# The header lies within this many rows that are not empty.
SAMPLE_ROWS = 50


def grid_sheet(name: str, rows: Callable[[], Iterator[GridRow]], named: Columns, separator: str | None) -> Sheet:
    """`separator` is None for a workbook, whose rows end at their last cell."""
    unit = "line" if separator else "row"
    if not (sample := sample_of(rows())):
        return Sheet(name, lambda: iter(()))
    start, titles = find_header(sample, named) if named.header else (0, [])
    width = len(titles) if named.header and separator else max(len(cells) for _, cells in sample)
    if separator and width > 1 and not any(_filled(cells[width - 1 :]) for _, cells in sample):
        # Excel can leave thousands of empty columns.
        width = max(max(compress(count(1), cells[:width]), default=1) for _, cells in rows())
    titles = _padded(titles, width)
    header = _distinct(titles) if named.header else tuple(str(column + 1) for column in range(width))

    def records() -> Iterator[Record]:
        for number, cells in (row for row in rows() if row[0] > start):
            if _filled(cells[width:]):
                cure = f"put quotes around a text that holds {separator!r}" if separator else "give each column a name"
                raise GlotError(f"{name}, {unit} {number}, has {len(cells)} cells for {width} columns; {cure}")
            cells = _padded(cells, width)
            # Files that were joined end to end repeat their header.
            if _filled(cells) and (cells != titles or width == 1):
                yield number, dict(zip(header, cells, strict=True))
            elif width == 1 and named.keeps_blanks:
                yield number, {header[0]: cells[0] or ""}

    return Sheet(name, records, header, unit, typed_by_hand=True, separator=separator)


def sample_of(rows: Iterator[GridRow]) -> list[GridRow]:
    return list(islice((row for row in rows if _filled(row[1])), SAMPLE_ROWS))


def find_header(sample: Sequence[GridRow], named: Columns) -> GridRow:
    """The first row that names two columns; else the first that is about as wide as the table, as a title is not."""
    for row in sample:
        if sum(map(named.recognises, row[1])) > 1:
            return row
    usual = Counter(_filled(cells) for _, cells in reversed(sample)).most_common(1)[0][0]
    # pandas leaves the index beside a single column unnamed.
    indexed = [row for row in sample[:1] if len(row[1]) == 2 and named.recognises(row[1][1])]
    wide = indexed or [row for row in sample if _filled(row[1]) >= min(2, usual)]
    # In a single column only its name tells the header from a title.
    return next((row for row in wide[: 5 if usual == 1 else 1] if any(map(named.recognises, row[1]))), wide[0])


def _filled(cells: Sequence[Any]) -> int:
    return sum(str(cell).strip() != "" for cell in cells if cell != "" and cell is not None)


def _padded(cells: Sequence[Any], width: int) -> list[Any]:
    return [*cells[:width], *[None] * (width - len(cells))]


def _distinct(titles: Sequence[Any]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for title in ("" if title is None else str(title) for title in titles):
        name = title
        while name in names:
            repeats[title] += 1
            name = f"{title} ({repeats[title] + 1})"
        names[name] = None
    return tuple(names)
