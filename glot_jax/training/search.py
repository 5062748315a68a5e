"""The one search. `fit`, `auto`, `best-layer` and `compare` are each some named configs and a budget.

They share one split of the rows, one rule for the winner, and one `finalize`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from glot_jax.devices import json_from_first_host
from glot_jax.model import ModelConfig, blend, has_weights
from glot_jax.states.dataset import Dataset, Examples, mean_vectors
from glot_jax.tasks.base import Outputs, Task
from glot_jax.tasks.classification import Classification, Labelling, Tags
from glot_jax.tasks.embedding import Embedding
from glot_jax.training.config import Training, with_metric_named
from glot_jax.training.evaluate import Pass, Score, score
from glot_jax.training.floor import Baseline, has_floor, helpful_label_names
from glot_jax.training.initialise import Candidate
from glot_jax.training.loop import Callback, Trained, train
from glot_jax.training.stopping import SMALLEST_GAIN, Limits, Race, rank

# Times a pooler's usual learning rate, in the order that they are tried.
RATE_FACTORS = (1.0, 0.3, 3.0, 0.1, 10.0)
_SHARES = (0.25, 0.5, 0.75, 1.0)
# A model whose loss is this many times that of guessing has diverged.
_DIVERGED = 10


class Budget(NamedTuple):
    seed: int
    # Each config tries this many learning rates with the first seed, and then gets this many seeds at its best rate.
    rates: int = 1
    seeds: int = 1
    # A config whose first run is clearly behind gets no other, unless it is the first of them.
    drop_behind: bool = False
    # First runs end after about this many steps, and only the leader trains on.
    trial_steps: int | None = None


class Trial(NamedTuple):
    """A trained candidate. Its scores are on the held-out rows, and None where there are none."""

    trained: Trained
    # By itself; its floor's; and the blend's, at the share that it earned.
    alone: Score | None
    floor: Score | None
    blended: Score | None
    share: float
    # Brings the head's outputs to the baseline's unit.
    scale: float = 1.0


class Standing(NamedTuple):
    name: str
    # One for each seed, at its best rate.
    trials: list[Trial]
    is_dropped: bool


class Search:
    """Holds what its candidates share: the rows, their states, the baselines, and the runs that are done.

    `metric` chooses among candidates; by default it is the one that chooses the epoch.
    """

    def __init__(
        self,
        dataset: Dataset,
        training: Training,
        *,
        metric: str | None = None,
        tries_label_names: bool = False,
        checkpoints: Path | None = None,
        callback: Callback | None = None,
        progress: bool | None = None,
    ) -> None:
        self.dataset, self.task = dataset, dataset.task
        self.training = with_metric_named(training, self.task.metric_names)
        self.metric = metric or self.training.metric
        self.train = partial(train, checkpoints=checkpoints, callback=callback, progress=progress)
        self._backbone = dataset.corpus.reader.backbone
        self._tries_label_names = tries_label_names
        self._latest = replace(dataset)
        self.tokens_extracted = 0
        self._has_frozen_heads = False
        self._baselines: dict[object, Baseline] = {}
        # The latest first. It is a list, since a user's own config may not be hashable.
        self._done: list[Trial] = []

    def store(self, configs: Iterable[ModelConfig]) -> None:
        """Runs the backbone, once, for all that these models read of its frozen part."""
        corpus = self.dataset.corpus
        readers = [config.frozen_reader(self._backbone, int(corpus.lengths.max(initial=0))) for config in configs]
        layers = tuple(sorted({layer for reader in readers for layer in reader.layers}))
        corpus = corpus.read_by(replace(readers[0], layers=layers, means=any(reader.means for reader in readers)))
        corpus.store()
        self.tokens_extracted += corpus.tokens_computed

    def run(self, configs: Mapping[str, ModelConfig], budget: Budget) -> list[Standing]:
        """The winner first, and any that were dropped last."""
        self.store(configs.values())
        self._has_frozen_heads = any(config.adapt is None for config in configs.values())
        epochs = budget.trial_steps and math.ceil(
            budget.trial_steps * self.dataset.batch_size / len(self.dataset.train)
        )
        first = {name: self.best(self.variants(name, config, budget.seed, epochs)) for name, config in configs.items()}
        leader = self.best(list(first.values()))
        dropped = [name for name, trial in first.items() if budget.trial_steps and trial is not leader]
        if budget.drop_behind and budget.rates + budget.seeds > 2:
            plainest, *others = first
            behind = [name for name in others if self._is_behind(first[name], leader, first[plainest])]
            dropped = json_from_first_host(behind)

        standings = [
            Standing(
                name, [trial] if name in dropped else self._tuned(trial.trained.candidate, budget), name in dropped
            )
            for name, trial in first.items()
        ]
        # Heads that the floor holds up are level but for rounding, and then the first wins.
        return sorted(standings, key=lambda own: (not own.is_dropped, self._mean_rank(own.trials)), reverse=True)

    def variants(
        self, name: str, config: ModelConfig, seed: int, epochs: int | None = None, races_floor: bool = True
    ) -> list[Trial]:
        """A first run of each config that this one stands for, such as one for each layer."""
        variants = config.variants(self._backbone)
        names = [f"{name}, layer {layer}" for layer in range(len(variants))] if len(variants) > 1 else [name]
        return self._trials([Candidate(*own, seed) for own in zip(names, variants, strict=True)], epochs, races_floor)

    def best(self, trials: Sequence[Trial]) -> Trial:
        """By the model that would answer; and among heads that the floor holds up alike, by the head itself."""
        top = max(self._rank(trial) for trial in trials)
        # Of those that are level but for what would not buy another epoch, the first is the plainest.
        return next(trial for trial in trials if np.allclose(self._rank(trial), top, rtol=0, atol=SMALLEST_GAIN))

    def outputs(self, trial: Trial, examples: Examples) -> Outputs:
        """Of the blend, before any calibration or refit."""
        model, config = trial.trained.model, trial.trained.candidate.config
        baseline = self.baseline(config)
        if baseline is not None and not trial.share:
            return baseline.outputs(examples)
        outputs = Pass(self.dataset_for(config), examples).outputs(model)
        return outputs if baseline is None else blend(baseline.outputs(examples), trial.scale * outputs, trial.share)

    def dataset_for(self, config: ModelConfig) -> Dataset:
        """Only the latest is kept, so that the device holds one set of states at a time."""
        reader = config.frozen_reader(self._backbone, int(self.dataset.corpus.lengths.max(initial=0)))
        self._latest = self._latest.read_by(reader)
        return self._latest

    def training_for(self, config: ModelConfig) -> Training:
        """Beside frozen heads, a learning rate that suits those would wreck pretrained weights."""
        is_the_heads = config.adapt is not None and self._has_frozen_heads
        return replace(self.training, learning_rate=None) if is_the_heads else self.training

    def baseline(self, config: ModelConfig, even_if_off: bool = False) -> Baseline | None:
        """The floor under such a model, if it has one. By default it has none where the user holds no rows out."""
        if config.adapt is not None or not (has_floor(self.training, len(self.dataset.held_out) > 0) or even_if_off):
            return None
        dataset = self.dataset_for(config)
        vectors = partial(mean_vectors, dataset.corpus)
        is_embedding, reads_pooler = isinstance(self.task, Embedding), config.floor_reads_pooler(self.task)
        if reads_pooler or (isinstance(self.task, Embedding) and not self.task.projection):
            untrained = config.variants(self._backbone)[0].build(self._backbone, self.task, 0)
            if is_embedding and not has_weights(untrained):  # With nothing to learn, it is as the user chose it.
                return None
            if reads_pooler:
                vectors = lambda examples: Pass(dataset, examples).features(untrained)  # type: ignore[assignment]  # noqa: E731
        if (key := self._baseline_key(config)) not in self._baselines:
            names = helpful_label_names(dataset) if self._tries_label_names else None
            self._baselines[key] = Baseline(replace(dataset), vectors, names)
        return self._baselines[key]

    def set_baseline(self, config: ModelConfig, baseline: Baseline) -> None:
        """For such a model, and for all whose floor reads the same vectors."""
        self._baselines[self._baseline_key(config)] = baseline

    def _baseline_key(self, config: ModelConfig) -> object:
        if config.floor_reads_pooler(self.task):
            return "recipe"
        reader = config.reader(self._backbone)
        return self._backbone.depth if reader.means else reader.layers[-1]

    def untrained(self, name: str, config: ModelConfig, seed: int) -> Trial:
        """The floor by itself, under a head that earns no share."""
        self.store([config])
        model = config.build(self._backbone, self.task, seed)
        floor = self.floor_score(config)
        return Trial(
            Trained(Candidate(name, config, seed), model, [], 0, "not trained", 0.0, 0, 0.0), None, floor, floor, 0.0
        )

    def floor_score(self, config: ModelConfig) -> Score | None:
        baseline, held_out = self.baseline(config), self.dataset.held_out
        return self._score(baseline.outputs(held_out)) if baseline is not None and len(held_out) else None

    @property
    def deciding_metric(self) -> str:
        """What must rise for one model to be clearly better than another. With class weights, accuracy misleads."""
        if self.metric != "loss":
            return self.metric
        return "mcc" if isinstance(self.task, Classification) and self.task.class_weight else self.task.metric_names[0]

    def _tuned(self, first: Candidate, budget: Budget) -> list[Trial]:
        rates = [
            first._replace(name=f"{first.name}, rate × {factor}", rate_factor=factor) for factor in RATE_FACTORS[1:]
        ]
        best = self.best(self._trials([first, *rates[: budget.rates - 1]]))
        tuned = best.trained.candidate
        seeds = [(budget.seed + offset) % 2**32 for offset in range(1, budget.seeds)]
        return [best, *self._trials([tuned._replace(name=f"{tuned.name}, seed {seed}", seed=seed) for seed in seeds])]

    def _trials(self, candidates: list[Candidate], epochs: int | None = None, races_floor: bool = True) -> list[Trial]:
        """One sweep, of candidates that read the same states. No run is made twice."""
        done = map(self._trial_of, candidates)
        waiting = [
            own for own, trial in zip(candidates, done, strict=True) if not trial or trial.trained.stopped == "trial"
        ]
        if waiting:
            config = waiting[0].config
            floor, race = self.floor_score(config), None
            if races_floor and self.baseline(config) is not None:
                race = Race(floor.figures["loss"], floor.figures[self.deciding_metric] >= 1) if floor else Race(0, True)
            training = self.training_for(config)
            for trained in self.train(waiting, self.dataset_for(config), training, Limits(epochs, race)):
                self._done.insert(0, self._judged(trained, floor))
        return [trial for trial in map(self._trial_of, candidates) if trial]

    def _trial_of(self, candidate: Candidate) -> Trial | None:
        return next((trial for trial in self._done if trial.trained.candidate[1:] == candidate[1:]), None)

    def _judged(self, trained: Trained, floor: Score | None) -> Trial:
        """The head gets a share only where that clearly beats the baseline, on rows that neither was fitted on."""
        config, held_out = trained.candidate.config, self.dataset.held_out
        baseline = self.baseline(config)
        if not len(held_out):
            return Trial(trained, None, None, None, share=float(baseline is None))
        outputs = Pass(self.dataset_for(config), held_out).outputs(trained.model)
        alone = self._score(outputs)
        if baseline is None or floor is None:
            return Trial(trained, alone, None, alone, 1.0)

        under = baseline.outputs(held_out)
        scale = 1 / alone.calibration.temperature
        if isinstance(self.task, Embedding):
            scale = float(np.linalg.norm(under)) / max(float(np.linalg.norm(outputs)), 1e-12)
        shares = () if has_diverged(self.task, alone.figures["loss"], held_out) else _SHARES
        blends = {share: self._score(blend(under, scale * outputs, share)) for share in shares}
        ahead = [share for share in shares if blends[share].is_clearly_better(floor, self.deciding_metric)]
        share, scale = json_from_first_host(
            (min(ahead, key=lambda own: blends[own].figures["loss"], default=0.0), scale)
        )
        return Trial(trained, alone, floor, blends.get(share, floor), share, scale)

    def _score(self, outputs: Outputs) -> Score:
        return score(self.task, outputs, self.dataset.held_out, self.training.calibrate)

    def _rank(self, trial: Trial) -> tuple[float, ...]:
        alone = trial.alone.figures if trial.alone else trial.trained.history[-1]
        return *rank(trial.blended.figures if trial.blended else alone, self.metric), *rank(alone, self.metric)

    def _mean_rank(self, trials: list[Trial]) -> list[float]:
        return [round(fmean(own), 5) for own in zip(*(self._rank(trial)[:2] for trial in trials), strict=True)]

    def _is_behind(self, trial: Trial, leader: Trial, plainest: Trial) -> bool:
        """To count, another run would have to pass the leader, or go from behind the floor to clearly ahead."""
        assert trial.alone and leader.alone
        # It may lead by a floor of its own, on another layer.
        if trial is leader and self._rank(trial)[:2] > self._rank(plainest)[:2]:
            return False
        is_behind_floor = trial.floor and not trial.share and trial.alone.figures["loss"] > trial.floor.figures["loss"]
        return bool(is_behind_floor or leader.alone.is_clearly_better(trial.alone, self.deciding_metric))


def has_diverged(task: Task, loss: float, examples: Examples) -> bool:
    return loss > _DIVERGED * guessing_loss(task, examples)


def guessing_loss(task: Task, examples: Examples) -> float:
    """Of a model that knows nothing; or infinity, where the loss is bounded anyway."""
    if isinstance(task, Labelling):
        return len(task.classes) * math.log(2) if isinstance(task, Tags) else math.log(len(task.classes))
    if isinstance(task, Embedding):
        return math.inf
    return max(1.0, float(np.average(examples.targets**2, weights=examples.weights)))
