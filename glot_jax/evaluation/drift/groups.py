"""The groups of new texts that are unlike the old ones, and the texts that came again and again."""

from functools import cached_property

import numpy as np
from scipy.stats import binom

from glot_jax.baselines.nearest import Rows, Vectors, centred_units
from glot_jax.evaluation.drift.periods import Periods
from glot_jax.evaluation.drift.results import LEVEL, Group
from glot_jax.evaluation.drift.scan import Scan, is_far_commoner
from glot_jax.suggest.grouping import typical_first
from glot_jax.suggest.telling_words import TellingWords
from glot_jax.text.vectors import normalised

_MOST_GROUPS, _EXAMPLES = 10, 3
# Where the texts have changed and no group is beyond chance, the strongest is still shown, up to this p-value.
_LEVEL_OF_A_HINT = 0.2
_FEWEST_REPEATS = 10


class TextChange:
    """Compares the periods by a vector for each of their rows."""

    def __init__(self, periods: Periods, vectors: Vectors) -> None:
        self._periods = periods
        self._units = centred_units(normalised(vectors[periods.firsts]))
        self._scan = Scan(self._units, periods.new_counts / periods.sizes)
        self.p_value = self._scan.p_value

    def groups(self) -> list[Group]:
        if self.p_value > LEVEL:
            return []
        findings = self._scan.findings(_MOST_GROUPS)
        shown = [finding for finding in findings if finding.p_value <= LEVEL]
        if findings and not shown and findings[0].p_value <= _LEVEL_OF_A_HINT:
            shown = findings[:1]
        return [self._group(finding.rows, finding.p_value) for finding in shown]

    def repeated(self) -> list[Group]:
        """The test counts a family once, so it cannot see these. Each gets a binomial test, under Bonferroni's rule."""
        periods = self._periods
        frequent = np.flatnonzero(periods.sizes >= _FEWEST_REPEATS)
        counts = periods.new_counts[frequent]
        p_values = len(frequent) * binom.sf(counts - 1, periods.sizes[frequent], periods.is_new.mean())
        is_shown = (p_values <= LEVEL) & is_far_commoner(counts, periods.sizes[frequent], periods.is_new)
        largest_first = [place for place in np.argsort(-counts, kind="stable") if is_shown[place]]
        return [self._group(frequent[[place]], float(p_values[place])) for place in largest_first[:_MOST_GROUPS]]

    def _group(self, families: Rows, p_value: float) -> Group:
        periods = self._periods
        with_new_rows = typical_first(self._units, families[periods.new_counts[families] > 0])
        ranks = np.zeros(len(periods.sizes), int)
        ranks[with_new_rows] = np.arange(len(with_new_rows))

        rows = np.flatnonzero(periods.is_new & np.isin(periods.families, families))
        rows = rows[np.argsort(ranks[periods.families[rows]], kind="stable")]
        _, firsts = np.unique(ranks[periods.families[rows]], return_index=True)
        distinct = [periods.texts[row] for row in rows[firsts]]
        # Of one text, the telling words are those that its copies share.
        worded = distinct if len(distinct) > 1 else [periods.texts[row] for row in rows]
        return Group(
            rows=periods.places[rows].tolist(),
            old_rows=int(periods.sizes[families].sum()) - len(rows),
            words=self._words.of(worded),
            examples=distinct[:_EXAMPLES],
            p_value=p_value,
        )

    @cached_property
    def _words(self) -> TellingWords:
        periods = self._periods
        old = np.flatnonzero(~periods.is_new)
        _, firsts = np.unique(periods.families[old], return_index=True)
        return TellingWords([periods.texts[row] for row in old[firsts]])
