"""Takes an explanation's numbers from the model that answers: from its head, its floor, or both."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from glot_jax.backbones.cutting import first_averaged
from glot_jax.backbones.passes import extract
from glot_jax.errors import GlotError
from glot_jax.explain.explanation import Explanation
from glot_jax.model import Head, RowStates
from glot_jax.pipeline import Pipeline
from glot_jax.poolers.base import LayerPooler, TokenPooler, outermost
from glot_jax.poolers.glot import GraphPooler
from glot_jax.states.corpus import Corpus
from glot_jax.states.given import open_corpus
from glot_jax.text.inputs import Text
from glot_jax.text.reader import readable_tokens
from glot_jax.text.vectors import normalised

ByToken = Float[np.ndarray, " tokens"]


def explain(pipeline: Pipeline, inputs: Sequence[Text]) -> Explanation:
    """`inputs` are what the backbone reads of one example."""
    corpus, model, task = open_corpus(pipeline.reader, inputs), pipeline.model, pipeline.task
    head, lengths = model.head, corpus.lengths[corpus.entries]
    states: Any = model.states(pipeline.inputs(corpus))
    (output,) = np.asarray(model(states))
    # A recipe's floor reads the pooler's own vector.
    is_recipe = head.floor is not None and head.floor.reads_pooler
    share = 1.0 if is_recipe else head.share

    weights = edges = layers = contributions = None
    if share:
        by_text = _token_weights(head, states)
        weights = np.concatenate(by_text) / len(by_text) if by_text else None
        edges = _token_edges(head, states)
        if model.reads_layer_means:
            layers = task.lost(output, np.asarray(_without_each_layer(head, states)))
        elif weights is None and lengths.any():
            name = pipeline.config.pooler.name
            raise GlotError(f"the pooler {name} has nothing to show; give it a token_weights method")
    if is_recipe and weights is not None and not head.share and not task.gives_vectors:
        contributions = _recipe_contributions(pipeline, states, weights, output)
        if contributions is not None and contributions.any():
            weights = abs(contributions) / abs(contributions).sum()
    if share < 1:
        # An encoder's floor is the plain mean.
        amounts = np.concatenate([_is_averaged(head, length) for length in lengths])
        if not task.gives_vectors:
            contributions = (1 - share) * _floor_contributions(pipeline, corpus, output)
            amounts = abs(contributions) if contributions.any() else amounts
        if weights is not None or not share:
            weights = (1 - share) * amounts / max(amounts.sum(), 1e-30) + (0 if weights is None else share * weights)

    prediction, probability = task.prediction(output.astype(np.float64))
    tokens = [token for entry in corpus.entries for token in _tokens(pipeline, corpus, entry)]
    return Explanation(
        tokens=tokens,
        weights=weights,
        edges=edges,
        layer_contributions=layers,
        prediction=prediction,
        probability=probability,
        contributions=contributions,
    )


def weighted_tokens(pipeline: Pipeline, texts: Sequence[Text]) -> Iterator[tuple[str, float]]:
    """Every token of the distinct texts, with its share of the pooler's vector."""
    corpus = open_corpus(pipeline.reader, texts)
    for entries, model, inputs in pipeline.calls(corpus, np.arange(len(corpus.keys))):
        for entry, weights in zip(entries, _token_weights(model.head, model.states(inputs)), strict=False):
            yield from zip(_tokens(pipeline, corpus, entry), weights.tolist(), strict=True)


def _tokens(pipeline: Pipeline, corpus: Corpus, entry: int) -> list[str]:
    """The user's own states have no names, but their positions."""
    (ids,), _ = corpus.sequences(np.array([entry]))
    return (
        readable_tokens(pipeline.backbone.plain_tokenizer, ids)
        if pipeline.reads_texts
        else list(map(str, range(len(ids))))
    )


def _floor_contributions(pipeline: Pipeline, corpus: Corpus, output: Float[np.ndarray, " outputs"]) -> ByToken:
    """A linear map of the mean is a sum over the tokens: of the lead over the next class, a tag's logit or a number."""
    slopes, centre = _slopes(pipeline, output)
    by_text = _last_layer(pipeline, corpus)
    terms = []
    for states in by_text:
        is_averaged = _is_averaged(pipeline.head, len(states))
        shares = is_averaged / max(is_averaged.sum(), 1)
        length = max(np.linalg.norm(shares @ states), 1e-12) if pipeline.config.normalises_floor else 1
        terms.append(shares[:, None] * (states / length - centre))
    if pipeline.task.pairs == "compare":  # |a − b| is linear on each side of a = b, and a ⊙ b is half from each text.
        a, b = (own.sum(0) for own in terms)
        apart = slopes[2] * np.sign(a - b)
        slopes = np.stack([slopes[0] + apart + slopes[3] * b / 2, slopes[1] - apart + slopes[3] * a / 2])
    return np.concatenate([own @ slope for own, slope in zip(terms, slopes, strict=True)])


def _is_averaged(head: Head, tokens: int) -> ByToken:
    """1 for each of a text's tokens that the floor's mean takes, and 0 for any other."""
    return (np.arange(tokens) >= first_averaged(tokens, head.skips_first_token)).astype(np.float32)


def _recipe_contributions(
    pipeline: Pipeline, states: RowStates, shares: ByToken, output: Float[np.ndarray, " outputs"]
) -> ByToken | None:
    """Likewise, where the recipe's vector is a weighted mean of the tokens that is at most rescaled."""
    tokens = np.asarray(states.layers[-1], np.float32)[np.asarray(states.segments) == 0]
    mean, vector = shares @ tokens, np.asarray(pipeline.model.pool(states))[0]
    if mean.shape != vector.shape or not np.allclose(normalised(mean), normalised(vector), atol=1e-4):
        return None
    (slope,), centre = _slopes(pipeline, output)
    return shares * ((tokens * np.linalg.norm(vector) / max(np.linalg.norm(mean), 1e-30) - centre) @ slope)


def _slopes(
    pipeline: Pipeline, output: Float[np.ndarray, " outputs"]
) -> tuple[Float[np.ndarray, "parts width"], Float[np.ndarray, " width"]]:
    """The floor's, of what is explained; and the centre from which it measures."""
    task, floor = pipeline.task, pipeline.head.floor
    assert floor is not None
    direction = task.explained_direction(output)
    kernel = np.asarray(floor.baseline.linear.kernel.get_value())  # type: ignore[attr-defined]
    return (kernel @ direction).reshape(-1, floor.width), np.asarray(floor.centre.get_value())


def _last_layer(pipeline: Pipeline, corpus: Corpus) -> list[Float[np.ndarray, "tokens width"]]:
    """The token states whose mean the floor reads."""
    reader = pipeline.reader
    layer = reader.backbone.depth if reader.means else reader.layers[-1]
    if not pipeline.reads_texts:
        return corpus.stored_states(layer, corpus.entries)
    sequences, second_lengths = corpus.sequences(corpus.entries)
    calls = extract(reader.backbone.frozen_network, sequences, [layer], (), second_lengths, reader.forward)
    found = {text: states for finished in calls for text, (states,) in finished.items()}
    return [found[text].astype(np.float32) for text in range(len(sequences))]


def _token_weights(head: Head, states: Any) -> list[ByToken]:
    """For each slot; or for none, if the pooler has no such weights."""
    by_block = [jax.device_get(_weigh(pooler, states)) for pooler in outermost(TokenPooler, head.pooler)[:1]]
    if not by_block or not by_block[0] or by_block[0][0][0] is None:
        return []
    weights, segments = (np.concatenate(column, axis=None) for column in zip(*by_block[0], strict=True))
    return [weights[segments == slot] for slot in range(states.slots)]


def _token_edges(head: Head, states: RowStates) -> Int[np.ndarray, "edges 2"] | None:
    """Each joined pair once, with the slots' tokens numbered end to end."""
    for pooler in outermost(GraphPooler, head.pooler):
        joined = np.concatenate(states.layers, axis=-1)
        found, start = [], 0
        for slot in range(states.slots):
            tokens = joined[np.asarray(states.segments) == slot]
            edges = pooler.token_graph(tokens[None], np.zeros((1, len(tokens)), np.int32), 1).edges()
            found.append(start + np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]]), axis=0))
            start += len(tokens)
        return np.concatenate(found)
    return None


@jax.jit
def _weigh(pooler: TokenPooler, states: RowStates) -> list[tuple[Array | None, Array]]:
    blocks = states.batch().blocks
    return [(pooler.token_weights(*block[:2], states.slots), jnp.asarray(block.segments)) for block in blocks]


@jax.jit
def _without_each_layer(head: Head, states: RowStates) -> Float[Array, "layers outputs"]:
    """`states` are one example's. A layer's mean gives way to its training average."""
    batch = states.batch()
    means = jnp.asarray(batch.layer_means, jnp.float32)
    poolers = outermost(LayerPooler, head.pooler)
    usual = poolers[0].standardiser.mean[...] if poolers else jnp.zeros(means.shape[1:])

    def without(layer: Array) -> Array:
        return head(head.features(replace(batch, layer_means=means.at[:, layer].set(usual[layer][None]))))[0]

    return jax.lax.map(without, jnp.arange(len(usual)))
