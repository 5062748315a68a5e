"""The training runs of a comparison. Each is kept on disk as it finishes, so that none is made twice."""

import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from glot_jax.data.files import write_whole
from glot_jax.devices.hosts import on_first_host
from glot_jax.features.corpus import Corpus
from glot_jax.features.store import cache_root
from glot_jax.heads.head import build_head
from glot_jax.models.estimator import as_fitted
from glot_jax.models.pipeline import reader_for
from glot_jax.models.saving import Fitted, named_arrays, restore_head
from glot_jax.poolers.base import PoolerConfig
from glot_jax.tasks.base import Rows, Task
from glot_jax.training.optimizers import optimizer_formula
from glot_jax.training.problem import Examples, Problem
from glot_jax.training.runs import Run
from glot_jax.training.settings import Training
from glot_jax.training.stacking import split_head
from glot_jax.training.stopping import History
from glot_jax.training.trainer import Trained, Trainer
from glot_jax.version import __version__


class Part(NamedTuple):
    rows: Rows
    examples: Examples


class Trial(NamedTuple):
    """One pooler, learning rate and seed."""

    run: Run
    # The metric on the held-out rows, then minus their loss: all that any choice is made on.
    held_out: tuple[float, float]
    # Of each held-out row.
    losses: np.ndarray
    # On the reported rows.
    answers: np.ndarray
    history: History
    report: dict[str, Any]
    seconds: float
    # Which of the pooler's candidates was kept.
    candidate: int


class Trials:
    """All share one corpus, so the texts are tokenized and the store is opened once."""

    def __init__(self, corpus: Corpus, task: Task, parts: Sequence[Part], training: Training, metric: str) -> None:
        self.task = task
        self.train, self.held_out, self.reported = parts
        self.metric = metric
        self._training = training
        self._problem = Problem(corpus, task, self.train.examples, self.held_out.examples)
        self._trainer: Trainer | None = None
        settings = (replace(training, optimizer=None), corpus.reader.max_length)
        name = self._problem.fingerprint(__version__, settings, metric, self.reported.rows)
        self._folder = cache_root() / "comparisons" / name

    def run(self, runs: Sequence[Run], advance: Callable[[int], None]) -> list[Trial]:
        """One sweep, of runs whose poolers read the same states."""
        waiting = [run for run in runs if not (self._folder / f"{self._key(run)}.json").exists()]
        advance(len(runs) - len(waiting))
        if waiting:
            trainer = self._trainer_for(waiting[0].pooler)
            every = [run._replace(pooler=config) for run in waiting for config in self._candidates(run)]
            results = trainer.fit(every, self._folder / "checkpoints", keep_finished=False)
            for run in waiting:
                self._keep(trainer, run, list(islice(results, len(self._candidates(run)))))
                advance(1)
        return [self._read(run) for run in runs]

    def fitted(self, trial: Trial) -> Fitted:
        config = self._candidates(trial.run)[trial.candidate]
        arrays = safetensors.numpy.load_file(self._folder / f"{self._key(trial.run)}.safetensors")
        head = restore_head(self._problem.corpus.reader.backbone, config, self.task, arrays)
        trained = Trained(trial.run._replace(pooler=config), head, trial.history, trial.report, trial.seconds)
        training = replace(self._training, learning_rate=trial.report["learning_rate"])
        return as_fitted(self._trainer_for(config), trained, training)

    def forget(self) -> None:
        on_first_host(shutil.rmtree, self._folder, ignore_errors=True)

    def _keep(self, trainer: Trainer, run: Run, candidates: list[Trained]) -> None:
        best = trainer.best_of(candidates)
        on_held_out = self.task.reported_answers(self.held_out.rows, trainer.held_out.outputs(best.head))
        score = self.task.reported_scores(on_held_out, self.task.truth(self.held_out.rows))[self.metric]
        outputs = trainer.reading(self.reported.examples).outputs(best.head)
        outcome = {
            "held_out": (score, -best.best_epoch["loss"]),
            "losses": trainer.held_out.losses(best.head).tolist(),
            "answers": self.task.reported_answers(self.reported.rows, outputs).tolist(),
            "history": best.history,
            "report": best.report,
            "seconds": sum(trained.seconds for trained in candidates),
            "candidate": [trained.run for trained in candidates].index(best.run),
        }
        on_first_host(self._write, self._key(run), named_arrays(best.head), outcome)

    def _write(self, key: str, arrays: dict[str, np.ndarray], outcome: dict[str, Any]) -> None:
        write_whole(self._folder / f"{key}.safetensors", safetensors.numpy.save(arrays))
        write_whole(self._folder / f"{key}.json", json.dumps(outcome).encode())

    def _read(self, run: Run) -> Trial:
        found = json.loads((self._folder / f"{self._key(run)}.json").read_bytes())
        held_out = tuple(found.pop("held_out"))
        return Trial(run, held_out, np.array(found.pop("losses")), np.array(found.pop("answers")), **found)

    def _candidates(self, run: Run) -> Sequence[PoolerConfig]:
        return run.pooler.candidates(self._problem.corpus.reader.backbone.depth)

    def _trainer_for(self, pooler: PoolerConfig) -> Trainer:
        """Only the latest is kept, so that the device holds one set of states at a time."""
        corpus = self._problem.corpus
        reader = reader_for(corpus.reader.backbone, pooler, corpus.reader.max_length)
        if self._trainer is None or self._trainer.problem.corpus.reader != reader:
            self._trainer = None
            self._trainer = Trainer(replace(self._problem, corpus=corpus.read_by(reader)), self._training, False)
        return self._trainer

    def _key(self, run: Run) -> str:
        formula = ""
        if self._training.optimizer is not None:
            head = build_head(self._problem.corpus.reader.backbone, self._candidates(run)[0], self.task, run.seed)
            formula = optimizer_formula(self._training, split_head(head).weights)
        return hashlib.sha256(repr((run, formula)).encode()).hexdigest()[:32]
