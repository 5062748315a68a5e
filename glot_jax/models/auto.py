"""`pooler="auto"`: a short trial of a few heads, a whole run of the leader, and a refit on all the rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import binomtest

from glot_jax.adapting.design import Design
from glot_jax.features.corpus import Corpus
from glot_jax.models.fitting import Job, as_fitted, fit_design, refit
from glot_jax.models.saving import Fitted
from glot_jax.poolers import AdaPoolConfig, CayleyConfig, FusionConfig
from glot_jax.tasks.embedding import normalised
from glot_jax.training.floors import SHARES, Baseline, Floored, head_share
from glot_jax.training.post_hoc import with_calibration
from glot_jax.training.problem import Examples, Problem, tokenize_parts
from glot_jax.training.trainer import Trainer

AUTO = "auto"

# One of tokens, one of layers, and one of both, which reads all that the others do.
_CANDIDATES = (AdaPoolConfig(), CayleyConfig(), FusionConfig())
_TRIAL_STEPS = 100
# Fewer cannot show that any head beats the baseline.
_FEWEST_HELD_OUT_ROWS = 16
_NAMES_BY_CHANCE = 0.01


def fit_auto(job: Job, plain: Design) -> Fitted:
    """`plain` pools by the mean."""
    candidates = [replace(plain, pooler=pooler) for pooler in _CANDIDATES]
    if plain.adapt is not None:  # Each trial would cost a fine-tuning, after which the pooler matters little.
        fitted = fit_design(job, plain)
        return _with_choice(fitted, {}, label_names=False)
    problem = job.problem(candidates[-1])
    may_compare = len(problem.held_out) >= _FEWEST_HELD_OUT_ROWS
    problem = problem if may_compare else _read_for(job, problem, plain)
    problem.corpus.store()
    names = _helpful_label_names(problem)
    baseline = Baseline(problem, names)

    def run(design: Design, epochs: int | None, shares: Sequence[float] = SHARES) -> tuple[Trainer, Floored]:
        trainer = Trainer(_read_for(job, problem, design), replace(job.training, max_epochs=epochs), job.progress)
        return trainer, baseline.under(trainer, job.best_candidate(trainer, design), shares=shares)

    trials: dict[Design, float] = {}
    if may_compare:
        trials = {design: run(design, _trial_epochs(job, problem))[1].best_loss for design in candidates}
        trainer, (trained, _) = run(min(trials, key=trials.__getitem__), job.training.max_epochs)
    if not may_compare or not head_share(trained.report):
        # The baseline alone, under the cheapest of heads.
        trainer, (trained, _) = run(plain, epochs=1, shares=())
    trained = with_calibration(trainer, trained, baseline)
    trained = baseline.refitted(refit(trainer, trained, job.checkpoints, job.progress))
    losses = {design.pooler.name: loss for design, loss in trials.items()}
    return _with_choice(as_fitted(trainer, trained, job.training), losses, label_names=names is not None)


def _read_for(job: Job, problem: Problem, design: Design) -> Problem:
    return replace(problem, corpus=problem.corpus.read_by(design.training_reader(job.backbone, job.max_length)))


def _trial_epochs(job: Job, problem: Problem) -> int:
    epochs = math.ceil(_TRIAL_STEPS * job.training.batch_size / len(problem.train))
    return min(epochs, job.training.max_epochs or epochs)


def _helpful_label_names(problem: Problem) -> tuple[Corpus, Examples] | None:
    """The labels' own names as one more row each, where the training texts lie nearer to theirs than chance has it."""
    rows = problem.task.label_names()
    if rows is None:
        return None
    corpus, (examples,) = tokenize_parts(problem.corpus.reader, problem.task, [rows], progress=False)
    corpus.store()
    texts, names = problem.corpus.mean_vectors(problem.train.entries), corpus.mean_vectors(examples.entries)
    nearest = (normalised(texts - texts.mean(0)) @ normalised(names - names.mean(0)).T).argmax(1)
    labels = problem.train.targets
    chance = np.bincount(nearest, minlength=len(names)) @ np.bincount(labels, minlength=len(names)) / len(labels) ** 2
    test = binomtest(int((nearest == labels).sum()), len(labels), chance, alternative="greater")
    return (corpus, examples) if test.pvalue < _NAMES_BY_CHANCE else None


def _with_choice(fitted: Fitted, trial_losses: dict[str, float], *, label_names: bool) -> Fitted:
    pipeline = fitted.pipeline
    chosen = pipeline.design.pooler.name if head_share(fitted.report) else pipeline.task.baseline_name
    choice: dict[str, Any] = {"chosen": chosen, "trial_losses": trial_losses, "label_names": label_names}
    return replace(fitted, report=fitted.report | {"auto": choice})
