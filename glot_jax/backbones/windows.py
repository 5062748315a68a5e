"""Cuts the texts of packed rows into overlapping windows, and puts what is computed on those back in their places."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

Places = Int[Array, "rows length"]


class Frame(NamedTuple):
    """How many tokens lie around a text, or around a pair's texts: special ones, and a prompt's."""

    opening: int
    closing: int
    # Between a pair's texts. Type 1 starts with the second's opening.
    first_closing: int = 0
    second_opening: int = 0
    # Whether the network is to be told a pair's types.
    has_types: bool = False

    @property
    def size(self) -> int:
        return self.opening + self.first_closing + self.second_opening + self.closing


@dataclass(frozen=True)
class Windows:
    """A text's windows start `stride` tokens apart, but for the last, which ends with the text.

    Each window of a pair holds all of its shorter text, and the longer one moves through the rest of the room. Where
    the shorter would take over three quarters of the room, each gets half, and both move from start to end in step.

    Attributes:
        length: Of a window. A shorter text is one window.
        overlap: How many tokens each window shares with the next. In a pair, it is a quarter of a text's room.
        opening, closing: How many of a text's first and last tokens every window repeats: special ones, and a prompt's.
        causal: A token has most context in the first window that holds it; otherwise, where it is nearest the middle.
        pair: What every window of a pair repeats. With None, a pair is read as if it were one text.
        shorter: If it is known, the most tokens that a pair's shorter text has. It only tightens `most`.
    """

    length: int
    overlap: int = 0
    opening: int = 0
    closing: int = 0
    causal: bool = False
    pair: Frame | None = field(default=None, repr=False)
    shorter: int | None = field(default=None, repr=False)

    @property
    def body(self) -> int:
        return self.length - self.opening - self.closing

    @property
    def stride(self) -> int:
        return self.body - self.overlap

    def most(self, tokens: int, texts: int) -> int:
        """A bound on the windows of this many texts, with this many tokens in all."""
        if self.pair is None:
            return tokens // self.stride + texts
        room = self.length - self.pair.size
        width = room - min(_most_held(room), self.shorter or room)
        return tokens // min(self.stride, width - width // 4) + texts


class Cut(NamedTuple):
    """Places are in rows that are laid end to end, with −1 for padding. Unused windows come last."""

    # Where each window's tokens lie in the rows.
    sources: Int[Array, "windows window"]
    # A token's state is that in the window which gives it most context. What a pair's windows repeat has their mean.
    shares: Float[Array, "windows window"]
    # Where each of the rows' tokens has a share.
    homes: Places

    @property
    def segments(self) -> Int[Array, "windows window"]:
        return jnp.where(self.sources < 0, -1, 0)

    def split(self, rows: Shaped[ArrayLike, "rows length ..."]) -> Shaped[Array, "windows window ..."]:
        return _take(rows, self.sources)

    def join(self, windows: Shaped[ArrayLike, "windows window ..."]) -> Shaped[Array, "rows length ..."]:
        """For single texts, whose tokens have one home each."""
        return _take(windows, self.homes)

    def blend(self, windows: Float[Array, "windows window width"]) -> Float[Array, "rows length width"]:
        """As `join`, for pairs too."""
        shared = (self.shares[..., None] * windows).reshape(self.sources.size, -1)
        sums = jax.ops.segment_sum(shared, jnp.where(self.shares > 0, self.sources, -1).ravel(), self.homes.size)
        return sums.reshape(*self.homes.shape, -1).astype(windows.dtype)


class _Slide(NamedTuple):
    """A text of `length` tokens, as it moves through `width` places of its windows."""

    length: Array
    width: Array
    stride: Array

    @property
    def steps(self) -> Array:
        return 1 + (jnp.maximum(self.length - self.width, 0) + self.stride - 1) // self.stride

    def shift(self, step: Array) -> Array:
        return jnp.minimum(step * self.stride, jnp.maximum(self.length - self.width, 0))

    def best_step(self, token: Array, causal: bool) -> Array:
        last = self.steps - 1
        if causal:
            return jnp.clip((token - self.width) // self.stride + 1, 0, last)
        # Doubled, since the middle of a window may lie between two tokens.
        past_first_middle = 2 * token - (self.width - 1)
        nearest = jnp.clip((past_first_middle + self.stride - 1) // (2 * self.stride), 0, last)
        is_nearer_the_last = past_first_middle > (last - 1) * self.stride + self.length - self.width
        return jnp.where(is_nearer_the_last, last, nearest)


@partial(jax.jit, static_argnames=("windows", "room"))
def cut_into_windows(
    segments: Int[ArrayLike, "rows length"],
    windows: Windows,
    room: int,
    types: Int[ArrayLike, "rows length"] | None = None,
) -> Cut:
    """`room` is the number of windows to make, which must be enough. `types` are 1 in a pair's second text."""
    segments = jnp.asarray(segments)
    positions = positions_in_texts(segments).ravel()
    lengths = positions + positions_in_texts(segments[:, ::-1])[:, ::-1].ravel() + 1
    starts = jnp.arange(segments.size) - positions
    seconds = jnp.zeros_like(lengths)
    if windows.pair is not None and types is not None:
        seconds = jnp.where(lengths > windows.length, seconds.at[starts].add(jnp.ravel(types))[starts], 0)

    # A text's k-th token stands for its k-th window.
    *_, first, second = _layout(windows, lengths, seconds)
    is_window = (segments.ravel() >= 0) & (positions < jnp.maximum(first.steps, second.steps))
    stand_ins = jnp.nonzero(is_window, size=room, fill_value=-1)[0][:, None]
    offsets, is_counted = _window_tokens(windows, positions[stand_ins], lengths[stand_ins], seconds[stand_ins])
    is_filled = (stand_ins >= 0) & (offsets < lengths[stand_ins])
    sources = jnp.where(is_filled, starts[stand_ins] + offsets, -1)

    is_counted &= is_filled
    counted = jnp.where(is_counted, sources, -1).ravel()
    counts = jax.ops.segment_sum(jnp.ones(counted.size), counted, segments.size)
    homes = jax.ops.segment_max(jnp.arange(counted.size), counted, segments.size).clip(min=-1)
    return Cut(sources, jnp.where(is_counted, 1 / counts[sources], 0), homes.reshape(segments.shape))


def positions_in_texts(segments: Int[Array, "rows length"]) -> Places:
    """From 0; and 0 for padding."""
    places = jnp.arange(segments.shape[1])[None]
    starts = jax.lax.cummax(jnp.where(segments != jnp.roll(segments, 1, axis=1), places, 0), axis=1)
    return jnp.where(segments < 0, 0, places - starts)


def _most_held(room: int | Array) -> int | Array:
    return 3 * room // 4


def _layout(windows: Windows, lengths: Array, seconds: Array) -> tuple[Array, Array, _Slide, _Slide]:
    """The tokens before the first text and between the two, and both texts. A single text has an empty second."""
    is_pair, pair = seconds > 0, windows.pair or Frame(0, 0)
    opening = jnp.where(is_pair, pair.opening, windows.opening)
    middle = jnp.where(is_pair, pair.first_closing + pair.second_opening, 0)
    room = jnp.where(is_pair, windows.length - pair.size, windows.body)
    tokens = lengths - (windows.length - room)
    second = jnp.clip(seconds - pair.second_opening - pair.closing, 0, jnp.maximum(tokens, 0))
    first = tokens - second
    shorter = jnp.minimum(first, second)
    narrow = jnp.where(shorter <= _most_held(room), shorter, room // 2)
    first_width = jnp.where(is_pair, jnp.where(first > second, room - narrow, narrow), room)

    def slide(length: Array, width: Array) -> _Slide:
        return _Slide(length, width, jnp.maximum(width - jnp.where(is_pair, width // 4, windows.overlap), 1))

    return opening, middle, slide(first, first_width), slide(second, room - first_width)


def _window_tokens(
    windows: Windows,
    number: Int[Array, "windows 1"],
    lengths: Int[Array, "windows 1"],
    seconds: Int[Array, "windows 1"],
) -> tuple[Array, Array]:
    """For each place of each text's window of that `number`: its token's place in the text, and whether it counts."""
    opening, middle, first, second = _layout(windows, lengths, seconds)
    count = jnp.maximum(first.steps, second.steps)
    places = jnp.arange(windows.length)[None]
    offsets = places
    is_counted = (seconds > 0) | (number == jnp.where(places < opening, 0, count - 1))
    for start, text in ((opening, first), (opening + first.width + middle, second)):
        step = number * text.steps // count
        is_inside, is_past = (places >= start) & (places < start + text.width), places >= start + text.width
        offsets += is_inside * text.shift(step) + is_past * text.shift(text.steps)
        is_best = text.best_step(places - start + text.shift(step), windows.causal) == step
        is_counted = jnp.where(is_inside, is_best, is_counted)
    return offsets, is_counted


@jax.jit
def _take(rows: ArrayLike, places: Array) -> Array:
    flat = jnp.reshape(rows, (-1, *jnp.shape(rows)[2:]))
    return flat.at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False)
