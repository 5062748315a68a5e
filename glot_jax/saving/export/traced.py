"""The function that an exported graph computes: padded rows → one pass of the network → each head's outputs.

It is the models' own code, traced with free sizes. A row holds one text, or one window of a long text.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.core import max_dim, min_dim
from jaxtyping import Array, Bool, Float, Int

from glot_jax.adapters import LowRankLinear, linear_maps
from glot_jax.backbones.cutting import blend_windows
from glot_jax.backbones.layers import Linear
from glot_jax.backbones.network import LayerStates, Network, TokenRows
from glot_jax.backbones.passes import ForwardPass
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.model import Model, RowStates
from glot_jax.pipeline import Pipeline
from glot_jax.saving.export.conversion.builder import save
from glot_jax.saving.export.conversion.primitives import assume_shape, convert, onnx_operator
from glot_jax.tasks.base import slots_per_output

# By layer.
States = dict[int, LayerStates]
Vectors = Float[Array, "texts width"]

# The network takes this many tokens at a time, so that a text of many windows needs memory only for its states.
_TOKENS_AT_ONCE = 4096
# Weights keep to 7 bits, since on a CPU without VNNI a pair of products of 8 bits would overflow.
_LARGEST_WEIGHT, _LARGEST_INPUT, _ZERO_INPUT = 63, 127, np.uint8(128)


def write_graph(file: Path, pipelines: Sequence[Pipeline], int8: bool = False) -> None:
    """Of pipelines in float32 that share a pass."""
    first = pipelines[0]
    network = _for_inference(first.model.network, int8)
    forward = ForwardPass(first.model.forward.strategy, first.model.forward.stream)
    models = [pipeline.model for pipeline in pipelines]
    layers = sorted({layer for model in models for layer in (*model.layers, *_averaged_layers(model))})

    def outputs(
        input_ids: Array,
        attention_mask: Array,
        token_type_ids: Array,
        text_mask: Array,
        places: Array,
        shares: Array,
        left_out: Array,
        wants_vectors: Array,
    ) -> dict[str, Array]:
        states = _in_parts(partial(_states, network, forward, layers), input_ids, attention_mask, token_type_ids)
        states = _by_text(states, places, shares, text_mask.shape)
        found = {}
        pooled = _by_length(partial(_pooled, models, left_out, wants_vectors), states, text_mask)
        for number, (model, (features, vectors)) in enumerate(zip(models, pooled, strict=True)):
            head, texts_each = model.head, slots_per_output(first.task.pairs)
            texts = texts_each * max_dim(features.shape[0] // texts_each, 1)
            found[f"outputs_{number}"] = head(assume_shape(features, (texts, head.feature_width)))
            found[f"vectors_{number}"] = vectors
            found[f"familiar_{number}"] = head.plain_vectors(features)
        return found

    save(convert(outputs, _inputs(first.reader.max_length)), file)


def _inputs(max_length: int) -> dict[str, jax.ShapeDtypeStruct]:
    scope = jax.export.SymbolicScope([f"length <= {max_length}"])
    inputs = {
        "input_ids": ("rows, length", jnp.int32),
        "attention_mask": ("rows, length", jnp.int32),
        "token_type_ids": ("rows, length", jnp.int32),
        "text_mask": ("texts, text_length", jnp.int32),
        "places": ("windows, window_length", jnp.int32),
        "shares": ("windows, window_length", jnp.float32),
        "left_out": ("texts", jnp.int32),
        "wants_vectors": ("", jnp.bool),
    }
    shape = partial(jax.export.symbolic_shape, scope=scope)
    return {name: jax.ShapeDtypeStruct(shape(sizes), dtype) for name, (sizes, dtype) in inputs.items()}


def _averaged_layers(model: Model) -> Sequence[int]:
    """Those whose means the head uses."""
    last, only = len(model.network.blocks), model.head.pooler.only_layer_read()
    if not model.reads_layer_means:
        return []
    if only is None:
        return range(last + 1)
    return [only] if model.head.floor is None else [only, last]


def _states(
    network: Network, forward: ForwardPass, layers: Sequence[int], ids: Array, mask: Array, types: Array
) -> States:
    positions = jnp.broadcast_to(jnp.arange(ids.shape[1]), ids.shape)
    return dict(
        zip(
            layers,
            forward.states(network, TokenRows(ids=ids, positions=positions, segments=mask - 1, types=types), layers),
            strict=True,
        )
    )


def _in_parts(run: Any, *inputs: Int[Array, "rows length"]) -> States:
    """`run` on equal parts of the rows, one after another. The last row fills up the last part."""
    rows, length = inputs[0].shape
    parts = max_dim(-(-rows // max_dim(_TOKENS_AT_ONCE // length, 1)), 1)
    size = max_dim(-(-rows // parts), 1)
    numbers = jnp.arange(parts * size).reshape(parts, size)
    found = jax.lax.map(lambda part: run(*(x.take(part, 0, mode="clip") for x in inputs)), numbers)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]).take(jnp.arange(rows), 0, mode="clip"), found)


def _by_text(states: States, places: Array, shares: Array, shape: tuple[int, ...]) -> States:
    """A row for each whole text. With no `places`, the rows are that already."""

    def blended(windows: LayerStates) -> LayerStates:
        tokens = windows.reshape(-1, windows.shape[2])
        count = tokens.shape[0]
        return blend_windows(tokens, assume_shape(shares, (count, 1)), assume_shape(places, (count,)), shape)

    def unchanged(rows: LayerStates) -> LayerStates:
        return assume_shape(rows, (*shape, rows.shape[2]))

    has_windows = jnp.asarray(places.shape[0]) > 0
    return jax.lax.cond(has_windows, partial(jax.tree.map, blended), partial(jax.tree.map, unchanged), states)


def _by_length(pool: Any, states: States, mask: Int[Array, "texts length"]) -> Any:
    """A pooler may ask whether its rows are longer than `DENSE_LIMIT`, so there is a branch for each answer."""
    texts, length = mask.shape

    def at(known: Any) -> Any:
        return pool(*jax.tree.map(lambda x: assume_shape(x, (texts, known, *x.shape[2:])), (states, mask)))

    short, long = partial(at, min_dim(length, DENSE_LIMIT)), partial(at, max_dim(length, DENSE_LIMIT + 1))
    return jax.lax.cond(jnp.asarray(length) <= DENSE_LIMIT, short, long)


def _pooled(
    models: Sequence[Model],
    left_out: Int[Array, " texts"],
    wants_vectors: Bool[Array, ""],
    states: States,
    mask: Int[Array, "texts length"],
) -> list[tuple[Vectors, Vectors]]:
    """Each head's features, and its pooler's vectors."""
    weights = mask / jnp.maximum(mask.sum(1, keepdims=True), 1)
    means = {layer: jnp.einsum("tl,tld->td", weights, x) for layer, x in states.items()}
    unread = jnp.zeros_like(next(iter(means.values())))

    def of(model: Model) -> tuple[Vectors, Vectors]:
        averaged, layers = _averaged_layers(model), range(len(model.network.blocks) + 1)
        own_means = jnp.stack([means[n] if n in averaged else unread for n in layers], 1) if averaged else None
        texts = (tuple(states[layer] for layer in model.layers), own_means, mask - 1, left_out)

        def on_each_text(vectors_only: bool) -> Vectors:
            return jax.vmap(partial(_one_text, model, vectors_only))(*texts)

        features = on_each_text(False)
        vectors = features[:, : model.head.pooler.output_width]
        if model.head.skips_pooler:
            return features, jax.lax.cond(wants_vectors, lambda: on_each_text(True), lambda: vectors)
        return features, vectors

    return list(map(of, models))


def _one_text(
    model: Model, vectors_only: bool, layers: Sequence[Array], means: Array | None, segments: Array, left_out: Array
) -> Float[Array, " width"]:
    """Each text is a batch by itself, so that the work grows with the number of texts, and not with its square."""
    head = nnx.clone(model.head)
    head.pooler.leave_out_tokens(left_out)
    row_layers, row_means, row_segments = jax.tree.map(lambda x: x[None], (layers, means, segments))
    batch = RowStates(layers=row_layers, layer_means=row_means, segments=row_segments, slots=1).batch()
    return (head.pooler.pool(batch) if vectors_only else head.features(batch))[0]


def _for_inference(network: Network, int8: bool) -> Network:
    """With LoRA's terms added into the kernels."""
    network = nnx.clone(network)
    for block in network.blocks:
        for name, linear in linear_maps(block):
            if int8 or isinstance(linear, LowRankLinear):
                kernel = linear.merged_kernel() if isinstance(linear, LowRankLinear) else linear.kernel[...]
                setattr(block, name, (_Int8Linear if int8 else _MergedLinear)(np.asarray(kernel), linear.bias))
    return network


class _MergedLinear(Linear):
    def __init__(self, kernel: Float[np.ndarray, "outputs inputs"], bias: Any) -> None:
        self.kernel = nnx.Param(jnp.asarray(kernel))
        self.bias = bias


class _Int8Linear(Linear):
    """Each output's weights have a scale, and so has each token: no text's answer depends on its neighbours."""

    def __init__(self, kernel: Float[np.ndarray, "outputs inputs"], bias: Any) -> None:
        scales = np.abs(kernel).max(1).clip(min=1e-20) / np.float32(_LARGEST_WEIGHT)
        self.kernel = nnx.Param(jnp.asarray(np.round(kernel / scales[:, None]).astype(np.int8)))
        self.scales = nnx.Param(jnp.asarray(scales))
        self.bias = bias

    def product(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        scales = jnp.maximum(jnp.abs(x).max(1), 1e-20) / _LARGEST_INPUT
        zeros = jnp.full(scales.shape, _ZERO_INPUT)
        rounded = onnx_operator("QuantizeLinear", [x, scales, zeros], x.shape, jnp.uint8, axis=0)
        inputs = [rounded, self.kernel[...].T, np.float32(1), self.scales[...], _ZERO_INPUT]
        shape = (x.shape[0], len(self.scales[...]))
        return onnx_operator("MatMulIntegerToFloat", inputs, shape, x.dtype, domain="com.microsoft") * scales[:, None]
