"""Excel's xlsx."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from zipfile import ZipFile

import openpyxl

from glot_jax.data.cells import Uncalculated
from glot_jax.data.columns import Columns
from glot_jax.data.files import File
from glot_jax.data.grids import GridRow, grid_sheet
from glot_jax.data.limits import LARGEST_WORKBOOK
from glot_jax.data.sheet import Sheet
from glot_jax.errors import GlotError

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
                workbook = openpyxl.load_workbook(stream, read_only=True, data_only=not formulas)
            yield workbook
        except GlotError:
            raise
        except Exception as error:  # A damaged file raises whatever the zip or XML reader does.
            raise GlotError(f"{file.name} is not a readable xlsx workbook ({error}); save it again as xlsx") from error
