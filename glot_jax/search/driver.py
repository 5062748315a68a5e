"""The one search. `fit`, `auto`, `best-layer` and `compare` are each some named configs and a budget.

They share the folds, the baselines, one rule for the winner, and one `finalize`.

A head trains once for each fold. The runs keep in step, and their pooled loss chooses one epoch for all of them. If the
first one or two folds hold at least 100 rows, a head with a baseline is screened on those. It trains on all the folds
only if its blend lowers the baseline's loss there by two standard errors.

With `drop_behind`, a pooler is dropped after its first run if the leader is clearly better, or if it adds nothing to
its baseline and has a clearly higher loss than that baseline.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from statistics import fmean
from typing import NamedTuple

import numpy as np
from flax import nnx

from glot_jax.hosts import json_from_first_host
from glot_jax.model import blend, has_weights
from glot_jax.model_config import ModelConfig
from glot_jax.outputs.buckets import Place
from glot_jax.search.choice import Rule, has_clearly_lower_loss
from glot_jax.search.estimate import Choices
from glot_jax.search.floors import Hints, JudgedFloor, find_floor, floor_reader, has_floor, out_of_fold
from glot_jax.search.trials import HeadTrial, Judge
from glot_jax.states.corpus import Reader
from glot_jax.states.dataset import Dataset, Examples, Fold, held_out_rows
from glot_jax.tasks.base import Outputs
from glot_jax.training.config import Training, with_metric_named
from glot_jax.training.evaluate import Pass
from glot_jax.training.initialise import Candidate
from glot_jax.training.loop import Callback, Trained, train
from glot_jax.training.stopping import SMALLEST_GAIN, Race, RunLimits, rank

# Times a pooler's usual learning rate, in the order that they are tried.
RATE_FACTORS = (1.0, 0.3, 3.0, 0.1, 10.0)
# This many held-out rows can show that a head is not worth the other folds.
_ROWS_TO_SCREEN = 100


class Budget(NamedTuple):
    seed: int
    # Each config tries this many learning rates with the first seed, and then gets this many seeds at its best rate.
    rates: int = 1
    seeds: int = 1
    # A config whose first run is clearly behind gets no other, unless it is the first of them.
    drop_behind: bool = False
    # First runs end after about this many steps, and only the leader trains on.
    trial_steps: int | None = None


class Standing(NamedTuple):
    name: str
    # One for each seed, at its best rate.
    trials: list[HeadTrial]
    is_dropped: bool


class _Run(NamedTuple):
    # How many of the folds it trained on.
    folds: int
    trial: HeadTrial


class Search:
    """Holds what its candidates share: the rows, their states, the floors, and the runs that are done.

    `metric` chooses among candidates; by default it is the one that chooses the epoch.
    """

    def __init__(
        self,
        dataset: Dataset,
        training: Training,
        *,
        metric: str | None = None,
        hints: Hints,
        checkpoints: Place | None = None,
        callback: Callback | None = None,
        progress: bool | None = None,
    ) -> None:
        self.dataset, self.task = dataset, dataset.task
        self.training = with_metric_named(training, self.task.metric_names)
        metric = metric or self.training.metric
        self.rule = Rule(metric, deciding_metric=self.task.deciding_metric if metric == "loss" else metric)
        self.train = partial(train, checkpoints=checkpoints, callback=callback, progress=progress)
        self.tokens_extracted = 0
        self._hints, self._progress = hints, progress
        self._backbone = dataset.corpus.reader.backbone
        self._latest = replace(dataset)
        self._has_frozen_heads = False
        self._floors: dict[object, JudgedFloor] = {}
        # The latest first. It is a list, since a user's own config may not be hashable.
        self._done: list[_Run] = []

    def store(self, configs: Iterable[ModelConfig]) -> None:
        """Runs the backbone, once, for all that these models read of its frozen part."""
        readers = list(map(self._reader, configs))
        self._store(readers[0].with_states_of(readers))

    def run(self, configs: Mapping[str, ModelConfig], budget: Budget) -> list[Standing]:
        """The winner first, and any that were dropped last."""
        for config in configs.values():
            config.check_suits(self.task)
        if self._reads_states_once(configs, budget):
            self.dataset.corpus.read_by(self._reader(*configs.values())).compute_live()
        self.store(configs.values())
        self._has_frozen_heads = any(config.adapt is None for config in configs.values())
        first = {}
        for name, config in configs.items():
            candidates = self._variants(name, config, budget.seed)
            if budget.trial_steps:
                first[name] = self.best(self._short_runs(candidates, budget.trial_steps))
            else:
                first[name] = self.best(self._trials(candidates))

        leader = self.best(list(first.values()))
        dropped = [name for name, trial in first.items() if budget.trial_steps and trial is not leader]
        if budget.drop_behind and budget.rates + budget.seeds > 2:
            plainest, *others = first
            behind = [name for name in others if self._is_behind(first[name], leader, first[plainest])]
            dropped = json_from_first_host(behind)

        standings = []
        for name, trial in first.items():
            trials = [trial] if name in dropped else self._tuned(trial.trained.candidate, budget)
            standings.append(Standing(name, trials, is_dropped=name in dropped))
        # Heads that the floor holds up are level but for rounding, and then the first wins.
        return sorted(standings, key=lambda own: (not own.is_dropped, self._mean_rank(own.trials)), reverse=True)

    def survey(self, name: str, config: ModelConfig, seed: int) -> list[HeadTrial]:
        """A whole run of each config that this one stands for, such as one for each layer, on `first_folds`."""
        return self._runs(self._variants(name, config, seed), self.first_folds, races_floor=False)

    def untrained(self, name: str, config: ModelConfig, seed: int) -> HeadTrial:
        """The floor by itself, under a head that earns no share."""
        self._store(floor_reader(self._reader(config)))
        floor = self.floor(config)
        assert floor is not None
        trained = Trained(
            candidate=Candidate(name, config, seed),
            model=config.build(self._backbone, self.task, seed),
            outputs=None,
            history=[],
            best_epoch=0,
            stopped="not trained",
            learning_rate=0.0,
            parameters=0,
            seconds=0.0,
        )
        return HeadTrial(trained, alone=None, floor=floor.score, blended=floor.score, share=0.0)

    def best(self, trials: Sequence[HeadTrial]) -> HeadTrial:
        """By the model that would answer; and among heads that the floor holds up alike, by the head itself."""
        top = max(self._rank(trial) for trial in trials)
        # Of those that are level but for what would not buy another epoch, the first is the plainest.
        return next(trial for trial in trials if np.allclose(self._rank(trial), top, rtol=0, atol=SMALLEST_GAIN))

    def choices(self, winner: HeadTrial) -> Choices:
        """All that it was chosen from, on all of the held-out rows."""
        own = self.floor(winner.trained.candidate.config)
        heads = [option for run in self._done if run.folds == len(self.dataset.folds) for option in run.trial.options]
        other_floors = [floor.score for floor in self._floors.values() if floor is not own and floor.score]
        return Choices(baselines=list(own.scores.values()) if own else [], heads=heads + other_floors)

    def outputs(self, trial: HeadTrial, examples: Examples) -> Outputs:
        """Of the first fold's blend, before any calibration or refit."""
        config = trial.trained.candidate.config
        floor = self.floor(config)
        if floor is None:
            return Pass(self.dataset_for(config), examples).outputs(trial.trained.model)
        under = floor.baseline.outputs(self.dataset.folds[0].train, examples)
        if not trial.share:
            return under
        outputs = Pass(self.dataset_for(config), examples).outputs(trial.trained.model)
        return blend(under, trial.scale * outputs, trial.share)

    def dataset_for(self, config: ModelConfig) -> Dataset:
        """Only the latest is kept, so that the device holds one set of states at a time."""
        self._latest = self._latest.read_by(self._reader(config))
        return self._latest

    def training_for(self, config: ModelConfig) -> Training:
        """Beside frozen heads, a learning rate that suits those would wreck pretrained weights."""
        is_the_heads = config.adapt is not None and self._has_frozen_heads
        return replace(self.training, learning_rate=None) if is_the_heads else self.training

    def floor(self, config: ModelConfig, even_if_off: bool = False) -> JudgedFloor | None:
        """The floor under such a model, if it has one. By default it has none where the user holds no rows out."""
        is_on = even_if_off or has_floor(self.training, config, len(self.dataset.held_out) > 0)
        if config.adapt is not None or not is_on or self._has_nothing_to_learn(config):
            return None
        reader = floor_reader(self._reader(config))
        layer = self._backbone.depth if reader.means else reader.layers[-1]
        key = "recipe" if config.floor_reads_pooler(self.task) else (layer, reader.skips_first_token)
        if key not in self._floors:
            dataset = self.dataset.read_by(reader)
            found = find_floor(config, dataset, self._hints, self.rule, self.training.calibrate, self._progress)
            self.tokens_extracted += found.tokens_extracted
            self._floors[key] = found
        return self._floors[key]

    @property
    def first_folds(self) -> Sequence[Fold]:
        """Enough to tell clear differences: the first one or two where those are large, and otherwise all."""
        folds = self.dataset.folds
        for first in (folds[:1], folds[:2]):
            if len(held_out_rows(first)) >= _ROWS_TO_SCREEN:
                return first
        return folds

    def _reader(self, config: ModelConfig) -> Reader:
        return config.frozen_reader(self._backbone, int(self.dataset.corpus.lengths.max(initial=0)))

    def _reads_states_once(self, configs: Mapping[str, ModelConfig], budget: Budget) -> bool:
        """Whether one epoch of one run is all, on so many states that writing them would cost time and disk."""
        config, *others = configs.values()
        runs = len(self.dataset.folds) * len(config.variants(self._backbone)) * budget.rates * budget.seeds
        if others or runs > 1 or self.training.max_epochs != 1:
            return False
        if has_floor(self.training, config, len(self.dataset.held_out) > 0):
            return False
        return not self.dataset.read_by(self._reader(config)).is_resident

    def _store(self, reader: Reader) -> None:
        corpus = self.dataset.corpus.read_by(reader)
        corpus.store()
        self.tokens_extracted += corpus.tokens_computed

    def _has_nothing_to_learn(self, config: ModelConfig) -> bool:
        """Such a sentence encoder stays as the user chose it."""
        # The output layer mostly settles it, and is far quicker to build than a pooler.
        if not self.task.gives_vectors or has_weights(self.task.output_layer(1, nnx.Rngs(0))):
            return False
        return not has_weights(config.variants(self._backbone)[0].build(self._backbone, self.task, 0))

    def _variants(self, name: str, config: ModelConfig, seed: int) -> list[Candidate]:
        variants = config.variants(self._backbone)
        if len(variants) == 1:
            return [Candidate(name, variants[0], seed)]
        return [
            Candidate(name=f"{name}, layer {layer}", config=variant, seed=seed)
            for layer, variant in enumerate(variants)
        ]

    def _tuned(self, first: Candidate, budget: Budget) -> list[HeadTrial]:
        rates = [
            first._replace(name=f"{first.name}, rate × {factor}", rate_factor=factor) for factor in RATE_FACTORS[1:]
        ]
        best = self.best(self._trials([first, *rates[: budget.rates - 1]]))
        tuned = best.trained.candidate
        seeds = [(budget.seed + offset) % 2**32 for offset in range(1, budget.seeds)]
        return [best, *self._trials([tuned._replace(name=f"{tuned.name}, seed {seed}", seed=seed) for seed in seeds])]

    def _short_runs(self, candidates: list[Candidate], steps: int) -> list[HeadTrial]:
        epochs = math.ceil(steps * self.dataset.batch_size / len(self.dataset.folds[0].train))
        return self._runs(candidates, self.first_folds, epochs)

    def _trials(self, candidates: list[Candidate]) -> list[HeadTrial]:
        """On all the held-out rows. A head that shows no promise on the first folds leaves them to its floor."""
        folds = self.dataset.folds
        floor = self.floor(candidates[0].config) if candidates else None
        if floor is None or len(self.first_folds) == len(folds):
            return self._runs(candidates, folds)

        screened = self._runs(candidates, self.first_folds)
        shows_promise = json_from_first_host([trial.shows_promise for trial in screened])
        whole = iter(self._runs(list(compress(candidates, shows_promise)), folds))
        trials = []
        for trial, went_on in zip(screened, shows_promise, strict=True):
            if went_on:
                trials.append(next(whole))
            else:
                trials.append(trial._replace(floor=floor.score, blended=floor.score, share=0.0))
        return trials

    def _runs(
        self, candidates: list[Candidate], folds: Sequence[Fold], epochs: int | None = None, races_floor: bool = True
    ) -> list[HeadTrial]:
        """One sweep, of candidates that read the same states. No whole run is made twice."""
        waiting = []
        for candidate in candidates:
            done = self._trial_of(candidate, folds)
            if done is None or done.trained.stopped == "trial":
                waiting.append(candidate)
        if waiting:
            self._sweep(waiting, folds, epochs, races_floor)
        return [trial for candidate in candidates if (trial := self._trial_of(candidate, folds))]

    def _sweep(self, candidates: list[Candidate], folds: Sequence[Fold], epochs: int | None, races_floor: bool) -> None:
        config = candidates[0].config
        judge = Judge(task=self.task, examples=held_out_rows(folds), rule=self.rule, calibrates=self.training.calibrate)
        floor = self.floor(config)
        under = floor_score = race = None
        if floor is not None and floor.score is not None:
            under = out_of_fold(floor.baseline, folds)
            floor_score = judge.score(under)
            race = Race(floor_score.figures["loss"], is_lost=floor_score.figures[self.rule.deciding_metric] >= 1)
        elif floor is not None:
            race = Race(floor_loss=0, is_lost=True)
        if len(folds) < len(self.dataset.folds):
            candidates = [own._replace(stage="screening") for own in candidates]

        is_smooth = len(folds) == len(self.dataset.folds) > 1 and self.training.metric == "loss"
        limits = RunLimits(epochs, race=race if races_floor else None, is_smooth=is_smooth)
        for trained in self.train(candidates, self.dataset_for(config), folds, self.training_for(config), limits):
            trained = trained._replace(candidate=trained.candidate._replace(stage=""))
            if trained.outputs is None:
                trial = HeadTrial(trained, alone=None, floor=None, blended=None, share=float(floor is None))
            elif under is None or floor_score is None:
                trial = judge.alone(trained)
            else:
                trial = judge.on_floor(trained, under, floor_score)
            self._done.insert(0, _Run(len(folds), trial))

    def _trial_of(self, candidate: Candidate, folds: Sequence[Fold]) -> HeadTrial | None:
        on_these_folds = (run.trial for run in self._done if run.folds == len(folds))
        return next((trial for trial in on_these_folds if trial.trained.candidate.settings == candidate.settings), None)

    def _rank(self, trial: HeadTrial) -> tuple[float, ...]:
        """With no held-out rows the training loss stands in, and floors alone are level."""
        answering = trial.blended.figures if trial.blended else {"train_loss": 0.0}
        alone = trial.alone.figures if trial.alone else answering
        if trial.trained.history and not trial.alone:
            alone = answering = trial.trained.history[-1]
        return *rank(answering, self.rule.metric), *rank(alone, self.rule.metric)

    def _mean_rank(self, trials: list[HeadTrial]) -> list[float]:
        return [round(fmean(own), 5) for own in zip(*(self._rank(trial)[:2] for trial in trials), strict=True)]

    def _is_behind(self, trial: HeadTrial, leader: HeadTrial, plainest: HeadTrial) -> bool:
        """To count, another run would have to pass the leader, or go from behind the floor to clearly ahead."""
        assert trial.alone and leader.alone
        # It may lead by a floor of its own, on another layer.
        if trial is leader and self._rank(trial)[:2] > self._rank(plainest)[:2]:
            return False
        if trial.floor and not trial.share and has_clearly_lower_loss(trial.floor, trial.alone):
            return True
        return self.rule.is_clearly_better(leader.alone, trial.alone)
