"""Sections of words, tables and plots, as plain text or as a page that may load and run nothing."""

import os
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len, set_cell_size

from glot_jax.hosts import on_first_host
from glot_jax.outputs.buckets import Place, as_place
from glot_jax.outputs.files import Output
from glot_jax.pictures import as_html
from glot_jax.saving.model_folder import REPORT_MARK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_CELL, _WIDEST_COLUMN, _WIDEST_LAST_COLUMN = 300, 40, 60
_HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
{REPORT_MARK}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
"""
# Every rule is for .glot alone, so that it leaves the rest of a notebook as it is.
_STYLE = """<style>
.glot { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white; max-width: 54rem; margin: 0 auto;
  padding: 0.5rem 1rem; overflow-wrap: break-word; }
.glot h2 { margin: 2.2rem 0 0.3rem; font-size: 1.2rem; }
.glot img { margin-top: 0.8rem; }
.glot small { color: #595959; }
.glot table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
.glot :is(th, td) { padding: 0.3rem 0.6rem; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top; }
.glot .scrolls { overflow-x: auto; }
.glot :is(.scores, .figures) :is(th, td) + * { text-align: right; }
.glot .scores td, .glot .figures td + td { white-space: nowrap; }
.glot .scores tbody tr:first-child { font-weight: 600; }
.glot .figures td:first-child { overflow-wrap: anywhere; min-width: 4.2rem; }
.glot .texts td { overflow-wrap: anywhere; min-width: 4rem; }
.glot .texts :is(th, td):last-child { width: 36%; }
.glot .verdict { padding: 0.7rem 1rem; border-left: 4px solid #0072b2; background: #eef6fb; }
@media (max-width: 40rem) {
  .glot { padding: 0 0.3rem; }
  .glot .texts thead { display: none; }
  .glot .texts tr { display: block; padding: 0.4rem 0; border-bottom: 1px solid #ddd; }
  .glot .texts td { display: inline-block; min-width: 0; padding: 0 0.8rem 0 0; border: 0; }
  .glot .texts td:last-child { display: block; width: auto; }
  .glot .texts td::before { content: attr(data-column) ": "; font-weight: 600; }
  .glot .figures :is(th, td) { padding: 0.3rem 0.2rem; font-size: 0.8rem; }
  .glot .figures small { display: block; white-space: normal; }
}
</style>
"""


class Ranged(NamedTuple):
    """A cell with a figure and its interval."""

    value: str
    interval: str

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})"


class Grid(NamedTuple):
    # "figures" and "scores" are set to the right, and the second has its first row in bold. "texts" wrap.
    kind: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


class Plot(NamedTuple):
    # Called only for a page, so that plain text needs no matplotlib.
    draw: Callable[[], "Figure"]
    description: str


@dataclass(frozen=True, kw_only=True)
class Section:
    title: str = ""
    # What the reader should take away. A page sets it apart.
    verdict: str = ""
    text: str = ""
    grid: Grid | None = None
    plots: Sequence[Plot] = ()
    # How to read the page or the plots. Plain text has neither it nor those.
    caption: str = ""


def sections_as_text(sections: Iterable[Section]) -> str:
    blocks = []
    for section in sections:
        # Paragraphs are left for the terminal to wrap, so that a sentence can be searched for.
        lines = [section.title, _printable(section.verdict), _printable(section.text)]
        if section.grid is not None:
            lines.append(textwrap.indent(grid_as_text(section.grid), "  "))
        if section.verdict or section.text or section.grid:
            blocks.append("\n".join(filter(None, lines)))
    return "\n\n".join(blocks)


def grid_as_text(grid: Grid) -> str:
    rows = [[_printable(_shortened(str(cell))) for cell in row] for row in (grid.columns, *grid.rows)]
    limits = [_WIDEST_COLUMN] * (len(grid.columns) - 1) + [_WIDEST_LAST_COLUMN]
    widths = [min(max(map(cell_len, column)), limit) for *column, limit in zip(*rows, limits, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
            if cell_len(cell) > width:
                cell = set_cell_size(cell, width - 1) + "…"
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if place == 0 or grid.kind == "texts" else padding + cell)
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _printable(text: str) -> str:
    """On one line, and with nothing that a terminal would take for a command."""
    words = " ".join(text.split())
    return "".join(mark if mark.isprintable() or mark in "\u200c\u200d" else "�" for mark in words)


def sections_as_html(sections: Iterable[Section], title: str = "") -> str:
    """A part of a page, with its own style."""
    parts = [_element("h1", title)]
    for section in sections:
        parts.append(_element("h2", section.title))
        if section.verdict:
            parts.append(f'<p class="verdict">{escape(section.verdict)}</p>')
        parts.append(_element("p", section.text))
        if section.grid is not None:
            parts.append(_grid_as_html(section.grid))
        parts.append(_element("p", section.caption))
        parts += [as_html(plot.draw(), plot.description) for plot in section.plots]
    body = "\n".join(filter(None, parts))
    return f'{_STYLE}<div class="glot">\n{body}\n</div>\n'


def write_page(file: str | os.PathLike[str] | Place, title: str, sections: Iterable[Section], overwrite: bool) -> None:
    """It quotes texts, so only its owner can read it."""

    def write() -> None:
        page = f"{_HEAD}{_element('title', title)}\n{sections_as_html(sections, title)}</html>\n"
        with report_output(file, overwrite).writing(private=True) as draft:
            draft.write_bytes(page.encode(errors="replace"))

    on_first_host(write)


def report_output(file: str | os.PathLike[str] | Place, overwrite: bool) -> Output:
    return Output(file=as_place(file), kind="report", overwrite=overwrite)


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>" if text else ""


def _grid_as_html(grid: Grid) -> str:
    def line(tag: str, row: Sequence[object]) -> str:
        cells = []
        for column, cell in zip(grid.columns, row, strict=True):
            cells.append(f'<{tag} data-column="{escape(column)}">{_cell_as_html(cell)}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"

    head, body = line("th", grid.columns), "".join(line("td", row) for row in grid.rows)
    return f'<div class="scrolls {grid.kind}"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _cell_as_html(cell: object) -> str:
    if isinstance(cell, Ranged):
        low, _, high = cell.interval.partition(" ")
        return f"{escape(cell.value)} <small>{escape(low)}&nbsp;{escape(high)}</small>"
    return escape(_shortened(str(cell)))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"
