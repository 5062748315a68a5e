"""Cuts the texts of packed rows into overlapping windows, and puts what is computed on those back in their places."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from glot_jax.text.windows import Windows

Places = Int[Array, "rows length"]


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
        sums = jnp.zeros((*self.homes.shape, windows.shape[-1]))
        return add_windows(sums, windows, self.shares, self.sources).astype(windows.dtype)


def add_windows(
    sums: Float[Array, "rows length width"],
    windows: Float[Array, "windows window width"],
    shares: Float[Array, "windows window"],
    sources: Int[Array, "windows window"],
) -> Float[Array, "rows length width"]:
    """Adds the windows' tokens, by their shares, to their places in the rows. That blends a text's windows."""
    width = sums.shape[-1]
    places = jnp.where(shares > 0, sources, -1).ravel()
    tokens = (windows * shares[..., None]).reshape(-1, width)
    added = sums.reshape(-1, width).at[places].add(tokens, mode="drop", wrap_negative_indices=False)
    return added.reshape(sums.shape)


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
    is_window = (segments.ravel() >= 0) & (positions < windows.count(lengths, seconds))
    stand_ins = jnp.nonzero(is_window, size=room, fill_value=-1)[0][:, None]
    offsets, is_counted = windows.tokens(positions[stand_ins], lengths[stand_ins], seconds[stand_ins])
    is_filled = (stand_ins >= 0) & (offsets < lengths[stand_ins])
    sources = jnp.where(is_filled, starts[stand_ins] + offsets, -1)

    is_counted &= is_filled
    counted = jnp.where(is_counted, sources, -1).ravel()
    counts = jax.ops.segment_sum(jnp.ones(counted.size), counted, segments.size)
    homes = jax.ops.segment_max(jnp.arange(counted.size), counted, segments.size).clip(min=-1)
    return Cut(
        sources=sources, shares=jnp.where(is_counted, 1 / counts[sources], 0), homes=homes.reshape(segments.shape)
    )


def positions_in_texts(segments: Int[Array, "rows length"]) -> Places:
    """From 0; and 0 for padding."""
    places = jnp.arange(segments.shape[1])[None]
    starts = jax.lax.cummax(jnp.where(segments != jnp.roll(segments, 1, axis=1), places, 0), axis=1)
    return jnp.where(segments < 0, 0, places - starts)


def averaged_tokens(segments: Int[ArrayLike, "rows length"], skip_first: bool) -> Places:
    """The segments of the tokens that an average takes, with −1 for the rest. A text keeps its only token."""
    segments = jnp.asarray(segments)
    if not skip_first:
        return segments
    padded = jnp.pad(segments, ((0, 0), (1, 1)), constant_values=-1)
    is_first, goes_on = padded[:, :-2] != segments, padded[:, 2:] == segments
    return jnp.where(is_first & goes_on, -1, segments)


def first_averaged(tokens: int, skip_first: bool) -> int:
    """Likewise, on the host: the place at which the average of a text of this many tokens starts."""
    return int(skip_first and tokens > 1)


@jax.jit
def _take(rows: ArrayLike, places: Array) -> Array:
    flat = jnp.reshape(rows, (-1, *jnp.shape(rows)[2:]))
    return flat.at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False)
