"""A row of line plots."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from experiments.files import check_replaceable, write_whole
from glot_jax.outputs.buckets import Place

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ["#8C8C8C", "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000"]
_WRITER = "experiments.pages"

# For each x, the values whose mean and range are drawn.
Curve = Mapping[float, Sequence[float]]


def save(figure: Figure, file: Place) -> None:
    check_replaceable(file, _WRITER)
    figure.savefig(image := io.BytesIO(), format="png", dpi=110, metadata={"Software": _WRITER})
    write_whole(file, image.getvalue())


def plot(
    file: Place, panels: Mapping[str, Mapping[str, Curve]], x_label: str, y_label: str, log_x: bool = False
) -> str:
    """Returns the Markdown that shows it."""
    figure = Figure(figsize=(2.5 + 3.6 * len(panels), 3.4), layout="constrained")
    names = list(dict.fromkeys(name for curves in panels.values() for name in curves))
    lines = {}
    for axes, (title, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, curve in curves.items():
            xs, colour = sorted(curve), COLOURS[names.index(name) % len(COLOURS)]
            (lines[name],) = axes.plot(xs, [np.mean(curve[x]) for x in xs], "o-", color=colour, markersize=3)
            axes.fill_between(
                xs, [min(curve[x]) for x in xs], [max(curve[x]) for x in xs], color=colour, alpha=0.15, lw=0
            )
        axes.set(title=title, xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        if log_x:
            axes.set_xscale("log", base=2)
            ticks = sorted({x for curve in curves.values() for x in curve})
            axes.set_xticks(ticks, [f"{x:g}" for x in ticks])
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    save(figure, file)
    return f"![{y_label} by {x_label}]({file.name})"
