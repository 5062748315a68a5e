"""An explanation as numbers, as text and as a picture, in a terminal and in a notebook."""

import html
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int
from rich.cells import cell_len
from rich.console import Group
from rich.text import Text

from glot_jax.pictures import BLUE, GREY, ORANGE, as_html, drawable, new_figure, save_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOKENS_LISTED = 30
_TOKENS_DRAWN = 64
_NEIGHBOURS_LISTED = 6
_BAR_CELLS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What a head made of one text or pair. Print it for a table, call `plot`, or let a notebook show it.

    A part that does not apply to the head is None.

    Attributes:
        tokens: The tokens that the backbone read.
        weights: [tokens]. Each token's part of the pooler's attention, blended with its part of the baseline's
            `contributions`; they sum to 1. Attention is where the pooler looked, not proof of a cause.
        edges: [edges, 2]. The token graph without its self loops: each joined pair once, the earlier token first.
        layer_contributions: [layers], from the embedding output on. What is lost when one layer's mean gives way to
            its training average. For a classifier that is log-odds of the prediction; for a regressor, a part of
            the number; for a sentence encoder, 1 − the cosine with the true vector.
        prediction: A classifier's label, or a regressor's number.
        probability: The probability that it gives that label.
        contributions: [tokens]. Exactly what each token adds through the baseline, beside an average token: to the
            prediction's lead in logits over the next class, to the likeliest tag's logit, or to the number.
    """

    tokens: list[str]
    weights: Float[np.ndarray, " tokens"] | None
    edges: Int[np.ndarray, "edges 2"] | None
    layer_contributions: Float[np.ndarray, " layers"] | None
    prediction: Any = None
    probability: float | None = None
    contributions: Float[np.ndarray, " tokens"] | None = None

    def plot(self, file: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> "Figure":
        """Draws the token graph as arcs above the heaviest tokens' weights, and the layers' contributions.

        Args:
            file: Where to save the picture, as PNG, SVG or PDF. By default it is not saved.
            overwrite: Replace the file even if it is not an unchanged picture that this library wrote.

        Returns:
            The matplotlib figure. No window opens.
        """
        figure = draw(
            self.tokens,
            self.weights,
            self.edges,
            self.layer_contributions,
            shown=self._heaviest(_TOKENS_DRAWN),
            title=self._heading,
            layer_measure=self._layer_measure,
        )
        if file is not None:
            save_picture(figure, file, overwrite)
        return figure

    def __str__(self) -> str:
        parts = [self._heading, self._token_lines(), self._layer_lines()]
        return "\n\n".join(filter(None, parts))

    __repr__ = __str__

    def __rich__(self) -> Group:
        shaded = [
            Text(token, f"black on rgb({255 - int(170 * shade)},{255 - int(75 * shade)},{255 - int(22 * shade)})")
            for token, shade in self._shades()
        ]
        return Group(Text(" ").join(shaded), Text(f"\n{self}"))

    def _repr_html_(self) -> str:
        shaded = " ".join(
            f'<span style="background: rgba(86, 180, 233, {shade:.2f})">{html.escape(token)}</span>'
            for token, shade in self._shades()
        )
        return f'<p style="line-height: 1.8">{shaded}</p>{as_html(self.plot(), str(self))}'

    @property
    def _heading(self) -> str:
        if self.probability is not None:
            return f"Prediction: {self.prediction!r} ({self.probability:.1%})"
        return "" if self.prediction is None else f"Prediction: {self.prediction:.4g}"

    @property
    def _layer_measure(self) -> str:
        if self.probability is not None:
            return "log-odds lost without it"
        return "cosine lost without it" if self.prediction is None else "amount lost without it"

    def _heaviest(self, count: int) -> Int[np.ndarray, " count"]:
        """In the text's order."""
        if self.weights is None:
            return np.zeros(0, int)
        return np.sort(np.argsort(-self.weights, kind="stable")[:count])

    def _shades(self) -> list[tuple[str, float]]:
        if self.weights is None or not self.tokens:
            return []
        return list(zip(self.tokens, self.weights / max(self.weights.max(), 1e-12), strict=True))

    def _token_lines(self) -> str:
        if self.weights is None or not self.tokens:
            return ""
        shown = self._heaviest(_TOKENS_LISTED)
        width = max(cell_len(name) for name in ["token", *(self.tokens[token] for token in shown)])
        header = f"{'token':<{width}}  weight  {'':{_BAR_CELLS}}"
        if self.contributions is not None:
            header += "     adds"
        if self.edges is not None:
            header += "  joined to"
        lines = [header]
        for token in shown:
            name = self.tokens[token]
            weight = self.weights[token]
            bar = _bar(weight, self.weights.max())
            bar += "" if self.contributions is None else f"  {self.contributions[token]:+7.3g}"
            lines.append(f"{name}{'':{width - cell_len(name)}}  {weight:6.1%}  {bar}  {self._neighbours(token)}")
        if len(shown) < len(self.tokens):
            lines.append(f"These are the heaviest {len(shown)} of {len(self.tokens)} tokens.")
        return "\n".join(map(str.rstrip, lines))

    def _neighbours(self, token: int) -> str:
        others = [] if self.edges is None else self.edges[(self.edges == token).any(1)].sum(1) - token
        more = len(others) - _NEIGHBOURS_LISTED
        listed = " ".join(self.tokens[other] for other in others[:_NEIGHBOURS_LISTED])
        return f"{listed} and {more} more" if more > 0 else listed

    def _layer_lines(self) -> str:
        values = self.layer_contributions
        if values is None:
            return ""
        lines = (
            f"{layer:>5}  {value:+7.3f}  {_bar(value, np.abs(values).max())}" for layer, value in enumerate(values)
        )
        return "\n".join([f"layer  {self._layer_measure}", *map(str.rstrip, lines)])


def _bar(value: float, largest: float) -> str:
    return f"{('█' if value > 0 else '░') * round(_BAR_CELLS * abs(value) / max(largest, 1e-12)):<{_BAR_CELLS}}"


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
    noun = "edge" if len(edges) == 1 else "edges"
    panel.set_ylabel(f"Token graph\n{len(edges):,} {noun}")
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
