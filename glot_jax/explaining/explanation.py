"""An explanation as numbers, as text, in a terminal and in a notebook."""

import html
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int
from rich.cells import cell_len
from rich.console import Group
from rich.text import Text

from glot_jax.explaining.picture import draw
from glot_jax.pictures import as_html, save_picture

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
        weights: [tokens]. Each token's share of attention, the floor's mean included; they sum to 1. This is where the
            model looked, not proof of a cause.
        edges: [edges, 2]. The token graph without its self loops: each joined pair once, the earlier token first.
        layer_contributions: [layers], from the embedding output on. What is lost when one layer's mean gives way to
            its training average. For a classifier that is log-odds of the prediction; for a regressor, a part of
            the number; for a sentence encoder, 1 − the cosine with the true vector.
        prediction: A classifier's label, or a regressor's number.
        probability: The probability that it gives that label.
    """

    tokens: list[str]
    weights: Float[np.ndarray, " tokens"] | None
    edges: Int[np.ndarray, "edges 2"] | None
    layer_contributions: Float[np.ndarray, " layers"] | None
    prediction: Any = None
    probability: float | None = None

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
        lines = [f"{'token':<{width}}  weight  {'':{_BAR_CELLS}}" + "  joined to" * (self.edges is not None)]
        for token in shown:
            name = self.tokens[token]
            weight = self.weights[token]
            bar = _bar(weight, self.weights.max())
            lines.append(f"{name}{'':{width - cell_len(name)}}  {weight:6.1%}  {bar}  {self._neighbours(token)}")
        if len(shown) < len(self.tokens):
            lines.append(f"These are the heaviest {len(shown)} of {len(self.tokens)} tokens.")
        return "\n".join(map(str.rstrip, lines))

    def _neighbours(self, token: int) -> str:
        others = [] if self.edges is None else self.edges[(self.edges == token).any(1)].sum(1) - token
        more = len(others) - _NEIGHBOURS_LISTED
        return " ".join(self.tokens[other] for other in others[:_NEIGHBOURS_LISTED]) + f" and {more} more" * (more > 0)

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
