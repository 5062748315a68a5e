"""What `compare` returns: its results, to print and to save."""

import os
from pathlib import Path

from glot_jax.data.files import write_whole
from glot_jax.devices.hosts import on_first_host
from glot_jax.reports.page import page, summary
from glot_jax.reports.results import Entry, Results, method, score_table

__all__ = ["Comparison", "Entry"]

REPORT_FILE = "report.html"


class Comparison(Results):
    __doc__ = Results.__doc__

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Saves the winner for `glot_jax.load`, and beside it report.html.

        Args:
            folder: A new or empty folder, or one that holds an older model.
        """
        self.model.save(folder)
        self.write_report(Path(folder, REPORT_FILE))

    def write_report(self, file: str | os.PathLike[str]) -> None:
        """Writes the report as one page that needs no other file. It quotes a few of the reported texts.

        Args:
            file: Where to write the HTML.
        """
        on_first_host(write_whole, Path(file).expanduser(), page(self).encode())

    def __str__(self) -> str:
        table = score_table(self)
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table)
        return "\n".join([*lines, "", method(self), self.verdict])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return summary(self)
