"""The figures of the rows that share a value, such as their channel or their language."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glot_jax.errors import GlotError
from glot_jax.evaluation.difference import paired_scores
from glot_jax.evaluation.scores import Groups, Scores, distinct_rows, scores_of_rows
from glot_jax.tables import cells
from glot_jax.tables.labels import is_missing, plain_value
from glot_jax.tasks.base import Judged

# Each costs a bootstrap, and a column with more values is probably one of ids or texts.
MOST_SLICES = 100
ROWS_TO_TRUST = 30
_NO_VALUE = "(empty)"


@dataclass(frozen=True, kw_only=True)
class Slice(Scores):
    """The figures of the rows that share a value.

    Attributes:
        is_small: It has fewer than 30 rows, where copies count once.
        is_weak: The whole interval of its first figure lies below that figure on all of the rows.
        change: With `against`, these figures less the old model's.
    """

    is_small: bool
    is_weak: bool
    change: Scores | None

    def as_dict(self) -> dict[str, Any]:
        own = super().as_dict() | {"small": self.is_small, "weak": self.is_weak}
        if self.change is not None:
            own["change"] = self.change.as_dict()
        return own


def slice_names(values: Iterable[Any]) -> list[str]:
    """Each row's. Values that differ only in case or spacing, or as 1 and 1.0 do, take their commonest spelling."""
    words = []
    for value in map(plain_value, values):
        words.append(_NO_VALUE if is_missing(value) else cells.as_text(value).strip())
    commonest = {cells.label_key(word): word for word, _ in reversed(Counter(words).most_common())}
    if len(commonest) > MOST_SLICES:
        raise GlotError(
            f"there are {len(commonest):,} different values to slice by, and the limit is {MOST_SLICES}; "
            "name a column with fewer, or put the values into groups"
        )
    return [commonest[cells.label_key(word)] for word in words]


def scores_by_slice(
    judged: Judged, old: Judged | None, groups: Groups, names: Sequence[str], metric: str
) -> dict[str, Slice]:
    """With the lowest `metric` first. `names` has one for each row that was given."""
    name_of_row = np.array(names, object)[judged.places]
    overall = judged.figures()[metric]
    slices = {}
    for name in dict.fromkeys(name_of_row):
        rows = np.flatnonzero(name_of_row == name)
        scores = scores_of_rows(judged, groups, rows)
        slices[name] = Slice(
            **vars(scores),
            is_small=len(distinct_rows(groups[rows])) < ROWS_TO_TRUST,
            is_weak=scores.intervals[metric][1] < overall,
            change=None if old is None else paired_scores(judged, old, groups, rows),
        )
    weakest_first = sorted(slices, key=lambda name: (slices[name].metrics[metric], -slices[name].rows))
    return {name: slices[name] for name in weakest_first}
