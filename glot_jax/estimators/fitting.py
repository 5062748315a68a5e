"""From checked rows to a fitted model: what the user gave decides which candidates the one search gets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.data.labels import Label
from glot_jax.data.texts import Text
from glot_jax.errors import GlotError
from glot_jax.estimators.arguments import Weights
from glot_jax.estimators.familiarity import Familiar
from glot_jax.estimators.names import (
    Descriptions,
    check_names_can_serve,
    check_names_differ,
    names_as_rows,
    recipe_floor,
)
from glot_jax.estimators.pile import fingerprint, sample_of_pile
from glot_jax.estimators.predict import Pipeline
from glot_jax.estimators.report import auto_report, labels_report, report_of, warn_of_seldom_found
from glot_jax.estimators.saving import Fitted
from glot_jax.estimators.scripts import check_readable
from glot_jax.model import ModelConfig
from glot_jax.poolers import AdaPoolConfig, CayleyConfig, FusionConfig
from glot_jax.search.driver import Budget, Search, Standing
from glot_jax.search.finalize import Final, finalize
from glot_jax.search.floors import Hints, has_floor
from glot_jax.search.overlap import rows_apart
from glot_jax.search.splits import split_dataset
from glot_jax.search.trials import Trial
from glot_jax.states.dataset import Dataset
from glot_jax.tasks.base import Rows, Task
from glot_jax.tasks.classification import Classification, warn_left_out
from glot_jax.training.config import Training
from glot_jax.training.loop import Callback

AUTO = "auto"
# One of tokens, one of layers, and one of both, which reads all that the others do.
_AUTO_POOLERS = (AdaPoolConfig(), CayleyConfig(), FusionConfig())
_TRIAL_STEPS = 100
# With fewer, a classifier's head has no chance against its floor, and a round of labelling should be quick.
_ROWS_FOR_A_HEAD, _ROWS_A_CLASS_FOR_A_HEAD = 64, 8


@dataclass(frozen=True, kw_only=True)
class Job:
    backbone: Backbone
    # For "auto", its pooler is `mean`.
    config: ModelConfig
    # As the user gave it.
    pooler: Any
    task: Task
    rows: Rows
    weights: Weights
    validation: Rows | None
    # A classifier's `classes`, and its rows that have no label.
    descriptions: Descriptions | None
    unlabelled: Sequence[Text]
    training: Training
    seed: int

    @property
    def classes(self) -> list[Label]:
        return self.task.classes.tolist() if isinstance(self.task, Classification) else []

    @property
    def lacking(self) -> list[Label]:
        """The classes that have no labelled row."""
        return sorted(set(self.classes).difference(self.rows.targets)) if self.classes else []

    @property
    def has_floor(self) -> bool:
        if self.config.adapt is not None:
            return False
        if self.pooler == AUTO or self.lacking:
            return self.training.floor is not False
        return has_floor(self.training, self.validation is not None)

    @property
    def takes_hints(self) -> bool:
        """Whether names and unlabelled rows can take part."""
        return bool(self.classes) and self.task.pairs is None and self.has_floor


def fit(given: Job, checkpoints: Path | None, callback: Callback | None, progress: bool | None) -> Fitted:
    _check_lacking_classes(given)
    check_readable(given.backbone, [*given.rows.inputs, *given.unlabelled])
    if given.validation is not None:
        check_readable(given.backbone, given.validation.inputs)
    job = _without_validation_rows(given)
    dataset, hints = _dataset_and_hints(job, progress)
    training = replace(job.training, floor=job.has_floor)
    search = Search(dataset, training, hints=hints, checkpoints=checkpoints, callback=callback, progress=progress)

    winner, standings = _find_winner(search, job)
    final = finalize(search, winner, refit=job.pooler == AUTO and job.config.adapt is None)
    fitted = as_fitted(search, final, job.training)

    report = fitted.report
    report["shared_rows"] = len(given.weights) + len(given.unlabelled) - len(job.weights) - len(job.unlabelled)
    if job.pooler == AUTO:
        report[AUTO] = auto_report(final, standings)
    if job.takes_hints and (job.descriptions or job.unlabelled):
        different = set(map(fingerprint, job.unlabelled)) - set(map(fingerprint, job.rows.inputs))
        report["labels"] = labels_report(search, final, unlabelled_rows=len(different))
    warn_of_seldom_found(report)
    return fitted


def as_fitted(search: Search, final: Final, training: Training) -> Fitted:
    trained = final.trial.trained
    return Fitted(
        pipeline=Pipeline(search.dataset.corpus.reader.backbone, trained.candidate.config, final.task, final.model),
        training=training,
        random_state=trained.candidate.seed,
        report=report_of(search, final),
        history=trained.history,
        familiar=None if final.vectors is None else Familiar.of_vectors(final.vectors),
    )


def _check_lacking_classes(job: Job) -> None:
    lacking = job.lacking
    check_names_can_serve(job.descriptions or {}, lacking, job.backbone, job.task.pairs is not None)
    if lacking and not job.has_floor:
        raise GlotError(
            f"no row is labelled {lacking[0]!r:.60}, and only the floor learns from a name; "
            f"unset {'adapt' if job.config.adapt else 'floor'}, or label some rows of every class"
        )


def _without_validation_rows(job: Job) -> Job:
    if job.validation is None or job.training.keep_shared_rows:
        return job
    rows = job.rows
    if job.unlabelled:
        rows = Rows([*rows.inputs, *job.unlabelled], [*rows.targets, *[None] * len(job.unlabelled)])
    kept = rows_apart(type(job.task), rows, job.validation.inputs, ("training", "validation"))
    labelled, unlabelled = np.split(kept, [np.searchsorted(kept, len(job.weights))])
    return replace(
        job, rows=rows.take(labelled), weights=job.weights[labelled], unlabelled=rows.take(unlabelled).inputs
    )


def _dataset_and_hints(job: Job, progress: bool | None) -> tuple[Dataset, Hints]:
    names = names_as_rows(job.classes, job.descriptions or {}, job.backbone) if job.takes_hints else None
    dataset, (name_examples,) = split_dataset(
        job.config.reader(job.backbone),
        job.task,
        job.rows,
        job.weights,
        job.validation,
        job.training,
        job.seed,
        further=[names],
        adapts=job.config.adapt is not None,
        progress=progress,
    )
    if not job.takes_hints:
        warn_left_out(len(job.unlabelled), len(job.unlabelled) + len(job.weights), "training")
        return dataset, Hints()

    pile = []
    if job.unlabelled:
        pile = [job.unlabelled[row] for row in sample_of_pile(job.unlabelled, set(map(fingerprint, job.rows.inputs)))]
    if names is None:
        return dataset, Hints(unlabelled=pile)
    check_names_differ(name_examples, job.classes, job.lacking, job.backbone)
    return dataset, Hints(name_examples, pile)


def _find_winner(search: Search, job: Job) -> tuple[Trial, list[Standing]]:
    """It also gives the heads that were trained."""
    config, seed = job.config, job.seed
    heads, budget = {config.pooler.name: config}, Budget(seed)
    # With `adapt`, each trial would cost a fine-tuning, after which the pooler matters little.
    if job.pooler == AUTO and config.adapt is None:
        heads = {pooler.name: replace(config, pooler=pooler) for pooler in _AUTO_POOLERS}
        budget = Budget(seed, trial_steps=_TRIAL_STEPS)

    finalists = []
    by_recipe = recipe_floor(config, job.backbone) if job.descriptions and job.takes_hints else None
    if by_recipe is not None:
        search.store([by_recipe, *heads.values()] if _trains_a_head(search, job) else [by_recipe, config])
        finalists.append(search.untrained(by_recipe.pooler.name, by_recipe, seed))
        if job.lacking:
            return finalists[0], []

    standings = search.run(heads, budget) if _trains_a_head(search, job) else []
    if standings and (standings[0].trials[0].share or job.pooler != AUTO):
        finalists.append(standings[0].trials[0])
    else:
        finalists.append(search.untrained(config.pooler.name, config.variants(job.backbone)[-1], seed))
    return search.best(finalists), standings


def _trains_a_head(search: Search, job: Job) -> bool:
    """One that the user named or gave a schedule always trains, if every class has rows."""
    if job.lacking:
        return False
    has_schedule = job.training.max_epochs is not None or job.training.patience != "auto"
    if not job.has_floor or not job.classes or has_schedule or job.pooler not in (None, AUTO):
        return True
    fewest = max(_ROWS_FOR_A_HEAD, _ROWS_A_CLASS_FOR_A_HEAD * len(job.classes))
    return len(job.weights) >= fewest and len(search.dataset.held_out) > 0
