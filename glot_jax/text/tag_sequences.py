"""A conditional random field over IOB tags, whose only rule is that I-x follows B-x or I-x.

The columns are O, then B- of each label, then I- of each. The rows are words, with the texts end to end.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    Logits = Float[np.ndarray, "words tags"]
    Counts = Int[np.ndarray, " texts"]
    Numbers = Int[np.ndarray, " numbers"]

# No tag counts as less likely than this, which keeps the sums finite in float64.
_LOWEST_LOG_PROBABILITY = -300.0


def iob_tags(labels: list[str]) -> list[str]:
    return ["O", *(f"B-{label}" for label in labels), *(f"I-{label}" for label in labels)]


def tag_parts(by_tag: Any) -> tuple[Any, Any, Any]:
    """Along the last axis: O's one column, the B- columns and the I- columns."""
    labels = by_tag.shape[-1] // 2
    return by_tag[..., :1], by_tag[..., 1 : 1 + labels], by_tag[..., 1 + labels :]


class TagSequences:
    """All the legal sequences of some texts, each as likely as the product of its tags' probabilities."""

    def __init__(self, log_probabilities: Logits, counts: Counts) -> None:
        self._logs = log_probabilities
        self._counts = counts
        self._probabilities = np.exp(np.maximum(log_probabilities, _LOWEST_LOG_PROBABILITY))
        self._labels = log_probabilities.shape[1] // 2
        firsts = np.cumsum(counts) - counts
        # The first word of every text, then the second of those that have one, and so on.
        self._by_position = [firsts[counts > position] + position for position in range(counts.max(initial=0))]

    def losses(self, tags: Numbers) -> Float[np.ndarray, " texts"]:
        """Minus the log-probability of each text's sequence."""
        by_word = np.log(self._legal_shares()) - self._logs[np.arange(len(tags)), tags]
        owners = np.repeat(np.arange(len(self._counts)), self._counts)
        return np.bincount(owners, by_word, len(self._counts))

    def likeliest(self) -> Numbers:
        """Each word's tag, by Viterbi's algorithm."""
        tags = self._logs.argmax(1)
        if self._is_legal(tags):
            return tags

        best = self._logs.copy()
        _, begins, insides = tag_parts(best)
        insides[first_words(self._counts)] = -np.inf
        for words in self._by_position[1:]:
            best[words, : 1 + self._labels] += best[words - 1].max(1, keepdims=True)
            insides[words] += np.maximum(begins[words - 1], insides[words - 1])

        tags = best.argmax(1)
        for words in reversed(self._by_position[1:]):
            continuing = words[tags[words] > self._labels]
            label = tags[continuing] - 1 - self._labels
            began_there = begins[continuing - 1, label] >= insides[continuing - 1, label]
            tags[continuing - 1] = tags[continuing] - self._labels * began_there
        return tags

    def span_probabilities(self, tags: Numbers, firsts: Numbers, lasts: Numbers) -> Float[np.ndarray, " spans"]:
        """That each of the spans in `tags` has exactly its first word, its last word and its label."""
        ratios = self._probabilities / self._legal_shares()[:, None]
        sums = np.append(0, np.cumsum(np.log(ratios[np.arange(len(tags)), tags])))
        return np.minimum(np.exp(sums[lasts + 1] - sums[firsts]) * self._endings(ratios)[lasts], 1)

    def _is_legal(self, tags: Numbers) -> bool:
        continuing = np.flatnonzero(tags > self._labels)
        steps = tags[continuing] - tags[continuing - 1]
        return not first_words(self._counts)[continuing].any() and bool(np.all((steps == 0) | (steps == self._labels)))

    def _legal_shares(self) -> Float[np.ndarray, " words"]:
        """The forward algorithm. A text's product of these is the sum over its legal sequences."""
        outside, begins, insides = tag_parts(self._probabilities)
        shares = np.ones((len(self._logs), 1))
        # That the word before lies in a span of each label. A text's first word reads its zeros before they change.
        open_spans = np.zeros((len(self._logs) + 1, self._labels))
        for words in self._by_position:
            in_spans = begins[words] + open_spans[words] * insides[words]
            shares[words] = legal = outside[words] + in_spans.sum(1, keepdims=True)
            open_spans[words + 1] = in_spans / legal
        return shares[:, 0]

    def _endings(self, ratios: Logits) -> Float[np.ndarray, " words"]:
        """The backward algorithm: the weight of all that can follow each word, if no span goes on from it."""
        outside, begins, insides = tag_parts(ratios)
        after_ending, after_span = np.ones((len(ratios), 1)), np.ones((len(ratios), self._labels))
        for words in reversed(self._by_position[1:]):
            following = after_span[words]
            ending = outside[words] * after_ending[words] + (begins[words] * following).sum(1, keepdims=True)
            after_ending[words - 1] = ending
            after_span[words - 1] = ending + insides[words] * following
        return after_ending[:, 0]


def first_words(counts: Counts) -> Bool[np.ndarray, " words"]:
    is_first = np.zeros(counts.sum(), bool)
    is_first[(np.cumsum(counts) - counts)[counts > 0]] = True
    return is_first


def runs_of(labels: Numbers, begins: Bool[np.ndarray, " words"]) -> tuple[Numbers, Numbers]:
    """The first and the last word of each span: a run of one label other than −1, which a word that `begins` ends."""
    is_new = begins.copy()
    is_new[1:] |= labels[1:] != labels[:-1]
    firsts = np.flatnonzero(is_new)
    lasts = np.append(firsts, len(labels))[1:] - 1
    is_span = labels[firsts] >= 0
    return firsts[is_span], lasts[is_span]
