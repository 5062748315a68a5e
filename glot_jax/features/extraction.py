"""Runs a network over token sequences, on packed rows."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import starmap

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Shaped

from glot_jax.backbones.network import Network, TokenRows
from glot_jax.devices.meshes import copies, divide_rows
from glot_jax.devices.overlap import one_ahead
from glot_jax.features.packing import choose_row_length, pack, place, round_up, segment_ids

TokenIds = Int[np.ndarray, " tokens"]
States = Shaped[np.ndarray, "tokens width"]

_FEWEST_SLOTS = 64


def tokens_per_call() -> int:
    """For each device. A CPU is fastest while a call's scratch memory is small enough for the allocator to reuse."""
    return 512 if jax.default_backend() == "cpu" else 16384


def packed_calls(
    sequences: Sequence[TokenIds], second_lengths: Sequence[int] = (), mesh: Mesh | None = None
) -> Iterator[tuple[TokenRows, dict[int, slice]]]:
    """The rows for each call of a network, and where each sequence lies in them."""
    if not (lengths := [len(ids) for ids in sequences]):
        return
    row_length = choose_row_length([lengths], max(lengths))
    rows, has_pairs = pack(lengths, row_length), any(second_lengths)
    rows_each = min(max(1, tokens_per_call() // row_length), round_up(math.ceil(len(rows) / copies(mesh)), steps=1))
    rows_per_call = rows_each * copies(mesh)
    shape = (rows_per_call, row_length)
    for first in range(0, len(rows), rows_per_call):
        places = place(rows[first : first + rows_per_call], lengths, row_length)
        ids, positions, types = np.zeros((3, rows_per_call * row_length), np.int32)
        for text, span in places.items():
            ids[span] = sequences[text]
            positions[span] = np.arange(lengths[text])
            if has_pairs:
                types[span.stop - second_lengths[text] : span.stop] = 1
        call = TokenRows(ids.reshape(shape), positions.reshape(shape), segment_ids(places, shape))
        yield divide_rows(call._replace(types=types.reshape(shape) if has_pairs else None), mesh), places


def extract(
    network: Network,
    sequences: Sequence[TokenIds],
    layers: Sequence[int],
    averaged: Sequence[int] = (),
    second_lengths: Sequence[int] = (),
) -> Iterator[dict[int, list[States]]]:
    """Yields, call by call, the sequences finished, by their index.

    Each has its token states in each of `layers`; then, if any are `averaged`, one array with those layers' means.
    """
    wanted = sorted({*layers, *averaged})

    def launch(rows: TokenRows, places: dict[int, slice]) -> tuple[dict[int, slice], list[Array], Array | None]:
        states, means = dict(zip(wanted, network.states(rows, wanted), strict=True)), None
        if averaged:
            slots = segment_ids(dict(enumerate(places.values())), np.shape(rows.ids))
            count = round_up(max(_FEWEST_SLOTS, len(places)), steps=1)
            means = _text_means([states[layer] for layer in averaged], slots, count)
        return places, [states[layer] for layer in layers], means

    for places, states, means in one_ahead(starmap(launch, packed_calls(sequences, second_lengths, network.mesh))):
        tokens = [np.asarray(layer).reshape(-1, layer.shape[-1]) for layer in states]
        found = {text: [layer[span] for layer in tokens] for text, span in places.items()}
        for text, own in zip(places, () if means is None else np.asarray(means), strict=False):
            found[text].append(own)
        yield found


@partial(jax.jit, static_argnames="slots")
def _text_means(
    layers: list[Float[Array, "rows length width"]], segments: Int[Array, "rows length"], slots: int
) -> Float[Array, "slots layers width"]:
    """Summed in float32. A text of no tokens gets zeros."""
    counts = jnp.maximum(jax.ops.segment_sum(jnp.ones((segments.size, 1)), segments.ravel(), slots), 1)
    flat = [layer.reshape(segments.size, -1).astype(jnp.float32) for layer in layers]
    means = [jax.ops.segment_sum(layer, segments.ravel(), slots) / counts for layer in flat]
    return jnp.stack(means, axis=1).astype(layers[0].dtype)
