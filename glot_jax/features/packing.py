"""Lays texts of many lengths into rows of one length. Rows come in few shapes, since each shape is compiled."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

SHORTEST_ROW = 64
# Work that grows with a row's length (attention, the token graph) doubles a token's cost at about this length.
_QUADRATIC_LENGTH = 1024

Row = list[int]


def round_up(count: int, steps: int) -> int:
    """The next size on a ladder with `steps` rungs to each doubling: with 2, that is 1, 2, 3, 4, 6, 8, 12, …"""
    count = int(count)
    rung = max(1, (1 << max(count.bit_length() - 1, 0)) // steps)
    return max(1, -(-count // rung) * rung)


def row_cost(length: int) -> int:
    return length * (_QUADRATIC_LENGTH + length)


def first_fit(
    lengths: Int[np.ndarray, "batches texts"], row_length: int
) -> tuple[Int[np.ndarray, "batches texts"], Int[np.ndarray, " batches"]]:
    """Packs all batches at once: from the longest down, each text goes into the first row with room for it.

    Gives where each text starts once the rows are laid end to end, and how many rows each batch takes. A batch with a
    text longer than a row gets no valid answer.
    """
    batches = np.arange(len(lengths))
    order = np.argsort(-lengths, axis=1, kind="stable")
    sizes = np.take_along_axis(lengths, order, axis=1)
    # First fit leaves at most one row that is half empty.
    most_rows = 2 * int(sizes.sum(1).max()) // row_length + 1
    used = np.zeros((len(lengths), most_rows), np.int32)
    starts = np.zeros_like(sizes)
    for rank, size in enumerate(sizes.T):
        row = (used <= row_length - size[:, None]).argmax(1)
        starts[:, rank] = row * row_length + used[batches, row]
        used[batches, row] += size
    np.put_along_axis(starts, order, starts.copy(), axis=1)
    return starts, np.count_nonzero(used, axis=1).clip(min=1)


def place(rows: Sequence[Row], lengths: Sequence[int], row_length: int) -> dict[int, slice]:
    """Where each text lies once the rows are laid end to end."""
    places = {}
    for number, row in enumerate(rows):
        start = number * row_length
        for text in row:
            places[text] = slice(start, start + lengths[text])
            start += lengths[text]
    return places


def segment_ids(places: dict[int, slice], shape: tuple[int, ...]) -> Int[np.ndarray, "rows length"]:
    """Each token's text, and −1 for padding."""
    segments = np.full(shape[0] * shape[1], -1, np.int32)
    for text, span in places.items():
        segments[span] = text
    return segments.reshape(shape)
