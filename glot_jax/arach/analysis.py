"""Where a decoder's attention goes, block by block, as numbers and as a picture."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from glot_jax.backbones.attention import AttentionStrategy
from glot_jax.backbones.decoder import Decoder, DecoderBlock, Layer
from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.row_attention import AttentionMask, attend_in_rows
from glot_jax.pictures import save_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ByLayer = Float[np.ndarray, " layers"]
# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = {"first token": "#D55E00", "hub or sink": "#0072B2", "other tokens": "#D9D9D9"}


@dataclass(frozen=True, eq=False)
class StreamMass:
    """Where one stream's queries look. Each share has shape [layers], from the first block on; the three sum to 1.

    Attributes:
        first_token: The attention on the first token of each window.
        hub: That on the hub; under `SinkOffset`, on the sink; for the plain model, 0.
        rest: That on all the other tokens.
    """

    first_token: ByLayer
    hub: ByLayer
    rest: ByLayer


@dataclass(frozen=True, eq=False)
class AttentionMass:
    """Shares of attention by layer, as means over heads and positions. `LanguageModel.attention` returns one.

    Attributes:
        tokens: Where the tokens look. `tokens.first_token` is the ARACH paper's sink score.
        hubs: Where the hubs look; None except under `Arach`, which alone has a hub stream.
    """

    tokens: StreamMass
    hubs: StreamMass | None = None

    @property
    def blocks(self) -> dict[str, ByLayer]:
        """The mass in each block of the two-stream mask, as "tokens_to_tokens", "tokens_to_hub" and so on."""
        found: dict[str, ByLayer] = {}
        for name, stream in self._streams.items():
            found |= {f"{name}_to_tokens": stream.first_token + stream.rest, f"{name}_to_hub": stream.hub}
        return found

    def plot(self, file: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> "Figure":
        """Draws a stacked bar for each layer, in one panel for each stream.

        Args:
            file: Where to save the picture, as PNG, SVG or PDF. By default it is not saved.
            overwrite: Replace a file there that is not an earlier picture.

        Returns:
            The matplotlib figure. No window opens.
        """
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator, PercentFormatter

        figure = Figure(figsize=(1 + 4.2 * len(self._streams), 3.4), layout="constrained")
        panels = figure.subplots(1, len(self._streams), sharey=True, squeeze=False)[0]
        for panel, (name, stream) in zip(panels, self._streams.items(), strict=True):
            below = np.zeros(len(stream.rest))
            for (label, colour), share in zip(_COLOURS.items(), vars(stream).values(), strict=True):
                if share.any():
                    panel.bar(np.arange(len(share)), share, bottom=below, color=colour, label=label)
                below = below + share
            panel.set(title=f"Where the {name} attend", xlabel="Layer", ylim=(0, 1))
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
            panel.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel("Fraction of attention")
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        if file is not None:
            save_picture(figure, file, overwrite)
        return figure

    def __str__(self) -> str:
        columns = {
            f"{name}→{target}": share
            for name, stream in self._streams.items()
            for target, share in vars(stream).items()
        }
        rows = [
            f"{layer:>5}" + "".join(f"{share[layer]:>{len(name) + 2}.3f}" for name, share in columns.items())
            for layer in range(len(self.tokens.rest))
        ]
        return "\n".join(["  ".join(["layer", *columns]), *rows])

    @property
    def _streams(self) -> dict[str, StreamMass]:
        return {"tokens": self.tokens} | ({} if self.hubs is None else {"hubs": self.hubs})


def attention_mass(decoder: Decoder, strategy: AttentionStrategy, calls: Iterable[TokenRows]) -> AttentionMass:
    sums, tokens = [], 0
    for rows in calls:
        inputs = zip(decoder.blocks, decoder.layers(rows, strategy), strict=False)
        masses = [_sum_mass(block, number, layer, rows, strategy) for number, (block, layer) in enumerate(inputs)]
        sums.append(np.stack(masses, axis=-1, dtype=np.float64))
        tokens += int(np.count_nonzero(np.asarray(rows.segments) >= 0))
    return AttentionMass(*(StreamMass(*stream) for stream in np.sum(sums, axis=0) / tokens))


@jax.jit
def _sum_mass(
    block: DecoderBlock, number: ArrayLike, layer: Layer, rows: TokenRows, strategy: AttentionStrategy
) -> Float[Array, "streams 3"]:
    """Summed over positions, in the order of `StreamMass`'s fields."""
    query, keys, values = block.project(layer.streams, layer.positions)
    # Attending to values that mark each key's kind gives each kind's share.
    kinds = jax.nn.one_hot(jnp.where(jnp.asarray(rows.positions) == 0, 0, 2), 3)
    marks = jnp.broadcast_to(kinds[None, :, :, None], (1, *keys.shape[1:-1], 3))
    if (extra := strategy.extra_key(number, keys, values)) is not None:
        extra = extra._replace(value=jax.nn.one_hot(jnp.ones((1, 1, keys.shape[3]), int), 3))
    mask = AttentionMask(rows.segments, causal=True, window=block.window)
    shares = attend_in_rows(query, keys, marks, mask, extra, block.config.attention_cap).mean(3)
    return shares.sum((1, 2), where=(jnp.asarray(rows.segments) >= 0)[None, :, :, None])
