"""A trained head, judged on held-out rows: by itself, and blended with its floor."""

from collections.abc import Sequence
from typing import NamedTuple

from glot_jax.hosts import json_from_first_host
from glot_jax.model import blend
from glot_jax.search.choice import Rule
from glot_jax.states.dataset import Examples
from glot_jax.tasks.base import Outputs, Task
from glot_jax.tasks.calibration import is_clear_gain
from glot_jax.training.evaluate import Score, score
from glot_jax.training.loop import Trained

_SHARES = (0.25, 0.5, 0.75, 1.0)
# A model whose loss is this many times that of guessing has diverged.
_DIVERGED = 10
_PROMISING_STANDARD_ERRORS = 2


class HeadTrial(NamedTuple):
    """Its scores are None where no rows are held out."""

    trained: Trained
    # The head's by itself. Of one that was screened out, it is on the first folds' rows.
    alone: Score | None
    floor: Score | None
    # At the share that the head earned.
    blended: Score | None
    share: float
    # Brings the head's outputs to the baseline's unit.
    scale: float = 1.0
    # All that `blended` was chosen from: each share, and the next best epochs.
    options: Sequence[Score] = ()

    @property
    def shows_promise(self) -> bool:
        """Whether any blend lowers the floor's loss so clearly that more runs are worth their time."""
        assert self.floor is not None
        return any(is_clear_gain(self.floor.losses - own.losses, _PROMISING_STANDARD_ERRORS) for own in self.options)


class Judge(NamedTuple):
    """For the held-out rows of some folds."""

    task: Task
    examples: Examples
    rule: Rule
    calibrates: bool

    def score(self, outputs: Outputs) -> Score:
        return score(self.task, outputs, self.examples, self.calibrates)

    def alone(self, trained: Trained) -> HeadTrial:
        """A head that has no floor."""
        assert trained.outputs is not None
        by_epoch = list(map(self.score, trained.outputs))
        best = by_epoch[0]
        return HeadTrial(
            trained._replace(outputs=None), alone=best, floor=None, blended=best, share=1.0, options=by_epoch
        )

    def on_floor(self, trained: Trained, under: Outputs, floor: Score) -> HeadTrial:
        """The head is used only where that clearly beats the baseline, whose outputs are `under`."""
        assert trained.outputs is not None
        outputs, *other_epochs = trained.outputs
        alone, trained = self.score(outputs), trained._replace(outputs=None)
        if has_diverged(self.task, alone.figures["loss"], self.examples):
            return HeadTrial(trained, alone=alone, floor=floor, blended=floor, share=0.0)

        scale = self.task.blend_scale(under, outputs, alone.calibration)
        blends = {share: self.score(blend(under, scale * outputs, share)) for share in _SHARES}
        best = self.rule.choose(floor, list(blends.values()))
        share = next((share for share, own in blends.items() if own is best), 0.0)
        share, scale = json_from_first_host((share, scale))

        nearest_share = share or _SHARES[0]
        at_other_epochs = [self.score(blend(under, scale * own, nearest_share)) for own in other_epochs]
        options = [*blends.values(), *at_other_epochs]
        blended = blends.get(share, floor)
        return HeadTrial(trained, alone=alone, floor=floor, blended=blended, share=share, scale=scale, options=options)


def has_diverged(task: Task, loss: float, examples: Examples) -> bool:
    return loss > _DIVERGED * task.guessing_loss(examples.targets, examples.weights)
