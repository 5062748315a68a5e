"""A workbook stores a merged cell's value once, and shows it in every row and column that the cell covers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple
from xml.parsers import expat

from glot_jax.data.sheet import GridRow


class Merge(NamedTuple):
    # Rows count from 1, as a sheet's do, and columns from 0.
    rows: range
    columns: range


def merges_in(page_xml: IO[bytes]) -> list[Merge]:
    from openpyxl.utils import range_boundaries

    merges = []

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            left, top, right, bottom = range_boundaries(attributes["ref"])
            merges.append(Merge(rows=range(top, bottom + 1), columns=range(left - 1, right)))

    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    parser.ParseFile(page_xml)
    return merges


def unmerged(rows: Iterator[GridRow], merges: Sequence[Merge], header_row: int, width: int) -> Iterator[GridRow]:
    """From the header on, which is row 0 if there is none. Merges are followed only within the table's `width`."""
    starting = defaultdict(list)
    for merge in merges:
        if merge.columns.start < width:
            starting[merge.rows.start].append(merge)
    header_end = max((merge.rows[-1] for merge in starting[header_row]), default=header_row)

    titles: list[Any] = [None] * width
    values: dict[Merge, Any] = {}
    for number, stored in rows:
        cells = [*stored, *[None] * (width - len(stored))]
        if number > header_end:
            values = {merge: value for merge, value in values.items() if number in merge.rows}
            values |= {merge: cells[merge.columns.start] for merge in starting.get(number, ())}
            yield number, _spread(number, cells, values, width)
        elif number >= header_row:
            # In a header of several rows, the lowest title of a column is its name.
            titles = [title if cell is None else cell for title, cell in zip(titles, cells, strict=False)]
            if number == header_end:
                yield number, titles


def _spread(number: int, cells: list[Any], values: dict[Merge, Any], width: int) -> list[Any]:
    """A row with nothing else in it stays as it is: it is a heading, or the lower part of a tall row."""
    own, shown = list(cells), list(cells)
    for merge, value in values.items():
        for column in range(merge.columns.start, min(merge.columns.stop, width)):
            shown[column] = value
            if (number, column) != (merge.rows.start, merge.columns.start):
                own[column] = None  # Some programs keep what a merge has covered.
    filled = [column for column, cell in enumerate(own) if cell is not None]
    is_heading = len(filled) == 1 and any(len(merge.columns) > 1 and filled[0] in merge.columns for merge in values)
    if not filled or (is_heading and len(values) == 1):
        return own
    return shown
