"""The one rule for a winner: the plainer model stands unless another is clearly better, and then the best one wins."""

from collections.abc import Sequence
from typing import NamedTuple

from glot_jax.tasks.calibration import is_clear_gain
from glot_jax.training.evaluate import Score
from glot_jax.training.stopping import rank

# A gain must be one standard error, as in Breiman's rule. That error is itself unsure on few rows, so on this many
# the gain must be two.
_FEW_ROWS = 20


class Rule(NamedTuple):
    # Ranks the models. It may be "loss".
    metric: str
    # What must rise for a model to be clearly better. It is never "loss".
    deciding_metric: str

    def choose(self, incumbent: Score | None, challengers: Sequence[Score]) -> Score:
        """With no incumbent, the challengers are peers."""
        if incumbent is not None:
            challengers = [own for own in challengers if self.is_clearly_better(own, incumbent)] or [incumbent]
        return max(challengers, key=lambda own: rank(own.figures, self.metric))

    def is_clearly_better(self, challenger: Score, incumbent: Score) -> bool:
        is_ahead = challenger.figures[self.deciding_metric] > incumbent.figures[self.deciding_metric]
        return is_ahead and has_clearly_lower_loss(challenger, incumbent)


def has_clearly_lower_loss(challenger: Score, incumbent: Score) -> bool:
    """On the rows that both were scored on, which come first."""
    rows = min(len(challenger.losses), len(incumbent.losses))
    gains = incumbent.losses[:rows] - challenger.losses[:rows]
    return is_clear_gain(gains, standard_errors=1 + _FEW_ROWS / max(rows, 1))
