"""An evaluation in words, tables and plots. `evaluate`, `compare` and `train --eval` all show these."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from glot_jax.evaluation import plots
from glot_jax.evaluation.difference import Change, Difference
from glot_jax.evaluation.findings import Findings
from glot_jax.evaluation.layout import Grid, Plot, Ranged, Section
from glot_jax.evaluation.plots import Bar
from glot_jax.evaluation.scores import Scores
from glot_jax.evaluation.slices import ROWS_TO_TRUST, Slice
from glot_jax.saving.report_in_words import named_figures_in_words
from glot_jax.tasks.base import one_line

_LABELS_NAMED, _MOST_BARS = 5, 15
_CLASSES_IN_BRIEF, _CHANGES_IN_BRIEF, _CHANGES_ON_A_PAGE = 10, 5, 10


def evaluation_sections(found: Findings, *, brief: bool = False) -> Iterator[Section]:
    """`brief` shortens the long tables, for a terminal."""
    yield _overview(found)
    if found.against is not None:
        yield _difference(found, found.against)
        most = _CHANGES_IN_BRIEF if brief else _CHANGES_ON_A_PAGE
        for title, changes in (("broke", found.against.broken), ("mended", found.against.mended)):
            if changes:
                yield _changes(f"Rows that it {title}", changes, most)
    if found.slices:
        yield _slices(found)
    if found.classes:
        yield _classes(found, _CLASSES_IN_BRIEF if brief else len(found.classes))
    if found.mistakes.rows:
        grid = Grid(kind="texts", columns=found.mistakes.columns, rows=found.mistakes.rows)
        yield Section(title=_capitalised(found.mistakes.title), grid=grid)
    yield from _confidence(found)


def _overview(found: Findings) -> Section:
    figures = named_figures_in_words(found.metrics, found.intervals, found.names)
    notes = []
    if found.unknown_labels:
        notes.append(f"The model lacks {_labels_in_words(found.unknown_labels)}. Each occurrence counts as an error.")
    if found.distinct_rows < found.rows:
        notes.append(f"Copies and near-copies count once in the intervals, which leaves {found.distinct_rows:,} rows.")
    shown = []
    if found.numbers is not None:
        shown.append(Plot(partial(plots.answers_by_truth, found.numbers), "Each prediction against the true number"))
    elif not found.classes:
        bars = [Bar(found.names[name], value, found.intervals[name]) for name, value in found.metrics.items()]
        shown.append(Plot(partial(plots.interval_bars, bars, "Score, with its 95% interval"), "The figures above"))
    verdict = f"On {_counted(found.rows, 'evaluation row')}, the model has {figures}."
    caption = ""
    if found.classes or found.slices or found.against:
        caption = "The range beside a figure is its 95% interval."
    return Section(verdict=verdict, text=" ".join(notes), caption=caption, plots=shown)


def _difference(found: Findings, against: Difference) -> Section:
    text = f"It mended {_counted(len(against.mended), 'row')}, and broke {len(against.broken):,}."
    if against.unknown_labels:
        text += f" The old model lacks {_labels_in_words(against.unknown_labels)}."
    rows = []
    for name, difference in against.differences.items():
        old = _ranged(against.old.metrics[name], against.old.intervals[name])
        new = _ranged(found.metrics[name], found.intervals[name])
        rows.append((_capitalised(found.names[name]), old, new, _ranged(difference, against.intervals[name], "+.3f")))
    grid = Grid(kind="figures", columns=("Figure", "Old", "New", "Change"), rows=rows)
    return Section(title="Against the old model", verdict=against.verdict, text=text, grid=grid)


def _changes(title: str, changes: list[Change], most: int) -> Section:
    rows = []
    for change in changes[:most]:
        answers = map(_answer_in_words, (change.truth, change.old, change.new))
        rows.append((change.row, *answers, one_line(change.text)))
    text = f"The first {most} of {len(changes):,}." if len(changes) > most else ""
    return Section(
        title=title, text=text, grid=Grid(kind="texts", columns=("Row", "Truth", "Old", "New", "Text"), rows=rows)
    )


def _slices(found: Findings) -> Section:
    metric = next(iter(found.metrics))
    name = found.names[metric]
    text = (
        f"The lowest {name} comes first. A weak slice is clearly below the whole, "
        f"and a small one has under {ROWS_TO_TRUST} different rows."
    )
    columns = ["Slice", "Rows", *map(_capitalised, found.names.values())]
    if found.against is not None:
        columns.append("Change")
        text += f" The change is in {name}, from the old model."
    rows = []
    for value, scores in found.slices.items():
        row = [_marked(value, scores), f"{scores.rows:,}", *_cells(scores)]
        if scores.change is not None:
            row.append(_ranged(scores.change.metrics[metric], scores.change.intervals[metric], "+.2f"))
        rows.append(row)
    axis = f"{_capitalised(name)}; the line is that of all rows"
    draw = partial(plots.interval_bars, _bars(found.slices, metric), axis, found.metrics[metric])
    grid = Grid(kind="figures", columns=columns, rows=rows)
    return Section(title="By slice", text=text, grid=grid, plots=[Plot(draw, "The weakest slices, as in the table")])


def _marked(value: str, scores: Slice) -> str:
    """The marks come first, since a terminal may cut a long value."""
    if scores.is_small:
        value = f"[small] {value}"
    if scores.is_weak:
        value = f"[weak] {value}"
    return value


def _classes(found: Findings, most: int) -> Section:
    text = "The lowest F1 comes first."
    if len(found.classes) > most:
        text = f"The {most} with the lowest F1, of {len(found.classes):,}."
    rows = [(label, f"{scores.rows:,}", *_cells(scores)) for label, scores in islice(found.classes.items(), most)]
    grid = Grid(kind="figures", columns=(found.noun, found.counted, "Precision", "Recall", "F1"), rows=rows)
    draw = partial(plots.interval_bars, _bars(found.classes, "f1"), "F1, with its 95% interval")
    plot = Plot(draw, "The lowest F1s, as in the table")
    return Section(title=f"By {found.noun.lower()}", text=text, grid=grid, plots=[plot])


def _confidence(found: Findings) -> Iterator[Section]:
    if found.confidence is None or found.calibration is None:
        return
    error = _ranged(found.calibration.metrics["error"], found.calibration.intervals["error"])
    probabilities, is_right = found.confidence
    yield Section(
        title="Can its probabilities be trusted?",
        text=(
            f"Its predictions have a mean probability of {probabilities.mean():.3f}, "
            f"and {is_right.mean():.3f} of them are right. "
            f"The calibration error, which is the mean gap between the two in ten bins, is {error}."
        ),
        caption="Points on the dashed line are right as often as they claim. Larger points have more predictions.",
        plots=[Plot(partial(plots.reliability, found.confidence), "Accuracy against probability")],
    )
    rows = [(f"{threshold:g}", *_cells(scores, ".3f")) for threshold, scores in found.abstention.items()]
    yield Section(
        title="What abstaining would gain",
        text="With glot predict --abstain P, only predictions with a probability of at least P are given.",
        grid=Grid(kind="figures", columns=("P", "Fraction kept", "Accuracy of those kept"), rows=rows),
        plots=[
            Plot(
                partial(plots.accuracy_by_share, found.confidence), "Accuracy against the fraction of predictions kept"
            )
        ],
    )


def _bars(parts: Mapping[Any, Scores], metric: str) -> list[Bar]:
    first = islice(parts.items(), _MOST_BARS)
    return [Bar(str(name), scores.metrics[metric], scores.intervals[metric]) for name, scores in first]


def _cells(scores: Scores, form: str = ".2f") -> list[Ranged | str]:
    return [_ranged(value, scores.intervals[name], form) for name, value in scores.metrics.items()]


def _ranged(value: float, interval: list[float], form: str = ".3f") -> Ranged | str:
    if math.isnan(value):
        return "–"
    low, high = interval
    return Ranged(value=f"{value:{form}}", interval=f"{low:{form}} to {high:{form}}")


def _labels_in_words(counts: Mapping[Any, int]) -> str:
    named = [f"{label!r:.60} ({_counted(count, 'time')})" for label, count in islice(counts.items(), _LABELS_NAMED)]
    words = f"the label {named[0]}" if len(named) == 1 else f"the labels {', '.join(named)}"
    if len(counts) > len(named):
        words += f" and {len(counts) - len(named):,} more"
    return words


def _answer_in_words(answer: Any) -> str:
    if isinstance(answer, list):
        return "; ".join(map(str, answer)) or "(none)"
    return f"{answer:.4g}" if isinstance(answer, float) else str(answer)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _capitalised(words: str) -> str:
    """A name that has capitals of its own, such as nDCG, stays as it is."""
    first, space, rest = words.partition(" ")
    return first.capitalize() + space + rest if first.islower() else words
