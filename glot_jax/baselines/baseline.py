"""A baseline: one way of fitting a linear probe to a floor's vectors. For a sentence encoder, those vectors alone."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from glot_jax.baselines.linear_probe import Features, Mask, Probe, Sample
from glot_jax.graphs.weights import constant
from glot_jax.hosts import from_first_host
from glot_jax.model import Floor
from glot_jax.rounding import rounded_statistics
from glot_jax.states.dataset import Dataset, Examples
from glot_jax.tasks.base import PAIR_PARTS, Outputs, pair_features

Vectors = Float[np.ndarray, "slots width"]

# A probe holds all of its features at once. Past this many, a gigabyte, it is fitted on a sample of the rows.
_MOST_FEATURES = 250_000_000
# A tagger's has a row for each word, and a column for each tag. More tokens would take it longer than the head.
_MOST_TOKENS = 30_000


class Probes(Protocol):
    def fit(self, is_in: Mask) -> Probe:
        """On these rows of the sample."""


class FloorInputs:
    """What the baselines of one floor share. `vectors` gives what that floor reads of some examples."""

    def __init__(self, dataset: Dataset, vectors: Callable[[Examples], Vectors]) -> None:
        self._task, self.vectors = dataset.task, vectors
        self.examples = dataset.usable[_sampled_rows(dataset)]
        # The text of each vector, where a text has several.
        self._owners = None
        if dataset.task.answers_tokens:
            lengths = dataset.lengths(self.examples)
            self._owners = np.repeat(np.arange(len(lengths)), lengths)

    @cached_property
    def sample(self) -> Sample:
        examples = self.examples
        return Sample(
            features=self._centred(self._own_vectors),
            targets=examples.targets,
            weights=examples.weights,
            groups=examples.groups,
        )

    @cached_property
    def centre(self) -> Float[np.ndarray, " width"]:
        """Near the mean of the training texts' vectors. It is saved, and their exact mean would tell the texts."""
        vectors = self._own_vectors
        if not len(vectors):
            return np.zeros(vectors.shape[1], np.float32)
        mean, _ = rounded_statistics(vectors, self._owners)
        return from_first_host(mean)

    def features(self, examples: Examples) -> Features:
        return self._centred(self.vectors(examples))

    def mask(self, examples: Examples) -> Mask:
        """Which rows of the sample are among these."""
        return np.isin(self.examples.numbers, examples.numbers)

    @cached_property
    def _own_vectors(self) -> Vectors:
        return self.vectors(self.examples)

    def _centred(self, vectors: Vectors) -> Features:
        return pair_features(vectors - self.centre, self._task.pairs)


class Baseline:
    """With no `probes`, the vectors themselves are its outputs.

    Attributes:
        seconds: What its fits have taken.
    """

    def __init__(self, name: str, inputs: FloorInputs, probes: Probes | None, seconds: float = 0.0) -> None:
        self.name, self.inputs, self.probes, self.seconds = name, inputs, probes, seconds
        self._fits: dict[bytes, Probe] = {}

    def outputs(self, train: Examples, examples: Examples) -> Outputs:
        """For `examples`, as fitted on `train`."""
        if self.probes is None:
            return self.inputs.vectors(examples)
        return self._probe(train)(self.inputs.features(examples))

    def fill(self, floor: Floor) -> None:
        """With the probe of all the rows that may be trained on."""
        if self.probes is None:
            return
        probe = self._probe(self.inputs.examples)
        floor.baseline.assign(probe.kernel, probe.bias)
        floor.centre.set_value(constant(self.inputs.centre))

    @property
    def parameters(self) -> int:
        """0 until it has been fitted."""
        return max((probe.kernel.size + probe.bias.size for probe in self._fits.values()), default=0)

    def _probe(self, train: Examples) -> Probe:
        assert self.probes is not None
        is_in = self.inputs.mask(train)
        key = is_in.tobytes()
        if key not in self._fits:
            began = time.perf_counter()
            arrays = tuple(np.asarray(array, np.float32) for array in self.probes.fit(is_in))
            self._fits[key] = Probe(*from_first_host(arrays))
            self.seconds += time.perf_counter() - began
        return self._fits[key]


def _sampled_rows(dataset: Dataset) -> Int[np.ndarray, " rows"]:
    """Those of the usable ones that a probe is fitted on."""
    task, targets = dataset.task, dataset.usable.targets
    width = dataset.corpus.reader.backbone.width * PAIR_PARTS.get(task.pairs or "", 1)
    drawn = np.random.default_rng(0).permutation(len(targets))[: _MOST_FEATURES // width]
    if task.answers_tokens:
        drawn = drawn[: 1 + np.searchsorted(np.cumsum(dataset.lengths(dataset.usable)[drawn]), _MOST_TOKENS)]
    if not task.has_one_label:
        return np.sort(drawn)
    _, one_of_each_class = np.unique(targets, return_index=True)
    return np.union1d(drawn, one_of_each_class)
