"""The floor under a head: its baselines, each scored out of fold, and the one of them that wins."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glot_jax.baselines.baseline import Baseline, FloorInputs, Vectors
from glot_jax.baselines.candidates import Guide, candidates
from glot_jax.hosts import json_from_first_host
from glot_jax.model_config import ModelConfig
from glot_jax.search.choice import Rule
from glot_jax.search.splits import deal_folds, tokenize_parts
from glot_jax.states.corpus import Reader
from glot_jax.states.dataset import Dataset, Examples, Fold, mean_vectors, token_vectors
from glot_jax.tasks.base import Outputs, Rows
from glot_jax.text.inputs import Text
from glot_jax.text.vectors import normalised
from glot_jax.training.config import Training
from glot_jax.training.evaluate import Pass, Score, score


class Hints(NamedTuple):
    """What a classifier has besides labelled rows."""

    # A text for each class, in the dataset's corpus.
    names: Examples | None = None
    unlabelled: Sequence[Text] = ()


class JudgedFloor(NamedTuple):
    baseline: Baseline
    # The winner's, and each baseline's by name, with the incumbent first. With no held-out rows there are none.
    score: Score | None
    scores: dict[str, Score]
    guide: Guide
    agreement: float | None
    # Of the unlabelled rows.
    tokens_extracted: int


def has_floor(training: Training, config: ModelConfig, has_validation: bool) -> bool:
    if training.floor is not None:
        return training.floor
    # A floor knows nothing of prefixes, and a long text dilutes the mean that it reads.
    if training.watch or config.pooler.keeps_peaks:
        return False
    return has_validation or training.held_out != 0


def floor_reader(reader: Reader) -> Reader:
    """No more than a floor needs of what this one reads."""
    return replace(reader, layers=() if reader.means else reader.layers[-1:])


def find_floor(
    config: ModelConfig, dataset: Dataset, hints: Hints, rule: Rule, calibrates: bool, progress: bool | None
) -> JudgedFloor:
    """The `dataset` is read as by that config."""
    task = dataset.task
    inputs = FloorInputs(dataset, _vectors(config, dataset))
    guide, tokens_extracted = _guide(config, dataset, inputs, hints, progress)

    baselines, agreement = [Baseline(task.baseline_name, inputs, probes=None)], None
    if not task.gives_vectors:
        began = time.perf_counter()
        probes, agreement = candidates(task, inputs.sample, inputs.centre, guide, _tuning_folds(dataset, inputs))
        seconds = time.perf_counter() - began
        baselines = [Baseline(name, inputs, own, seconds) for name, own in probes.items()]

    scores, chosen = {}, baselines[0]
    if len(dataset.held_out):
        for baseline in baselines:
            scores[baseline.name] = score(task, out_of_fold(baseline, dataset.folds), dataset.held_out, calibrates)
        incumbent, *challengers = scores.values()
        best = rule.choose(incumbent, challengers)
        place = [own is best for own in scores.values()].index(True)
        chosen = baselines[json_from_first_host(place)]
    return JudgedFloor(
        baseline=chosen,
        score=scores.get(chosen.name),
        scores=scores,
        guide=guide,
        agreement=agreement,
        tokens_extracted=tokens_extracted,
    )


def out_of_fold(baseline: Baseline, folds: Sequence[Fold]) -> Outputs:
    return np.concatenate([baseline.outputs(fold.train, fold.held_out) for fold in folds])


def _tuning_folds(dataset: Dataset, inputs: FloorInputs) -> list[np.ndarray]:
    """A penalty is cross-validated even where heads get one split."""
    if len(dataset.folds) > 1:
        return [inputs.mask(fold.held_out) for fold in dataset.folds]
    return deal_folds(dataset.task, inputs.examples, seed=0)


def _vectors(config: ModelConfig, dataset: Dataset) -> Callable[[Examples], Vectors]:
    # A copy has no table, so the floor does not keep a head's states on the device.
    dataset, task = replace(dataset), dataset.task

    def means(examples: Examples) -> Vectors:
        read = token_vectors if task.answers_tokens else mean_vectors
        vectors = read(dataset.corpus, examples)
        return normalised(vectors) if config.normalises_floor else vectors

    if not config.floor_reads_pooler(task):
        return means
    untrained = config.build(dataset.corpus.reader.backbone, task, 0)

    def recipe_vectors(examples: Examples) -> Vectors:
        if not len(examples):
            return np.zeros((0, untrained.head.pooler.output_width), np.float32)
        # A layout is planned for a dataset's own rows, of which there may be none.
        return Pass(dataset if len(dataset.usable) else _of_only(dataset, examples), examples).features(untrained)

    return recipe_vectors


def _guide(
    config: ModelConfig, dataset: Dataset, inputs: FloorInputs, hints: Hints, progress: bool | None
) -> tuple[Guide, int]:
    """The hints as vectors; and how many tokens went through the backbone for them."""
    names = None
    if hints.names is not None:
        names = inputs.vectors(hints.names)
    if not hints.unlabelled:
        return Guide(names=names, unlabelled=inputs.vectors(dataset.usable[:0])), 0

    task = dataset.task
    rows = Rows(hints.unlabelled, task.strata[:1] * len(hints.unlabelled))  # Their targets are never read.
    corpus, (examples,) = tokenize_parts(floor_reader(dataset.corpus.reader), task, [rows], progress)
    corpus.store()
    pile = _of_only(replace(dataset, corpus=corpus), examples)
    return Guide(names=names, unlabelled=_vectors(config, pile)(examples)), corpus.tokens_computed


def _of_only(dataset: Dataset, examples: Examples) -> Dataset:
    return replace(dataset, usable=examples, folds=(Fold(examples, examples[:0]),))
