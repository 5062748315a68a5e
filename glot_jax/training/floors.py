"""Puts a floor under a trained head, and gives the head the share that the held-out rows show it to deserve."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.devices.hosts import from_first_host, json_from_first_host
from glot_jax.features.corpus import Corpus
from glot_jax.heads.floor import Floor
from glot_jax.tasks.base import Outputs, Task
from glot_jax.tasks.output_layers import LinearOutput
from glot_jax.tasks.probes import Probe, Recipe, Sample, folds
from glot_jax.tasks.split import RowNumbers, group_numbers
from glot_jax.training.problem import Examples, Problem
from glot_jax.training.scoring import JUDGED_TOGETHER, Scored, figures_of, is_clearly_better
from glot_jax.training.trainer import Trained, Trainer

SHARES = (0.25, 0.5, 0.75, 1.0)
# A probe holds all of its features at once. Past this many, a gigabyte, it is fitted on a sample of the rows.
_MOST_FEATURES = 250_000_000


class Floored(NamedTuple):
    trained: Trained
    # The held-out loss of its best blend, whether or not that was clearly ahead.
    best_loss: float


class Baseline:
    """A problem's baseline, on the mean of one layer. Heads that read that layer can share it.

    `extra` rows are added to those that a probe is fitted on, and never scored.
    """

    def __init__(self, problem: Problem, extra: tuple[Corpus, Examples] | None = None) -> None:
        self._problem = problem
        self._extra = extra

    def under(
        self, trainer: Trainer, trained: Trained, metric: str | None = None, shares: Sequence[float] = SHARES
    ) -> Floored:
        """The head gets a share only where that clearly beats the baseline, on rows that neither was fitted on."""
        task, examples = self._problem.task, trainer.held_out.examples
        means = self._problem.corpus.mean_vectors(examples.entries)
        outputs = trainer.held_out.outputs(trained.head)
        floor = nnx.clone(self.on_training_rows)
        floor.scale[...] = jnp.float32(from_first_host(np.float32(task.blend_scale(means, outputs))))
        deciding = next(
            name for name in (metric, trainer.training.metric, task.usual_metric) if name in task.epoch_metrics
        )
        # With nothing held out these are the training rows, where a head that has learned them by heart would win.
        shares = shares if len(self._problem.held_out) else ()
        blends = {
            share: _score(task, examples, blend(_with_share(floor, share), means, outputs), deciding)
            for share in (0.0, *shares)
        }
        ahead = [share for share in shares if is_clearly_better(blends[share], blends[0.0], examples.weights)]
        share = json_from_first_host(min(ahead, key=lambda share: blends[share].loss, default=0.0))
        summary = {"head_share": share, "baseline": blends[0.0].figures, "blend": blends[share].figures}
        floored = trained._replace(
            head=trained.head.with_floor(_with_share(floor, share)),
            report=trained.report | {"floor": json_from_first_host(summary)},
        )
        return Floored(floored, json_from_first_host(min((blends[share].loss for share in shares), default=np.inf)))

    def refitted(self, trained: Trained) -> Trained:
        """With the probe fitted on all the rows that may be trained on."""
        assert trained.head.floor is not None
        floor = nnx.clone(self._on_all_rows)
        floor.share[...], floor.scale[...] = trained.head.floor.share[...], trained.head.floor.scale[...]
        return trained._replace(head=trained.head.with_floor(floor))

    def out_of_fold(self, enough: float = np.inf) -> tuple[RowNumbers, Sample]:
        """Rows of `problem.usable`; and in place of their features, the outputs of probes that left them out."""
        sample = self._sample
        outputs = np.zeros((len(sample.targets), self.on_training_rows.baseline.output_width), np.float32)
        is_scored = np.zeros(len(outputs), bool)
        for is_out in folds(sample.targets, self._groups, enough):
            outputs[is_out] = self._fit(~is_out)(sample.features[is_out])
            is_scored |= is_out
        return self._sampled_rows[is_scored], sample._replace(features=outputs).take(is_scored)

    @cached_property
    def on_training_rows(self) -> Floor:
        return self._floor(len(self._problem.train))

    @cached_property
    def _on_all_rows(self) -> Floor:
        return self._floor(len(self._problem.usable))

    def _floor(self, rows: int) -> Floor:
        floor = self._new_floor()
        if self._problem.task.has_probe:
            probe = self._fit(self._sampled_rows < rows)
            kernel, bias, centre = from_first_host((*map(np.float32, probe), self._centre))
            linear: Any = _probe(floor).linear
            linear.kernel[...], linear.bias[...] = jnp.asarray(kernel), jnp.asarray(bias)
            floor.centre[...] = jnp.asarray(centre)
        return floor

    def _fit(self, is_in: np.ndarray) -> Probe:
        sample = self._sample.take(is_in)
        if self._extra is not None:
            sample = Sample(*map(np.concatenate, zip(sample, self._features(*self._extra), strict=True)))
        return self._recipe(sample)

    def _new_floor(self) -> Floor:
        return Floor(self._problem.task, self._problem.corpus.reader.backbone.width)

    @cached_property
    def _recipe(self) -> Recipe:
        """Cross-validated on the held-out rows too, which can only make a head's share harder to earn."""
        return self._problem.task.tune_probe(self._sample, self._groups)

    @cached_property
    def _groups(self) -> RowNumbers:
        return group_numbers(map(tuple, self._problem.usable.texts[self._sampled_rows]))

    @cached_property
    def _sample(self) -> Sample:
        return self._features(self._problem.corpus, self._problem.usable[self._sampled_rows])

    @cached_property
    def _sampled_rows(self) -> RowNumbers:
        targets = self._problem.usable.targets
        most = _MOST_FEATURES // _probe(self._new_floor()).linear.in_features
        drawn = np.random.default_rng(0).permutation(len(targets))[:most]
        is_class = np.issubdtype(targets.dtype, np.integer)
        one_of_each_class = np.unique(targets, return_index=True)[1] if is_class else drawn
        return np.union1d(drawn, one_of_each_class)

    @cached_property
    def _centre(self) -> Float[np.ndarray, " width"]:
        rows = self._sampled_rows[self._sampled_rows < len(self._problem.train)]
        return self._problem.corpus.mean_vectors(self._problem.train[rows].entries).mean(0)

    def _features(self, corpus: Corpus, examples: Examples) -> Sample:
        features = _probe(self._new_floor()).features(corpus.mean_vectors(examples.entries) - self._centre)
        return Sample(np.asarray(features), examples.targets, examples.weights)


def wants_floor(trainer: Trainer, trained: Trained) -> bool:
    """Not under a fixed pooler that had nothing to learn, nor where the user asked to hold no rows out."""
    can_judge = trainer.problem.is_validation_given or trainer.training.held_out > 0
    return trainer.training.floor and can_judge and trained.report["parameters"] > 0


def head_share(report: dict[str, Any]) -> float:
    return report["floor"]["head_share"] if "floor" in report else 1.0


def blend(floor: Floor | None, means: Float[np.ndarray, "texts width"], outputs: Outputs) -> Outputs:
    return outputs if floor is None else np.asarray(_blend(floor, means, outputs))


def _probe(floor: Floor) -> LinearOutput:
    assert isinstance(floor.baseline, LinearOutput)
    return floor.baseline


def _with_share(floor: Floor, share: float) -> Floor:
    changed = nnx.clone(floor)
    changed.share[...] = jnp.float32(share)
    return changed


def _score(task: Task, examples: Examples, blended: Outputs, metric: str) -> Scored:
    # Back into slots, with zeros where an example has fewer texts than the others.
    is_there = examples.texts[:, :: task.inputs_per_output] >= 0
    slots = np.zeros((*is_there.shape, blended.shape[1]), np.float32)
    slots[is_there] = blended
    spans = (slice(first, first + JUDGED_TOGETHER) for first in range(0, len(examples), JUDGED_TOGETHER))
    judged = [_judge(task, slots[span].reshape(-1, slots.shape[2]), examples.targets[span]) for span in spans]
    losses, answers = (np.concatenate(column) for column in zip(*judged, strict=True))
    figures = figures_of(task, examples, losses, answers)
    return Scored(figures[metric], losses, figures)


@jax.jit
def _blend(floor: Floor, means: Array, outputs: Array) -> Array:
    return floor(means, outputs)


@partial(jax.jit, static_argnames="task")
def _judge(task: Task, outputs: Array, targets: Array) -> tuple[Array, Array]:
    return task.losses(outputs, targets), task.answers(outputs, targets)
