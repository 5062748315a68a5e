"""Texts → a trained head's outputs after each of their tokens, from one pass of a decoder."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.packing import tokens_per_call
from glot_jax.errors import GlotError, advising
from glot_jax.model import Model, RowStates
from glot_jax.monitors.follower import Follower, check_can_follow
from glot_jax.pipeline import Pipeline
from glot_jax.progress import progress_bar
from glot_jax.states.corpus import Corpus
from glot_jax.states.given import open_corpus
from glot_jax.tasks.base import Outputs
from glot_jax.text.inputs import Text


def follower_of(pipeline: Pipeline) -> Follower:
    """A model that cannot follow a decoder token by token is refused."""
    backbone, config, model = pipeline.backbone, pipeline.config, pipeline.trained
    check_can_follow(config, backbone, pipeline.task)
    layers = model.layers
    if model.reads_layer_means:
        depth = backbone.depth if config.adapt is None else config.adapt.adapted_depth(backbone.depth)
        layers = tuple(range(depth + 1))
    return Follower(head=model.head, layers=layers, token_layers=model.layers, width=backbone.width)


def prefix_outputs(pipeline: Pipeline, texts: Sequence[Text], progress: bool | None) -> list[Outputs]:
    """For each text, a row for each token. Equal texts are read once, and stored states are not computed again."""
    follower = follower_of(pipeline)
    corpus = _without_windows(pipeline, follower.layers, texts, progress)
    entries = np.arange(len(corpus.keys))
    by_entry: dict[int, Outputs] = {}
    is_worth_a_bar = int(corpus.lengths.sum()) > tokens_per_call()
    with progress_bar("Reading texts", len(entries), is_worth_a_bar and progress) as advance:
        for in_slots, model, rows in pipeline.calls(corpus, entries):
            outputs = np.asarray(_outputs(follower, _states(model, rows, follower.layers), rows.segments))
            segments = np.asarray(rows.segments)
            for slot, entry in enumerate(in_slots.tolist()):
                by_entry[entry] = outputs[segments == slot]
            advance(len(in_slots))
    return [by_entry[entry] for entry in corpus.entries.tolist()]


def _without_windows(
    pipeline: Pipeline, layers: tuple[int, ...], texts: Sequence[Text], progress: bool | None
) -> Corpus:
    """As generation reads them: whole, up to the backbone's own limit."""
    config = replace(pipeline.config, max_length=pipeline.backbone.max_length, reads_whole=True)
    reader = replace(config.reader(pipeline.backbone), layers=layers, means=False)
    with advising(f"split it, since a monitor reads at most {reader.max_length:,} tokens on this backbone"):
        corpus = open_corpus(reader, texts, progress)
    if corpus.needs_windows:
        lengths = corpus.lengths[corpus.entries]
        raise GlotError(
            f"texts[{lengths.argmax()}] has {lengths.max():,} tokens, and a monitor reads at most "
            f"{reader.max_length:,} on this backbone; split it, or let predict_proba read it in windows"
        )
    return corpus


def _states(model: Model, rows: TokenRows | RowStates, layers: tuple[int, ...]) -> Sequence[ArrayLike]:
    if isinstance(rows, RowStates):
        return rows.layers
    return replace(model.forward, windows=None).states(model.network, rows, layers)


@jax.jit
def _outputs(
    follower: Follower, layers: Sequence[Float[ArrayLike, "rows length width"]], segments: Int[ArrayLike, "rows length"]
) -> Float[Array, "rows length outputs"]:
    return follower.scan_rows(layers, segments)[1]
