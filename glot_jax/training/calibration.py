"""Makes a run's first head, and sets its untrained variables from a sample of the training texts."""

import math
from functools import cached_property

import jax
import numpy as np

from glot_jax.features.batches import Block, sample_blocks
from glot_jax.features.plans import Planner
from glot_jax.features.sources import Source
from glot_jax.features.store import MEANS
from glot_jax.heads.head import Head
from glot_jax.training.optimizers import Adapting
from glot_jax.training.problem import Problem
from glot_jax.training.reading import Reading
from glot_jax.training.runs import Run, Start
from glot_jax.training.settings import Training
from glot_jax.training.stacking import split_head

# A pooler calibrates on about this many tokens, and a standardiser of vectors on at most this many texts.
_SAMPLE_TOKENS, _SAMPLE_TEXTS = 16384, 2048
# Through an adapter, each text of the sample costs a pass of the blocks.
_SAMPLE_TEXTS_TO_COMPUTE = 256
# The width at which a linear head takes its pooler's learning rate as it is.
_USUAL_WIDTH = 768


class Calibration:
    """The sample is the same for every seed, so that the runs of a sweep share their token graphs."""

    def __init__(self, problem: Problem, training: Training, source: Source, planner: Planner, adapts: bool) -> None:
        self._problem = problem
        self._training = training
        self._steps_per_epoch = planner.steps_per_epoch
        order = planner.shuffled([0, 0]).ravel()
        texts = _SAMPLE_TEXTS_TO_COMPUTE if adapts else _SAMPLE_TEXTS
        sample = problem.train[order[order >= 0][: texts // problem.train.texts.shape[1] or 1]]
        self._entries = sample.entries
        self._reading = Reading(source, planner, problem.task, sample)

    def start(self, run: Run) -> Start:
        problem, pooler, adapt = self._problem, run.design.pooler, run.design.adapt
        backbone = problem.corpus.reader.backbone
        head = run.design.build(backbone, problem.task, run.seed)
        if adapt is None:
            head.pooler.calibrate_batch(self._blocks, self._layer_means)
        elif jax.tree.leaves(head.pooler):
            self._calibrate_through_adapter(head)
        head_rate = pooler.learning_rate * problem.task.rate_factor
        if self._training.standardise and not head.pooler_has_weights:
            if not pooler.reads_layer_means:  # A pooler of layers has a standardiser and a switch of its own.
                head.standardiser.calibrate(self._reading.vectors(head))
            # Adam moves each weight equally fast, and the fewer they are the further each has to go.
            head_rate *= math.sqrt(_USUAL_WIDTH / head.pooler.output_width)
        if adapt is None:
            return Start(run, split_head(head), self._training.learning_rate or head_rate)
        rate = self._training.learning_rate or adapt.learning_rate(backbone.width)
        steps = self._steps_per_epoch * (self._training.max_epochs or 1)
        return Start(run, split_head(head), rate, Adapting(steps, head_rate / (rate * run.rate_factor)))

    def report(self, head: Head) -> dict[str, float]:
        """What its pooler says of the sample."""
        return self._reading.pooler_report(head)

    def _calibrate_through_adapter(self, head: Head) -> None:
        batches = self._reading.batches(head)
        means = [batch.layer_means for batch in batches if batch.layer_means is not None]
        blocks = [block for batch in batches for block in batch.blocks]
        head.pooler.calibrate_batch(blocks, np.concatenate(means) if means else None)

    @property
    def _blocks(self) -> list[Block]:
        corpus = self._problem.corpus
        enough = 1 + np.searchsorted(np.cumsum(corpus.lengths[self._entries]), _SAMPLE_TOKENS)
        return sample_blocks(corpus, self._entries[:enough])

    @cached_property
    def _layer_means(self) -> np.ndarray | None:
        corpus = self._problem.corpus
        return np.stack(corpus.stored_states(MEANS, self._entries)) if corpus.reader.means else None
