"""A workbook stores a merged cell's value once, and shows it in every row and column that the cell covers.

A text that is merged over the columns beside it is only a text. A heading that is merged across the whole table is
skipped, except by `glot predict` and `glot embed`, which keep it as a row. In a header of several rows, the lowest
title of each column is its name. One title over several columns of values is refused.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple
from xml.parsers import expat

from glot_jax.errors import GlotError
from glot_jax.tables.sheet import Columns, GridRow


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


def unmerged(
    rows: Iterator[GridRow], merges: Sequence[Merge], header: GridRow, width: int, named: Columns
) -> Iterator[GridRow]:
    """From the header on, which is row 0 if there is none. Merges are followed only within the table's `width`."""
    starting = defaultdict(list)
    for merge in merges:
        if merge.columns.start < width:
            starting[merge.rows.start].append(merge)
    header_row = header[0]
    header_end = _header_end(header, starting[header_row], named)

    titles: list[Any] = [None] * width
    texts = _text_columns([str(column + 1) for column in range(width)], named)
    values: dict[Merge, Any] = {}
    for number, stored in rows:
        cells = [*stored, *[None] * (width - len(stored))]
        values = {merge: value for merge, value in values.items() if number in merge.rows}
        values |= {merge: cells[merge.columns.start] for merge in starting.get(number, ())}
        if header_row <= number <= header_end:
            titles = _lowest_titles(titles, cells, values)
            if number == header_end:
                texts, values = _text_columns(titles, named), {}
                yield number, titles
        elif number > header_end:
            if not any(_is_heading(merge, titles) for merge in values):
                yield number, _spread(number, cells, values, width, texts)
            elif named.keeps_blanks:  # It may be a long text, and results must line up with the file.
                yield number, cells


def _header_end(header: GridRow, merges: Sequence[Merge], named: Columns) -> int:
    """A tall note beside the titles does not make the rows that it passes a part of the header."""
    number, titles = header
    known = {column for column, title in enumerate(titles) if named.recognises(title)}
    tall = [merge for merge in merges if merge.columns.start in known and len(merge.rows) > 1]
    if not tall and known <= {merge.columns.start for merge in merges}:
        tall = list(merges)
    return max((merge.rows[-1] for merge in tall), default=number)


def _lowest_titles(above: list[Any], cells: list[Any], values: dict[Merge, Any]) -> list[Any]:
    """In a header of several rows, the lowest title of a column is its name."""
    merged = {merge.columns.start: value for merge, value in values.items()}
    own = [merged.get(column, cell) for column, cell in enumerate(cells)]
    return [title if cell is None else cell for title, cell in zip(above, own, strict=False)]


def _text_columns(titles: Sequence[Any], named: Columns) -> list[int]:
    """The first column, if no title says."""
    return [column for column, title in enumerate(titles) if named.recognises_as_text(title)] or [0]


def _is_heading(merge: Merge, titles: list[Any]) -> bool:
    """A cell across the whole table, such as a month above its rows, is neither a text nor a label."""
    titled = [column for column, title in enumerate(titles) if title is not None]
    return len(titled) > 1 and all(column in merge.columns for column in titled)


def _spread(number: int, cells: list[Any], values: dict[Merge, Any], width: int, texts: list[int]) -> list[Any]:
    own, shown = list(cells), list(cells)
    for merge, value in values.items():
        covered = range(merge.columns.start, min(merge.columns.stop, width))
        # A text that runs on over the cell of its label is not its own label.
        showing = [column for column in covered if column in texts][:1] or covered
        for column in covered:
            shown[column] = value if column in showing else None
            if (number, column) != (merge.rows.start, merge.columns.start):
                own[column] = None  # Some programs keep what a merge has covered.
    is_lower_part = all(cell is None for cell in own)  # Of a tall row.
    return own if is_lower_part else shown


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
