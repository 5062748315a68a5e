"""The one training loop."""

import hashlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from glot_jax import __version__
from glot_jax.devices.hosts import json_from_first_host
from glot_jax.errors import GlotError
from glot_jax.features.batches import Batcher, Features, deal
from glot_jax.features.corpus import Corpus
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.poolers.base import PoolerConfig
from glot_jax.progress import progress_bar
from glot_jax.training.checkpoints import History, open_checkpoints
from glot_jax.training.heads import Head, Readings, build_head, run_head
from glot_jax.training.objectives import Examples, Objective
from glot_jax.training.settings import Training
from glot_jax.training.step import Stepper, TrainState
from glot_jax.training.stopping import Stopping

# A pooler calibrates on about this many tokens, and a head's standardiser on at most this many texts.
_CALIBRATION_TOKENS, _CALIBRATION_TEXTS = 16384, 2048
# The width at which a linear head takes its pooler's learning rate as it is.
_USUAL_WIDTH = 768
# Held-out examples are scored this many at a time, which bounds the square matrix of a contrastive loss.
_SCORED_TOGETHER = 1024
# A small data set runs many epochs a second, and a checkpoint takes longer than that.
_SECONDS_BETWEEN_CHECKPOINTS = 5.0


class Trained(NamedTuple):
    head: Head
    history: History
    report: dict[str, Any]


@dataclass(frozen=True)
class Run:
    """Trains a head on stored states. With no held-out examples, the epoch is chosen on the training ones."""

    corpus: Corpus
    pooler: PoolerConfig
    objective: Objective
    train: Examples
    held_out: Examples
    training: Training
    seed: int
    progress: bool | None = None

    def fit(self, checkpoint_root: Path | None = None) -> Trained:
        stepper = self.stepper()
        state = stepper.start()
        stopping = Stopping(self.training, self._steps_per_epoch, learns=bool(state.weights))
        best, history = stepper.own(state.weights), History()
        with open_checkpoints(checkpoint_root, self._fingerprint()) as checkpoints:
            if checkpoints and (saved := checkpoints.restore(stepper.own((state, best)))):
                (state, best), history = saved
                state = stepper.shared(state)
            last_saved = -math.inf
            while not stopping.reason(history):
                stepper.scale_rate(stopping.rate_factor(history))
                state, train_loss = self.epoch(stepper, state, len(history) + 1)
                candidate = stepper.own(state.average if self.training.average_weights else state.weights)
                history.append(json_from_first_host({"train_loss": train_loss, **self._score(stepper.head(candidate))}))
                if not all(map(math.isfinite, history[-1].values())):
                    raise GlotError(f"the loss is not finite in epoch {len(history)}; try a lower learning rate")
                if stopping.best_epoch(history) == len(history):
                    best = candidate
                due = stopping.reason(history) or time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS
                if checkpoints and json_from_first_host(due):
                    checkpoints.save(stepper.own((state, best)), history)
                    last_saved = time.monotonic()
        head = stepper.head(best)
        report = {
            "train_rows": len(self.train),
            "held_out_rows": len(self.held_out),
            "tokens_extracted": self.corpus.tokens_computed,
            "parameters": sum(weights.size for weights in best),
            "learning_rate": stepper.learning_rate,
            "epochs": len(history),
            "best_epoch": stopping.best_epoch(history),
            "stopped": stopping.reason(history),
            "pooler": self._read(head, self._shuffled_texts[:_CALIBRATION_TEXTS]).report,
        }
        return Trained(head, history, report)

    def stepper(self) -> Stepper:
        """Holds a fresh head, calibrated on the training texts."""
        head = build_head(self.corpus.reader, self.pooler, self.objective.top, self.seed)
        texts = self._shuffled_texts[:_CALIBRATION_TEXTS]
        enough = 1 + np.searchsorted(np.cumsum(self.corpus.lengths[texts]), _CALIBRATION_TOKENS)
        batches = map(self._batcher, self._batcher.split(self._states(texts[:enough])))
        means = np.array([text.layer_means for text in self._states(texts)]) if self.corpus.reader.means else None
        head.pooler.calibrate_batch([block for batch in batches for block in batch.blocks], means)
        usual_rate = self.pooler.learning_rate * self.objective.rate_factor
        if self.training.standardise and not head.pooler_has_weights:
            if means is None:  # A pooler of layers has a standardiser and a switch of its own.
                head.standardiser.calibrate(self._read(head, texts, vectors=True).values)
            # Adam moves each weight equally fast, and the fewer they are the further each has to go.
            usual_rate *= math.sqrt(_USUAL_WIDTH / head.pooler.output_width)
        learning_rate = self.training.learning_rate or usual_rate
        return Stepper(head, self.objective, learning_rate, self.training, self.seed)

    def epoch(self, stepper: Stepper, state: TrainState, number: int) -> tuple[TrainState, float]:
        """One pass over the training examples, in an order that the seed and the epoch's number decide."""
        full_weight = self.train.weights.sum() / self._steps_per_epoch
        total, pending = 0.0, jnp.zeros(())
        with progress_bar(f"Epoch {number}", self._steps_per_epoch, self.progress, transient=True) as advance:
            for rows in self._deal(self.train, [self.seed, number]):
                examples = self.train[rows]
                batch = self._batcher(list(self._states(examples.texts.ravel())))
                targets, weights = (_padded(x, self._batch_size) for x in (examples.targets, examples.weights))
                state, loss = stepper(state, batch, self._batcher.slots, targets, np.float32(weights / full_weight))
                # Waiting for the step before keeps the host one batch ahead of the device, and no more.
                total, pending = total + float(pending), loss
                if not math.isfinite(total):
                    break
                advance(1)
        return state, (total + float(pending)) / self._steps_per_epoch

    @property
    def _batch_size(self) -> int:
        return min(self.training.batch_size, len(self.train))

    @property
    def _steps_per_epoch(self) -> int:
        return math.ceil(len(self.train) / self._batch_size)

    @cached_property
    def _batcher(self) -> Batcher:
        slots = self._batch_size * self.train.texts.shape[1]
        return Batcher(self._lengths(self.train).ravel(), slots, DENSE_LIMIT)

    @cached_property
    def _shuffled_texts(self) -> np.ndarray:
        texts = self.train.texts[np.concatenate(self._deal(self.train, [self.seed, 0]))]
        return texts[texts >= 0]

    def _lengths(self, examples: Examples) -> np.ndarray:
        return self.corpus.lengths[examples.texts] * (examples.texts >= 0)

    def _deal(self, examples: Examples, seed: list[int]) -> list[np.ndarray]:
        lengths = self._lengths(examples).sum(1)
        return deal(lengths, math.ceil(len(examples) / self._batch_size), np.random.default_rng(seed))

    def _states(self, texts: np.ndarray) -> Iterator[Features]:
        return (self.corpus[text] if text >= 0 else Features(None) for text in texts)

    def _read(self, head: Head, texts: np.ndarray, *, vectors: bool = False) -> Readings:
        return run_head(head, self._batcher, self._states(texts), vectors=vectors)

    def _score(self, head: Head) -> dict[str, float]:
        examples = self.held_out if len(self.held_out) else self.train
        examples = examples[np.concatenate(self._deal(examples, [0]))]  # So that batches have the usual shapes.
        judged, size = [], self._batch_size * math.ceil(_SCORED_TOGETHER / self._batch_size)
        for rows in np.split(np.arange(len(examples)), range(size, len(examples), size)):
            outputs = self._read(head, examples.texts[rows].ravel()).values
            judged.append(_judge(self.objective, outputs, examples.targets[rows]))
        losses, answers = map(np.concatenate, zip(*judged, strict=True))
        loss = float(losses @ examples.weights / max(examples.weights.sum(), 1e-12))
        return {"loss": loss, **self.objective.metrics(answers, examples.targets)}

    def _fingerprint(self) -> str:
        """All that decides the result, so that a run never resumes from another's checkpoint."""
        reader = self.corpus.reader
        settings = (
            reader.backbone.digest,
            reader.backbone.dtype,
            self.pooler,
            self.objective,
            self.training,
            self.seed,
        )
        digest = hashlib.sha256(repr((__version__, len(self.train), settings)).encode())
        for examples in (self.train, self.held_out):
            for array in (self.corpus.keys[self.corpus.entries[examples.texts]], examples.targets, examples.weights):
                digest.update(array.tobytes())
        return digest.hexdigest()[:32]


@partial(jax.jit, static_argnames="objective")
def _judge(objective: Objective, outputs: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
    return objective.losses(outputs, targets), objective.answers(outputs, targets)


def _padded(values: np.ndarray, rows: int) -> np.ndarray:
    return np.concatenate([values, np.zeros((rows - len(values), *values.shape[1:]), values.dtype)])
