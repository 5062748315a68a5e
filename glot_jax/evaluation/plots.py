"""The plots of an evaluation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from glot_jax.evaluation.confidence import Confidence
from glot_jax.pictures import BLUE, GREY, ORANGE, drawable, new_figure
from glot_jax.tasks.base import Shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# In inches. Two of the narrow ones stand side by side, and either is legible on a phone.
_NARROW, _WIDE, _HEIGHT = 4.3, 5.5, 3.6
_LONGEST_NAME, _MOST_POINTS = 28, 2000


class Bar(NamedTuple):
    name: str
    value: float
    interval: Sequence[float]


def interval_bars(bars: Sequence[Bar], axis: str, reference: float | None = None) -> "Figure":
    """With a `reference`, each bar's colour says whether it is clear of that."""
    figure = new_figure(_WIDE, 0.9 + 0.26 * len(bars))
    panel = without_frame(figure.subplots())
    for row, bar in enumerate(bars):
        colour = _colour(bar, reference)
        panel.plot(bar.interval, [row, row], color=colour, linewidth=2)
        panel.plot(bar.value, row, "o", color=colour)
    if reference is not None:
        panel.axvline(reference, color="black", linewidth=0.8)
    names, fonts = drawable([_short_name(bar.name) for bar in bars])
    panel.set_yticks(range(len(bars)), names, parse_math=False, fontfamily=fonts)
    panel.set(ylim=(len(bars) - 0.5, -0.5), xlabel=axis)
    return figure


def reliability(confidence: Confidence) -> "Figure":
    figure = new_figure(_NARROW, _HEIGHT)
    panel = without_frame(figure.subplots())
    probabilities, accuracies, counts = np.transpose(confidence.bins)
    panel.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    panel.scatter(probabilities, accuracies, s=15 + 250 * counts / counts.sum(), color=BLUE, clip_on=False)
    panel.set(xlim=(0, 1), ylim=(0, 1), xlabel="Predicted probability", ylabel="Fraction correct")
    return figure


def accuracy_by_share(confidence: Confidence) -> "Figure":
    figure = new_figure(_NARROW, _HEIGHT)
    panel = without_frame(figure.subplots())
    panel.plot(*confidence.accuracy_by_share(), color=BLUE, clip_on=False)
    panel.set(
        xlim=(0, 1),
        ylim=(None, 1),
        xlabel="Fraction of predictions kept, most confident first",
        ylabel="Fraction correct",
    )
    return figure


def answers_by_truth(numbers: Shown) -> "Figure":
    figure = new_figure(_WIDE, _HEIGHT)
    panel = without_frame(figure.subplots())
    points = np.random.default_rng(0).permutation(np.transpose(numbers))[:_MOST_POINTS]
    panel.scatter(*points.T, s=12, color=BLUE, alpha=0.4, linewidth=0)
    panel.set(xlabel="The true number", ylabel="The predicted number")
    return figure


def without_frame(panel: Any) -> Any:
    panel.spines[["top", "right"]].set_visible(False)
    return panel


def _colour(bar: Bar, reference: float | None) -> str:
    low, high = bar.interval
    if reference is None or low > reference:
        return BLUE
    return ORANGE if high < reference else GREY


def _short_name(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
