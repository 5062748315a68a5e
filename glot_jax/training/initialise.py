"""A candidate's model before its first step, with its untrained variables set from a sample of the training texts."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from glot_jax.backbones.packing import one_call
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.model import Model, has_weights
from glot_jax.model_config import ModelConfig
from glot_jax.poolers.base import Batch, Block, PoolerConfig
from glot_jax.poolers.own_parts import refuse_batch_statistics
from glot_jax.states.corpus import Corpus
from glot_jax.states.dataset import Dataset, Examples, Fold, stored_layers
from glot_jax.training.config import Adapting, Training
from glot_jax.training.evaluate import Pass
from glot_jax.training.step import SplitModel, split_model

# A pooler calibrates on about this many tokens, and a standardiser of vectors on at most this many texts.
_SAMPLE_TOKENS, _SAMPLE_TEXTS = 16384, 2048
# Through an adapter, each text of the sample costs a pass of the blocks.
_SAMPLE_TEXTS_TO_COMPUTE = 256
# The width at which a linear head takes its pooler's learning rate as it is.
_USUAL_WIDTH = 768


class Candidate(NamedTuple):
    """One run that a search may make."""

    name: str
    config: ModelConfig
    seed: int
    # Times the usual learning rate.
    rate_factor: float = 1.0
    # Tells a run on the first folds alone, or on all the rows, from the usual one.
    stage: str = ""

    @property
    def settings(self) -> tuple[ModelConfig, int, float]:
        return self.config, self.seed, self.rate_factor

    @property
    def title(self) -> str:
        return f"{self.name}, {self.stage}" if self.stage else self.name


class InitialModel(NamedTuple):
    candidate: Candidate
    model: SplitModel
    output_width: int
    usual_rate: float
    adapting: Adapting | None = None

    @property
    def learning_rate(self) -> float:
        return self.usual_rate * self.candidate.rate_factor


def initialise(candidate: Candidate, dataset: Dataset, fold: Fold, training: Training) -> InitialModel:
    config, task, reader = candidate.config, dataset.task, dataset.corpus.reader
    model = config.build(reader.backbone, task, candidate.seed)
    if reader.is_live:
        model = model.on(reader.backbone.frozen_network, dataset.corpus.forward)
    head = model.head
    refuse_batch_statistics(head)
    if jax.tree.leaves(head.pooler):
        head.pooler.calibrate_parts(sample_states(model, dataset, fold))
    task.prepare_output_layer(head.output, fold.train.targets)

    head_rate = config.pooler.learning_rate * task.rate_factor
    if training.standardise and not has_weights(head.pooler):
        if not model.reads_layer_means:  # A pooler of layers has a standardiser and a switch of its own.
            examples = sample_examples(model, dataset, fold)
            features = Pass(dataset, examples).features(model)
            if task.answers_tokens:
                owners = np.repeat(np.arange(len(examples)), dataset.lengths(examples))
                head.standardiser.calibrate_on_tokens([(features, owners)])
            else:
                head.standardiser.calibrate(features[examples.texts.ravel() >= 0])
        # Adam moves each weight equally fast, and the fewer they are the further each has to go.
        head_rate *= math.sqrt(_USUAL_WIDTH / head.pooler.output_width)

    rate, adapting = training.learning_rate or head_rate, None
    if config.adapt is not None:
        rate = training.learning_rate or config.adapt.learning_rate(reader.backbone.width)
        steps = dataset.planner_for(fold).steps_per_epoch * (training.max_epochs or 1)
        adapting = Adapting(steps=steps, head_pace=head_rate / (rate * candidate.rate_factor))
    return InitialModel(
        candidate=candidate,
        model=split_model(model),
        output_width=head.output_width,
        usual_rate=rate,
        adapting=adapting,
    )


def sample_examples(model: Model, dataset: Dataset, fold: Fold) -> Examples:
    """The same for every seed, so that the runs of a sweep share their token graphs."""
    order = dataset.planner_for(fold).shuffled([0, 0]).ravel()
    texts = _SAMPLE_TEXTS if model.adapter is None else _SAMPLE_TEXTS_TO_COMPUTE
    return fold.train[order[order >= 0][: texts // fold.train.texts.shape[1] or 1]]


def sample_states(model: Model, dataset: Dataset, fold: Fold) -> Batch:
    """What the pooler reads of the sample, on the host. Only its blocks and its layer means are of use."""
    examples = sample_examples(model, dataset, fold)
    if model.adapter is None:
        return _stored_sample(model, dataset.corpus, examples)
    batches = list(Pass(dataset, examples).states(model))
    blocks = tuple(block for batch, _ in batches for block in batch.blocks)
    layer_means = None
    if model.reads_layer_means:
        layer_means = np.concatenate([batch.layer_means[is_text] for batch, is_text in batches])
    return Batch(blocks=blocks, layer_means=layer_means, slots=dataset.planner.slots)


def _stored_sample(model: Model, corpus: Corpus, examples: Examples) -> Batch:
    entries = examples.texts[examples.texts >= 0]
    layer_means = None
    if model.reads_layer_means:
        layer_means = np.stack(corpus.stored_states(corpus.reader.means_name, entries))

    entries = entries[: 1 + np.searchsorted(np.cumsum(corpus.lengths[entries]), _SAMPLE_TOKENS)]
    is_long = corpus.lengths[entries] > DENSE_LIMIT
    blocks = []
    for group in (entries[~is_long], entries[is_long]):
        if len(group) and model.layers:
            segments = one_call(*corpus.sequences(group), None).segments
            states = np.concatenate(stored_layers(corpus, group, segments), axis=-1)
            blocks.append(Block(states, segments))
    return Batch(blocks=tuple(blocks), layer_means=layer_means, slots=len(entries))


def own_formula(start: InitialModel, dataset: Dataset, fold: Fold) -> str:
    """What a user's own pooler, graph or convolution computes, for a fingerprint. An edit does not change its name."""
    if not _holds_own_code(start.candidate.config.pooler):
        return ""
    model = start.model.model()
    sample = sample_states(model, dataset, fold)

    def pool(blocks: tuple[Block, ...], layer_means: Array | None) -> Array:
        key = jax.random.key(0)
        return model.head.for_step(key).pooler.pool(Batch(blocks, layer_means, sample.slots), key)

    means = sample.layer_means
    means = None if means is None else np.resize(means, (sample.slots, *means.shape[1:]))
    traced = jax.make_jaxpr(pool)(sample.blocks[:1], means)
    return f"{traced.jaxpr}{traced.consts}"


def _holds_own_code(setting: Any) -> bool:
    if not isinstance(setting, PoolerConfig):
        return callable(setting)
    return not type(setting).__module__.startswith("glot_jax.") or any(map(_holds_own_code, vars(setting).values()))
