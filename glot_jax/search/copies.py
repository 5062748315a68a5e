"""Which texts are copies or near-copies of each other. Case, spacing and punctuation do not count.

Two texts are near-copies if their sets of five-character runs have a cosine of at least 0.7. Runs that more than a
tenth of the texts share, as in a template, count for less. Emoji, symbols and a number's minus sign do count, and texts
that differ in those need a cosine of 0.9.
"""

import unicodedata
import zlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import regex
from jaxtyping import Bool, Float, Int

from glot_jax.states.given import ItemStates
from glot_jax.tasks.base import Task
from glot_jax.text.inputs import Text, texts_of

Numbers = Int[np.ndarray, " texts"]

# Symbols and emoji, the # of C#, a number's minus, and a smiley.
_SIGN = regex.compile(r"\p{S}|(?<=\p{L})#|(?<!\w)-(?=\d)|[:;]-?[()]")
# Here \w takes in vowel signs and other marks, unlike that of `re`.
_WORD_OR_SIGN = regex.compile(rf"\w+|{_SIGN.pattern}")

_CHARACTERS_READ, _RUN, _WORDS_A_PHRASE = 2000, 5, 11
# Two texts are near-copies where the cosine of their sets of character runs reaches this. One sign can turn a short
# text's meaning, so texts with different signs must be closer.
_NEAR, _NEAR_WITH_OTHER_SIGNS = 0.7, 0.9
# A run that more than this share of the texts hold is a template's, and counts for less the more do.
_TEMPLATE_SHARE, _FEWEST_TEXTS_OF_A_TEMPLATE = 0.1, 8
# A text is compared with those that share one of this many of its rarest runs.
_RAREST = 12
# Past this many, a row is only compared with those of its own group, which misses a few.
_MOST_PAIRS_TO_COMPARE = 50_000_000
_PAIRS_AT_ONCE, _TEXTS_AT_ONCE = 20_000, 256


def row_groups(task: Task, inputs: Sequence[Text]) -> Numbers:
    """A number for each row, which it shares with its near-copies and with theirs."""
    return copy_groups(_row_texts(type(task), inputs))


def has_copy_among(kind: type[Task], inputs: Sequence[Text], others: Sequence[Text]) -> Bool[np.ndarray, " inputs"]:
    """Whether each row is itself a near-copy of one of the others, and not only linked to it through further rows."""
    rows = [*inputs, *others]
    is_copy = _is_near_a_later_text(_row_texts(kind, rows), len(inputs))
    # Other questions about one long passage are no copies.
    if is_copy.any() and len(kind.telling_texts(inputs[0])) > 1:
        shorter = [min(map(_as_text, texts_of(row)), key=len) for row in rows]
        is_copy &= _is_near_a_later_text(shorter, len(inputs))
    return is_copy


def _is_near_a_later_text(texts: list[str], count: int) -> Bool[np.ndarray, " count"]:
    """For each of the first `count`."""
    runs = _CharacterRuns(texts)
    own, theirs = np.split(runs.distinct_of_text, [count])
    groups = np.zeros(runs.distinct_of_text.max(initial=-1) + 1, int)
    if len(own) * len(theirs) > _MOST_PAIRS_TO_COMPARE:
        groups = runs.groups()
    is_copy = np.isin(np.arange(len(groups)), theirs)
    suspects, theirs = np.setdiff1d(own, theirs), np.unique(theirs)
    for group in np.intersect1d(groups[suspects], groups[theirs]):
        members = suspects[groups[suspects] == group]
        is_copy[members] = runs.is_near_any(members, theirs[groups[theirs] == group])
    return is_copy[own]


def copy_groups(texts: Sequence[str]) -> Numbers:
    if not texts:
        return np.zeros(0, int)
    runs = _CharacterRuns(texts)
    return runs.groups()[runs.distinct_of_text]


def equal_groups(inputs: Sequence[Text]) -> Numbers:
    """A number for each row, which it shares with the rows that have the same words in the same order."""
    return _numbered(tuple(plain_words(_as_text(text)) for text in texts_of(row)) for row in inputs)


def plain_words(text: str) -> str:
    """Its words and signs."""
    folded = unicodedata.normalize("NFC", text).casefold()
    return " ".join(_WORD_OR_SIGN.findall(folded)) or text.strip()


def _row_texts(kind: type[Task], inputs: Sequence[Text]) -> list[str]:
    """A pair is a copy of its reverse."""
    return [" ".join(sorted(map(_as_text, kind.telling_texts(row)))) for row in inputs]


def _as_text(item: Any) -> str:
    """The user's own states are alike only where they are equal."""
    return item.digest.hex() if isinstance(item, ItemStates) else item


class _CharacterRuns:
    """Each distinct text as a unit vector, of the runs of characters that it holds."""

    def __init__(self, texts: Sequence[str]) -> None:
        from sklearn.feature_extraction.text import HashingVectorizer
        from sklearn.preprocessing import normalize

        words = list(map(plain_words, texts))
        self.distinct_of_text = _numbered(words)
        _, firsts = np.unique(self.distinct_of_text, return_index=True)
        self._signs = _numbered(frozenset(_SIGN.findall(texts[first])) for first in firsts)

        hashing = HashingVectorizer(analyzer="char", ngram_range=(_RUN, _RUN), n_features=2**22, binary=True, norm=None)
        runs = hashing.transform(f" {_excerpt(words[first])} ".ljust(_RUN) for first in firsts)
        self._holders = np.bincount(runs.indices)[runs.indices]
        common = max(_TEMPLATE_SHARE * len(firsts), _FEWEST_TEXTS_OF_A_TEMPLATE)
        runs.data = np.minimum(common / self._holders, 1) ** 2
        self._runs = normalize(runs)

    def groups(self) -> Int[np.ndarray, " distinct"]:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        pairs, runs = self._likely_pairs(), self._runs
        parts = np.array_split(pairs, 1 + pairs.shape[1] // _PAIRS_AT_ONCE, axis=1)
        cosines = np.concatenate([np.ravel(runs[first].multiply(runs[second]).sum(1)) for first, second in parts])
        first, second = pairs[:, cosines >= self._least_cosine(*pairs)]
        links = coo_array((np.ones(len(first)), (first, second)), shape=(runs.shape[0],) * 2)
        return connected_components(links, directed=False)[1]

    def is_near_any(self, texts: Numbers, others: Numbers) -> Bool[np.ndarray, " texts"]:
        # Without the columns that the others lack, a product does not take time for each of the 2²² columns.
        theirs = self._runs[others]
        columns, places = np.unique(theirs.indices, return_inverse=True)
        if not len(columns):  # A text of one or two characters has no run.
            return np.zeros(len(texts), bool)
        theirs = type(theirs)((theirs.data, places, theirs.indptr), shape=(len(others), len(columns)))
        found = []
        for part in np.array_split(texts, 1 + len(texts) // _TEXTS_AT_ONCE):
            own = self._runs[part]
            places = np.searchsorted(columns, own.indices).clip(max=len(columns) - 1)
            shared = own.data * (columns[places] == own.indices)
            own = type(own)((shared, places, own.indptr), shape=(len(part), len(columns)))
            found.append(((own @ theirs.T).toarray() >= self._least_cosine(part[:, None], others[None])).any(1))
        return np.concatenate(found)

    def _least_cosine(self, first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, "*pairs"]:
        return np.where(self._signs[first] == self._signs[second], _NEAR, _NEAR_WITH_OTHER_SIGNS)

    def _likely_pairs(self) -> Int[np.ndarray, "2 pairs"]:
        """Each text nominates its rarest shared runs, and meets the text that nominated the same one before it."""
        runs, holders = self._runs, self._holders
        is_shared = holders > 1
        owners = np.repeat(np.arange(runs.shape[0]), np.diff(runs.indptr))[is_shared]
        order = np.lexsort((runs.indices[is_shared], holders[is_shared], owners))
        owners, features = owners[order], runs.indices[is_shared][order]
        is_rare = np.arange(len(owners)) - np.searchsorted(owners, owners) < _RAREST
        order = np.argsort(features[is_rare], kind="stable")
        owners, features = owners[is_rare][order], features[is_rare][order]
        return np.unique(np.stack([owners[:-1], owners[1:]])[:, features[:-1] == features[1:]], axis=1)


def _numbered(keys: Iterable[Hashable]) -> Numbers:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def _excerpt(text: str) -> str:
    """Phrases from all over a long text. Their own hashes choose them, so a near-copy gives much the same ones."""
    if len(text) <= _CHARACTERS_READ:
        return text
    phrases: list[list[str]] = [[]]
    for word in text.split():
        phrases[-1].append(word)
        if _hash(word) % _WORDS_A_PHRASE == 0:
            phrases.append([])
    return " ".join(sorted(dict.fromkeys(map(" ".join, phrases)), key=_hash))[:_CHARACTERS_READ]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
