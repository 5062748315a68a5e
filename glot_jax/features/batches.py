"""Packs a batch of texts' states into one of a few shapes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import ArrayLike, Float, Int, Shaped

from glot_jax.devices.meshes import copies, divide_rows
from glot_jax.features.extraction import States
from glot_jax.features.packing import choose_row_length, pack, place, round_up, segment_ids

_TRIAL_BATCHES = 32


class Block(NamedTuple):
    states: Float[ArrayLike, "rows length width"]
    # A token's slot in the batch, and −1 for padding.
    segments: Int[ArrayLike, "rows length"]


class Features(NamedTuple):
    """What a pooler reads of one text. None is what it does not read."""

    tokens: States | None
    layer_means: Shaped[np.ndarray, "layers width"] | None = None


class Batch(NamedTuple):
    # One block; two, where a batch holds both short and long texts; or none, where no tokens are read.
    blocks: tuple[Block, ...]
    layer_means: Float[ArrayLike, "slots layers width"] | None

    def on(self, mesh: Mesh | None) -> "Batch":
        """Divided among the mesh's devices, with empty rows added to make that even."""
        if mesh is None:
            return self
        return divide_rows(self._replace(blocks=tuple(_padded(block, copies(mesh)) for block in self.blocks)), mesh)


def _padded(block: Block, multiple: int) -> Block:
    rows = (0, -np.shape(block.segments)[0] % multiple)
    return Block(
        np.pad(block.states, (rows, (0, 0), (0, 0))), np.pad(block.segments, (rows, (0, 0)), constant_values=-1)
    )


def deal(lengths: Int[np.ndarray, " items"], batches: int, generator: np.random.Generator) -> list[np.ndarray]:
    """Shuffles items into batches, each taking one at random from every band of lengths.

    So all batches hold nearly the same number of tokens, and fit one shape with little padding.
    """
    shuffled = generator.permutation(len(lengths))
    by_length = shuffled[np.argsort(lengths[shuffled], kind="stable")]
    bands = np.pad(by_length, (-len(lengths) % batches, 0), constant_values=-1).reshape(-1, batches)
    return [batch[batch >= 0] for batch in generator.permuted(bands, axis=1).T]


class Batcher:
    """Fits two usual shapes to these texts' lengths; the rare batch that needs more doubles the rows or their length.

    Texts of more than `long_after` tokens get rows of their own, and all others rows no longer than that. So a pooler
    that chooses its form by the rows' length chooses by each text's own length. `tight` shapes suit batches
    from `deal`. The others hold more padding but recur from one set of texts to the next, which suits prediction.
    """

    def __init__(self, lengths: Int[np.ndarray, " texts"], slots: int, long_after: int, *, tight: bool = True) -> None:
        self.slots, self._long_after = slots, long_after
        short = lengths[lengths <= long_after] if (lengths <= long_after).any() else np.zeros(1, int)
        usual = np.minimum(short, int(np.quantile(short, 0.999, method="higher")))
        generator, batches = np.random.default_rng(0), math.ceil(len(usual) / slots)
        dealt = (
            batch for _ in range(_TRIAL_BATCHES) for batch in deal(usual if tight else 0 * usual, batches, generator)
        )
        trials = [usual[batch].tolist() for batch in islice(dealt, _TRIAL_BATCHES)]
        self._row_length = min(long_after, choose_row_length(trials, int(usual.max())))
        counts = [len(pack(trial, self._row_length)) for trial in trials]
        self._row_counts = [round_up(count, steps=4 if tight else 1) for count in (int(np.median(counts)), max(counts))]

    def __call__(self, texts: Sequence[Features]) -> Batch:
        tokens = {slot: text.tokens for slot, text in enumerate(texts) if text.tokens is not None}
        short = {slot: states for slot, states in tokens.items() if len(states) <= self._long_after}
        long = {slot: states for slot, states in tokens.items() if slot not in short}
        blocks = tuple(self._block(group) for group in (short, long) if group)
        if not (means := {slot: text.layer_means for slot, text in enumerate(texts) if text.layer_means is not None}):
            return Batch(blocks, None)
        empty = np.zeros_like(next(iter(means.values())))
        return Batch(blocks, np.stack([means.get(slot, empty) for slot in range(self.slots)]))

    def split(self, states: Iterable[Features]) -> Iterator[Sequence[Features]]:
        """The texts in order, as many at a time as there are slots."""
        texts = iter(states)
        while batch := list(islice(texts, self.slots)):
            yield batch

    def _block(self, texts: dict[int, States]) -> Block:
        slots, arrays = list(texts), list(texts.values())
        lengths = [len(states) for states in arrays]
        longest = max(lengths)
        row_length = self._row_length if longest <= self._row_length else round_up(longest, steps=1)
        if longest <= self._long_after:
            row_length = min(row_length, self._long_after)
        rows = pack(lengths, row_length)
        usual_counts = self._row_counts if row_length == self._row_length else []
        count = next((count for count in usual_counts if count >= len(rows)), round_up(len(rows), steps=1))
        places = {slots[text]: span for text, span in place(rows, lengths, row_length).items()}
        states = np.zeros((count * row_length, arrays[0].shape[1]), arrays[0].dtype)
        for slot, span in places.items():
            states[span] = texts[slot]
        return Block(states.reshape(count, row_length, -1), segment_ids(places, (count, row_length)))
