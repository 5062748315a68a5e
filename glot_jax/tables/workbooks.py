"""Reads Excel's xlsx, as a spreadsheet shows it."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from zipfile import ZipFile

from glot_jax.errors import GlotError
from glot_jax.tables.cells import Uncalculated
from glot_jax.tables.merged_cells import Merge, merges_in, unmerged, with_one_value_a_title
from glot_jax.tables.number_formats import shown_number
from glot_jax.tables.opening import LARGEST_WORKBOOK, File
from glot_jax.tables.sheet import Columns, GridRow, Sheet, find_header, grid_sheet, sample_of, without_guards

# Of the sheets that we write, whose texts need no guard against formulas.
OWN_TITLE = "glot"

_ESCAPES = re.compile(r"(?:_x(?:00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2}|FFF[EF])_)+")


def workbook_sheet(file: File, named: Columns) -> Sheet:
    title = _chosen_title(file, named)
    with _opened(file) as workbook, workbook[title]._get_source() as source:  # noqa: SLF001
        merges = merges_in(source)  # openpyxl lists them only for a workbook that it holds whole in memory.
    sheet = grid_sheet(file.name, partial(_shown_rows, file, title, merges, named), named, None)
    # We write no guards into a workbook, but a CSV file of ours keeps them when it is saved as one.
    return sheet if title == OWN_TITLE else without_guards(sheet)


def _chosen_title(file: File, named: Columns) -> str:
    """The sheet that is named; else the only visible one with a usual column; else the only one with any rows."""
    with _opened(file) as workbook:
        titles = [page.title for page in workbook.worksheets]
        chosen = [page.title for page in workbook.worksheets if page.sheet_state == "visible"]
    if named.sheet is not None:
        chosen = [title for title in titles if title.casefold() == named.sheet.casefold()]
    if len(chosen) == 1:
        return chosen[0]
    sheets = {title: grid_sheet(file.name, partial(_rows, file, title), named, None) for title in chosen}
    names_found = {title: sum(map(named.recognises, sheet.header)) for title, sheet in sheets.items() if sheet.header}
    best = [title for title, found in names_found.items() if min(found, 2) == min(max(names_found.values()), 2)]
    if not sheets or len(best) > 1:
        fault = "several sheets of rows" if best else f"no sheet {named.sheet!r}"
        raise GlotError(f"{file.name} has {fault}; name one of {', '.join(best or titles)} with --sheet")
    return (best or chosen)[0]


def _shown_rows(file: File, title: str, merges: Sequence[Merge], named: Columns) -> Iterator[GridRow]:
    if not merges or not (sample := sample_of(_rows(file, title))):
        return _rows(file, title)
    width = max(len(cells) for _, cells in sample)
    if not named.header:
        return unmerged(_rows(file, title), merges, (0, []), width, named)
    header_row, titles = find_header(sample, named)
    rows = unmerged(_rows(file, title), merges, (header_row, titles), width, named)
    return with_one_value_a_title(rows, [merge for merge in merges if header_row in merge.rows], named, file.name)


def _rows(file: File, title: str) -> Iterator[GridRow]:
    with _opened(file) as values, _opened(file, formulas=True) as formulas:
        pages = (values[title], formulas[title])
        for page in pages:
            page.reset_dimensions()  # Some programs state a smaller size than they write.
        for number, rows in enumerate(zip(*pages, strict=True), 1):
            yield number, list(map(_value, *rows))


def _value(stored: Any, written: Any) -> Any:
    # A formula whose result is an empty text has no value either, but it has that type.
    if written.data_type == "f" and stored.value is None and stored.data_type == "n":
        return Uncalculated(getattr(written.value, "text", written.value))
    if isinstance(stored.value, str):
        return _unescaped(stored.value)
    if stored.data_type == "n" and stored.value is not None:
        with suppress(IndexError):  # Some programs name a style or a format that they do not define.
            return shown_number(stored.value, stored.number_format)
    return stored.value


def _unescaped(text: str) -> str:
    """A workbook writes a carriage return as _x000D_, and may write an emoji as the two halves of its UTF-16."""
    return _ESCAPES.sub(lambda run: bytes.fromhex(re.sub("[_x]", "", run[0])).decode("utf-16-be", "replace"), text)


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
