"""From checked rows to a fitted model: train the candidates, keep the best, and put the floor under it."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from glot_jax.adapting.design import Design
from glot_jax.errors import GlotWarning
from glot_jax.features.backbone import Backbone
from glot_jax.models.familiarity import Familiar
from glot_jax.models.pipeline import Pipeline, warn_of_capped_tokens
from glot_jax.models.saving import Fitted
from glot_jax.tasks.base import Rows, Task
from glot_jax.training.floors import Baseline, head_share, wants_floor
from glot_jax.training.post_hoc import with_calibration
from glot_jax.training.problem import Problem
from glot_jax.training.runs import Run
from glot_jax.training.settings import Training
from glot_jax.training.trainer import Callback, Trained, Trainer

# A kept epoch whose loss is this many times that of guessing has diverged.
_DIVERGED = 10


class Job(NamedTuple):
    """All that `fit` was given, but for the design."""

    backbone: Backbone
    max_length: int | None
    task: Task
    rows: Rows
    validation: Rows | None
    training: Training
    seed: int
    progress: bool | None
    checkpoints: Path | None
    callback: Callback | None
    weights: Float[np.ndarray, " rows"] | None = None

    def problem(self, design: Design) -> Problem:
        reader = design.training_reader(self.backbone, self.max_length)
        share = self.training.held_out
        problem = Problem.from_rows(
            reader, self.task, self.rows, self.validation, share, self.seed, self.progress, self.weights
        )
        problem.corpus.warn_of_cut_texts()
        return problem

    def best_candidate(self, trainer: Trainer, design: Design) -> Trained:
        """Of a design's candidates, such as one for each layer."""
        runs = [Run(candidate, self.seed) for candidate in design.candidates(self.backbone)]
        return trainer.best_of(trainer.fit(runs, self.checkpoints, self.callback))


def fit_design(job: Job, design: Design) -> Fitted:
    problem = job.problem(design)
    problem.corpus.store()
    trainer = Trainer(problem, job.training, job.progress, design.adapt)
    trained = job.best_candidate(trainer, design)
    # The untrained mean is no floor for an encoder whose maker pools in another way.
    if wants_floor(trainer, trained) and (job.task.has_probe or not design.follows_recipe):
        baseline = Baseline(problem)
        trained = baseline.refitted(with_calibration(trainer, baseline.under(trainer, trained).trained, baseline))
    else:
        trained = with_calibration(trainer, trained, None)
    return as_fitted(trainer, trained, job.training)


def refit(trainer: Trainer, trained: Trained, checkpoints: Path | None, progress: bool | None) -> Trained:
    """The same run on the held-out rows as well, for as many epochs. Its history and its floor stay the first run's."""
    problem = trainer.problem
    report = trained.report | {"train_rows": len(problem.usable)}
    if len(problem.usable) == len(problem.train) or not head_share(report):
        return trained._replace(report=report)
    # The held-out rows are now trained on, so their loss falls to the end, and the last epoch is the one kept.
    training = replace(trainer.training, max_epochs=trained.report["best_epoch"], patience=None, metric="loss")
    again = Trainer(replace(problem, train=problem.usable), training, progress, trained.run.design.adapt)
    (result,) = again.fit([trained.run], checkpoints)
    return trained._replace(head=result.head.with_floor(trained.head.floor), report=report)


def as_fitted(trainer: Trainer, trained: Trained, training: Training) -> Fitted:
    report = trained.report | {"pooler": trainer.calibration.report(trained.head)}
    warn_of_capped_tokens(report["pooler"])
    _warn_of_divergence(trained, trainer.problem.task)
    fed, design = trainer.problem.corpus.reader, trained.run.design
    calibration = report.get("calibration", {})
    task = trainer.problem.task.calibrated(calibration)
    head = trained.head.with_temperature(calibration.get("temperature", 1))
    pipeline = Pipeline(design.reader(fed.backbone, fed.max_length), design, task, head)
    familiar = Familiar.of(trainer, head) if task.has_probe else None
    return Fitted(pipeline, training, trained.run.seed, report, trained.history, familiar=familiar)


def _warn_of_divergence(trained: Trained, task: Task) -> None:
    loss = max(trained.best_epoch["loss"], trained.best_epoch["train_loss"])
    if loss > _DIVERGED * task.guessing_loss:
        message = (
            f"training ended at a loss of {loss:.3g}, where guessing has {task.guessing_loss:.3g}; "
            f"the learning rate of {trained.report['learning_rate']:.3g} is probably too high"
        )
        warnings.warn(message, GlotWarning, stacklevel=1)
