"""Keeps the rows that a model is scored on, and their near-copies, out of those that it learns from.

A pair is left out only if its shorter text is repeated too. The fit is refused if less than a quarter of the labelled
rows would remain, or no row of some class.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from glot_jax.errors import GlotError, GlotWarning
from glot_jax.search.copies import has_copy_among
from glot_jax.tasks.base import Rows, Task
from glot_jax.text.inputs import Text

_LEAST_SHARE_LEFT = 0.25


def rows_apart(
    kind: type[Task], rows: Rows, scored: Sequence[Text], names: tuple[str, str]
) -> Int[np.ndarray, " kept"]:
    """The numbers of the rows that stay. `names` says what these rows and the scored ones are for."""
    is_shared = has_copy_among(kind, rows.inputs, scored)
    kept = np.flatnonzero(~is_shared)
    if not is_shared.any():
        return kept

    own, other = names
    found = f"{is_shared.sum():,} of the {len(is_shared):,} {own} rows repeat or nearly repeat {other} rows"
    way_on = f"give {other} rows that are not among the {own} rows"
    is_labelled = np.array([label is not None for label in rows.targets or rows.inputs])
    if is_labelled[kept].sum() < _LEAST_SHARE_LEFT * is_labelled.sum():
        raise GlotError(f"{found}, and too few would be left without them; {way_on}")
    if kind.has_one_label and own == "training":
        lost = set(rows.targets) - set(rows.take(kept).targets) - {None}
        if lost:
            raise GlotError(f"{found}, and among them is every row of {min(lost)!r:.60}; {way_on}")
    warnings.warn(f"{found}, and are left out of {own}", GlotWarning, stacklevel=2)
    return kept
