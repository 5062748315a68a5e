"""Packs token sequences into the rows of a network's calls. Calls come in few shapes, since each is compiled."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import ArrayLike, Int

from glot_jax.backbones.network import TokenRows
from glot_jax.devices import copies, divide_rows, room_for_calls
from glot_jax.errors import GlotError, check_integer
from glot_jax.forks import refuse_forked_child
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.text.reader import TokenIds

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


def consecutive(starts: Int[np.ndarray, " texts"], lengths: Int[np.ndarray, " texts"]) -> Int[np.ndarray, " tokens"]:
    """The places of the tokens of texts that start at these places, text after text."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def places_by_slot(segments: Int[ArrayLike, "rows length"]) -> Int[np.ndarray, " tokens"]:
    """Where the first slot's tokens lie once the rows are laid end to end, then the second's, and so on."""
    owners = np.ravel(segments)
    return np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]


def segment_ids(places: dict[int, slice], shape: tuple[int, ...]) -> Int[np.ndarray, "rows length"]:
    """Each token's text, and −1 for padding."""
    segments = np.full(shape[0] * shape[1], -1, np.int32)
    for text, span in places.items():
        segments[span] = text
    return segments.reshape(shape)


# A small request takes one row, of a multiple of this length.
_SMALLEST_REQUEST = 16
# A head works on every slot, filled or not, so a row has slots for texts of at least this many tokens.
_TOKENS_PER_SLOT = 4
_LONG_TEXTS_PER_ROW = 2
# A CPU is fastest while a call's scratch memory is small enough for the allocator to reuse.
_TOKENS_ON_A_CPU = 512
# Every layer's states of a 7B model in bfloat16, for two calls in flight, and one block's scratch memory.
_BYTES_PER_TOKEN = 1e6
# For an accelerator that states no limit.
_ASSUMED_ROOM = 5e9


class Shape(NamedTuple):
    rows: int
    length: int

    @property
    def texts_per_row(self) -> int:
        return self.length // _TOKENS_PER_SLOT if self.length <= DENSE_LIMIT else _LONG_TEXTS_PER_ROW

    @property
    def slots(self) -> int:
        return self.rows * self.texts_per_row


class Call(NamedTuple):
    rows: TokenRows
    # Where each sequence lies once the rows are laid end to end, in the order of their slots.
    places: dict[int, slice]


def checked_shape(shape: tuple[int, int] | None) -> Shape | None:
    if shape is None:
        return None
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise GlotError(f"shape must be (rows, length); got {shape!r:.60}")
    check_integer("the shape's rows", shape[0], 1)
    check_integer("the shape's length", shape[1], 1)
    return Shape(*shape)


def tokens_per_call() -> int:
    """For each device. An accelerator takes the largest power of two that its memory has room for."""
    refuse_forked_child()
    if jax.default_backend() == "cpu":
        return _TOKENS_ON_A_CPU
    room = room_for_calls()
    fitting = (room if math.isfinite(room) else _ASSUMED_ROOM) / _BYTES_PER_TOKEN
    return max(_TOKENS_ON_A_CPU, 2 ** math.floor(math.log2(fitting)))


def packed_calls(
    sequences: Sequence[TokenIds], second_lengths: Sequence[int] = (), mesh: Mesh | None = None
) -> Iterator[Call]:
    """Every sequence once, the longest first. Those past `DENSE_LIMIT` get calls of their own."""
    lengths = [len(ids) for ids in sequences]
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    short = bisect_right(by_length, DENSE_LIMIT, key=lengths.__getitem__)
    for waiting in (by_length[short:], by_length[:short]):
        while waiting:
            shape, filled, waiting = _next_call(waiting, lengths, copies(mesh))
            places = place(filled, lengths, shape.length)
            rows = token_rows(sequences, second_lengths, places, shape, shape.slots)
            yield Call(divide_rows(rows, mesh), places)


def request_length(lengths: Sequence[int]) -> int:
    """Of the one row that would hold all of these texts."""
    refuse_forked_child()
    return _short_row(max(sum(lengths), _TOKENS_PER_SLOT * len(lengths)))


def call_shapes(longest: int, devices: int) -> list[Shape]:
    """All that `packed_calls` can give for sequences of up to `longest` tokens."""
    lengths = {length for needed in range(longest + 1) for length in _row_lengths(needed)}
    shapes = {Shape(rows * devices, length) for length in lengths for rows in _row_counts(length)}
    small_requests = {Shape(devices, _short_row(tokens)) for tokens in range(DENSE_LIMIT + 1)}
    return sorted(shapes | small_requests)


def one_call(sequences: Sequence[TokenIds], second_lengths: Sequence[int], shape: Shape | None) -> TokenRows:
    """All the sequences at once, with sequence i in slot i."""
    lengths = [len(ids) for ids in sequences]
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    longest = max(lengths, default=0)
    length = shape.length if shape else _short_row(max(longest, min(sum(lengths), SHORTEST_ROW)))
    if longest > length:
        raise GlotError(f"a text of {longest} tokens does not fit rows of {length}; lower max_length")
    filled, _ = _fill(by_length, lengths, Shape(len(lengths), length), len(lengths))
    shape = shape or Shape(round_up(len(filled), steps=2), length)
    if len(filled) > shape.rows:
        raise GlotError(f"these texts need {len(filled)} rows of {length} tokens, and the shape has {shape.rows}")
    places = dict(sorted(place(filled, lengths, length).items()))
    return token_rows(sequences, second_lengths, places, shape, len(sequences))


def token_rows(
    sequences: Sequence[TokenIds], second_lengths: Sequence[int], places: dict[int, slice], shape: Shape, slots: int
) -> TokenRows:
    ids, positions, types = np.zeros((3, shape.rows * shape.length), np.int32)
    for text, span in places.items():
        ids[span] = sequences[text]
        positions[span] = np.arange(span.stop - span.start)
        if len(second_lengths):
            types[span.stop - second_lengths[text] : span.stop] = 1
    segments = segment_ids(dict(enumerate(places.values())), shape)
    return TokenRows(
        ids=ids.reshape(shape),
        positions=positions.reshape(shape),
        segments=segments,
        types=types.reshape(shape),
        slots=slots,
    )


def _next_call(waiting: list[int], lengths: list[int], devices: int) -> tuple[Shape, list[Row], list[int]]:
    """The cheapest shape for the longest texts that wait, its rows, and the texts left over."""
    if len(waiting) <= DENSE_LIMIT // _TOKENS_PER_SLOT:
        length = request_length([lengths[text] for text in waiting])
        if length <= DENSE_LIMIT:
            return Shape(devices, length), [waiting], []

    def attempt(length: int) -> tuple[float, Shape, list[Row], list[int]]:
        counts = _row_counts(length)
        largest = Shape(counts[-1] * devices, length)
        filled, left = _fill(waiting, lengths, largest, largest.texts_per_row)
        rows = next(rows * devices for rows in counts if rows * devices >= len(filled))
        tokens = sum(lengths[text] for row in filled for text in row)
        return rows * row_cost(length) / max(tokens, 1), Shape(rows, length), filled, left

    return min(map(attempt, _row_lengths(lengths[waiting[-1]])))[1:]


def _fill(waiting: list[int], lengths: list[int], shape: Shape, texts_per_row: int) -> tuple[list[Row], list[int]]:
    """From texts in the order of their lengths, a row takes the longest that fits until none does."""
    waiting = waiting.copy()
    rows: list[Row] = []
    while waiting and len(rows) < shape.rows:
        row: Row = []
        room = shape.length
        while len(row) < texts_per_row:
            fitting = bisect_right(waiting, room, key=lengths.__getitem__)
            if not fitting:
                break
            row.append(waiting.pop(fitting - 1))
            room -= lengths[row[-1]]
        rows.append(row)
    return rows, waiting


def _short_row(tokens: int) -> int:
    return math.ceil(round_up(tokens, steps=2) / _SMALLEST_REQUEST) * _SMALLEST_REQUEST


def _row_lengths(longest: int) -> list[int]:
    """The three shortest that hold a text of this length. Longer rows hold less padding, but cost more a token."""
    lengths = [round_up(max(SHORTEST_ROW, longest), steps=2)]
    while len(lengths) < 3 and lengths[-1] != DENSE_LIMIT:
        lengths.append(round_up(lengths[-1] + 1, steps=2))
    return lengths


def _row_counts(length: int) -> list[int]:
    """For one device, rising: a whole call, and its quarters for as long as they are more than a small request."""
    whole = max(1, tokens_per_call() // length)
    quarters = (whole // 4**power for power in count(1))
    return sorted({whole, *takewhile(lambda rows: rows * length > DENSE_LIMIT, quarters)})
