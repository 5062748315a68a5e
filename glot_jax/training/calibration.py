"""Makes a run's first head, and sets its untrained variables from a sample of the training texts."""

import math
from functools import cached_property

import numpy as np

from glot_jax.features.batches import Block, sample_blocks
from glot_jax.features.plans import Planner
from glot_jax.features.sources import Source
from glot_jax.features.store import MEANS
from glot_jax.heads.head import build_head
from glot_jax.poolers.base import Pooler
from glot_jax.training.problem import Problem
from glot_jax.training.reading import Reading
from glot_jax.training.runs import Run, Start
from glot_jax.training.settings import Training
from glot_jax.training.stacking import split_head

# A pooler calibrates on about this many tokens, and a standardiser of vectors on at most this many texts.
_SAMPLE_TOKENS, _SAMPLE_TEXTS = 16384, 2048
# The width at which a linear head takes its pooler's learning rate as it is.
_USUAL_WIDTH = 768


class Calibration:
    """The sample is the same for every seed, so that the runs of a sweep share their token graphs."""

    def __init__(self, problem: Problem, training: Training, source: Source, planner: Planner) -> None:
        self._problem = problem
        self._training = training
        order = planner.shuffled([0, 0]).ravel()
        sample = problem.train[order[order >= 0][: _SAMPLE_TEXTS // problem.train.texts.shape[1] or 1]]
        self._entries = sample.texts[sample.texts >= 0]
        self._reading = Reading(source, planner, problem.task, sample)

    def start(self, run: Run) -> Start:
        problem = self._problem
        head = build_head(problem.corpus.reader.backbone, run.pooler, problem.task, run.seed)
        head.pooler.calibrate_batch(self._blocks, self._layer_means)
        usual_rate = run.pooler.learning_rate * problem.task.rate_factor
        if self._training.standardise and not head.pooler_has_weights:
            if self._layer_means is None:  # A pooler of layers has a standardiser and a switch of its own.
                head.standardiser.calibrate(self._reading.vectors(head))
            # Adam moves each weight equally fast, and the fewer they are the further each has to go.
            usual_rate *= math.sqrt(_USUAL_WIDTH / head.pooler.output_width)
        return Start(run, split_head(head), self._training.learning_rate or usual_rate)

    def report(self, pooler: Pooler) -> dict[str, float]:
        """What the pooler says of the sample."""
        return self._reading.pooler_report(pooler)

    @property
    def _blocks(self) -> list[Block]:
        corpus = self._problem.corpus
        enough = 1 + np.searchsorted(np.cumsum(corpus.lengths[self._entries]), _SAMPLE_TOKENS)
        return sample_blocks(corpus, self._entries[:enough])

    @cached_property
    def _layer_means(self) -> np.ndarray | None:
        corpus = self._problem.corpus
        return np.stack(corpus.stored_states(MEANS, self._entries)) if corpus.reader.means else None
