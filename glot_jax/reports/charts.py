"""The pictures of a comparison."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from glot_jax.pictures import BLUE, GREY, ORANGE, new_figure
from glot_jax.reports.results import Results
from glot_jax.tasks.diagnosis import Confidence

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH, _HALF_WIDTH, _CURVES_ACROSS = 9, 4.3, 5


def differences(comparison: Results) -> "Figure":
    entries = comparison.entries
    figure = new_figure(_WIDTH, 0.9 + 0.26 * len(entries))
    panel = _tidy(figure.subplots())
    for row, entry in enumerate(entries):
        colour = BLUE if entry.interval[0] > 0 else ORANGE if entry.interval[1] < 0 else GREY
        panel.plot(entry.interval, [row, row], color=colour, linewidth=2)
        panel.plot(entry.difference, row, "o", color=colour)
    panel.axvline(0, color="black", linewidth=0.8)
    panel.set_yticks(range(len(entries)), [entry.pooler for entry in entries], parse_math=False)
    panel.set(ylim=(len(entries) - 0.5, -0.5), xlabel=f"Gain in {comparison.metric} over mean")
    return figure


def by_layer(comparison: Results) -> "Figure":
    figure = new_figure(_WIDTH, 2.8)
    panel = _tidy(figure.subplots())
    panel.plot(comparison.by_layer, "o-", color=BLUE, label="a linear head on the layer's mean")
    lows, highs = np.transpose(comparison.layer_intervals)
    panel.fill_between(range(len(lows)), lows, highs, color=BLUE, alpha=0.15, linewidth=0, label="its 95% interval")
    panel.axhline(comparison.entries[0].held_out, color=ORANGE, linestyle="--", label="the winner")
    panel.set(xlabel="Layer (0 is the embedding output)", ylabel=f"Held-out {comparison.metric}")
    panel.legend(frameon=False)
    return figure


def learning_curves(comparison: Results) -> "Figure":
    entries = comparison.entries
    across = min(_CURVES_ACROSS, len(entries))
    down = math.ceil(len(entries) / across)
    figure = new_figure(_WIDTH, 0.9 + 1.6 * down)
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for panel, entry in zip(panels, entries, strict=False):
        for history in entry.histories:
            for name, colour in (("train_loss", GREY), ("loss", BLUE)):
                losses = [epoch[name] for epoch in history]
                panel.plot(np.arange(len(losses)) + 1, losses, ".-", color=colour, linewidth=1, markersize=2)
        _tidy(panel).set_title(entry.pooler, fontsize=10, parse_math=False)
    for panel in panels[len(entries) :]:
        panel.set_axis_off()
    panels[0].set_ylim(bottom=0)
    figure.supxlabel("Epoch", fontsize=10)
    figure.supylabel("Loss", fontsize=10)
    figure.legend(panels[0].lines[:2], ["training", "held out"], loc="outside upper right", ncols=2, frameon=False)
    return figure


def reliability(confidence: Confidence) -> "Figure":
    figure = new_figure(_HALF_WIDTH, 3.6)
    panel = figure.subplots()
    probabilities, accuracies, counts = np.transpose(confidence.bins)
    panel.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    panel.scatter(probabilities, accuracies, s=15 + 250 * counts / counts.sum(), color=BLUE, clip_on=False)
    panel.set(xlim=(0, 1), ylim=(0, 1), xlabel="The answer's probability", ylabel="Share that is right")
    panel.spines[["top", "right"]].set_visible(False)
    return figure


def accuracy_by_share(confidence: Confidence) -> "Figure":
    figure = new_figure(_HALF_WIDTH, 3.6)
    panel = figure.subplots()
    shares, accuracies = confidence.accuracy_by_share()
    panel.plot(shares, accuracies, color=BLUE, clip_on=False)
    panel.set(xlim=(0, 1), ylim=(None, 1), xlabel="Share of answers given, surest first", ylabel="Share that is right")
    panel.spines[["top", "right"]].set_visible(False)
    return figure


def _tidy(panel: Any) -> Any:
    panel.spines[["top", "right"]].set_visible(False)
    panel.locator_params(axis="x", integer=True, nbins="auto")
    return panel
