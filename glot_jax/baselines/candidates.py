"""Which baselines there are, for what the user gave; and which of them stands until rows show a better one.

Unlabelled rows are considered if there are at least 32, and at least as many as there are labelled rows. They are used
if their neighbours' agreement reaches 0.55. The class names are dropped once every class has labelled rows and it is
95% probable that the names carry no information.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from glot_jax.baselines.baseline import Probes
from glot_jax.baselines.linear_probe import LogisticProbes, Mask, RidgeProbes, Sample
from glot_jax.baselines.names import NameProbes, Vectors
from glot_jax.baselines.unlabelled import UnlabelledProbes
from glot_jax.baselines.words import WordProbes
from glot_jax.hosts import json_from_first_host
from glot_jax.tasks.base import Task
from glot_jax.text.vectors import normalised

NAMES, UNLABELLED = "class names", "unlabelled rows"
# By a task's `baseline_name`.
_PLAIN: dict[str, Callable[..., Probes]] = {
    "logistic regression": LogisticProbes,
    "ridge regression": RidgeProbes,
    "logistic regression on words": WordProbes,
}

# Texts cluster by class where the neighbours' agreement reaches this. Topics and intents have 0.6 to 0.8, and
# feelings 0.2 to 0.35.
_CLUSTERED = 0.55
_FEWEST_UNLABELLED = 32
# Names serve until labelled rows make it this probable that they say nothing.
_DOUBTED = 0.95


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
    plain = _PLAIN[task.baseline_name]
    has_pile = len(guide.unlabelled) >= max(_FEWEST_UNLABELLED, len(sample.targets))
    if guide.names is None and not has_pile:
        return Candidates({task.baseline_name: plain(task, sample, folds)})

    start = _name_probes(task, sample, centre, guide)
    probes: dict[str, Probes] = {}
    agreement = None
    if has_pile:
        with_pile = UnlabelledProbes(start)
        agreement = json_from_first_host(with_pile.agreement)
        if agreement >= _CLUSTERED:
            probes[UNLABELLED] = with_pile

    # Logistic regression never gives a class that has no row, which held-out rows cannot show.
    has_every_class = start.flags.any(0).all()
    is_doubted = json_from_first_host(start.belief(np.ones(len(sample.targets), bool)).doubt > _DOUBTED)
    if guide.names is not None and not (is_doubted and has_every_class):
        probes[NAMES] = start
    if has_every_class:
        probes[task.baseline_name] = plain(task, sample, folds)
    return Candidates(probes, agreement)


def _name_probes(task: Task, sample: Sample, centre: Float[np.ndarray, " width"], guide: Guide) -> NameProbes:
    texts = np.concatenate([sample.features, guide.unlabelled - centre])
    if guide.names is None:
        return NameProbes(task, sample, None, texts, centre)
    if len(texts) < 2:
        texts = np.concatenate([texts, guide.names - centre])
    usual_length = np.linalg.norm(texts + centre, axis=1).mean()
    return NameProbes(task, sample, usual_length * normalised(guide.names) - centre, texts, centre)
