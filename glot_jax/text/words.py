"""Where a text's tokens lie in it, and the words that they make. A tagger gives each word one tag."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# No space marks where a word or a name ends in these, so any token may end one. They are the starts of Unicode's names.
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
# Korean has spaces, but none between a name and its particle.
_OF_NO_SPACED_WORD = (*_UNSPACED_SCRIPTS, "HANGUL", "VARIATION")
_WRITTEN_TOGETHER = (*_UNSPACED_SCRIPTS, "IDEOGRAPHIC", "FULLWIDTH")
_JOINER = "\u200d"


class Located(NamedTuple):
    """A text, with the start and the end in it of each token that the backbone reads.

    Both are 0 for a token that is not of the text, such as a special one or a prompt's.
    """

    text: str
    offsets: list[tuple[int, int]]
    # The numbers of the tokens that the tokenizer marks as going on with a word, as WordPiece does by "##".
    later_pieces: Collection[int] = ()


class Words(NamedTuple):
    text: str
    # In characters.
    starts: list[int]
    ends: list[int]
    # Each token's word, or −1.
    of_token: list[int]


def whole_words(located: Located) -> Words:
    """A word is a run of letters and digits, or one other character with its marks. It never ends inside a token."""
    return _words(located, joined=())


def _words(located: Located, joined: Collection[int]) -> Words:
    """The tokens whose numbers are in `joined` go on with the word before them, whatever they hold."""
    text = located.text
    words = Words(text=text, starts=[], ends=[], of_token=[])
    for token, (start, end) in enumerate(located.offsets):
        start, end = trimmed(text, start, end)
        if start == end:
            words.of_token.append(-1)
            continue
        # A normaliser may drop an accent, which then lies in no token.
        while end < len(text) and _leans_back(text[end]):
            end += 1
        if words.ends and (token in joined or _continues_word(text, words.ends[-1], start)):
            words.ends[-1] = max(words.ends[-1], end)
        else:
            words.starts.append(start)
            words.ends.append(end)
        words.of_token.append(len(words.starts) - 1)
    return words


def first_tokens(located: Located) -> Words:
    """Words for which only their first tokens stand. A checkpoint was seldom taught the tags of later pieces."""
    words = _words(located, joined=located.later_pieces)
    of_token, last = [], -1
    for word in words.of_token:
        of_token.append(word if word > last else -1)
        last = max(last, word)
    return words._replace(of_token=of_token)


def single_tokens(located: Located) -> Words:
    """Each token as a word, with the tokenizer's own offsets."""
    words = Words(text=located.text, starts=[], ends=[], of_token=[])
    for start, end in located.offsets:
        if end == 0:
            words.of_token.append(-1)
            continue
        words.of_token.append(len(words.starts))
        words.starts.append(start)
        words.ends.append(end)
    return words


def word_means(values: Float[np.ndarray, "tokens width"], texts: Sequence[Words]) -> Float[np.ndarray, "words width"]:
    """Each word's mean over its tokens. In both arrays the texts lie end to end."""
    numbers: list[int] = []
    first = 0
    for words in texts:
        numbers += [word if word < 0 else first + word for word in words.of_token]
        first += len(words.starts)
    owners = np.array(numbers, int)
    sizes = np.bincount(owners[owners >= 0])
    sums = np.add.reduceat(values[owners >= 0], np.cumsum(sizes) - sizes)
    return sums / sizes[:, None].astype(values.dtype)


def word_counts(texts: Sequence[Words]) -> Int[np.ndarray, " texts"]:
    return np.array([len(words.starts) for words in texts], int)


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """Without the white space at either end."""
    piece = text[start:end].lstrip()
    start = end - len(piece)
    return start, start + len(piece.rstrip())


def is_written_together(first: str, second: str) -> bool:
    """Whether no space stands between these two words, as in Chinese, Japanese and Thai."""
    if not first or not second:
        return False
    return all(unicodedata.name(character, "").startswith(_WRITTEN_TOGETHER) for character in (first[-1], second[0]))


def _continues_word(text: str, word_end: int, start: int) -> bool:
    if start != word_end:
        return start < word_end
    last = text[start - 1]
    if last == _JOINER:
        return True
    return _is_of_spaced_word(text[start]) and _is_of_spaced_word(last)


@lru_cache(4096)
def _is_of_spaced_word(character: str) -> bool:
    is_of_word = character.isalnum() or unicodedata.category(character).startswith("M")
    return is_of_word and not unicodedata.name(character, "").startswith(_OF_NO_SPACED_WORD)


@lru_cache(4096)
def _leans_back(character: str) -> bool:
    """Whether it is drawn as a part of the character before it, as an accent or an emoji's skin tone is."""
    is_mark = unicodedata.category(character).startswith("M")
    return is_mark or character == _JOINER or unicodedata.name(character, "").startswith("EMOJI MODIFIER")
