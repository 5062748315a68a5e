"""The one training loop, for frozen heads and adapted backbones alike. Runs that share a program go side by side."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from glot_jax.devices import make_room_to_compile
from glot_jax.hosts import json_from_first_host, to_host
from glot_jax.model import Model
from glot_jax.outputs.buckets import Place
from glot_jax.progress import note
from glot_jax.states.dataset import Dataset, Fold, held_out_rows
from glot_jax.training.checkpoints import DivergedError, open_checkpoints
from glot_jax.training.config import Training, with_adapting_defaults
from glot_jax.training.evaluate import score
from glot_jax.training.initialise import Candidate, InitialModel, initialise
from glot_jax.training.placement import Arrays, place_runs
from glot_jax.training.runs import Runs
from glot_jax.training.step import one_run
from glot_jax.training.stopping import Figures, History, RunLimits, Stopping

Callback = Callable[[dict[str, Any]], object]

# The held-out outputs of this many epochs are kept, to correct the estimate for the choice among them. Where there are
# more outputs than this, there are so many rows that the choice flatters nothing.
_EPOCHS_KEPT, _MOST_OUTPUTS = 3, 1_000_000


class Trained(NamedTuple):
    candidate: Candidate
    # The first fold's, with the weights of the best epoch.
    model: Model
    # Out of fold, of the best few epochs, with the best first. None where no rows are held out.
    outputs: Float[np.ndarray, "epochs rows width"] | None
    history: History
    best_epoch: int
    stopped: str
    learning_rate: float
    parameters: int
    # Its share of the time of the runs that trained side by side.
    seconds: float


def train(
    candidates: Sequence[Candidate],
    dataset: Dataset,
    folds: Sequence[Fold],
    training: Training,
    limits: RunLimits = RunLimits(),
    *,
    checkpoints: Place | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
) -> Iterator[Trained]:
    """Candidates that read the same states and adapt alike: in order, and each as it would train alone.

    A candidate trains once for each fold. Those runs keep in step, and their pooled outputs choose the one epoch.
    """
    adapts = candidates[0].config.adapt is not None
    training = with_adapting_defaults(training, len(folds[0].train)) if adapts else training
    width = 1 if adapts else runs_at_once()
    for first in range(0, len(candidates), width):
        make_room_to_compile()
        by_candidate = [
            [initialise(candidate, dataset, fold, training) for fold in folds]
            for candidate in candidates[first : first + width]
        ]
        for _, alike in groupby(by_candidate, lambda starts: _program_key(starts[0])):
            by_fold = zip(zip(*alike, strict=True), folds, strict=True)
            runs = [Runs(starts, dataset, fold, training, progress) for starts, fold in by_fold]
            yield from _side_by_side(runs, limits, checkpoints, callback)


def runs_at_once() -> int:
    """A small head leaves most of an accelerator idle. A CPU gains nothing, and would keep stepping finished runs."""
    return jax.device_count() * (1 if jax.default_backend() == "cpu" else 8)


def _program_key(start: InitialModel) -> tuple[object, ...]:
    return start.model.structure, jax.tree.map(np.shape, start.model[1:]), start.usual_rate


class _Best(NamedTuple):
    """What is kept of one candidate. Orbax takes no empty array, so with no held-out rows `outputs` is None."""

    weights: Arrays
    outputs: Float[np.ndarray, "epochs rows width"] | None


def _side_by_side(
    by_fold: list[Runs], limits: RunLimits, folder: Place | None, callback: Callback | None
) -> list[Trained]:
    began, first = time.perf_counter(), by_fold[0]
    starts, folds = first.starts, [runs.fold for runs in by_fold]
    best = [_Best(jax.device_get(start.model.weights), _room_for_outputs(start, first, folds)) for start in starts]
    # With no weights there is nothing to learn beyond the calibration, and one epoch scores that.
    training = first.training if best[0].weights else replace(first.training, max_epochs=1)
    histories: list[History] = [[] for _ in starts]
    with open_checkpoints(folder, lambda: first.fingerprint(folds, limits)) as checkpoints:
        if finished := checkpoints.finished(best):
            best, histories, seconds = finished
        elif restored := checkpoints.restore(([runs.state for runs in by_fold], best)):
            (states, best), histories = restored
            for runs, state in zip(by_fold, states, strict=True):
                runs.state = place_runs(state, runs.mesh)
        stoppings = [Stopping(training, first.planner.steps_per_epoch, limits, own) for own in histories]
        histories = [stopping.history for stopping in stoppings]
        while not all(stopping.reason for stopping in stoppings):
            _train_and_score(by_fold, stoppings, best, callback)
            if not all(stopping.reason for stopping in stoppings) and checkpoints.is_due():
                checkpoints.save(([runs.state for runs in by_fold], best), histories)
        if not finished:
            seconds = (time.perf_counter() - began) / len(starts)
            checkpoints.finish(best, histories, seconds)

    return [
        Trained(
            candidate=start.candidate,
            model=start.model._replace(weights=weights).model(),
            outputs=None if outputs is None else outputs[: len(stopping.history)],
            history=stopping.history,
            best_epoch=stopping.best_epoch,
            stopped=str(stopping.reason) if weights else "converged",
            learning_rate=start.learning_rate,
            parameters=sum(array.size for array in weights.values()),
            seconds=seconds,
        )
        for start, stopping, (weights, outputs) in zip(starts, stoppings, best, strict=True)
    ]


def _room_for_outputs(start: InitialModel, runs: Runs, folds: Sequence[Fold]) -> np.ndarray | None:
    rows = runs.dataset.output_rows(held_out_rows(folds))
    if not rows:
        return None
    epochs = _EPOCHS_KEPT if rows * start.output_width <= _MOST_OUTPUTS else 1
    return np.zeros((epochs, rows, start.output_width), np.float32)


def _train_and_score(
    by_fold: list[Runs], stoppings: list[Stopping], best: list[_Best], callback: Callback | None
) -> None:
    """One epoch of the runs that have not stopped. It adds to their `stoppings`, and updates their `best`."""
    first, number = by_fold[0], 1 + max(len(stopping.history) for stopping in stoppings)
    running = [run for run, stopping in enumerate(stoppings) if not stopping.reason]
    for runs in by_fold:
        runs.scale_rates([stopping.rate_factor for stopping in stoppings])
    epoch = _epoch(by_fold, number, running)
    held_out = held_out_rows([runs.fold for runs in by_fold])

    for run in running:
        stopping, (weights, kept) = stoppings[run], best[run]
        figures: Figures = json_from_first_host({"train_loss": float(epoch.train_losses[run])})
        if not math.isfinite(figures["train_loss"]) or not np.isfinite(epoch.outputs[run]).all():
            raise DivergedError(f"the loss is not finite in epoch {number}; try a lower learning rate")
        if kept is not None:
            figures |= score(first.dataset.task, epoch.outputs[run], held_out, first.training.calibrate).figures
            place = min(stopping.place_of(figures), len(kept))
            kept = np.insert(kept, place, epoch.outputs[run], axis=0)[:-1]
        stopping.add(figures)
        if stopping.best_epoch == number:
            weights = one_run(epoch.weights, run)
        best[run] = _Best(weights=weights, outputs=kept)
        _announce(first.starts[run].candidate, stopping, callback)


class _Epoch(NamedTuple):
    """On the host. Each array has a leading axis of runs."""

    # The mean over the folds.
    train_losses: Float[np.ndarray, " runs"]
    outputs: Float[np.ndarray, "runs held_out width"]
    # The first fold's.
    weights: Arrays


def _epoch(by_fold: list[Runs], number: int, running: list[int]) -> _Epoch:
    """Launches every fold before it waits for any."""
    launched = [(runs.epoch(number, running), runs.launch_held_out()) for runs in by_fold]
    results, weights = to_host((launched, by_fold[0].scored.weights))
    train_losses, outputs = [], []
    for runs, (losses, batches) in zip(by_fold, results, strict=True):
        train_losses.append(np.concatenate(losses, axis=1).sum(1, dtype=np.float64) / runs.planner.steps_per_epoch)
        if batches:
            outputs.append(runs.held_out.in_order(batches, runs.mesh))
    pooled = np.concatenate(outputs, axis=1) if outputs else np.zeros((len(train_losses[0]), 0, 0))
    return _Epoch(train_losses=np.mean(train_losses, axis=0), outputs=pooled, weights=weights)


def _announce(candidate: Candidate, stopping: Stopping, callback: Callback | None) -> None:
    number, figures = len(stopping.history), stopping.history[-1]
    loss = f"training loss {figures['train_loss']:.4g}"
    if "loss" in figures:
        loss = f"held-out loss {figures['loss']:.4g}"
    note(f"Epoch {number} of at most {stopping.most_epochs}, for {candidate.title}: {loss}")
    if callback is not None:
        callback({"candidate": candidate.title, "epoch": number, **figures})
