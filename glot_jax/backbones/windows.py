"""Cuts the texts of packed rows into overlapping windows, and puts what is computed on those back in their places."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, Shaped

Places = Int[Array, "rows length"]


@dataclass(frozen=True)
class Windows:
    """A text's windows start `stride` tokens apart, but for the last, which ends with the text.

    Attributes:
        length: Of a window. A shorter text is one window.
        overlap: How many tokens each window shares with the next.
        opening, closing: How many of a text's first and last tokens every window repeats: special ones, and a prompt's.
        causal: A token has most context in the first window that holds it; otherwise, where it is nearest the middle.
    """

    length: int
    overlap: int = 0
    opening: int = 0
    closing: int = 0
    causal: bool = False

    @property
    def body(self) -> int:
        return self.length - self.opening - self.closing

    @property
    def stride(self) -> int:
        return self.body - self.overlap

    def count(self, lengths: Any) -> Any:
        """The number of windows, for each of an array of texts' lengths."""
        return 1 + ((lengths - self.length).clip(min=0) + self.stride - 1) // self.stride

    def most(self, tokens: int, texts: int) -> int:
        """A bound on the windows of this many texts, with this many tokens in all."""
        return tokens // self.stride + texts


class Cut(NamedTuple):
    """Both hold places in rows that are laid end to end, and −1 for padding. Unused windows come last."""

    # Where each window's tokens lie in the rows.
    sources: Int[Array, "windows window"]
    # Where each of the rows' tokens lies in the window that gives it most context.
    homes: Places

    @property
    def segments(self) -> Int[Array, "windows window"]:
        return jnp.where(self.sources < 0, -1, 0)

    def split(self, rows: Shaped[ArrayLike, "rows length ..."]) -> Shaped[Array, "windows window ..."]:
        return _take(rows, self.sources)

    def join(self, windows: Shaped[ArrayLike, "windows window ..."]) -> Shaped[Array, "rows length ..."]:
        return _take(windows, self.homes)


@partial(jax.jit, static_argnames=("windows", "room"))
def cut_into_windows(segments: Int[ArrayLike, "rows length"], windows: Windows, room: int) -> Cut:
    """`room` is the number of windows to make, which must be enough."""
    segments = jnp.asarray(segments)
    positions = positions_in_texts(segments).ravel()
    lengths = positions + positions_in_texts(segments[:, ::-1])[:, ::-1].ravel() + 1
    is_token = segments.ravel() >= 0
    text_starts = jnp.arange(segments.size) - positions
    last_shifts = (lengths - windows.length).clip(min=0)

    # A text's k-th token stands for its k-th window.
    is_window = is_token & (positions < windows.count(lengths))
    (stand_ins,) = jnp.nonzero(is_window, size=room, fill_value=-1)
    last_shift = last_shifts[stand_ins, None]
    shift = jnp.minimum(positions[stand_ins, None] * windows.stride, last_shift)
    places = jnp.arange(windows.length)[None]
    is_closing = places >= windows.length - windows.closing
    offsets = places + jnp.where(places < windows.opening, 0, jnp.where(is_closing, last_shift, shift))
    is_filled = (stand_ins[:, None] >= 0) & (places < lengths[stand_ins, None])
    sources = jnp.where(is_filled, text_starts[stand_ins, None] + offsets, -1)

    best = _best_window(windows, positions, lengths)
    first_window = (jnp.cumsum(is_window) - 1)[text_starts]
    homes = (first_window + best) * windows.length + positions - jnp.minimum(best * windows.stride, last_shifts)
    return Cut(sources, jnp.where(is_token, homes, -1).reshape(segments.shape))


def positions_in_texts(segments: Int[Array, "rows length"]) -> Places:
    """From 0; and 0 for padding."""
    places = jnp.arange(segments.shape[1])[None]
    starts = jax.lax.cummax(jnp.where(segments != jnp.roll(segments, 1, axis=1), places, 0), axis=1)
    return jnp.where(segments < 0, 0, places - starts)


def _best_window(windows: Windows, positions: Array, lengths: Array) -> Array:
    last = windows.count(lengths) - 1
    in_body = positions - windows.opening
    if windows.causal:
        return jnp.clip((in_body - windows.body) // windows.stride + 1, 0, last)
    # Doubled, since the middle of a window may lie between two tokens.
    past_first_middle = 2 * in_body - (windows.body - 1)
    nearest = jnp.clip((past_first_middle + windows.stride - 1) // (2 * windows.stride), 0, last)
    is_nearer_the_last = past_first_middle > (last - 1) * windows.stride + lengths - windows.length
    return jnp.where(is_nearer_the_last, last, nearest)


@jax.jit
def _take(rows: ArrayLike, places: Array) -> Array:
    flat = jnp.reshape(rows, (-1, *jnp.shape(rows)[2:]))
    return flat.at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False)
