"""The training runs of a comparison. Each is kept on disk as it finishes, so that none is made twice."""

import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy

from glot_jax.adapting.design import Design
from glot_jax.data.files import write_whole
from glot_jax.devices.hosts import on_first_host
from glot_jax.features.store import work_folder
from glot_jax.models.fitting import as_fitted, refit
from glot_jax.models.saving import Fitted, named_arrays, restore_head
from glot_jax.tasks.base import Outputs, Rows
from glot_jax.tasks.probes import Sample
from glot_jax.training.floors import Baseline, blend, wants_floor
from glot_jax.training.optimizers import optimizer_formula
from glot_jax.training.post_hoc import with_calibration
from glot_jax.training.problem import Examples, Problem
from glot_jax.training.runs import Run
from glot_jax.training.scoring import Scored
from glot_jax.training.settings import Training
from glot_jax.training.stacking import split_head
from glot_jax.training.stopping import History, held_out_figures
from glot_jax.training.trainer import Trained, Trainer
from glot_jax.version import __version__


class Part(NamedTuple):
    rows: Rows
    examples: Examples


class Trial(NamedTuple):
    """One design, learning rate and seed."""

    run: Run
    # The metric on the held-out rows, then minus their loss. The winner is chosen on this.
    held_out: tuple[float, float]
    # The head by itself on those rows, which tells heads apart even where the floor holds them all up.
    alone: Scored
    held_out_answers: np.ndarray
    # On the reported rows.
    answers: np.ndarray
    history: History
    report: dict[str, Any]
    seconds: float
    # Which of the design's candidates was kept.
    candidate: int


class BaselineTrial(NamedTuple):
    held_out: float
    answers: np.ndarray
    parameters: int
    seconds: float


class Trials:
    """All share one corpus, so the texts are tokenized and the store is opened once."""

    def __init__(self, problem: Problem, held_out: Rows, reported: Part, training: Training, metric: str) -> None:
        self.task = problem.task
        self.held_out = Part(held_out, problem.held_out)
        self.reported = reported
        self.metric = metric
        self._training = training
        self._problem = problem
        self._backbone = problem.corpus.reader.backbone
        self._trainer: Trainer | None = None
        self._baselines: dict[int, Baseline] = {}
        settings = (replace(training, optimizer=None), problem.corpus.reader.max_length)
        name = problem.fingerprint(__version__, settings, metric, reported.rows)
        self._folder = work_folder("comparisons", name) or Path(tempfile.mkdtemp())

    def run(self, runs: Sequence[Run], advance: Callable[[int], None]) -> list[Trial]:
        """One sweep, of runs whose designs read the same states."""
        waiting = [run for run in runs if not self._file(run, ".json").exists()]
        advance(len(runs) - len(waiting))
        if waiting:
            trainer = self._trainer_for(waiting[0].design)
            every = [run._replace(design=design) for run in waiting for design in self._candidates(run)]
            results = trainer.fit(every, self._folder / "checkpoints", keep_finished=False)
            for run in waiting:
                self._keep(trainer, run, list(islice(results, len(self._candidates(run)))))
                advance(1)
        return [self._read(run) for run in runs]

    def score(self, truth: np.ndarray, answers: np.ndarray) -> float:
        return self.task.reported_scores(answers, truth)[self.metric]

    @property
    def last_layer_baseline(self) -> Baseline:
        return self._baseline_for(self._problem)

    def floor_outputs(self, part: Part) -> Outputs:
        means = self._problem.corpus.mean_vectors(part.examples.entries)
        return np.asarray(self.last_layer_baseline.on_training_rows.alone(means))

    def baseline(self) -> BaselineTrial:
        """The floor by itself, on the last layer."""
        began = time.perf_counter()
        floor = self.last_layer_baseline.on_training_rows
        seconds = time.perf_counter() - began
        held_out, reported = self._answers(self.floor_outputs(self.held_out), self.floor_outputs(self.reported))
        parameters = sum(array.size for array in jax.tree.leaves(floor.baseline))
        return BaselineTrial(self._held_out_score(held_out), reported, parameters, seconds)

    def refitted(self, trial: Trial) -> tuple[Fitted, Outputs]:
        """On all the rows that may be trained on; and its outputs for the reported rows."""
        design = self._candidates(trial.run)[trial.candidate]
        arrays = safetensors.numpy.load_file(self._file(trial.run, ".safetensors"))
        head = restore_head(self._backbone, design, self.task, arrays)
        trainer = self._trainer_for(design)
        trained = Trained(trial.run._replace(design=design), head, trial.history, trial.report, trial.seconds)
        baseline = None if head.floor is None else self._baseline_for(trainer.problem)
        trained = refit(trainer, with_calibration(trainer, trained, baseline), self._folder / "checkpoints", False)
        if baseline is not None:
            trained = baseline.refitted(trained)
        training = replace(self._training, learning_rate=trial.report["learning_rate"])
        fitted = as_fitted(trainer, trained, training)
        return fitted, trainer.reading(self.reported.examples).outputs(fitted.pipeline.head)

    def forget(self) -> None:
        on_first_host(shutil.rmtree, self._folder, ignore_errors=True)

    def _keep(self, trainer: Trainer, run: Run, candidates: list[Trained]) -> None:
        best = trainer.best_of(candidates)
        outputs = trainer.held_out.outputs(best.head)
        reported = trainer.reading(self.reported.examples).outputs(best.head)
        own_answers, _ = self._answers(outputs, reported)
        alone = Scored(self._held_out_score(own_answers), trainer.held_out.losses(best.head).tolist(), best.best_epoch)
        if wants_floor(trainer, best):
            best = self._baseline_for(trainer.problem).under(trainer, best, self.metric).trained
            # Blending on the host spares compiling the head a second time, with its floor.
            outputs, reported = (
                blend(best.head.floor, trainer.problem.corpus.mean_vectors(part.examples.entries), own)
                for part, own in ((self.held_out, outputs), (self.reported, reported))
            )
        held_out_answers, answers = self._answers(outputs, reported)
        outcome = {
            "held_out": (self._held_out_score(held_out_answers), -held_out_figures(best.report, best.history)["loss"]),
            "alone": alone,
            "answers": answers.tolist(),
            "held_out_answers": own_answers.tolist(),
            "history": best.history,
            "report": best.report,
            "seconds": sum(trained.seconds for trained in candidates),
            "candidate": [trained.run for trained in candidates].index(best.run),
        }
        on_first_host(self._write, run, named_arrays(best.head), outcome)

    def _held_out_score(self, answers: np.ndarray) -> float:
        return self.score(self.task.truth(self.held_out.rows), answers)

    def _answers(self, held_out: Outputs, reported: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """From the outputs for both parts, at any thresholds that the held-out rows choose."""
        examples = self.held_out.examples
        task = self.task.calibrated(self.task.calibration(Sample(held_out, examples.targets, examples.weights), False))
        return task.reported_answers(self.held_out.rows, held_out), task.reported_answers(self.reported.rows, reported)

    def _write(self, run: Run, arrays: dict[str, np.ndarray], outcome: dict[str, Any]) -> None:
        write_whole(self._file(run, ".safetensors"), safetensors.numpy.save(arrays))
        write_whole(self._file(run, ".json"), json.dumps(outcome).encode())

    def _read(self, run: Run) -> Trial:
        found = json.loads(self._file(run, ".json").read_bytes())
        score, losses, figures = found.pop("alone")
        alone = Scored(score, np.array(losses), figures)
        found |= {name: np.array(found[name]) for name in ("held_out_answers", "answers")}
        return Trial(run, tuple(found.pop("held_out")), alone, **found)

    def _candidates(self, run: Run) -> Sequence[Design]:
        return run.design.candidates(self._backbone)

    def _trainer_for(self, design: Design) -> Trainer:
        """Only the latest is kept, so that the device holds one set of states at a time."""
        corpus = self._problem.corpus
        reader = design.training_reader(self._backbone, corpus.reader.max_length)
        wanted = reader, design.adapt
        if self._trainer is None or (self._trainer.problem.corpus.reader, self._trainer.adapt) != wanted:
            self._trainer = None
            problem = replace(self._problem, corpus=corpus.read_by(reader))
            # A rate that suits a head would wreck pretrained weights.
            training = self._training if design.adapt is None else replace(self._training, learning_rate=None)
            self._trainer = Trainer(problem, training, False, design.adapt)
        return self._trainer

    def _baseline_for(self, problem: Problem) -> Baseline:
        reader = problem.corpus.reader
        return self._baselines.setdefault(
            self._backbone.depth if reader.means else reader.layers[-1], Baseline(problem)
        )

    def _file(self, run: Run, suffix: str) -> Path:
        formula = ""
        if self._training.optimizer is not None:
            head = self._candidates(run)[0].build(self._backbone, self.task, run.seed)
            formula = optimizer_formula(self._training, split_head(head).weights)
        return self._folder / (hashlib.sha256(repr((run, formula)).encode()).hexdigest()[:32] + suffix)
