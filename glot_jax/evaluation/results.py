"""The figures of a comparison, and their words."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from glot_jax.evaluation.diagnosis import Diagnosis
from glot_jax.evaluation.report import Evaluation
from glot_jax.tasks.base import Listing
from glot_jax.training.stopping import History

BASELINE = "mean"
Interval = tuple[float, float]


@dataclass(frozen=True)
class Entry:
    """One pooler's line of the table.

    Attributes:
        pooler: Its name.
        scores: On the reported rows, for each seed.
        difference: Its score, less that of `mean`.
        interval: The 95% paired-bootstrap interval of that difference.
        held_out: The mean over the seeds on the held-out rows.
        learning_rate: The best of those that it tried.
        parameters: How many it trains.
        seconds: The time of one training run, on cached states.
        histories: For each seed, the figures of each epoch.
        dropped: It was clearly behind after its first run, and got no other rate or seed.
        head_share: The head's weight in its blend with the baseline, as a mean over the seeds.
    """

    pooler: str
    scores: list[float]
    difference: float
    interval: Interval
    held_out: float
    learning_rate: float
    parameters: int
    seconds: float
    histories: list[History]
    dropped: bool = False
    head_share: float = 1.0

    @property
    def score(self) -> float:
        return fmean(self.scores)

    @property
    def spread(self) -> float | None:
        """The standard deviation over the seeds; one seed has none."""
        return stdev(self.scores) if len(self.scores) > 1 else None


@dataclass(frozen=True, repr=False)
class Results:
    """What a comparison found.

    Attributes:
        entries: The best on the held-out rows first, and any that were dropped last.
        model: The winner's seed that did best on the held-out rows, trained again with those rows as well.
        metric: The name of what the table reports.
        evaluation: That model's, on the reported rows.
        by_layer: A linear head's held-out score on each layer's mean, from the embedding output on.
        rows: How many are "train", "held_out" and "reported".
        rates: How many learning rates each pooler tried.
        extraction_seconds: The time of the backbone's pass.
        floor: The line of the baseline alone, such as logistic regression; None where training has none.
        layer_intervals: The 95% bootstrap interval of each of `by_layer`.
        stored_share: Of the tokens, those whose states were cached already, and which `extraction_seconds` lacks.
            None where the disk had no room for the states.
        diagnosis: For a classifier: scores by class, its confidence, and the labels that are most probably wrong.
        folds: With more than one, the held-out rows are all that are not reported, and "train" is the first fold's.
        shared_rows: How many were left out of training, since they repeat rows to validate or to report on.
    """

    entries: list[Entry]
    model: Any
    metric: str
    evaluation: Evaluation
    by_layer: list[float]
    rows: dict[str, int]
    rates: int
    extraction_seconds: float
    floor: Entry | None = None
    layer_intervals: Sequence[Interval] = ()
    stored_share: float | None = 0.0
    diagnosis: Diagnosis | None = None
    folds: int = 1
    shared_rows: int = 0

    @property
    def metrics(self) -> dict[str, float]:
        """The saved model's, on the reported rows."""
        return self.evaluation.metrics

    @property
    def intervals(self) -> dict[str, list[float]]:
        """The 95% interval of each of `metrics`."""
        return self.evaluation.intervals

    @property
    def mistakes(self) -> Listing:
        """Its commonest mistakes, with a few texts."""
        return self.evaluation.mistakes

    @property
    def winner(self) -> str:
        return self.entries[0].pooler

    @property
    def verdict(self) -> str:
        if self.winner == BASELINE:
            return f"Use {BASELINE}: no other pooler did better on the held-out rows."
        best = self.entries[0]
        low, high = best.interval
        figures = f"{best.difference:+.3f} {self.metric} (95% interval {low:+.3f} to {high:+.3f})"
        finding = "it beats" if low > 0 else "it is worse than" if high < 0 else "it is not clearly better than"
        return f"{self.winner} won on the held-out rows. On the reported rows {finding} {BASELINE}: {figures}."


def method(results: Results) -> str:
    rows = results.rows
    chosen = f"on {rows['held_out']:,} held-out ones"
    if results.folds > 1:
        chosen = f"by cross-validation in {results.folds} folds of {rows['held_out']:,}"
    text = f"Trained on {rows['train']:,} rows, chosen {chosen}, and reported on {rows['reported']:,} others"
    seeds = len(results.entries[0].scores)
    text += f"; ± is the standard deviation of {seeds} seeds." if seeds > 1 else "."
    if results.shared_rows:
        text += f" {results.shared_rows:,} rows that repeat held-out or reported rows were left out of training."
    if results.floor is not None:
        text += f" Each frozen head is blended with the baseline ({results.floor.pooler}), at the weight that is shown."
    if results.metric in results.intervals:
        low, high = results.intervals[results.metric]
        score = results.metrics[results.metric]
        text += f" The saved model has {results.metric} {score:.3f} (95% interval {low:.3f} to {high:.3f})."
    dropped = [entry.pooler for entry in results.entries if entry.dropped]
    if dropped:
        text += f" Dropped after one run, as heads clearly behind on the held-out rows: {', '.join(dropped)}."
    return text


def score_table(results: Results) -> list[tuple[str, ...]]:
    """With its header."""
    rows = [
        (
            entry.pooler,
            f"{entry.score:.3f}" + ("" if entry.spread is None else f" ± {entry.spread:.3f}"),
            "" if entry.pooler == BASELINE else "{:+.3f} to {:+.3f}".format(*entry.interval),
            f"{entry.held_out:.3f}",
            f"{entry.head_share:.0%}",
            f"{entry.parameters:,}",
            f"{entry.seconds:.1f} s",
        )
        for entry in filter(None, [*results.entries, results.floor])
    ]
    return [
        (
            "pooler",
            results.metric,
            f"gain over {BASELINE} (95% interval)",
            "held out",
            "head's weight",
            "parameters",
            "time",
        ),
        *rows,
    ]
