"""Holds rows out of training, to choose the epoch on."""

import numpy as np
from jaxtyping import Int

Rows = Int[np.ndarray, " rows"]


def hold_out(labels: Rows, groups: Rows, share: float, seed: int) -> tuple[Rows, Rows]:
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
