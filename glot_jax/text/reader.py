"""Texts → token ids, through a checkpoint's own tokenizer: prompted, and cut or laid out for windows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from glot_jax.errors import AdvisedError, GlotError, GlotWarning, check_integer
from glot_jax.text.inputs import Text, checked_text
from glot_jax.text.tokenizer import Tokenizer
from glot_jax.text.windows import Frame, Windows
from glot_jax.text.words import Located

if TYPE_CHECKING:
    from jaxtyping import Int

TokenIds: TypeAlias = 'Int[np.ndarray, " tokens"]'
# In a prompt.
TEXT_PLACE = "{text}"
# Of a text or a pair that is read whole. All of its states are in memory at once.
MOST_TOKENS, MOST_CHARACTERS = 131_072, 1_000_000
# In characters; and how far past the limit a cut can no longer change a token that is kept.
_ALWAYS_READ_WHOLE, _SPARE_TOKENS = 100_000, 1000
# Only endless white space, or one endless word, has too few tokens in so many characters.
_MOST_CHARACTERS_FOR_A_TOKEN = 100
_CHARACTERS_IN_A_PIECE = 10_000
# Any tokenizer finds a token in it.
_PROBE = "0 a"
# Windows share a quarter of their tokens, so that each token has context at the price of a third more work.
_OVERLAP_SHARE = 0.25


class Tokenized(NamedTuple):
    sequences: list[TokenIds]
    # How many of each sequence's last tokens have type 1: those of a pair's second text, for a model that asks.
    # A pair that is read in windows has them for any model, since the windows must know where that text starts.
    second_lengths: list[int]
    # The number of texts that were cut.
    cut: int


class CutTexts(GlotWarning):
    """Its `args` are how many texts were cut, of how many, and to what length."""

    def __str__(self) -> str:
        return "{} of {} texts were cut to the length limit of {} tokens".format(*self.args)


def warn_of_cut_texts(cut: int, total: int, limit: int) -> None:
    if cut:
        warnings.warn(CutTexts(cut, total, limit), stacklevel=3)


@dataclass(frozen=True, kw_only=True)
class TextSettings:
    """How a text is read, besides its length limit. A model's config hands them down to its readers."""

    # Goes before each text; or, where it has a place for the text, around it. Its end is never cut.
    prompt: str = ""
    lower_case: bool = False
    # In windows, and not cut.
    reads_whole: bool = False
    # Models saved in format 2 read a long pair as if it were one text, and counted a prompt before lower-casing it.
    format_2_windows: bool = False
    # A pair's second text gets token type 0 too, as transformers gives it where a tokenizer does not list the types.
    drops_types: bool = False

    @property
    def text_settings(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(TextSettings)}


@dataclass(frozen=True)
class TextReader(TextSettings):
    """All that decides which tokens a backbone reads of a text. A pair becomes one sequence."""

    tokenizer: Tokenizer
    # The number of the backbone's embeddings.
    vocabulary: int
    causal: bool
    pair_separator: str
    # Of a text; or, with `reads_whole`, of a window.
    max_length: int

    @property
    def settings(self) -> dict[str, Any]:
        """All but the tokenizer."""
        return {own.name: getattr(self, own.name) for own in fields(self) if own.name != "tokenizer"}

    def tokenize(self, texts: Sequence[Text]) -> Tokenized:
        _check_room(self._cased, texts, self.max_length, self.prompt)
        return self._whole(texts) if self.reads_whole else self._starts(texts)

    def locate(self, texts: Sequence[str]) -> list[Located]:
        """Where the tokens that `tokenize` gives lie in these texts."""
        tokenizer, limit = self._cased, self.max_length
        before, _, after = self.prompt.partition(TEXT_PLACE)
        if self.reads_whole:
            _check_size(max(map(len, texts), default=0), MOST_CHARACTERS, "characters")
        located = []
        for some in _few_at_once(texts):
            starts = some if self.reads_whole else [_enough_of(tokenizer, text, limit) for text in some]
            prompted = tokenizer.locate([before + start + after for start in starts])
            for text, start, found in zip(some, starts, prompted, strict=True):
                offsets = found.offsets
                if len(offsets) > limit and not self.reads_whole:
                    offsets = _cut_offsets(tokenizer, before + start, after, limit)
                if self.prompt:
                    offsets = _within_text(offsets, len(before), len(start))
                located.append(found._replace(text=text, offsets=offsets))
        return located

    @cached_property
    def windows(self) -> Windows | None:
        if not self.reads_whole:
            return None
        tokenizer = self.tokenizer if self.format_2_windows else self._cased
        frame = prompted_frame(tokenizer, self.prompt)
        body = self.max_length - frame.size
        if body < 1:
            raise GlotError(f"the prompt leaves no room in a window of {self.max_length} tokens; raise max_length")
        pair = prompted_frame(tokenizer, self.prompt, self.pair_separator)
        # With no room for a token of each text, a long pair is refused when it is tokenized.
        reads_pairs = self.max_length - pair.size >= 2 and not self.format_2_windows
        overlap = int(_OVERLAP_SHARE * body)
        return Windows(
            length=self.max_length,
            overlap=overlap,
            opening=frame.opening,
            closing=frame.closing,
            causal=self.causal,
            pair=pair if reads_pairs else None,
        )

    @cached_property
    def prompt_tokens(self) -> int:
        """How many of a text's first tokens are the prompt's, with any start token; 0 if no prompt goes before it."""
        before = self.prompt.partition(TEXT_PLACE)[0]
        if not before:
            return 0
        (ids,) = replace(self, prompt="").tokenize([before]).sequences
        return len(ids) - (len(ids) > 0 and int(ids[-1]) in self.tokenizer.all_special_ids)

    @property
    def _cased(self) -> Tokenizer:
        return self.tokenizer.lower_casing if self.lower_case else self.tokenizer

    def _starts(self, texts: Sequence[Text]) -> Tokenized:
        """Of a pair, the longer text is cut first."""
        tokenizer, limit = self._cased, self.max_length
        before, _, after = self.prompt.partition(TEXT_PLACE)
        starts = [_enough_of(tokenizer, text, limit) for text in texts]
        inputs = [_between(before, start, after, self.pair_separator) for start in starts]
        sequences, second_lengths, cut = [], [], 0
        for text, start, (ids, types) in zip(texts, starts, _encoded(tokenizer, inputs), strict=True):
            cut += len(ids) > limit or start != text
            if len(ids) > limit:
                ids, types = _cut(tokenizer, _between(before, start, "", self.pair_separator), after, limit)
            sequences.append(checked_ids(tokenizer, self.vocabulary, ids))
            second_lengths.append(0 if self.drops_types else sum(types))
        return Tokenized(sequences, second_lengths, cut)

    def _whole(self, texts: Sequence[Text]) -> Tokenized:
        """As `_starts` for a text that fits the window. Any longer pair gets types."""
        tokenizer, window = self._cased, self.max_length
        before, _, after = self.prompt.partition(TEXT_PLACE)
        _check_size(max(map(_characters, texts), default=0), MOST_CHARACTERS, "characters")
        inputs = [_between(before, text, after, self.pair_separator) for text in texts]
        sequences, second_lengths = [], []
        for text, (ids, types) in zip(inputs, _encoded(tokenizer, inputs), strict=True):
            _check_size(len(ids), max(MOST_TOKENS, window), "tokens")
            second_length = sum(types)
            if len(ids) > window and not isinstance(text, str) and not self.format_2_windows:
                if window - prompted_frame(tokenizer, self.prompt, self.pair_separator).size < 2:
                    raise GlotError(
                        f"a window of {window} tokens has no room for both texts of a pair; raise max_length"
                    )
                frame = special_frame(tokenizer, of_pair=True)
                second_length = len(ids) - frame.opening - len(tokenizer.ids(text[0])) - frame.first_closing
            sequences.append(checked_ids(tokenizer, self.vocabulary, ids))
            second_lengths.append(second_length)
        return Tokenized(sequences, second_lengths, 0)


def checked_prompt(prompt: str | None) -> str:
    if prompt is None:
        return ""
    if checked_text(prompt, "prompt").count(TEXT_PLACE) > 1:
        raise GlotError(f"the prompt may hold {TEXT_PLACE} once at most; got {prompt!r:.60}")
    return prompt


def start_tokens(tokenizer: Tokenizer) -> TokenIds:
    return np.array(tokenizer.ids(_PROBE, special_tokens=True)[: special_frame(tokenizer).opening], np.int32)


def special_frame(tokenizer: Tokenizer, of_pair: bool = False) -> Frame:
    """Where the tokenizer puts its special tokens."""
    (probe,) = tokenizer.encode([(_PROBE, _PROBE) if of_pair else _PROBE])
    is_special, types = probe.special_tokens_mask, probe.type_ids
    opening, closing = is_special.index(0), is_special[::-1].index(0)
    if not of_pair:
        return Frame(opening, closing)
    middle = sum(is_special) - opening - closing
    second_opening = int(np.dot(is_special, types)) - closing if any(types) else 0
    return Frame(
        opening=opening,
        closing=closing,
        first_closing=middle - second_opening,
        second_opening=second_opening,
        has_types=any(types),
    )


def prompted_frame(tokenizer: Tokenizer, prompt: str, pair_separator: str | None = None) -> Frame:
    """The special tokens and the prompt's; with a separator, those of a pair."""
    before, _, after = prompt.partition(TEXT_PLACE)
    frame = special_frame(tokenizer, of_pair=pair_separator is not None)
    return frame._replace(
        # A space at the prompt's end joins the text's first token.
        opening=frame.opening + len(tokenizer.ids(before.rstrip(" "))),
        closing=frame.closing + len(tokenizer.ids(after)),
        second_opening=frame.second_opening + len(tokenizer.ids(pair_separator or "")),
    )


def checked_ids(tokenizer: Tokenizer, vocabulary: int, ids: list[int]) -> TokenIds:
    # JAX would not raise on an id outside the embedding table.
    highest = max(ids, default=0)
    if highest >= vocabulary:
        token = tokenizer.convert_ids_to_tokens(highest)
        raise GlotError(f"the backbone's tokenizer gives the token {token!r}, which the model has no embedding for")
    return np.array(ids, np.int32)


def characters_to_reach(tokenizer: Tokenizer, text: str, tokens: int) -> int | None:
    """The length of a start that has about so many tokens or more; None if the text has fewer.

    It counts piece by piece, since the tokenizer keeps the memory of the most tokens that it has had at once.
    """
    found = 0
    for first in range(0, len(text), _CHARACTERS_IN_A_PIECE):
        found += len(tokenizer.ids(text[first : first + _CHARACTERS_IN_A_PIECE]))
        if found >= tokens:
            return min(first + _CHARACTERS_IN_A_PIECE, len(text))
    return None


def readable_tokens(tokenizer: Any, ids: TokenIds) -> list[str]:
    """As people read them. White space, and a piece of a character, keep the tokenizer's own name."""

    def readable(token: int) -> str:
        piece = tokenizer.decode([token]).strip()
        if piece and piece.isprintable() and "\ufffd" not in piece:
            return piece
        name = tokenizer.convert_ids_to_tokens(token)
        return name if name.isprintable() else ascii(name)[1:-1]

    return [readable(token) for token in ids.tolist()]


def _check_room(tokenizer: Tokenizer, texts: Sequence[Text], limit: int, prompt: str) -> None:
    are_pairs = any(not isinstance(text, str) for text in texts[:1])
    if are_pairs:
        check_integer("max_length, for pairs,", limit, tokenizer.num_special_tokens_to_add(pair=True) + 2)
    if prompt and len(tokenizer.ids(prompt.replace(TEXT_PLACE, ""), special_tokens=True)) + are_pairs >= limit:
        raise GlotError(f"the prompt leaves no room for a text within {limit} tokens; shorten it, or raise max_length")


def _check_size(size: int, most: int, unit: str) -> None:
    if size > most:
        raise AdvisedError(
            f"a text has {size:,} {unit}, and at most {most:,} are read whole",
            'split it, or read only its start with long_texts="cut" (--long-texts cut)',
        )


def _characters(text: Text) -> int:
    return len(text) if isinstance(text, str) else sum(map(len, text))


def _encoded(tokenizer: Tokenizer, texts: Sequence[Text]) -> Iterator[tuple[list[int], list[int]]]:
    """Each one's ids and types."""
    for some in _few_at_once(texts):
        yield from ((found.ids, found.type_ids) for found in tokenizer.encode(some))


def _few_at_once(texts: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """A token takes the tokenizer hundreds of bytes, so it gets few long texts at once."""
    first = size = 0
    for end, text in enumerate(texts, 1):
        size += _characters(text)
        if size >= MOST_CHARACTERS or end == len(texts):
            yield texts[first:end]
            first, size = end, 0


def _enough_of(tokenizer: Tokenizer, text: Text, limit: int) -> Any:
    """A start of a very long text that has tokens to spare."""
    if not isinstance(text, str):
        return tuple(_enough_of(tokenizer, part, limit) for part in text)
    if len(text) <= max(_ALWAYS_READ_WHOLE, limit):
        return text
    start = text[: max(MOST_CHARACTERS, _MOST_CHARACTERS_FOR_A_TOKEN * limit)]
    size = characters_to_reach(tokenizer, start, 2 * limit + _SPARE_TOKENS)
    return start if size is None else start[: max(size, _ALWAYS_READ_WHOLE)]


def _between(before: str, text: Text, after: str, pair_separator: str) -> Text:
    return before + text + after if isinstance(text, str) else (before + text[0], pair_separator + text[1] + after)


def _within_text(offsets: list[tuple[int, int]], first: int, length: int) -> list[tuple[int, int]]:
    """From offsets into a prompted text, whose own characters start at `first`."""
    inside = []
    for start, end in offsets:
        is_of_text = end > first and start < first + length
        inside.append((max(start - first, 0), min(end - first, length)) if is_of_text else (0, 0))
    return inside


def _cut_offsets(tokenizer: Tokenizer, text: str, ending: str, limit: int) -> list[tuple[int, int]]:
    """Of the tokens that `_cut` keeps."""
    offsets = tokenizer.locate([text])[0].offsets
    closing = special_frame(tokenizer).closing
    after_text = closing + len(tokenizer.ids(ending))
    return offsets[: min(len(offsets) - closing, limit - after_text)] + [(0, 0)] * after_text


def _cut(tokenizer: Tokenizer, text: Text, ending: str, limit: int) -> tuple[list[int], list[int]]:
    """The ids and types of as much of the text as leaves room for the ending."""
    is_pair = not isinstance(text, str)
    frame, ending_ids = special_frame(tokenizer, is_pair), tokenizer.ids(ending)
    ((ids, types),) = _encoded(tokenizer, [text])
    room, tokens = limit - frame.size - len(ending_ids), len(ids) - frame.size
    first = len(tokenizer.ids(text[0])) if is_pair else tokens
    second = tokens - first
    kept_shorter = min(first, second, room // 2)
    kept_longer = min(max(first, second), room - kept_shorter)
    kept_first, kept_second = (kept_longer, kept_shorter) if first > second else (kept_shorter, kept_longer)
    end = len(ids) - frame.closing

    def kept(values: list[int], of_ending: list[int]) -> list[int]:
        up_to_ending = values[: frame.opening + kept_first] + values[frame.opening + first : end - second + kept_second]
        return up_to_ending + of_ending + values[end:]

    return kept(ids, ending_ids), kept(types, types[-1:] * len(ending_ids))
