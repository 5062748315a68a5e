"""Runs a network over token sequences, on packed rows."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from glot_jax.backbones.network import Network, TokenRows
from glot_jax.features.packing import choose_row_length, pack, place, round_up, segment_ids

TokenIds = Int[np.ndarray, " tokens"]
States = Shaped[np.ndarray, "tokens width"]

_FEWEST_SLOTS = 64


def packed_calls(
    sequences: Sequence[TokenIds], second_lengths: Sequence[int] = ()
) -> Iterator[tuple[TokenRows, dict[int, slice]]]:
    """The rows for each call of a network, and where each sequence lies in them."""
    if not (lengths := [len(ids) for ids in sequences]):
        return
    row_length = choose_row_length([lengths], max(lengths))
    rows, has_pairs = pack(lengths, row_length), any(second_lengths)
    # A CPU is fastest while a call's scratch memory is small enough for the allocator to reuse.
    tokens_per_call = 512 if jax.default_backend() == "cpu" else 16384
    rows_per_call = min(max(1, tokens_per_call // row_length), round_up(len(rows), steps=1))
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
        yield call._replace(types=types.reshape(shape) if has_pairs else None), places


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
    for rows, places in packed_calls(sequences, second_lengths):
        states = dict(zip(wanted, network.states(rows, wanted), strict=True))
        tokens = [np.asarray(states[layer]).reshape(-1, states[layer].shape[-1]) for layer in layers]
        found = {text: [layer[span] for layer in tokens] for text, span in places.items()}
        if averaged:
            slots = segment_ids(dict(enumerate(places.values())), np.shape(rows.ids))
            count = round_up(max(_FEWEST_SLOTS, len(places)), steps=1)
            means = np.asarray(_text_means([states[layer] for layer in averaged], slots, count))
            for slot, text in enumerate(places):
                found[text].append(means[slot])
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
