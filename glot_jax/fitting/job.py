"""What a user gave to train on, and the dataset that `fit` and `compare` both make of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.fitting.names import (
    Descriptions,
    check_names_differ,
    names_as_rows,
)
from glot_jax.fitting.scripts import check_readable
from glot_jax.hosts import check_hosts_agree
from glot_jax.model_config import ModelConfig
from glot_jax.search.floors import Hints, has_floor
from glot_jax.search.overlap import rows_apart
from glot_jax.search.splits import Weights, split_dataset
from glot_jax.states.dataset import Dataset, Examples, Fold
from glot_jax.suggest.pile import fingerprint, sample_of_pile
from glot_jax.tables.labels import Label
from glot_jax.tasks.base import Rows, Task
from glot_jax.tasks.classification import warn_left_out
from glot_jax.text.inputs import Text
from glot_jax.training.config import Training
from glot_jax.version import __version__

AUTO = "auto"


@dataclass(frozen=True, kw_only=True)
class GivenRows:
    """A task's checked rows, before any backbone is opened."""

    task: Task
    rows: Rows
    weights: Weights
    validation: Rows | None
    # Those that a comparison reports on.
    reported: Rows | None = None
    # A classifier's rows that have no label.
    unlabelled: Sequence[Text] = ()
    training: Training
    seed: int

    @property
    def row_count(self) -> int:
        return len(self.rows.inputs) + len(self.unlabelled)

    def apart_from(self, scored: Rows | None, name: str) -> Self:
        """Without the training rows that these repeat. `name` says what they are for."""
        if scored is None or self.training.keep_shared_rows:
            return self
        rows = self.rows
        if self.unlabelled:
            rows = Rows([*rows.inputs, *self.unlabelled], [*rows.targets, *[None] * len(self.unlabelled)])
        kept = rows_apart(type(self.task), rows, scored.inputs, ("training", name))
        labelled, unlabelled = np.split(kept, [np.searchsorted(kept, len(self.weights))])
        return replace(
            self, rows=rows.take(labelled), weights=self.weights[labelled], unlabelled=rows.take(unlabelled).inputs
        )


@dataclass(frozen=True, kw_only=True)
class Job(GivenRows):
    backbone: Backbone
    # For "auto" and for a comparison, its pooler is `mean`.
    config: ModelConfig
    # As the user gave it.
    pooler: Any = None
    # A classifier's `classes`.
    descriptions: Descriptions | None = None
    # Whether any candidate trains a part of the backbone.
    adapts: bool

    @property
    def lacking(self) -> list[Label]:
        """The classes that have no labelled row."""
        if not self.task.has_one_label:
            return []
        return sorted(set(self.task.strata).difference(self.rows.targets))

    @property
    def has_floor(self) -> bool:
        if self.config.adapt is not None:
            return False
        if self.pooler == AUTO or self.lacking:
            return self.training.floor is not False
        return has_floor(self.training, self.config, self.validation is not None)

    def settled(self, config: ModelConfig) -> ModelConfig:
        """A candidate, with the defaults that depend on the task and the backbone."""
        return config.with_first_token_settled(self.backbone, self.task, self.training.keep_first_token)

    @property
    def takes_hints(self) -> bool:
        """Whether names and unlabelled rows can take part."""
        return self.task.has_one_label and self.task.pairs is None and self.has_floor


class Prepared(NamedTuple):
    dataset: Dataset
    hints: Hints
    reported: Examples


def prepare(job: Job, progress: bool | None) -> Prepared:
    """Tokenizes the texts, and splits the rows. The backbone does not run yet."""
    check_hosts_agree("backbone", lambda: (job.backbone.digest, job.backbone.numerics))
    check_hosts_agree("settings, or in their version of glot_jax", lambda: _settings(job))
    check_readable(job.backbone, [*job.rows.inputs, *job.unlabelled])
    if job.validation is not None:
        check_readable(job.backbone, job.validation.inputs)
    classes = job.task.strata
    names = names_as_rows(classes, job.descriptions or {}, job.backbone) if job.takes_hints else None
    dataset, (reported, name_examples) = split_dataset(
        job.config.reader(job.backbone),
        job.task,
        job.rows,
        job.weights,
        job.validation,
        job.training,
        job.seed,
        further=[job.reported, names],
        adapts=job.adapts,
        progress=progress,
    )

    hints = Hints()
    if names is not None:
        check_names_differ(name_examples, classes, job.lacking, job.backbone)
        hints = hints._replace(names=name_examples)
    if job.unlabelled and job.takes_hints:
        sample = sample_of_pile(job.unlabelled, labelled=set(map(fingerprint, job.rows.inputs)))
        hints = hints._replace(unlabelled=[job.unlabelled[row] for row in sample])
    else:
        warn_left_out(len(job.unlabelled), job.row_count, "training")
    prepared = Prepared(dataset=dataset, hints=hints, reported=reported)
    check_hosts_agree("rows, or in how they read them", lambda: _fingerprint_of_rows(prepared))
    return prepared


def _settings(job: Job) -> list[object]:
    """A plug-in's text may not show its settings, but the keys of the rows' states depend on them."""
    return [__version__, replace(job.config, plugin=None), job.pooler, job.training, job.seed]


def _fingerprint_of_rows(prepared: Prepared) -> str:
    dataset, hints, reported = prepared
    folds = [*dataset.folds, Fold(train=dataset.usable, held_out=reported)]
    # The corpus also holds the classes' names.
    return dataset.fingerprint(folds, dataset.corpus.keys.tobytes(), hints.unlabelled)
