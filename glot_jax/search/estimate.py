"""How well the winner will do on new rows: its out-of-fold figures, less what choosing it added, with intervals.

The choice among the baselines, the heads, their weights in the blend and their three best epochs is repeated on 200
bootstrap resamples. The winner's mean lead over those choices, on the rows that each resample left out, is subtracted
from its metrics.

An interval is Wilson's, for the number of independent rows that would give the spread of 1,000 resamples, in which
copies count once. For a loss or a mean absolute error, it is normal on a logarithmic scale. After cross-validation, the
spread is multiplied by 1.3.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from glot_jax.search.choice import Rule
from glot_jax.states.dataset import Examples
from glot_jax.tasks.base import Task
from glot_jax.training.evaluate import Score
from glot_jax.training.stopping import Figures

Intervals = dict[str, list[float]]
RowNumbers = Int[np.ndarray, " rows"]

_RESAMPLES, _RESAMPLES_THAT_CHOOSE, _Z = 1000, 200, 1.96
# Of a choice among more, only so many of the lowest loss are made again in each resample.
_MOST_CHALLENGERS = 12
# Folds train on each other's rows, so their errors go together, and resampling the rows understates the spread
# (Bates, Hastie and Tibshirani, arXiv 2104.00673).
_SPREAD_OF_FOLDS = 1.3
# These have no upper bound, and lower is better. Correlations start at −1, and all other figures are shares.
ERRORS, _CORRELATIONS = ("loss", "mae"), ("mcc", "pearson", "spearman")
_F1_NAMES = ("f1", "micro_f1", "macro_f1")


class Choices(NamedTuple):
    """What a search chose among, all scored on the same rows."""

    # With the incumbent first. There are none where a model has no floor.
    baselines: Sequence[Score]
    # Heads at their best few epochs, and at each share of a blend.
    heads: Sequence[Score]


class Estimate(NamedTuple):
    figures: Figures
    intervals: Intervals


def estimate(task: Task, examples: Examples, winner: Score, choices: Choices, rule: Rule, folds: int) -> Estimate:
    """Bootstrap bias correction (Tsamardinos et al., arXiv 1708.07180).

    Each resample chooses anew. The optimism is how far the winner is ahead of that choice, on the rows left out.
    """
    heads = sorted(choices.heads, key=lambda own: own.figures["loss"])[:_MOST_CHALLENGERS]
    resampled: list[list[float]] = []
    leads: list[list[float]] = []
    for drawn, left_out in _resamples(examples.groups):
        resampled.append(list(_on_rows(task, examples, winner, drawn).figures.values()))
        if len(left_out) and len(leads) < _RESAMPLES_THAT_CHOOSE:
            chosen = _choose_again(task, examples, Choices(choices.baselines, heads), rule, drawn)
            ours, theirs = (_on_rows(task, examples, own, left_out).figures for own in (winner, chosen))
            leads.append([ours[name] - theirs[name] for name in ours])

    mean_leads = np.mean(leads, axis=0) if leads else np.zeros(len(winner.figures))
    widening = _SPREAD_OF_FOLDS if folds > 1 else 1.0
    wholes = denominators(task, winner.decisions, examples.targets, examples.groups)
    figures, intervals = {}, {}
    for (name, value), lead, spread in zip(winner.figures.items(), mean_leads, np.std(resampled, axis=0), strict=True):
        optimism = min(lead, 0) if name in ERRORS else max(lead, 0)
        figures[name] = float(max(value - optimism, _lowest(name)))
        rows = np.clip(wholes.get(name, examples.distinct), 1, examples.distinct)
        intervals[name] = _interval(name, figures[name], widening * spread, rows / widening**2)
    return Estimate(figures, intervals)


def denominators(task: Task, decisions: np.ndarray, targets: np.ndarray, groups: RowNumbers) -> dict[str, int]:
    """Three positive rows that are all found show no spread, and are no surer for a thousand negative ones."""
    distinct = np.unique(groups, return_index=True)[1]
    decisions, targets = decisions[distinct], targets[distinct]
    counts = task.label_counts(decisions, targets)
    if counts is None:
        return {}
    is_binary = task.report(decisions, targets).get("f1_average") == "binary"
    counted = slice(1, None) if is_binary else slice(None)
    predicted, actual = int(counts.predicted[counted].sum()), int(counts.actual[counted].sum())
    return {"precision": predicted, "recall": actual} | dict.fromkeys(_F1_NAMES, predicted + actual)


def with_untested_rows(found: Estimate, task: Task, winner: Score, examples: Examples, untested: Examples) -> Estimate:
    """For classes. A class's only row stays in training, so each interval reaches down to where it is missed."""
    missed = (untested.targets + 1) % len(task.strata)
    worst = task.metrics(np.append(winner.decisions, missed), np.append(examples.targets, untested.targets))
    intervals = dict(found.intervals)
    for name, value in worst.items():
        low, high = intervals[name]
        intervals[name] = [max(low - max(winner.figures[name] - value, 0), _lowest(name)), high]
    return Estimate(found.figures, intervals)


def plain_estimate(
    metrics: Callable[..., Figures], groups: RowNumbers, *columns: np.ndarray, wholes: Mapping[str, int] | None = None
) -> Estimate:
    """For rows on which nothing was chosen. `metrics` takes the columns, such as decisions and targets.

    `wholes` has the denominator of any figure that is not a share of all the rows, such as a recall.
    """
    figures, count = metrics(*columns), len(np.unique(groups))
    resampled = [metrics(*(column[rows] for column in columns)) for rows, _ in _resamples(groups)]
    intervals = {}
    for name, value in figures.items():
        spread = float(np.std([own[name] for own in resampled]))
        if name in ERRORS:  # The resamples of a few rows are too much alike, and those of one row are all the same.
            spread = max(spread, value / count)
        whole = (wholes or {}).get(name, count)
        intervals[name] = _interval(name, value, spread, min(count, max(whole, 1)))
    return Estimate(figures, intervals)


def paired_estimate(
    new: Callable[[RowNumbers], Figures],
    old: Callable[[RowNumbers], Figures],
    groups: RowNumbers,
    changed: int,
    by_chance: Figures,
) -> Estimate:
    """New figures less old ones. Each function scores a model on some rows; they differ in `changed` groups.

    `by_chance` has any figure's `swap_variances`.
    """
    count, every_row = len(np.unique(groups)), np.arange(len(groups))
    new_figures, old_figures = new(every_row), old(every_row)
    resampled = [(new(rows), old(rows)) for rows, _ in _resamples(groups)]
    differences, intervals = {}, {}
    for name, value in new_figures.items():
        differences[name] = value - old_figures[name]
        variance = float(np.var([ours[name] - theirs[name] for ours, theirs in resampled]))
        unit = (value + old_figures[name]) / 2 if name in ERRORS else 1.0
        widest = np.inf if name in ERRORS else 1 - _lowest(name)
        interval = _paired_interval(differences[name], variance, by_chance.get(name, 0), unit, count, max(changed, 1))
        intervals[name] = np.clip(interval, -widest, widest).tolist()
    return Estimate(differences, intervals)


def swap_variances(mixed: Callable[[Bool[np.ndarray, " rows"]], Figures], groups: RowNumbers) -> Figures:
    """Of the difference between two models that swap their answers at random, as in a permutation test.

    `mixed` scores one model's answers on the flagged rows with the other's on the rest. A resample can only keep or
    drop a class that has one row, where a swap shows how far that row moves macro F1 either way.
    """
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    generator = np.random.default_rng(0)
    squares = defaultdict(list)
    for _ in range(_RESAMPLES // 2):  # Each stands for its mirror image too.
        is_swapped = (generator.random(len(distinct)) < 0.5)[group_of_row]
        ours, theirs = mixed(is_swapped), mixed(~is_swapped)
        for name in ours:
            squares[name].append((ours[name] - theirs[name]) ** 2)
    return {name: float(np.mean(own)) for name, own in squares.items()}


def _paired_interval(
    difference: float, variance: float, swap_variance: float, unit: float, rows: int, changed: int
) -> list[float]:
    """For accuracy, this is the adjusted Wald interval of Bonett and Price.

    Where the models differ on few rows, their resamples are too much alike. So each model is given one more row that it
    alone gets right, by a `unit`. A rare class's rows move a figure by more, so no row counts for less than the changed
    ones must on average.
    """
    mean_effect = abs(difference) * rows / changed
    squares = max(rows * (rows * variance + difference**2), rows**2 * swap_variance, changed * mean_effect**2)
    squares += 2 * max(unit, mean_effect) ** 2
    middle = rows * difference / (rows + 2)
    reach = _Z * np.sqrt((squares / (rows + 2) - middle**2) / (rows + 2))
    return [min(middle - reach, difference), max(middle + reach, difference)]


def _resamples(groups: RowNumbers) -> Iterator[tuple[RowNumbers, RowNumbers]]:
    """The rows that are drawn, and those left out. Near-copies are drawn together, since they tell the same."""
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    generator = np.random.default_rng(0)
    for _ in range(_RESAMPLES):
        draws = np.bincount(generator.integers(len(distinct), size=len(distinct)), minlength=len(distinct))
        counts = draws[group_of_row]
        yield np.repeat(np.arange(len(groups)), counts), np.flatnonzero(counts == 0)


def _choose_again(task: Task, examples: Examples, choices: Choices, rule: Rule, rows: RowNumbers) -> Score:
    everyone = [*choices.baselines, *choices.heads]
    if len(everyone) == 1:
        return everyone[0]
    resampled = [_on_rows(task, examples, own, rows) for own in everyone]
    baselines, heads = resampled[: len(choices.baselines)], resampled[len(choices.baselines) :]
    floor = rule.choose(baselines[0], baselines[1:]) if baselines else None
    chosen = rule.choose(floor, heads)
    return next(whole for whole, own in zip(everyone, resampled, strict=True) if own is chosen)


def _on_rows(task: Task, examples: Examples, score: Score, rows: RowNumbers) -> Score:
    losses, decisions = score.losses[rows], score.decisions[rows]
    loss = float(losses.sum() / max(examples.weights[rows].sum(), 1e-12))
    figures = {"loss": loss, **task.metrics(decisions, examples.targets[rows])}
    return Score(figures, losses, decisions, score.calibration)


def _lowest(name: str) -> float:
    return -1.0 if name in _CORRELATIONS else 0.0


def _interval(name: str, value: float, spread: float, rows: float) -> list[float]:
    if name in ERRORS:  # Even on a logarithmic scale, since an error's tail is on its high side.
        factor = np.exp(_Z * spread / max(value, spread, 1e-12))
        return [float(value / factor), float(value * factor)]
    lowest = _lowest(name)
    span = 1 - lowest
    share, spread = np.clip((value - lowest) / span, 0, 1), spread / span
    # As many independent rows as would give this spread. Rows that are all right show none, but prove no more for that.
    effective_rows = rows
    if spread > 1e-9 and 0 < share < 1:
        effective_rows = share * (1 - share) / spread**2
    if name not in _CORRELATIONS:  # A correlation can be surer than a share of as many rows.
        effective_rows = min(rows, effective_rows)
    low, high = lowest + span * wilson(share, effective_rows)
    return [float(min(low, value)), float(max(high, value))]


def wilson(share: float, rows: float) -> Float[np.ndarray, " 2"]:
    """SciPy's takes only whole numbers of rows."""
    middle = share + _Z**2 / (2 * rows)
    reach = _Z * np.sqrt(share * (1 - share) / rows + _Z**2 / (4 * rows**2))
    return (np.array([middle - reach, middle + reach]) / (1 + _Z**2 / rows)).clip(0, 1)
