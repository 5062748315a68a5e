"""The result of a comparison, as numbers and as a table."""

import os
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from glot_jax.data.files import write_whole
from glot_jax.devices.hosts import on_first_host
from glot_jax.reports.bootstrap import Interval
from glot_jax.reports.page import page, summary
from glot_jax.reports.tasks import Mistakes
from glot_jax.training.checkpoints import History

BASELINE, REPORT_FILE = "mean", "report.html"


@dataclass(frozen=True)
class Entry:
    pooler: str
    # On the reported rows, for each seed.
    scores: list[float]
    # From `mean`, with its 95% paired-bootstrap interval.
    difference: float
    interval: Interval
    # The mean over the seeds on the held-out rows.
    held_out: float
    learning_rate: float
    parameters: int
    # Of one training run, on stored states.
    seconds: float
    histories: list[History]

    @property
    def score(self) -> float:
        return fmean(self.scores)

    @property
    def spread(self) -> float | None:
        """The standard deviation over the seeds; one seed has none."""
        return stdev(self.scores) if len(self.scores) > 1 else None


@dataclass(frozen=True, repr=False)
class Comparison:
    # The best on the held-out rows first.
    entries: list[Entry]
    # The winner, fitted: its seed that did best on the held-out rows.
    model: Any
    metric: str
    # That model's, on the reported rows.
    metrics: dict[str, float]
    # A linear head's held-out score on each layer's mean, from the embedding output on.
    by_layer: list[float]
    # How many are "train", "held_out" and "reported".
    rows: dict[str, int]
    rates: int
    extraction_seconds: float
    mistakes: Mistakes

    @property
    def winner(self) -> str:
        return self.entries[0].pooler

    @property
    def verdict(self) -> str:
        best, (low, high) = self.entries[0], self.entries[0].interval
        if self.winner == BASELINE:
            return f"Use {BASELINE}: no other pooler did better on the held-out rows."
        figures = f"{best.difference:+.3f} {self.metric} (95% interval {low:+.3f} to {high:+.3f})"
        finding = "it beats" if low > 0 else "it is worse than" if high < 0 else "it is not clearly better than"
        return f"{self.winner} won on the held-out rows. On the reported rows {finding} {BASELINE}: {figures}."

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Saves the winner for `glot_jax.load`, and beside it report.html."""
        self.model.save(folder)
        self.write_report(Path(folder, REPORT_FILE))

    def write_report(self, file: str | os.PathLike[str]) -> None:
        """One page that needs no other file. It quotes a few of the reported texts."""
        on_first_host(write_whole, Path(file).expanduser(), page(self).encode())

    def __str__(self) -> str:
        table = self._table()
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table)
        return "\n".join([*lines, "", self._method, self.verdict])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return summary(self)

    @property
    def _method(self) -> str:
        seeds = len(self.entries[0].scores)
        return (
            f"Trained on {self.rows['train']:,} rows, chosen on {self.rows['held_out']:,} held-out ones, and reported "
            f"on {self.rows['reported']:,} others"
            + f"; ± is the standard deviation of {seeds} seeds" * (seeds > 1)
            + "."
        )

    def _table(self) -> list[tuple[str, ...]]:
        rows = [
            (
                entry.pooler,
                f"{entry.score:.3f}" + ("" if entry.spread is None else f" ± {entry.spread:.3f}"),
                "" if entry.pooler == BASELINE else "{:+.3f} to {:+.3f}".format(*entry.interval),
                f"{entry.held_out:.3f}",
                f"{entry.parameters:,}",
                f"{entry.seconds:.1f} s",
            )
            for entry in self.entries
        ]
        return [("pooler", self.metric, f"less {BASELINE} (95%)", "held out", "parameters", "time"), *rows]
