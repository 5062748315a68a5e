"""CSV, TSV and plain lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

from glot_jax.errors import GlotError
from glot_jax.tables.opening import LONGEST_ROW, File
from glot_jax.tables.sheet import SAMPLE_ROWS, Columns, GridRow, Record, Sheet, find_header, grid_sheet, sample_of

_SEPARATORS = "\t,;|"
# Stands in as the separator of a file with one column, so that its quotes are still read.
_NO_SEPARATOR = "\x1f"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')


def delimited_sheet(file: File, named: Columns, suffix: str) -> Sheet:
    """A file that is called neither .csv nor .tsv, and shows no sign of columns, holds one text on each line."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    lines = list(islice(filter(str.strip, file.lines()), SAMPLE_ROWS))
    is_table = suffix in (".csv", ".tsv")
    separator = _find_separator(lines, named, is_table)
    if separator is None and not is_table:
        return Sheet(
            name=file.name, records=partial(_plain_lines, file, named.keeps_blanks), header=("text",), has_columns=False
        )
    if separator == "\t" and _quotes_are_text(file, named):
        return grid_sheet(file.name, partial(_split_lines, file), named, separator)
    spaced = separator in (",", ";") and _has_spaces_after(separator, lines, named)
    rows = partial(_quoted_rows, file, separator or _NO_SEPARATOR, spaced)
    return grid_sheet(file.name, rows, named, separator or ("\t" if suffix == ".tsv" else ","))


def _find_separator(lines: list[str], named: Columns, is_table: bool) -> str | None:
    """The one under which the header names most columns; else the one that divides most rows alike."""

    def names_found(separator: str) -> int:
        header = find_header(samples[separator], named)[1]
        return sum(map(named.recognises, header)) * (len(header) > 1 or is_table)

    def regularity(separator: str) -> float:
        ((width, rows),) = Counter(len(cells) for _, cells in samples[separator]).most_common(1)
        return (width > 1) * rows / len(samples[separator])

    samples = {one: sample for one in _NO_SEPARATOR + _SEPARATORS if (sample := _trial(lines, one))}
    if named.header and any(map(names_found, samples)):
        best = max(samples, key=names_found)
        return None if best == _NO_SEPARATOR else best
    # Prose is full of commas, so they make columns only in a file that is said to have some.
    said = is_table or named.text not in (None, "text") or named.label is not None
    regular = [one for one in samples if regularity(one) > 0.6 and (said or one == "\t")]
    return max(regular, key=regularity, default=None)


def _trial(lines: list[str], separator: str) -> list[GridRow]:
    return sample_of(enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True)))


def _has_spaces_after(separator: str, lines: list[str], named: Columns) -> bool:
    """As in a header typed `text, label`."""
    _, cells = find_header(sample_of(enumerate(csv.reader(lines, delimiter=separator))), named)
    return named.header and all(cell.startswith(" ") for cell in cells[1:])


def _quotes_are_text(file: File, named: Columns) -> bool:
    """Spreadsheets quote a cell of a TSV as in a CSV. Most published data sets do not: each line is a row as it is."""
    start, header = find_header(sample_of(_split_lines(file)), named)
    stray = needed = False
    for number, cells in _split_lines(file):
        if number < start or not "".join(cells).strip():
            continue
        if len(cells) < len(header) and cells[-1].count('"') % 2:
            return False  # A piece of a quoted cell that holds a line break.
        for cell in (cell for cell in cells if '"' in cell):
            whole = bool(_QUOTED_CELL.fullmatch(cell))
            if not whole and len(cells) != len(header):
                return False
            stray |= not whole
            needed |= whole and (number == start or any(mark in cell[1:-1] for mark in '",'))
    if not stray:
        return not needed
    try:  # Quotes that pair up by chance, or a quoted cell whose pieces pass for rows: the tidier reading wins.
        return _kinds_of_row(_split_lines(file), start) <= _kinds_of_row(_quoted_rows(file, "\t", False), start)
    except GlotError:
        return True


def _kinds_of_row(rows: Iterator[GridRow], header: int) -> int:
    """How many patterns of numbers and words there are."""
    return len({tuple(map(str.isdigit, cells)) for number, cells in rows if number > header and any(cells)})


def _split_lines(file: File) -> Iterator[GridRow]:
    return enumerate((line.rstrip("\r\n").split("\t") for line in file.lines()), 1)


def _quoted_rows(file: File, separator: str, spaced: bool) -> Iterator[GridRow]:
    reader, start = csv.reader(file.lines(), delimiter=separator, skipinitialspace=spaced, strict=True), 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise GlotError(
            f"{file.name}, line {start}: a quoted text does not end where it should ({error}); "
            'put quotes around all of the text, and write each quote within it as ""'
        ) from error


def _plain_lines(file: File, keeps_blanks: bool) -> Iterator[Record]:
    lines = enumerate(file.lines(), 1)
    return ((number, {"text": line.rstrip("\r\n")}) for number, line in lines if keeps_blanks or line.strip())
