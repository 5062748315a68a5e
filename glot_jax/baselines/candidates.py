"""Which baselines there are, for what the user gave; and which of them stands until rows show a better one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from glot_jax.baselines.baseline import Probes
from glot_jax.baselines.linear_probe import LogisticProbes, Mask, Probe, RidgeProbes, Sample
from glot_jax.baselines.names import NameProbes, Vectors
from glot_jax.baselines.unlabelled import UnlabelledProbes
from glot_jax.devices import json_from_first_host
from glot_jax.runtime.vectors import normalised
from glot_jax.tasks.base import Task
from glot_jax.tasks.classification import Classification, Labelling

NAMES, UNLABELLED = "class names", "unlabelled rows"

# Texts cluster by class where the neighbours' agreement reaches this. Topics and intents have 0.6 to 0.8, and
# feelings 0.2 to 0.35.
_CLUSTERED = 0.55
_FEWEST_UNLABELLED = 32
# Plain logistic regression never gives a class that has no row, which held-out rows cannot show.
_MOST_CLASSES_LACKING = 0.1
_TRUSTED = 0.5


class Guide(NamedTuple):
    """What there is besides labelled rows, as the floor's vectors."""

    names: Float[np.ndarray, "classes width"] | None
    unlabelled: Vectors


class Candidates(NamedTuple):
    # By name, with the incumbent first.
    probes: dict[str, Probes]
    # Of the neighbours' guesses; or None where the unlabelled rows are too few to matter.
    agreement: float | None = None


def candidates(
    task: Task, sample: Sample, centre: Float[np.ndarray, " width"], guide: Guide, folds: Sequence[Mask]
) -> Candidates:
    """The `sample` is less the `centre`. `folds` are rows to leave out, for choosing a penalty."""
    if not isinstance(task, Labelling):
        return Candidates({task.baseline_name: RidgeProbes(sample)})
    has_pile = len(guide.unlabelled) >= max(_FEWEST_UNLABELLED, len(sample.targets))
    if not isinstance(task, Classification) or (guide.names is None and not has_pile):
        return Candidates({task.baseline_name: LogisticProbes(task, sample, folds)})

    start, names = _name_probes(task, sample, centre, guide)
    probes: dict[str, Probes] = {}
    agreement = None
    if has_pile:
        with_pile = UnlabelledProbes(start, names)
        agreement = json_from_first_host(with_pile.agreement)
        if agreement >= _CLUSTERED:
            probes[UNLABELLED] = with_pile

    has_classes = np.mean(start.flags.sum(0) == 0) <= _MOST_CLASSES_LACKING
    is_trusted = json_from_first_host(start.trust(np.ones(len(sample.targets), bool)) >= _TRUSTED)
    if names is not None and (is_trusted or not has_classes):
        probes[NAMES] = start
    if has_classes:
        probes[task.baseline_name] = LogisticProbes(task, sample, folds)
    return Candidates(probes, agreement)


def _name_probes(
    task: Classification, sample: Sample, centre: Float[np.ndarray, " width"], guide: Guide
) -> tuple[NameProbes, Vectors | None]:
    """It also gives the names, in the sample's coordinates. With none, the probes start at zero."""
    texts = np.concatenate([sample.features, guide.unlabelled - centre])
    if guide.names is None:
        nothing = Probe(np.zeros((len(centre), len(task.classes))), np.zeros(len(task.classes)))
        return NameProbes(task, sample, nothing, texts), None
    units = normalised(guide.names)
    if len(texts) < 2:
        texts = guide.names - centre
    usual_length = np.linalg.norm(texts + centre, axis=1).mean()
    return NameProbes(task, sample, Probe(units.T, units @ centre), texts), usual_length * units - centre
