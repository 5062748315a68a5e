"""Runs a network over token sequences, on packed rows."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Int, Shaped

from glot_jax.backbones.network import Network, TokenRows
from glot_jax.features.packing import choose_row_length, pack, place, round_up, segment_ids

TokenIds = Int[np.ndarray, " tokens"]
States = Shaped[np.ndarray, "tokens width"]


def packed_calls(sequences: Sequence[TokenIds]) -> Iterator[tuple[TokenRows, dict[int, slice]]]:
    """The rows for each call of a network, and where each sequence lies in them."""
    if not (lengths := [len(ids) for ids in sequences]):
        return
    row_length = choose_row_length([lengths], max(lengths))
    rows = pack(lengths, row_length)
    # A CPU is fastest while a call's scratch memory is small enough for the allocator to reuse.
    tokens_per_call = 512 if jax.default_backend() == "cpu" else 16384
    rows_per_call = min(max(1, tokens_per_call // row_length), round_up(len(rows), steps=1))
    shape = (rows_per_call, row_length)
    for first in range(0, len(rows), rows_per_call):
        places = place(rows[first : first + rows_per_call], lengths, row_length)
        ids, positions = np.zeros((2, rows_per_call * row_length), np.int32)
        for text, span in places.items():
            ids[span] = sequences[text]
            positions[span] = np.arange(lengths[text])
        yield TokenRows(ids.reshape(shape), positions.reshape(shape), segment_ids(places, shape)), places


def extract(
    network: Network, sequences: Sequence[TokenIds], layers: Sequence[int]
) -> Iterator[dict[int, list[States]]]:
    """Yields, call by call, the states in each layer of the sequences finished, by their index."""
    for rows, places in packed_calls(sequences):
        states = [np.asarray(layer).reshape(-1, layer.shape[-1]) for layer in network.states(rows, layers)]
        yield {text: [layer[span] for layer in states] for text, span in places.items()}
