"""CSV, TSV, plain lines and Excel's xlsx."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any
from zipfile import ZipFile

from glot_jax.data.cells import Uncalculated
from glot_jax.data.files import LARGEST_WORKBOOK, LONGEST_ROW, File
from glot_jax.data.sheet import SAMPLE_ROWS, Columns, GridRow, Record, Sheet, find_header, grid_sheet, sample_of
from glot_jax.errors import GlotError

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
        return Sheet(file.name, partial(_plain_lines, file, named.keeps_blanks), ("text",), has_columns=False)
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


_ESCAPES = re.compile(r"(?:_x(?:00[01]|D[89A-F][0-9A-F])[0-9A-F]_)+")


def workbook_sheet(file: File, named: Columns) -> Sheet:
    """The sheet that is named; else the only visible one with a usual column; else the only one with any rows."""
    with _opened(file) as workbook:
        titles = [page.title for page in workbook.worksheets]
        chosen = [page.title for page in workbook.worksheets if page.sheet_state == "visible"]
    if named.sheet is not None:
        chosen = [title for title in titles if title.casefold() == named.sheet.casefold()]
    sheets = {title: grid_sheet(file.name, partial(_rows, file, title), named, None) for title in chosen}
    names_found = {title: sum(map(named.recognises, sheet.header)) for title, sheet in sheets.items() if sheet.header}
    best = [title for title, found in names_found.items() if min(found, 2) == min(max(names_found.values()), 2)]
    if not sheets or len(best) > 1:
        fault = "several sheets of rows" if best else f"no sheet {named.sheet!r}"
        raise GlotError(f"{file.name} has {fault}; name one of {', '.join(best or titles)} with --sheet")
    return sheets[(best or chosen)[0]]


def _rows(file: File, title: str) -> Iterator[GridRow]:
    with _opened(file) as values, _opened(file, formulas=True) as formulas:
        pages = (values[title], formulas[title])
        for page in pages:
            page.reset_dimensions()  # Some programs state a smaller size than they write.
        for number, rows in enumerate(zip(*pages, strict=True), 1):
            yield number, list(map(_value, *rows))


def _value(shown: Any, written: Any) -> Any:
    # A formula whose result is an empty text has no value either, but it has that type.
    is_uncalculated = written.data_type == "f" and shown.value is None and shown.data_type == "n"
    return Uncalculated(getattr(written.value, "text", written.value)) if is_uncalculated else _unescaped(shown.value)


def _unescaped(value: Any) -> Any:
    """A workbook writes a carriage return as _x000D_, and may write an emoji as the two halves of its UTF-16."""
    if not isinstance(value, str):
        return value
    return _ESCAPES.sub(lambda run: bytes.fromhex(re.sub("[_x]", "", run[0])).decode("utf-16-be", "replace"), value)


@contextmanager
def _opened(file: File, *, formulas: bool = False) -> Iterator[Any]:
    with file.path.open("rb") as stream:
        try:
            if sum(part.file_size for part in ZipFile(stream).infolist()) > LARGEST_WORKBOOK:
                raise GlotError(
                    f"{file.name} unpacks to more than the limit of {LARGEST_WORKBOOK // 10**6} MB; save it as CSV"
                )
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which are not read.
                import openpyxl  # Late, since it is slow to import.

                workbook = openpyxl.load_workbook(stream, read_only=True, data_only=not formulas)
            yield workbook
        except GlotError:
            raise
        except Exception as error:  # A damaged file raises whatever the zip or XML reader does.
            raise GlotError(f"{file.name} is not a readable xlsx workbook ({error}); save it again as xlsx") from error
