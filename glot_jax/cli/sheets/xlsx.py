"""Writes xlsx: plain rows, or a form in which someone is to fill in one column."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, time
from pathlib import Path
from typing import Any

from glot_jax.errors import GlotError
from glot_jax.tables.cells import as_text, spelled
from glot_jax.tables.workbooks import OWN_TITLE

_CHOICES_TITLE = "classes"
_MOST_ROWS, _MOST_CHARACTERS = 1_048_576, 32_767
# In characters.
_NARROWEST, _WIDEST, _MARGIN = 10, 80, 3
# What XML cannot hold or would change, and an underscore that would pass for the start of an escape.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_workbook(file: Path, columns: list[str], rows: Iterable[dict[str, Any]]) -> None:
    with _new_page(file) as page:
        page.append([_cell(page, column, 0) for column in columns])
        for number, row in enumerate(rows, 1):
            page.append([_cell(page, row.get(column), number) for column in columns])


def write_form(
    file: Path, columns: list[str], rows: Sequence[dict[str, Any]], to_fill: str, choices: Sequence[Any]
) -> None:
    """Each cell of the column `to_fill` offers the `choices`."""
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter

    letters = {column: get_column_letter(place) for place, column in enumerate(columns, 1)}
    wrapped = Alignment(wrap_text=True, vertical="top")
    with _new_page(file) as page:
        page.freeze_panes = "A2"
        for column, letter in letters.items():
            values = choices if column == to_fill else [row.get(column) for row in rows]
            page.column_dimensions[letter].width = _width([column, *values])
        if choices:
            _offer(page, choices, f"{letters[to_fill]}2:{letters[to_fill]}{len(rows) + 1}")

        header = [_cell(page, column, 0) for column in columns]
        for cell in header:
            cell.font = Font(name=cell.font.name, size=cell.font.size, bold=True)
        page.append(header)
        for number, row in enumerate(rows, 1):
            cells = {column: _cell(page, row.get(column), number) for column in columns}
            for cell in cells.values():
                cell.alignment = wrapped
            cells[to_fill].number_format = "@"  # As text, a typed 01 stays 01, and -neg is no formula.
            page.append(list(cells.values()))


def _offer(page: Any, choices: Sequence[Any], cell_range: str) -> None:
    """They stand on a hidden page, since a list within the rule holds no comma and at most 255 characters."""
    from openpyxl.worksheet.datavalidation import DataValidation

    hidden = page.parent.create_sheet(_CHOICES_TITLE)
    hidden.sheet_state = "hidden"
    for number, choice in enumerate(choices):
        hidden.append([_cell(hidden, spelled(choice), number)])
    rule = DataValidation(
        type="list",
        formula1=f"{_CHOICES_TITLE}!$A$1:$A${len(choices)}",
        sqref=cell_range,
        allow_blank=True,
        showErrorMessage=True,
        errorStyle="warning",  # Labelling may turn up a new class.
        error="This is not one of the model's classes.",
    )
    page.data_validations.append(rule)


def _width(values: Iterable[Any]) -> int:
    from rich.cells import cell_len  # A Chinese character is as wide as two letters.

    longest = max(cell_len(as_text(value)[:_WIDEST]) for value in values)
    return min(max(longest + _MARGIN, _NARROWEST), _WIDEST)


@contextmanager
def _new_page(file: Path) -> Iterator[Any]:
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    try:
        yield workbook.create_sheet(OWN_TITLE)
    finally:
        workbook.save(file)  # Also deletes openpyxl's own temporary file.


def _cell(page: Any, value: Any, number: int) -> Any:
    from openpyxl.cell import WriteOnlyCell

    if _is_native(value):
        return WriteOnlyCell(page, value)
    text = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(value))
    if len(text) > _MOST_CHARACTERS or number >= _MOST_ROWS:
        raise GlotError(
            f"xlsx cannot hold row {number}: its limits are {_MOST_ROWS:,} rows and {_MOST_CHARACTERS:,} "
            "characters a cell; write .csv or .jsonl"
        )
    cell = WriteOnlyCell(page, text)
    cell.data_type = "s"
    return cell


def _is_native(value: Any) -> bool:
    """A sheet's numbers hold 15 digits, and its dates no time zone."""
    if isinstance(value, int | float):
        return abs(value) < 1e15
    if isinstance(value, date | time):
        return getattr(value, "tzinfo", None) is None
    return value is None
