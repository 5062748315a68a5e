"""The one split of a user's rows into folds: those to train on and those to choose on. Copies stay on one side."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from glot_jax.search.copies import row_groups
from glot_jax.states.corpus import Corpus, Reader
from glot_jax.states.dataset import Dataset, Examples, Fold
from glot_jax.states.given import open_corpus
from glot_jax.tasks.base import Rows, Task
from glot_jax.text.inputs import backbone_inputs
from glot_jax.training.config import Training

RowNumbers = Int[np.ndarray, " rows"]
Weights = Float[np.ndarray, " rows"]

# With fewer held-out pairs, a correlation or a contrastive loss says next to nothing.
_FEWEST_HELD_OUT_GROUPS = 4
# A group with more than this share of the rows, and this many times the usual size, would swamp the held-out ones.
_SWAMPING_SHARE, _SWAMPING_SIZE = 0.1, 3
_FOLDS = 5
# Of more rows than this, the usual share is enough to choose on.
_MOST_ROWS_FOR_FOLDS, _USUAL_SHARE = 2500, 0.1


def split_dataset(
    reader: Reader,
    task: Task,
    rows: Rows,
    weights: Weights,
    validation: Rows | None,
    training: Training,
    seed: int,
    *,
    further: Sequence[Rows | None] = (),
    adapts: bool = False,
    progress: bool | None = None,
) -> tuple[Dataset, list[Examples]]:
    """From checked rows. It also gives the `further` rows as examples, whose states are stored with the others."""
    parts = [part or rows.take([]) for part in (rows, validation, *further)]
    corpus, (usable, held_out, *further_examples) = tokenize_parts(reader, task, parts, progress)
    usable = replace(usable, groups=row_groups(task, rows.inputs))
    usable = replace(usable, weights=weights * task.class_weights(usable.targets, usable.targets))
    held_out = replace(held_out, groups=row_groups(task, parts[1].inputs))
    held_out = replace(held_out, weights=task.class_weights(usable.targets, held_out.targets))

    folds = [Fold(usable, held_out)]
    if validation is None and len(usable):
        has_one_split = training.held_out is not None or adapts or not task.pools_folds
        if has_one_split or len(usable) > _MOST_ROWS_FOR_FOLDS:
            share = _USUAL_SHARE if training.held_out is None else training.held_out
            kept, held = hold_out(task, rows, usable.groups, share, seed)
            folds = [Fold(usable[kept], usable[held])]
        else:
            folds = as_folds(usable, deal_folds(task, usable, seed)) or folds
    dataset = Dataset(corpus=corpus, task=task, usable=usable, folds=tuple(folds), batch_size=training.batch_size)
    return dataset, further_examples


def as_folds(examples: Examples, masks: Sequence[Bool[np.ndarray, " rows"]]) -> list[Fold]:
    return [Fold(examples[~is_out], examples[is_out]) for is_out in masks]


def tokenize_parts(
    reader: Reader, task: Task, parts: Sequence[Rows], progress: bool | None
) -> tuple[Corpus, list[Examples]]:
    """One corpus of all the parts' texts, and each part's examples."""
    inputs = [row for part in parts for row in part.inputs]
    by_row = [backbone_inputs([row], task.pairs) for row in inputs]
    corpus = open_corpus(reader, [text for texts in by_row for text in texts], progress)
    sizes = np.array([len(texts) for texts in by_row], int)
    entries = np.full((len(sizes), sizes.max(initial=1)), -1)
    entries[np.arange(entries.shape[1])[None] < sizes[:, None]] = corpus.entries

    ends = np.cumsum([len(part.inputs) for part in parts])
    examples = []
    for part, numbers in zip(parts, np.split(np.arange(len(inputs)), ends[:-1]), strict=True):
        aligned = task.aligned(part, reader.text) if task.answers_tokens else part
        examples.append(
            Examples(
                texts=entries[numbers],
                targets=task.targets(aligned, entries[numbers]),
                weights=np.ones(len(numbers)),
                groups=np.arange(len(numbers)),
                inputs=np.fromiter(part.inputs, object),
                numbers=numbers,
            )
        )
    return corpus, examples


def hold_out(task: Task, rows: Rows, groups: RowNumbers, share: float, seed: int) -> tuple[RowNumbers, RowNumbers]:
    """The rows that stay, and the share that is held out: whole groups, stratified by any class."""
    generator, stays = np.random.default_rng(seed), _would_swamp(groups)
    if task.has_one_label:
        is_held = _stratified(task.targets(rows), groups, stays, share, generator)[groups]
    else:
        shuffled = generator.permutation(np.unique(groups[~stays[groups]]))
        quota = int(len(shuffled) * share + 0.5)
        is_held = np.isin(groups, shuffled[: quota if quota >= _FEWEST_HELD_OUT_GROUPS else 0])
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _stratified(
    labels: RowNumbers, groups: RowNumbers, stays: np.ndarray, share: float, generator: np.random.Generator
) -> Bool[np.ndarray, " groups"]:
    """A class whose share rounds to no group stays wholly in training, and every class keeps a group there.

    If fewer than two classes could be held out then none is, since scoring one alone would reward always predicting it.
    """
    by_class = [generator.permutation(np.unique(groups[labels == label])) for label in np.unique(labels)]
    quotas = [int(len(members) * share + 0.5) for members in by_class]
    held = np.zeros_like(stays)
    for members, quota in zip(by_class, quotas, strict=True):
        stays[members[:1] if quota else members] = True
    for members, quota in zip(by_class, quotas, strict=True):
        # A group with conflicting labels may have been held out already, for another class.
        free = members[~stays[members] & ~held[members]]
        held[free[: max(0, quota - held[members].sum())]] = True
    return held & (len(np.unique(labels[held[groups]])) > 1)


def deal_folds(task: Task, examples: Examples, seed: int) -> list[Bool[np.ndarray, " rows"]]:
    """Masks of the rows to leave out in turn: whole groups, with each class spread evenly.

    A class keeps a row in training, unless there are classes that have only their names to go by anyway.
    """
    groups, generator = examples.groups, np.random.default_rng(seed)
    if not len(groups):
        return []
    labels = examples.targets if task.has_one_label else np.zeros(len(groups), int)
    _, first_rows = np.unique(groups, return_index=True)
    first_rows = generator.permutation(first_rows)
    first_rows = first_rows[np.argsort(labels[first_rows], kind="stable")]
    fold_of_group = np.full(groups.max() + 1, -1)
    fold_of_group[groups[first_rows]] = np.arange(len(first_rows)) % _FOLDS

    has_every_class = len(np.unique(labels)) >= len(task.strata)
    folds = []
    for fold in range(_FOLDS):
        is_out = fold_of_group[groups] == fold
        if has_every_class:
            is_out &= ~np.isin(groups, groups[~np.isin(labels, labels[~is_out])])
        if is_out.any() and not is_out.all():
            folds.append(is_out)

    is_scored = np.any(folds, axis=0) if folds else np.zeros(len(groups), bool)
    if task.has_one_label:  # Scoring one class alone would reward always predicting it.
        is_enough = len(np.unique(labels[is_scored])) >= 2
    else:
        is_enough = len(np.unique(groups[is_scored])) >= _FEWEST_HELD_OUT_GROUPS
    return folds if is_enough else []


def _would_swamp(groups: RowNumbers) -> Bool[np.ndarray, " groups"]:
    sizes = np.bincount(groups)
    return sizes > max(_SWAMPING_SHARE * len(groups), _SWAMPING_SIZE * np.median(sizes[sizes > 0]))


def few_shot(labels: RowNumbers, shots: int, seed: int) -> RowNumbers:
    """`shots` rows of each class, or all of a smaller one. With one seed, fewer shots are a subset of more."""
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.sort(np.concatenate([order[labels[order] == label][:shots] for label in np.unique(labels)]))
