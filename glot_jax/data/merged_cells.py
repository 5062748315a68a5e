"""A workbook stores a merged cell's value once, and shows it in every row and column that the cell covers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple
from xml.parsers import expat

from glot_jax.data.sheet import Columns, GridRow
from glot_jax.errors import GlotError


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
            if not any(_is_heading(merge, titles) for merge in values):
                yield number, _spread(number, cells, values, width)
        elif number >= header_row:
            # In a header of several rows, the lowest title of a column is its name.
            titles = [title if cell is None else cell for title, cell in zip(titles, cells, strict=False)]
            if number == header_end:
                yield number, titles


def _is_heading(merge: Merge, titles: list[Any]) -> bool:
    """A cell across the whole table, such as a month above its rows, is neither a text nor a label."""
    titled = [column for column, title in enumerate(titles) if title is not None]
    return len(titled) > 1 and all(column in merge.columns for column in titled)


def _spread(number: int, cells: list[Any], values: dict[Merge, Any], width: int) -> list[Any]:
    own, shown = list(cells), list(cells)
    for merge, value in values.items():
        for column in range(merge.columns.start, min(merge.columns.stop, width)):
            shown[column] = value
            if (number, column) != (merge.rows.start, merge.columns.start):
                own[column] = None  # Some programs keep what a merge has covered.
    filled = [column for column, cell in enumerate(own) if cell is not None]
    if not filled:  # The lower part of a tall row.
        return own
    # A text that runs on over the cell of its label is not its own label.
    runs_on = len(filled) == len(values) == 1 and all(filled[0] in merge.columns for merge in values)
    return own if runs_on else shown


def with_one_value_a_title(
    rows: Iterator[GridRow], header_merges: Sequence[Merge], named: Columns, source: str
) -> Iterator[GridRow]:
    """Only the first column under a merged title has its name, so the values in the others would be lost."""
    header_row, titles = next(rows, (0, []))
    yield header_row, titles
    spans = [slice(merge.columns.start, merge.columns.stop) for merge in header_merges]
    wide = [span for span in spans if named.recognises(next(iter(titles[span]), None)) and None in titles[span]]
    for number, cells in rows:
        for span in wide:
            if set(cells[span]) - {cells[span.start], None}:
                raise GlotError(
                    f"{source}, row {number}: the title {titles[span.start]!r:.60} is merged over several columns "
                    "of values; move a row's values into the first of them, or give each column its own title"
                )
        yield number, cells
