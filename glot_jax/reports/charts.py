"""The pictures of a comparison."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from glot_jax.pictures import BLUE, GREY, ORANGE, new_figure
from glot_jax.reports.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH, _CURVES_ACROSS = 9, 5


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
    panel.set(ylim=(len(entries) - 0.5, -0.5), xlabel=f"{comparison.metric}, less that of mean")
    return figure


def by_layer(comparison: Results) -> "Figure":
    figure = new_figure(_WIDTH, 2.8)
    panel = _tidy(figure.subplots())
    panel.plot(comparison.by_layer, "o-", color=BLUE, label="a linear head on the layer's mean")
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


def _tidy(panel: Any) -> Any:
    panel.spines[["top", "right"]].set_visible(False)
    panel.locator_params(axis="x", integer=True, nbins="auto")
    return panel
