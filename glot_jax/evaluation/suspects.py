"""How probably each label is wrong, by the floor's out-of-fold outputs and by the labels of the row's neighbours.

The baseline is fitted on the other four of five folds, without the row's near-duplicates. The row's 40 nearest
neighbours, by the cosine of centred vectors, vote with more weight on the nearer ones, and near-duplicates do not vote.
`label_noise` combines the two sources. In multi-label data, each label is a separate choice between two classes.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from glot_jax.baselines.linear_probe import Features
from glot_jax.baselines.nearest import NO_COSINE, centred_units, nearest_neighbours
from glot_jax.evaluation.label_noise import NoisyLabels
from glot_jax.model_config import ModelConfig
from glot_jax.search.driver import Search
from glot_jax.search.floors import out_of_fold
from glot_jax.search.splits import as_folds, deal_folds
from glot_jax.states.dataset import Dataset, Examples, Fold, held_out_rows
from glot_jax.tasks.base import Listing, Outputs, one_line
from glot_jax.tasks.labelling import Labelling, Question

_NEIGHBOURS = 40
# A neighbour's vote falls by a factor of e with each such step down in cosine.
_COSINE_STEP = 0.1
# A near-copy was probably labelled along with the row, so it is no second opinion.
_COPY_COSINE = 0.97
# Added to each label's share of the votes, so that the neighbours rule no label out.
_SHARE_FLOOR = 0.05
_LISTED = 50


class LeftOut(NamedTuple):
    """Rows, with the outputs of a baseline that was fitted without them and without their near-copies."""

    examples: Examples
    outputs: Outputs
    features: Features


class Suspects(NamedTuple):
    """For each row, in the rows' own order."""

    examples: Examples
    labels: list[Any]
    # The likeliest label other than the given one.
    suggestions: list[Any]
    # That the given label is wrong.
    probabilities: Float[np.ndarray, " rows"]
    # Whether the label is more probably wrong than right, or the baseline's answer is another.
    is_disputed: Bool[np.ndarray, " rows"]

    def listing(self, task: Labelling) -> Listing:
        """The first of those that are disputed."""
        order = np.argsort(-self.probabilities, kind="stable")
        lines = []
        for row in order[self.is_disputed[order]][:_LISTED]:
            label, suggestion = _spelled(self.labels[row]), _spelled(self.suggestions[row])
            lines.append((label, suggestion, f"{self.probabilities[row]:.0%}", one_line(self.examples.inputs[row])))
        title, column = ("labels", "Label") if task.has_one_label else ("tags", "Tags")
        return Listing(title=title, columns=(column, "More likely", "Probability", "Text"), rows=lines)


def folds_of_every_row(dataset: Dataset, seed: int = 0) -> tuple[Fold, ...]:
    """A large data set has one split, which leaves most of its rows unjudged."""
    if len(dataset.folds) > 1:
        return dataset.folds
    return tuple(as_folds(dataset.usable, deal_folds(dataset.task, dataset.usable, seed))) or dataset.folds


def left_out_rows(search: Search, config: ModelConfig, further: Examples | None = None) -> LeftOut:
    """Of the floor under such a model. The `further` rows are some that the search does not train on."""
    floor, folds = search.floor(config, even_if_off=True), folds_of_every_row(search.dataset)
    assert floor is not None
    baseline = floor.baseline
    examples, outputs = held_out_rows(folds), out_of_fold(baseline, folds)
    if further is not None:
        examples += replace(further, groups=further.groups + examples.groups.max() + 1)
        outputs = np.concatenate([outputs, baseline.outputs(search.dataset.usable, further)])
    return LeftOut(examples=examples, outputs=outputs, features=baseline.inputs.features(examples))


def find_suspects(task: Labelling, left_out: LeftOut) -> Suspects:
    examples = left_out.examples
    votes = _votes(left_out.features)
    weights = 1 / np.bincount(examples.groups)[examples.groups]  # Copies count once.
    questions = task.questions(left_out.outputs, examples.targets)
    doubts, others = zip(*(_doubts(question, votes, weights) for question in questions), strict=True)

    is_unjudged = lone_tags(task, examples)
    by_question = np.where(is_unjudged, 0, np.stack(doubts, axis=1))
    given = examples.targets.reshape(by_question.shape)
    is_changed = by_question > 0.5
    is_changed[np.arange(len(given)), by_question.argmax(1)] = True
    suggested = np.where(is_changed, np.stack(others, axis=1), given).reshape(examples.targets.shape)
    probabilities = 1 - np.prod(1 - by_question, axis=1)
    answers = task.decisions(left_out.outputs).reshape(given.shape)
    return Suspects(
        examples=examples,
        labels=task.labels_of(examples.targets),
        suggestions=task.labels_of(suggested),
        probabilities=probabilities,
        is_disputed=(probabilities > 0.5) | ((answers != given) & ~is_unjudged).any(1),
    )


def lone_tags(task: Labelling, examples: Examples) -> Bool[np.ndarray, " questions"]:
    """Those that only one text has. With that text left out nothing speaks for them, so they would all seem wrong."""
    if task.has_one_label:  # A class's only text is in no fold.
        return np.zeros(1, bool)
    return np.array([len(np.unique(examples.groups[flags])) == 1 for flags in task.flags(examples.targets).T])


def _votes(features: Features) -> csr_array:
    """[rows, rows]: each row's neighbours, with weights that sum to 1, or to 0 if it has none."""
    neighbours, cosines = nearest_neighbours(centred_units(features), _NEIGHBOURS, most_cosine=_COPY_COSINE)
    weights = np.exp(cosines / _COSINE_STEP) * (cosines > NO_COSINE)
    weights /= weights.sum(1, keepdims=True).clip(min=1e-12)
    starts = np.arange(len(features) + 1) * _NEIGHBOURS
    return csr_array((weights.ravel(), neighbours.ravel(), starts), shape=(len(features),) * 2)


def _doubts(
    question: Question, votes: csr_array, weights: Float[np.ndarray, " rows"]
) -> tuple[Float[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
    """The probability that each given answer is wrong, and the likeliest other answer."""
    is_given = question.given[:, None] == np.arange(question.log_probabilities.shape[1])
    shares = votes @ is_given.astype(np.float32)
    evidence = np.stack([question.log_probabilities, np.log(shares + _SHARE_FLOOR)], dtype=np.float32)
    posterior = NoisyLabels(evidence=evidence, given=question.given, weights=weights).true_label_probabilities()
    # From both sides in float64, since float32 would round many rows to a tie at 0 or at 1.
    right = posterior[is_given].astype(np.float64)
    wrong = posterior.sum(1, where=~is_given, dtype=np.float64)
    return wrong / (right + wrong), np.where(is_given, -1, posterior).argmax(1)


def _spelled(label: Any) -> Any:
    if isinstance(label, list):
        return "; ".join(map(str, label))
    return label
