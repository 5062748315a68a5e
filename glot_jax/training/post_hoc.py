"""Chooses a trained head's temperature and thresholds, on rows that it was not fitted on."""

from glot_jax.devices.hosts import json_from_first_host
from glot_jax.tasks.probes import Sample
from glot_jax.training.floors import Baseline, head_share
from glot_jax.training.trainer import Trained, Trainer

# With fewer held-out rows than this, a floor that stands alone is judged by cross-validation instead.
_ENOUGH_ROWS = 500


def with_calibration(trainer: Trainer, trained: Trained, baseline: Baseline | None) -> Trained:
    """What is chosen goes into the report, where it outlasts a refit on the held-out rows."""
    task, held_out = trainer.problem.task, trainer.problem.held_out
    if not task.gives_probabilities:
        return trained
    if baseline is not None and not head_share(trained.report) and len(held_out) < _ENOUGH_ROWS:
        _, sample = baseline.out_of_fold(enough=_ENOUGH_ROWS)
    elif len(held_out):
        sample = Sample(trainer.held_out.outputs(trained.head), held_out.targets, held_out.weights)
    else:
        return trained
    calibration = task.calibration(sample, trainer.training.calibrate) if len(sample.targets) else {}
    return trained._replace(report=trained.report | {"calibration": json_from_first_host(calibration)})
