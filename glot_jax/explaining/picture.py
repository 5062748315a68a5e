"""Draws an explanation: the token graph as arcs above the tokens' weights, and the layers' contributions."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from glot_jax.pictures import BLUE, GREY, ORANGE, drawable, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_NAME = 18


def draw(
    tokens: list[str],
    weights: Float[np.ndarray, " tokens"] | None,
    edges: Int[np.ndarray, "edges 2"] | None,
    layer_contributions: Float[np.ndarray, " layers"] | None,
    *,
    shown: Int[np.ndarray, " shown"],
    title: str,
    layer_measure: str,
) -> "Figure":
    """A panel for each part that is there. `shown` holds the indices of the tokens to draw, in rising order."""
    heights = {
        "graph": 1.3 * (edges is not None and len(shown) > 0),
        "weights": 1.8 * (len(shown) > 0),
        "layers": 1.6 * (layer_contributions is not None),
    }
    heights = {name: height for name, height in heights.items() if height} or {"empty": 1}
    figure = new_figure(max(6.5, 1 + 0.2 * len(shown)), 1.3 + 1.2 * sum(heights.values()))
    panels = figure.subplot_mosaic([[name] for name in heights], height_ratios=list(heights.values()))
    (title, *names), fonts = drawable([title, *(tokens[token][:_LONGEST_NAME] for token in shown)])
    figure.suptitle(title, parse_math=False, family=fonts)
    for panel in panels.values():
        panel.spines[["top", "right"]].set_visible(False)
    if "graph" in panels:
        _draw_graph(panels["graph"], np.asarray(edges), shown)
    if "weights" in panels:
        _draw_weights(panels["weights"], names, fonts, np.asarray(weights), shown)
    if "layers" in panels:
        _draw_layers(panels["layers"], np.asarray(layer_contributions), layer_measure)
    return figure


def _draw_graph(panel: Any, edges: np.ndarray, shown: np.ndarray) -> None:
    places = np.searchsorted(shown, edges[np.isin(edges, shown).all(1)])
    angles = np.linspace(0, np.pi, 40)
    for first, second in places:
        x = (first + second + (second - first) * np.cos(angles)) / 2
        y = np.sqrt(second - first) * np.sin(angles)
        panel.plot(x, y, color=ORANGE, linewidth=1, alpha=max(0.15, min(0.9, 40 / len(places))))
    panel.plot(np.arange(len(shown)), np.zeros(len(shown)), "o", color=GREY, markersize=4, clip_on=False)
    panel.set(xlim=(-0.6, len(shown) - 0.4), ylim=(0, None), xticks=[], yticks=[])
    panel.set_ylabel(f"Token graph\n{len(edges):,} edge{'s' * (len(edges) != 1)}")
    panel.spines[:].set_visible(False)


def _draw_weights(panel: Any, names: list[str], fonts: list[str], weights: np.ndarray, shown: np.ndarray) -> None:
    panel.bar(np.arange(len(shown)), weights[shown], color=BLUE)
    panel.set_xticks(
        range(len(shown)), names, rotation=55, ha="right", rotation_mode="anchor", parse_math=False, family=fonts
    )
    panel.set(xlim=(-0.6, len(shown) - 0.4), ylabel="Weight")
    panel.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    if len(shown) < len(weights):
        panel.set_xlabel(f"The heaviest {len(shown)} of {len(weights):,} tokens, in order")


def _draw_layers(panel: Any, values: np.ndarray, measure: str) -> None:
    panel.bar(np.arange(len(values)), values, color=np.where(values >= 0, BLUE, ORANGE))
    panel.axhline(0, color=GREY, linewidth=0.8)
    panel.set(xlabel="Layer (0 is the embedding output)", ylabel=measure.capitalize().replace(" without", "\nwithout"))
    panel.locator_params(axis="x", integer=True)
