"""A fit with few labels or none: class names, unlabelled rows and heads are the candidates of one search."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.data.labels import Label
from glot_jax.data.texts import Text
from glot_jax.errors import GlotError
from glot_jax.estimators.arguments import Settings
from glot_jax.estimators.fitting import AUTO, FEWEST_HELD_OUT_ROWS, as_fitted, try_heads
from glot_jax.estimators.names import Descriptions, check_names_can_serve, name_vectors
from glot_jax.estimators.pile import fingerprint, sample_of_pile
from glot_jax.estimators.predict import Pipeline, Vectors, storing_states
from glot_jax.estimators.saving import Fitted
from glot_jax.model import ModelConfig
from glot_jax.states.dataset import Dataset
from glot_jax.tasks.base import Rows, Task
from glot_jax.tasks.classification import Classification, warn_left_out
from glot_jax.training.config import Training
from glot_jax.training.finalize import MOST_SAMPLE_ROWS, finalize
from glot_jax.training.floor import has_floor, names_describe, names_fail
from glot_jax.training.guided import ROWS_TO_JUDGE, UNLABELLED, Guide, GuidedBaseline
from glot_jax.training.search import Budget, Search

# With fewer labelled rows a class, no head is trained, so that a round of labelling stays quick.
_ROWS_A_CLASS_FOR_A_HEAD = 16
# Of the unlabelled rows, `unfamiliarity` learns from this many. Its cost grows with their square.
_FAMILIAR_PILE_ROWS = 2048


class Start(NamedTuple):
    """What a classifier was given besides labelled rows."""

    descriptions: Descriptions | None
    unlabelled: Sequence[Text]
    progress: bool | None

    def guides(
        self, config: ModelConfig, training: Training, backbone: Backbone, task: Task, rows: Rows, validation: Any
    ) -> bool:
        """Whether names and unlabelled rows take part. If not, the labelled rows must do by themselves."""
        lacking = _lacking(task, rows.targets)
        check_names_can_serve(self.descriptions or {}, lacking, backbone, task.pairs is not None)
        is_off = config.adapt is not None or training.floor is False
        if lacking and is_off:
            raise GlotError(
                f"no row is labelled {lacking[0]!r:.60}, and only the floor learns from a name; "
                f"unset {'adapt' if config.adapt else 'floor'}, or label some rows of every class"
            )
        if lacking or (has_floor(training, validation is not None) and not is_off and task.pairs is None):
            return True
        warn_left_out(len(self.unlabelled), len(self.unlabelled) + len(rows.inputs), "training")
        return False


def fit_guided(search: Search, start: Start, floor: ModelConfig, head: ModelConfig | None, given: Settings) -> Fitted:
    """With no `head`, `auto`'s are tried. One answers only if it beats the floor on the held-out rows."""
    dataset, seed = search.dataset, given.seed
    tries_heads = _has_rows_for_a_head(dataset)
    if tries_heads and head is not None:
        search.store([floor, head])  # In one pass of the backbone.
    classes = cast(Classification, search.task).classes
    lacking = _lacking(search.task, classes[dataset.usable.targets].tolist())
    labelled = set(map(fingerprint, dataset.usable.inputs))
    sample = [start.unlabelled[row] for row in sample_of_pile(start.unlabelled, labelled)]
    baseline, pile = _guided_baseline(search, start._replace(unlabelled=sample), floor, lacking)
    search.set_baseline(floor, baseline)
    probes = baseline.probes
    winner = search.untrained(probes.chosen, floor, seed)
    standings = []
    if tries_heads:
        standings = search.run({head.pooler.name: head}, Budget(seed)) if head else try_heads(search, floor, seed)
        best = standings[0].trials[0]
        if best.share and best.blended and winner.floor and best.blended.beats(winner.floor, search.deciding_metric):
            winner = best

    final = finalize(search, winner, refit=head is None or not winner.share)
    if not winner.share:
        familiar = np.concatenate([cast(Vectors, final.vectors), pile[:_FAMILIAR_PILE_ROWS]])[:MOST_SAMPLE_ROWS]
        final = final._replace(vectors=familiar if len(familiar) else baseline.label_names)
    fitted = as_fitted(search, final, given.training)

    scored = len(probes.scores[probes.chosen].losses) if probes.scores else 0
    rows_to_calibrate = len(dataset.held_out) if winner.share else scored
    figures = {
        "chosen": standings[0].name if winner.share else probes.chosen,
        "labelled_rows": len(dataset.usable),
        "unlabelled_rows": len(set(map(fingerprint, start.unlabelled)) - labelled),
        "classes_without_labels": len(lacking),
        "unlabelled_rows_used": len(pile) if probes.chosen == UNLABELLED and not winner.share else 0,
        "agreement": probes.agreement,
        "cross_validated_accuracy": {name: own.figures["accuracy"] for name, own in probes.scores.items()},
        "calibrated": given.training.calibrate and not lacking and rows_to_calibrate >= ROWS_TO_JUDGE,
    }
    report = fitted.report | {"labels": figures}
    # Unless the user gave rows to validate on, the folds are a far larger sample than the tenth that was held out.
    if not winner.share and scored > len(dataset.held_out) == len(dataset.usable) - len(dataset.train):
        report |= {"held_out": probes.scores[probes.chosen].figures, "held_out_rows": scored}
        report["floor"] = {"head_share": 0.0}
    if head is None:
        losses = {own.name: own.trials[0].alone.figures["loss"] for own in standings if own.trials[0].alone}
        uses_names = baseline.label_names is not None and not winner.share
        report[AUTO] = {"chosen": figures["chosen"], "trial_losses": losses, "label_names": uses_names}
    return replace(fitted, report=report)


def _guided_baseline(
    search: Search, start: Start, config: ModelConfig, lacking: list[Label]
) -> tuple[GuidedBaseline, Vectors]:
    """It also gives the vectors of the unlabelled rows."""
    dataset, task = search.dataset, cast(Classification, search.task)
    backbone, usable = dataset.corpus.reader.backbone, dataset.usable
    pipeline = Pipeline(backbone, config, task, config.build(backbone, task, 0))
    classes = task.classes.tolist()
    descriptions = {label: (start.descriptions or {}).get(label) for label in classes}
    labelled = usable + dataset.held_out
    with storing_states() as tokens_extracted:
        names = name_vectors(pipeline, descriptions, lacking)
        texts = [*labelled.inputs, *start.unlabelled]
        vectors, pile = np.split(pipeline.vectors(texts, start.progress), [len(labelled)])
    search.tokens_extracted += sum(tokens_extracted)
    by_entry = np.zeros((len(dataset.corpus.keys), vectors.shape[1]), np.float32)
    by_entry[labelled.texts[:, 0]] = vectors
    if names is not None and not lacking:
        # Names that were given serve until they fail. Other labels may be mere codes, and must prove themselves.
        evidence = vectors[: len(usable)], usable.targets, names
        is_of_use = not names_fail(*evidence) if start.descriptions else names_describe(*evidence)
        names = names if is_of_use else None
    return GuidedBaseline(dataset, lambda examples: by_entry[examples.texts[:, 0]], Guide(names, pile)), pile


def _has_rows_for_a_head(dataset: Dataset) -> bool:
    rows = np.bincount(dataset.usable.targets, minlength=len(cast(Classification, dataset.task).classes))
    return bool(
        rows.all() and rows.mean() >= _ROWS_A_CLASS_FOR_A_HEAD and len(dataset.held_out) >= FEWEST_HELD_OUT_ROWS
    )


def _lacking(task: Task, labels: Sequence[Label]) -> list[Label]:
    return sorted(set(cast(Classification, task).classes.tolist()).difference(labels))
