"""The training runs of a comparison. Each is kept on disk as it finishes, so that none is made twice."""

import hashlib
import json
import shutil
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from glot_jax import __version__
from glot_jax.data.files import write_whole
from glot_jax.devices.hosts import on_first_host
from glot_jax.features.store import cache_root
from glot_jax.models.loading import load
from glot_jax.poolers.base import PoolerConfig
from glot_jax.reports.tasks import Part, Task
from glot_jax.training.checkpoints import History


class Trial(NamedTuple):
    """One pooler, learning rate and seed."""

    key: str
    # The metric on the held-out rows, then minus their loss: all that any choice is made on.
    merit: tuple[float, float]
    # On the reported rows.
    answers: np.ndarray
    history: History
    report: dict[str, Any]
    seconds: float


@dataclass(frozen=True)
class Trials:
    # An unfitted estimator with all the shared settings.
    template: Any
    task: Task
    metric: str
    train: Part
    held_out: Part
    reported: Part

    def run(self, pooler: PoolerConfig, seed: int, learning_rate: float | None = None) -> Trial:
        """With no `learning_rate`, at the usual one."""
        key = _digest((pooler, seed, learning_rate))
        if not (outcome := self._folder / f"{key}.json").exists():
            training = self.template.training
            training = training if learning_rate is None else replace(training, learning_rate=learning_rate)
            model = clone(self.template).set_params(pooler=pooler, random_state=seed, training=training)
            found = self._train(model, self._folder / key)
            on_first_host(write_whole, outcome, json.dumps(found).encode())
        found = json.loads(outcome.read_bytes())
        return Trial(key, tuple(found.pop("merit")), np.array(found.pop("answers")), **found)

    def model(self, trial: Trial) -> Any:
        return load(self._folder / trial.key / "model", backbone=self.template.backbone)

    def forget(self) -> None:
        on_first_host(shutil.rmtree, self._folder, ignore_errors=True)

    def _train(self, model: Any, folder: Path) -> dict[str, Any]:
        started = time.perf_counter()
        model.fit(*self.train, validation=tuple(self.held_out), checkpoints=folder / "checkpoints")
        seconds = time.perf_counter() - started
        model.save(folder / "model")
        on_first_host(shutil.rmtree, folder / "checkpoints")
        score = self.task.scores(self.task.truth(self.held_out), self.task.answers(model, self.held_out))[self.metric]
        return {
            "merit": (score, -model.history_[model.report_["best_epoch"] - 1]["loss"]),
            "answers": self.task.answers(model, self.reported).tolist(),
            "history": model.history_,
            "report": model.report_,
            "seconds": seconds,
        }

    @cached_property
    def _folder(self) -> Path:
        """Named by all that decides the results, so that a comparison never resumes from another's."""
        backbone, settings = self.template.backbone, self.template.get_params() | {"backbone": None}
        rows = (self.train, self.held_out, self.reported)
        key = _digest((__version__, backbone.digest, backbone.dtype, settings, self.metric, self.task.objective, rows))
        return cache_root() / "comparisons" / key


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
