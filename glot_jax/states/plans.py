"""Plans of batches: which texts each step reads, and where they lie in its rows. A plan holds indices, not states."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from glot_jax.backbones.packing import Shape, first_fit, round_up, row_cost
from glot_jax.graphs.tokens import DENSE_LIMIT

# The rows of a plan's indices. In each, −1 stands for an empty slot.
EXAMPLE, ENTRY, PLACE = range(3)
STEPS_PER_CALL = 50

_TRIAL_BATCHES, _SHORTEST_ROW = 256, 32
# The usual shape fits this share of the batches; or all of them, where that costs at most this much more.
_USUAL_SHARE, _PRICE_OF_ONE_SHAPE = 0.97, 1.25
# A layout is scanned if it has this share of an epoch's steps. The calls are then filled up with empty steps.
_SCANNED_SHARE = 0.85
# The usual layout has a block for long texts if more than this share of the batches hold one.
_SHARE_FOR_A_LONG_BLOCK = 0.5

# The shape of each of a batch's blocks.
Layout = tuple[Shape, ...]
# Each example's entries in the corpus. In a batch, an example's texts take consecutive slots.
Texts = Int[np.ndarray, "examples texts_each"]


class Plan(NamedTuple):
    """The steps of one compiled call."""

    layout: Layout
    indices: Int[np.ndarray, "steps runs 3 slots"]


def shuffle_into_batches(
    lengths: Int[np.ndarray, " items"], batches: int, generator: np.random.Generator
) -> Int[np.ndarray, "batches size"]:
    """Each batch takes one item at random from every band of lengths. A batch that is one short holds −1.

    So all batches hold nearly the same number of tokens, and fit one shape with little padding.
    """
    shuffled = generator.permutation(len(lengths))
    by_length = shuffled[np.argsort(lengths[shuffled], kind="stable")]
    bands = np.concatenate([np.full(-len(lengths) % batches, -1), by_length]).reshape(-1, batches)
    return generator.permuted(bands, axis=1).T


class Planner:
    """Fits one usual layout to the training texts. The rare batch that needs more doubles its rows or their length.

    With the layout (), no tokens are read.
    """

    def __init__(
        self, train: Texts, lengths: Int[np.ndarray, " entries"], batch_size: int, usual: Layout | None = None
    ) -> None:
        self.batch_size = batch_size
        self.steps_per_epoch = math.ceil(len(train) / self.batch_size)
        self._train = train
        self._lengths = np.append(lengths, np.int64(0))  # So that entry −1 has none.
        self.usual = self._usual_layout() if usual is None else usual

    def epoch(self, seeds: Sequence[int | None], number: int, most_steps: int) -> list[Plan]:
        """One pass for each run, in an order that its seed and the epoch's number decide. A run with None rests."""
        by_run = [{} if seed is None else self._lay_out(self._train, self.shuffled([seed, number])) for seed in seeds]
        calls = max(1, self.steps_per_epoch // STEPS_PER_CALL, math.ceil(self.steps_per_epoch / most_steps))
        scanned = math.ceil(self.steps_per_epoch / calls)
        if len(seeds) == 1:  # A lone run skips empty steps, and so shares its program with epochs of nearby lengths.
            scanned = min(round_up(scanned, steps=1), most_steps)
        plans = []
        # The largest first, so that an epoch ends on ordinary batches.
        for layout in sorted({layout for groups in by_run for layout in groups}, key=_rank, reverse=True):
            steps = max(len(groups.get(layout, ())) for groups in by_run)
            size = scanned if steps >= _SCANNED_SHARE * self.steps_per_epoch else 1
            indices = np.full((steps + -steps % size, len(seeds), 3, self.slots), -1, np.int32)
            for run, groups in enumerate(by_run):
                if layout in groups:
                    indices[: len(groups[layout]), run] = groups[layout]
            plans += [Plan(layout, indices[first : first + size]) for first in range(0, len(indices), size)]
        return plans

    def one_pass(self, texts: Texts) -> list[Plan]:
        """A plan for each batch, to read without training. Batches are made smaller where that saves a layout."""
        fewest = math.ceil(len(texts) / self.batch_size)
        counts = (fewest, min(len(texts), math.ceil(1.25 * fewest)))
        attempts = (self._lay_out(texts, self._batches(texts, count, [0])) for count in counts)
        groups = min(attempts, key=lambda groups: sum(layout != self.usual for layout in groups))
        return [Plan(layout, step[None, None]) for layout, steps in groups.items() for step in steps]

    def shuffled(self, seed: list[int]) -> Int[np.ndarray, "steps batch"]:
        """The training examples' numbers."""
        return self._batches(self._train, self.steps_per_epoch, seed)

    @property
    def slots(self) -> int:
        return self.batch_size * self._train.shape[1]

    def _batches(self, texts: Texts, count: int, seed: list[int]) -> Int[np.ndarray, "count batch"]:
        drawn = shuffle_into_batches(self._lengths[texts].sum(1), count, np.random.default_rng(seed))
        batches = np.full((count, self.batch_size), -1)
        batches[:, : drawn.shape[1]] = drawn
        return batches

    def _lay_out(self, texts: Texts, batches: np.ndarray) -> dict[Layout, Int[np.ndarray, "steps 3 slots"]]:
        indices = np.zeros((len(batches), 3, self.slots), np.int32)
        indices[:, EXAMPLE] = batches.repeat(texts.shape[1], axis=1)
        indices[:, ENTRY] = _entries(texts, batches)
        if not self.usual:
            return {(): indices}

        lengths = self._lengths[indices[:, ENTRY]]
        is_rare, left_over = np.zeros(len(batches), bool), lengths
        for shape in self.usual:
            own = _of_kind(lengths, shape.length > DENSE_LIMIT)
            places, rows = first_fit(own, shape.length)
            indices[:, PLACE] += np.where(own > 0, places, 0)
            is_rare |= (rows > shape.rows) | (own.max(1) > shape.length)
            left_over = left_over - own
        is_rare |= left_over.any(1)
        steps: dict[Layout, list[int]] = defaultdict(list)
        for step in np.flatnonzero(is_rare):
            layout, indices[step, PLACE] = self._rare_layout(lengths[step])
            steps[layout].append(int(step))
        if not is_rare.all():
            steps[self.usual] += np.flatnonzero(~is_rare).tolist()
        return {layout: indices[chosen] for layout, chosen in steps.items()}

    def _rare_layout(self, lengths: Int[np.ndarray, " slots"]) -> tuple[Layout, np.ndarray]:
        layout, places = [], np.zeros_like(lengths)
        for is_long in (False, True):
            own = _of_kind(lengths, is_long)
            usual = next((shape for shape in self.usual if (shape.length > DENSE_LIMIT) == is_long), Shape(0, 0))
            if not own.any() and not usual.rows:
                continue
            length = usual.length if own.max() <= usual.length else round_up(max(own.max(), _SHORTEST_ROW), steps=1)
            (own_places,), (rows,) = first_fit(own[None], length)
            fits_usual = length == usual.length and rows <= usual.rows
            layout.append(usual if fits_usual else Shape(round_up(rows, steps=1), length))
            places = np.where(own > 0, own_places, places)
        return tuple(layout), places

    def _usual_layout(self) -> Layout:
        epochs = math.ceil(_TRIAL_BATCHES / self.steps_per_epoch)
        batches = np.concatenate([self.shuffled([0, 0, trial]) for trial in range(epochs)])[:_TRIAL_BATCHES]
        lengths = self._lengths[_entries(self._train, batches)]
        short, long = (_of_kind(lengths, is_long) for is_long in (False, True))
        has_long = long.any(1).mean() > _SHARE_FOR_A_LONG_BLOCK
        blocks = []
        if short.any() or not has_long:
            blocks.append(short)
        if has_long:
            blocks.append(long)
        layout = []
        for own in blocks:
            most, every = _cheapest_shape(own, _USUAL_SHARE), _cheapest_shape(own, 1.0)
            layout.append(every if _cost(every) <= _PRICE_OF_ONE_SHAPE * _cost(most) else most)
        return tuple(layout)


def _of_kind(lengths: np.ndarray, is_long: bool) -> np.ndarray:
    """With zeros for the texts of the other block."""
    return lengths * ((lengths > DENSE_LIMIT) == is_long)


def _cheapest_shape(lengths: Int[np.ndarray, "batches slots"], share: float) -> Shape:
    """Of those that fit this share of the batches."""
    longest = lengths.max(1)
    length = round_up(max(_SHORTEST_ROW, np.quantile(longest, share, method="higher")), steps=4)
    lengths = lengths[longest <= length]
    limit = min(4 * length, DENSE_LIMIT) if length <= DENSE_LIMIT else 2 * length
    shapes = []
    while length <= limit:
        _, rows = first_fit(lengths, length)
        shapes.append(Shape(round_up(np.quantile(rows, share, method="higher"), steps=8), length))
        length = round_up(length + 1, steps=4)
    return min(shapes, key=_cost)


def _entries(texts: Texts, batches: Int[np.ndarray, "steps batch"]) -> Int[np.ndarray, "steps slots"]:
    return np.where(batches[:, :, None] < 0, -1, texts[batches]).reshape(len(batches), -1)


def _cost(shape: Shape) -> int:
    return shape.rows * row_cost(shape.length)


def _rank(layout: Layout) -> tuple[int, Layout]:
    return sum(map(_cost, layout)), layout
