"""The baseline that a head has to beat, on the host: a linear probe of mean vectors, or those vectors themselves."""

import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from glot_jax.devices import from_first_host
from glot_jax.graphs.weights import constant
from glot_jax.model import Floor
from glot_jax.runtime.vectors import normalised
from glot_jax.states.dataset import Dataset, Examples, mean_vectors
from glot_jax.states.given import NoBackbone
from glot_jax.tasks.base import PAIR_PARTS, Outputs, Rows, pair_features
from glot_jax.tasks.classification import Classification, Labelling
from glot_jax.tasks.embedding import Embedding
from glot_jax.training.config import Training
from glot_jax.training.linear_probe import LogisticProbes, Probe, RidgeProbes, Sample
from glot_jax.training.splits import RowNumbers, tokenize_parts

Vectors = Float[np.ndarray, "slots width"]

# A probe holds all of its features at once. Past this many, a gigabyte, it is fitted on a sample of the rows.
_MOST_FEATURES = 250_000_000
_NAMES_BY_CHANCE = 0.01


class Baseline:
    """Heads that read the same last layer share one. `vectors` gives what it reads of some examples.

    Attributes:
        label_names: Where labels are words that describe their texts, each is one more row for the probe.
        seconds: What fitting it on the training rows took.
    """

    def __init__(
        self, dataset: Dataset, vectors: Callable[[Examples], Vectors], label_names: Vectors | None = None
    ) -> None:
        began = time.perf_counter()
        self._dataset, self._task, self.vectors = dataset, dataset.task, vectors
        self.label_names = label_names
        self._probe = None if isinstance(self._task, Embedding) else self._fit(len(dataset.train))
        self.parameters = sum(array.size for array in self._probe or ())
        self.seconds = time.perf_counter() - began

    def outputs(self, examples: Examples) -> Outputs:
        """As fitted on the training rows."""
        vectors = self.vectors(examples)
        return vectors if self._probe is None else self._probe(self._features(vectors))

    def out_of_fold(self, every_row: bool = False) -> tuple[Examples, Outputs]:
        """Of a classifier: usable examples, and the outputs of probes that left them out."""
        assert not isinstance(self.probes, RidgeProbes) and self._probe is not None
        folds = list(self.probes.out_of_fold(every_row))
        rows = np.concatenate([self._rows[:0], *(self._rows[is_out[: len(self._rows)]] for is_out, _ in folds)])
        return self._dataset.usable[rows], np.concatenate([self._probe.kernel[:0], *(own for _, own in folds)])

    def fill(self, floor: Floor) -> None:
        """With the probe fitted on all the rows that may be trained on."""
        if self._probe is not None:
            has_more = len(self._dataset.usable) > len(self._dataset.train)
            probe = self._fit(len(self._dataset.usable)) if has_more else self._probe
            linear: Any = floor.baseline.linear  # type: ignore[attr-defined]
            for variable, value in (
                (linear.kernel, probe.kernel),
                (linear.bias, probe.bias),
                (floor.centre, self._centre),
            ):
                variable.set_value(constant(value))

    def _fit(self, rows: int) -> Probe:
        is_in = np.append(self._rows < rows, np.ones(0 if self.label_names is None else len(self.label_names), bool))
        return Probe(*from_first_host(tuple(np.asarray(array, np.float32) for array in self.probes.fit(is_in))))

    @cached_property
    def probes(self) -> LogisticProbes | RidgeProbes:
        """Cross-validated on the held-out rows too, which can only make a head's share harder to earn."""
        sample = self._sample()
        return LogisticProbes(self._task, sample) if isinstance(self._task, Labelling) else RidgeProbes(sample)

    def _sample(self) -> Sample:
        examples = self._dataset.usable[self._rows]
        sample = Sample(self._features(self.vectors(examples)), examples.targets, examples.weights, examples.groups)
        if self.label_names is not None:
            numbers = np.arange(len(self.label_names), dtype=examples.targets.dtype)
            names = self._features(self.label_names), numbers, np.ones(len(numbers)), np.full(len(numbers), -1)
            sample = Sample(*map(np.concatenate, zip(sample, names, strict=True)))
        return sample

    @cached_property
    def _rows(self) -> RowNumbers:
        """Those of the usable ones that a probe is fitted on."""
        targets = self._dataset.usable.targets
        width = self._dataset.corpus.reader.backbone.width * PAIR_PARTS.get(self._task.pairs or "", 1)
        drawn = np.random.default_rng(0).permutation(len(targets))[: _MOST_FEATURES // width]
        one_of_each_class = (
            np.unique(targets, return_index=True)[1] if isinstance(self._task, Classification) else drawn
        )
        return np.union1d(drawn, one_of_each_class)

    @cached_property
    def _centre(self) -> Float[np.ndarray, " width"]:
        train = self._dataset.train
        return from_first_host(self.vectors(train[self._rows[self._rows < len(train)]]).mean(0))

    def _features(self, vectors: Vectors) -> Float[np.ndarray, "examples features"]:
        return pair_features(vectors - self._centre, self._task.pairs)


def has_floor(training: Training, has_validation: bool) -> bool:
    return has_validation or bool(training.held_out) if training.floor is None else training.floor


def helpful_label_names(dataset: Dataset) -> Vectors | None:
    """The mean vector of each label's own name, if those describe the training texts."""
    task, reader = dataset.task, dataset.corpus.reader
    is_of_texts = isinstance(task, Classification) and not task.pairs and not isinstance(reader.backbone, NoBackbone)
    if not is_of_texts or not isinstance((labels := task.classes.tolist())[0], str):  # type: ignore[attr-defined]
        return None
    rows = Rows([re.sub(r"[\W_]+", " ", label).strip() or label for label in labels], labels)
    corpus, (examples,) = tokenize_parts(reader, task, [rows], progress=False)
    corpus.store()

    names = mean_vectors(corpus, examples)
    return names if names_describe(mean_vectors(dataset.corpus, dataset.train), dataset.train.targets, names) else None


def names_describe(texts: Vectors, truth: RowNumbers, names: Vectors) -> bool:
    """Whether labelled texts lie nearer to their own class's name than chance has it."""
    from scipy.stats import binom

    hits, chance = _name_hits(texts, truth, names)
    return bool(binom.sf(hits - 1, len(truth), chance) < _NAMES_BY_CHANCE)


def names_fail(texts: Vectors, truth: RowNumbers, names: Vectors) -> bool:
    """Whether labelled texts show, at 5%, that the names gain less than ten points over chance."""
    from scipy.stats import binom

    hits, chance = _name_hits(texts, truth, names)
    return bool(binom.cdf(hits, len(truth), min(chance + 0.1, 1)) < 0.05)


def _name_hits(texts: Vectors, truth: RowNumbers, names: Vectors) -> tuple[int, float]:
    """How many texts lie nearest to their own class's name, and the share that would by chance."""
    nearest = (normalised(texts - texts.mean(0)) @ normalised(names - names.mean(0)).T).argmax(1)
    chance = np.bincount(nearest, minlength=len(names)) @ np.bincount(truth, minlength=len(names)) / len(truth) ** 2
    return int((nearest == truth).sum()), float(chance)
