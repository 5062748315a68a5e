"""Which tokens of a long text each of its overlapping windows holds. The arithmetic takes NumPy's arrays or JAX's."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# Whole numbers, in an array of NumPy's or of JAX's.
Counts = Any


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

    def count(self, lengths: Counts, seconds: Counts) -> Counts:
        """The windows of texts of these lengths, whose last `seconds` tokens are a pair's second text."""
        *_, first, second = _layout(self, lengths, seconds)
        return lengths.__array_namespace__().maximum(first.steps, second.steps)

    def tokens(self, number: Counts, lengths: Counts, seconds: Counts) -> tuple[Counts, Any]:
        """For each place of a text's window of that `number`: its token's place in the text, and whether it counts.

        The arguments are [windows, 1], and the results [windows, length].
        """
        xp = lengths.__array_namespace__()
        opening, middle, first, second = _layout(self, lengths, seconds)
        count = xp.maximum(first.steps, second.steps)
        offsets = places = xp.arange(self.length)[None]
        is_counted = (seconds > 0) | (number == xp.where(places < opening, 0, count - 1))
        for start, text in ((opening, first), (opening + first.width + middle, second)):
            step = number * text.steps // count
            is_inside, is_past = (places >= start) & (places < start + text.width), places >= start + text.width
            offsets = offsets + is_inside * text.shift(step) + is_past * text.shift(text.steps)
            is_best = text.best_step(places - start + text.shift(step), self.causal) == step
            is_counted = xp.where(is_inside, is_best, is_counted)
        return offsets, is_counted

    def count_of_text(self, length: int, second_length: int) -> int:
        return self.count(np.array([length]), np.array([second_length if self.pair else 0])).item()

    def of_text(
        self, length: int, second_length: int
    ) -> tuple[Int[np.ndarray, "windows window"], Float[np.ndarray, "windows window"]]:
        """Where each window's tokens lie in one text, and their shares in its states. A short text is its window."""
        if length <= self.length:
            return np.arange(length)[None], np.ones((1, length))
        lengths, seconds = np.array([[length]]), np.array([[second_length if self.pair else 0]])
        steps = np.arange(self.count_of_text(length, second_length))
        offsets, is_counted = self.tokens(steps[:, None], lengths, seconds)
        return offsets, is_counted / np.bincount(offsets[is_counted], minlength=length).clip(min=1)[offsets]


class _Slide(NamedTuple):
    """A text of `length` tokens, as it moves through `width` places of its windows."""

    length: Counts
    width: Counts
    stride: Counts

    @property
    def overhang(self) -> Counts:
        return (self.length - self.width).clip(min=0)

    @property
    def steps(self) -> Counts:
        return 1 + (self.overhang + self.stride - 1) // self.stride

    def shift(self, step: Counts) -> Counts:
        return (step * self.stride).clip(max=self.overhang)

    def best_step(self, token: Counts, causal: bool) -> Counts:
        xp, last = token.__array_namespace__(), self.steps - 1
        if causal:
            return xp.clip((token - self.width) // self.stride + 1, 0, last)
        # Doubled, since the middle of a window may lie between two tokens.
        past_first_middle = 2 * token - (self.width - 1)
        nearest = xp.clip((past_first_middle + self.stride - 1) // (2 * self.stride), 0, last)
        is_nearer_the_last = past_first_middle > (last - 1) * self.stride + self.length - self.width
        return xp.where(is_nearer_the_last, last, nearest)


def _most_held(room: Counts) -> Counts:
    return 3 * room // 4


def _layout(windows: Windows, lengths: Counts, seconds: Counts) -> tuple[Counts, Counts, _Slide, _Slide]:
    """The tokens before the first text and between the two, and both texts. A single text has an empty second."""
    xp = lengths.__array_namespace__()
    is_pair, pair = seconds > 0, windows.pair or Frame(0, 0)
    opening = xp.where(is_pair, pair.opening, windows.opening)
    middle = xp.where(is_pair, pair.first_closing + pair.second_opening, 0)
    room = xp.where(is_pair, windows.length - pair.size, windows.body)
    tokens = lengths - (windows.length - room)
    second = xp.clip(seconds - pair.second_opening - pair.closing, 0, xp.maximum(tokens, 0))
    first = tokens - second
    shorter = xp.minimum(first, second)
    narrow = xp.where(shorter <= _most_held(room), shorter, room // 2)
    first_width = xp.where(is_pair, xp.where(first > second, room - narrow, narrow), room)

    def slide(length: Counts, width: Counts) -> _Slide:
        return _Slide(length, width, xp.maximum(width - xp.where(is_pair, width // 4, windows.overlap), 1))

    return opening, middle, slide(first, first_width), slide(second, room - first_width)
