"""How a network goes over token rows: under any plug-in's strategy, and over long texts window by window."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from glot_jax.backbones.attention import AttentionStrategy, Plain
from glot_jax.backbones.cutting import Cut, add_windows, averaged_tokens, cut_into_windows
from glot_jax.backbones.decoder import Decoder
from glot_jax.backbones.network import LayerStates, Network, TokenRows
from glot_jax.backbones.packing import Call, packed_calls, round_up, tokens_per_call
from glot_jax.devices import copies, divide_rows, one_ahead
from glot_jax.text.reader import TokenIds
from glot_jax.text.windows import Windows

Run = Callable[[TokenRows], list[LayerStates]]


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

        if self.windows is None or _is_known_to_fit(rows, self.windows):
            return run(rows)
        if _is_traced(network, self.strategy, rows):
            return self.in_windows(run, rows, rows.slots)
        return _call_by_call(run, rows, self.windows, network)

    def in_windows(self, run: Run, rows: TokenRows, texts: int) -> list[LayerStates]:
        """`run` on all the windows at once, for rows of at most this many texts.

        It makes as many as the rows could need, and pairs can need four times as many as single texts. So rows that
        hold no pair should have no `types`, and training should take `Corpus.forward`.
        """
        if self.windows is None or _is_known_to_fit(rows, self.windows):
            return run(rows)
        windows = replace(self.windows, pair=None) if rows.types is None else self.windows
        cut, window_rows = _cut_rows(rows, windows, windows.most(np.size(rows.ids), texts))
        return [cut.join(layer) if windows.pair is None else cut.blend(layer) for layer in run(window_rows)]


def _call_by_call(run: Run, rows: TokenRows, windows: Windows, network: Network) -> list[LayerStates]:
    """Only the windows that are used. However long a text is, the network's calls have few shapes."""
    room = windows.most(np.size(rows.ids), rows.slots)
    size = min(max(1, tokens_per_call() // windows.length), round_up(room, steps=1)) * copies(network.mesh)
    cut, every = jax.device_get(_cut_rows(rows, windows, room + -room % size))
    parts = [slice(first, first + size) for first in range(0, np.count_nonzero(cut.sources[:, 0] >= 0), size)]
    calls = (jax.tree.map(lambda x, part=part: x[part], every) for part in parts)
    sums: list[Array] = []
    for part, layers in zip(parts, one_ahead(run(divide_rows(call, network.mesh)) for call in calls), strict=True):
        sums = sums or [jnp.zeros((*cut.homes.shape, layer.shape[-1])) for layer in layers]
        sums = _add_in_place(sums, layers, cut.shares[part], cut.sources[part])
        # Or the calls would run far ahead, and each would hold its states.
        jax.block_until_ready(sums)
    # Each sum is let go as soon as it is copied.
    return [sums.pop(0).astype(layer.dtype) for layer in layers]


@partial(jax.jit, donate_argnames="sums")
def _add_in_place(sums: list[Array], layers: list[LayerStates], shares: Array, sources: Array) -> list[Array]:
    return [add_windows(total, layer, shares, sources) for total, layer in zip(sums, layers, strict=True)]


@partial(jax.jit, static_argnames=("windows", "room"))
def _cut_rows(rows: TokenRows, windows: Windows, room: int) -> tuple[Cut, TokenRows]:
    cut = cut_into_windows(rows.segments, windows, room, rows.types)
    positions = jnp.where(cut.segments < 0, 0, jnp.arange(windows.length)[None])
    types = jnp.zeros_like(positions)
    if rows.types is not None and (windows.pair is None or windows.pair.has_types):
        types = cut.split(rows.types)
    return cut, TokenRows(ids=cut.split(rows.ids), positions=positions, segments=cut.segments, types=types)


def _is_known_to_fit(rows: TokenRows, windows: Windows) -> bool:
    if np.shape(rows.ids)[1] <= windows.length:
        return True
    return not isinstance(rows.positions, jax.core.Tracer) and np.asarray(rows.positions).max() < windows.length


def _is_traced(*trees: object) -> bool:
    # Under `jit` a new array is a tracer, even where all else is constant.
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((trees, jax.device_put(0))))


States = Shaped[np.ndarray, "tokens width"]


def extract(
    network: Network,
    sequences: Sequence[TokenIds],
    layers: Sequence[int],
    averaged: Sequence[int] = (),
    second_lengths: Sequence[int] = (),
    forward: ForwardPass = ForwardPass(),
    skip_first: Sequence[bool] = (False,),
) -> Iterator[dict[int, list[States]]]:
    """Yields, call by call, the sequences finished, by their index.

    Each has its token states in each of `layers`; then, if any are `averaged`, an array of those layers' means for each
    of `skip_first`.
    """
    wanted = sorted({*layers, *averaged})
    skips = skip_first if averaged else ()

    def launch(call: Call) -> tuple[dict[int, slice], list[Array], list[Array]]:
        states = dict(zip(wanted, forward.states(network, call.rows, wanted), strict=True))
        to_average = [states[layer] for layer in averaged]
        means = [layer_means(to_average, call.rows.segments, call.rows.slots, skip) for skip in skips]
        return call.places, [states[layer] for layer in layers], means

    for places, states, means in one_ahead(map(launch, packed_calls(sequences, second_lengths, network.mesh))):
        tokens = [np.asarray(layer).reshape(-1, layer.shape[-1]) for layer in states]
        found = {text: [layer[span] for layer in tokens] for text, span in places.items()}
        for by_slot in means:
            for text, own in zip(places, np.asarray(by_slot), strict=False):
                found[text].append(own)
        yield found


@partial(jax.jit, static_argnames=("slots", "skip_first"))
def layer_means(
    layers: Sequence[Float[Array, "rows length width"]],
    segments: Int[ArrayLike, "rows length"],
    slots: int,
    skip_first: bool = False,
) -> Float[Array, "slots layers width"]:
    """Each text's mean in each layer, summed in float32. A text of no tokens gets zeros."""
    owners = averaged_tokens(segments, skip_first).ravel()
    counts = _sums_by_text(jnp.ones((owners.size, 1)), owners, slots)
    flat = [layer.reshape(owners.size, -1).astype(jnp.float32) for layer in layers]
    means = [_sums_by_text(layer, owners, slots) / jnp.maximum(counts, 1) for layer in flat]
    return jnp.stack(means, axis=1).astype(layers[0].dtype)


def _sums_by_text(
    values: Float[Array, "tokens width"], owners: Int[Array, " tokens"], slots: int
) -> Float[Array, "slots width"]:
    if slots > 1:
        return jax.ops.segment_sum(values, owners, slots)
    # An exported graph takes one text at a time, and ONNX Runtime is far quicker at a product than at a scatter.
    is_token = (owners == 0).astype(values.dtype)
    return jnp.matmul(is_token[None], values, precision=jax.lax.Precision.HIGHEST)
