"""The words that tell a group of texts from others, in any script and with no list of stop words."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import regex

from glot_jax.suggest.excess import excess
from glot_jax.text.inputs import Text, texts_of

# These scripts put no spaces between words, so every short run of their characters counts as one.
_UNSPACED = r"[\w&&[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_SPACED = rf"[\w--{_UNSPACED}]"
_UNSPACED_RUN = regex.compile(rf"{_UNSPACED}+", regex.V1)
_WORD = regex.compile(rf"{_SPACED}+(?:['’]{_SPACED}+)*", regex.V1)
_CHARACTER = regex.compile(r"\X")
_RUN_LENGTHS = (2, 3, 4, 5)

_WORDS = 5
_MOST_OF_A_GROUP, _MOST_OTHERS, _CHARACTERS_READ = 200, 2000, 1000


class TellingWords:
    """Ranks a group's words by how many more of its texts hold them than do the `others`."""

    def __init__(self, others: Sequence[Text]) -> None:
        sample = _sample(others, _MOST_OTHERS)
        self._others = len(sample)
        self._holders = _count_holders(sample)

    def of(self, group: Sequence[Text]) -> list[str]:
        sample = _sample(group, _MOST_OF_A_GROUP)
        holders = _count_holders(sample)
        # Of two words that tell as much, the longer comes first.
        words = sorted(holders, key=lambda word: (-len(word), word))
        inside = np.array([holders[word] for word in words])
        outside = np.array([self._holders[word] for word in words])
        scores = excess(inside, len(sample), inside + outside, len(sample) + self._others)
        is_telling = (scores > 0) & (inside >= min(2, len(sample)))

        chosen: list[str] = []
        for place in np.argsort(-scores, kind="stable"):
            if len(chosen) == _WORDS:
                break
            if is_telling[place] and not any(_overlap(words[place], word) for word in chosen):
                chosen.append(words[place])
        return chosen


def _sample(rows: Sequence[Text], most: int) -> list[Text]:
    return [rows[row] for row in np.random.default_rng(0).permutation(len(rows))[:most]]


def _count_holders(rows: Sequence[Text]) -> Counter[str]:
    holders: Counter[str] = Counter()
    for row in rows:
        holders.update({word for text in texts_of(row) for word in _words(text)})
    return holders


def _words(text: str) -> Iterator[str]:
    text = unicodedata.normalize("NFC", text[:_CHARACTERS_READ]).lower()
    yield from _WORD.findall(text)
    for run in _UNSPACED_RUN.findall(text):
        characters = _CHARACTER.findall(run)
        for length in _RUN_LENGTHS:
            yield from _runs(characters, length)


def _runs(characters: list[str], length: int) -> list[str]:
    return ["".join(characters[first : first + length]) for first in range(len(characters) - length + 1)]


def _overlap(word: str, other: str) -> bool:
    """Whether they are pieces of one phrase, in a script without spaces."""
    if not _UNSPACED_RUN.match(word):
        return False
    return any(pair in other for pair in _runs(_CHARACTER.findall(word), 2))
