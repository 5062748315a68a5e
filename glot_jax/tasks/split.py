"""Chooses rows: those held out of training to choose the epoch on, and the few of few-shot training."""

from collections.abc import Hashable, Iterable

import numpy as np
from jaxtyping import Int

RowNumbers = Int[np.ndarray, " rows"]

# With fewer held-out pairs, a correlation or a contrastive loss says next to nothing.
_FEWEST_HELD_OUT_GROUPS = 4


def hold_out(labels: RowNumbers, groups: RowNumbers, share: float, seed: int) -> tuple[RowNumbers, RowNumbers]:
    """The training rows and the held-out ones: stratified by label, with each group of identical texts on one side.

    A class whose share rounds to no group stays wholly in training, and every class keeps a group there. If fewer than
    two classes could be held out then none is, since scoring one class alone would reward always predicting it.
    """
    generator = np.random.default_rng(seed)
    by_class = [generator.permutation(np.unique(groups[labels == label])) for label in np.unique(labels)]
    quotas = [int(len(members) * share + 0.5) for members in by_class]
    held, stays = np.zeros((2, groups.max() + 1), bool)
    for members, quota in zip(by_class, quotas, strict=True):
        stays[members[:1] if quota else members] = True
    for members, quota in zip(by_class, quotas, strict=True):
        # A group with conflicting labels may have been held out already, for another class.
        free = members[~stays[members] & ~held[members]]
        held[free[: max(0, quota - held[members].sum())]] = True
    if len(np.unique(labels[held[groups]])) < 2:
        held[:] = False
    return np.flatnonzero(~held[groups]), np.flatnonzero(held[groups])


def hold_out_groups(groups: RowNumbers, share: float, seed: int) -> tuple[RowNumbers, RowNumbers]:
    """The same for rows that have no classes."""
    shuffled = np.random.default_rng(seed).permutation(np.unique(groups))
    quota = int(len(shuffled) * share + 0.5)
    held = np.isin(groups, shuffled[: quota if quota >= _FEWEST_HELD_OUT_GROUPS else 0])
    return np.flatnonzero(~held), np.flatnonzero(held)


def group_numbers(keys: Iterable[Hashable]) -> RowNumbers:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def few_shot(labels: RowNumbers, shots: int, seed: int) -> RowNumbers:
    """`shots` rows of each class, or all of a smaller one. With one seed, fewer shots are a subset of more."""
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.sort(np.concatenate([order[labels[order] == label][:shots] for label in np.unique(labels)]))
