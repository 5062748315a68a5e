"""Lays texts of many lengths into rows of one length. Rows come in few shapes, since each shape is compiled."""

from bisect import bisect_right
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


def pack(lengths: Sequence[int], row_length: int) -> list[Row]:
    """Each row's texts, as indices into `lengths`. A row takes the longest text that fits until none does."""
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__)
    sizes = [lengths[text] for text in waiting]
    if sizes and sizes[-1] > row_length:
        raise ValueError(f"a text of {sizes[-1]} tokens does not fit a row of {row_length}")
    rows = []
    while waiting:
        row, room = [], row_length
        while fitting := bisect_right(sizes, room):
            room -= sizes.pop(fitting - 1)
            row.append(waiting.pop(fitting - 1))
        rows.append(row)
    return rows


def choose_row_length(batches: Sequence[Sequence[int]], longest: int) -> int:
    """The cheapest row length for batches of these lengths: longer rows hold less padding, but cost more a token."""

    def cost(length: int) -> int:
        return sum(len(pack(lengths, length)) for lengths in batches) * row_cost(length)

    candidates = [round_up(max(SHORTEST_ROW, longest), steps=2)]
    for _ in range(2):
        candidates.append(round_up(candidates[-1] + 1, steps=2))
    return min(candidates, key=cost)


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
