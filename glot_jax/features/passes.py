"""How a network goes over token rows: under any plug-in's strategy, and over long texts window by window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from glot_jax.backbones.attention import AttentionStrategy, Plain
from glot_jax.backbones.decoder import Decoder
from glot_jax.backbones.network import LayerStates, Network, TokenRows
from glot_jax.backbones.windows import Cut, Windows, cut_into_windows
from glot_jax.devices.meshes import copies, divide_rows
from glot_jax.features.calls import tokens_per_call


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ForwardPass:
    strategy: AttentionStrategy = field(default_factory=Plain)
    # The one of the strategy's streams that is read.
    stream: int = field(default=0, metadata={"static": True})
    windows: Windows | None = field(default=None, metadata={"static": True})

    def states(self, network: Network, rows: TokenRows, layers: Sequence[int]) -> list[LayerStates]:
        def run(rows: TokenRows) -> list[LayerStates]:
            if isinstance(self.strategy, Plain):
                return network.states(rows, layers)
            return cast(Decoder, network).states(rows, layers, self.strategy, self.stream)

        if self.windows is None or isinstance(rows.segments, jax.core.Tracer) or _is_traced(network):
            return self.in_windows(run, rows, rows.slots)
        return _call_by_call(run, rows, self.windows, network)

    def in_windows(
        self, run: Callable[[TokenRows], list[LayerStates]], rows: TokenRows, texts: int
    ) -> list[LayerStates]:
        """`run` on all the windows at once, for rows of at most this many texts."""
        if self.windows is None or np.shape(rows.ids)[1] <= self.windows.length:
            return run(rows)
        cut = cut_into_windows(rows.segments, self.windows, self.windows.most(np.size(rows.ids), texts))
        return [cut.join(layer) for layer in run(_window_rows(rows, cut))]


def _call_by_call(
    run: Callable[[TokenRows], list[LayerStates]], rows: TokenRows, windows: Windows, network: Network
) -> list[LayerStates]:
    """The texts' lengths are known, so no window is empty, and calls have one shape however long a text is."""
    segments = np.asarray(rows.segments)
    lengths = np.bincount(segments[segments >= 0])
    if lengths.max(initial=0) <= windows.length:
        return run(rows)
    used = int(windows.count(lengths[lengths > 0]).sum())
    size = max(1, tokens_per_call() // windows.length) * copies(network.mesh)
    room = size * (1 << ((used - 1) // size).bit_length())
    cut = cut_into_windows(segments, windows, room)
    every = jax.device_get(_window_rows(rows, cut))
    calls = (jax.tree.map(lambda x, first=first: x[first : first + size], every) for first in range(0, used, size))
    found = [run(divide_rows(call, network.mesh)) for call in calls]
    unused = room // size - len(found)
    return [cut.join(jnp.concatenate(layer + layer[-1:] * unused)) for layer in zip(*found, strict=True)]


def _window_rows(rows: TokenRows, cut: Cut) -> TokenRows:
    positions = jnp.where(cut.segments < 0, 0, jnp.arange(cut.sources.shape[1])[None])
    return TokenRows(
        cut.split(rows.ids), positions, cut.segments, None if rows.types is None else cut.split(rows.types)
    )


def _is_traced(network: Network) -> bool:
    return isinstance(jax.tree.leaves(network)[0], jax.core.Tracer)
