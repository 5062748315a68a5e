"""The baseline under a tagger: logistic regression from each word's mean state to its tag."""

from collections.abc import Sequence

import numpy as np

from glot_jax.baselines.linear_probe import LogisticProbes, Mask, Probe, Sample
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.spans import Spans, tags_of, words_of
from glot_jax.text.words import word_counts, word_means


class WordProbes:
    """Its sample has a row of features for each token. A probe is linear, so it can answer for tokens too."""

    def __init__(self, task: Spans, sample: Sample, folds: Sequence[Mask]) -> None:
        words = words_of(sample.targets)
        self._text_of_word = owners = np.repeat(np.arange(len(words)), word_counts(words))
        by_word = Sample(
            features=word_means(sample.features, words),
            targets=tags_of(sample.targets),
            weights=sample.weights[owners],
            groups=sample.groups[owners],
        )
        self._probes = LogisticProbes(Classification(classes=task.tags), by_word, [fold[owners] for fold in folds])

    def fit(self, is_in: Mask) -> Probe:
        return self._probes.fit(is_in[self._text_of_word])
