"""The function that an exported graph computes: padded rows → one pass of the network → each head's outputs.

It is the models' own code, traced with free sizes. A row holds one text, or one window of a long text.

The graph uses opset 20, and with int8 also ONNX Runtime's `MatMulIntegerToFloat`. Rows are padded on the right.

Inputs:
    input_ids, attention_mask, token_type_ids: int64 [rows, length], as a tokenizer gives them, up to `max_length`.
    text_mask: int64 [texts, text length], with 1 for each token of a whole text. Without windows, `attention_mask`.
    places: int64 [rows, length], each token's place in the flattened `text_mask`. Without windows, of shape [0, 0].
    shares: float32, shaped like `places`. The weight of each token's state in that place.
    left_out: int64 [texts]. How many leading tokens a sentence-transformers recipe does not pool, and otherwise 0.
    wants_vectors: bool []. Whether to run a pooler that has no weight in the blend with its baseline.

Outputs, for head number i in the order of `config.json`:
    outputs_i: Logits, standardised targets or an encoder's vectors. A pair that is read apart is two consecutive
        texts, and has one row here. A tagger has only this output, with a vector for each token.
    vectors_i: The pooler's vectors.
    familiar_i: The vectors that `unfamiliarity` reads.
"""

from collections.abc import Callable, Sequence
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
from glot_jax.backbones.cutting import add_windows
from glot_jax.backbones.layers import Linear
from glot_jax.backbones.network import LayerStates, Network, TokenRows
from glot_jax.backbones.passes import ForwardPass
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.model import Model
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
    layers = sorted({layer for model in models for layer in _layers_used(model)})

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
        pooled = _by_length(partial(_pooled, models, left_out, wants_vectors, text_mask.size), states, text_mask)
        for number, (model, (features, vectors)) in enumerate(zip(models, pooled, strict=True)):
            head, texts_each = model.head, slots_per_output(first.task.pairs)
            if head.pooler.keeps_tokens:
                found[f"outputs_{number}"] = assume_shape(features, (*text_mask.shape, head.output_width))
                continue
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


def _layers_used(model: Model) -> Sequence[int]:
    """A pooler may be given every layer's mean and use only one. The graph then need not hold the blocks above it."""
    only = model.head.pooler.only_layer_read()
    if only is None:
        return model.layers_needed()
    if model.head.floor is None:
        return [only]
    return [only, model.layers_needed()[-1]]


def _states(
    network: Network, forward: ForwardPass, layers: Sequence[int], ids: Array, mask: Array, types: Array
) -> States:
    positions = jnp.broadcast_to(jnp.arange(ids.shape[1]), ids.shape)
    rows = TokenRows(ids=ids, positions=positions, segments=mask - 1, types=types)
    return dict(zip(layers, forward.states(network, rows, layers), strict=True))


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
        sums = jnp.zeros((*shape, windows.shape[2]))
        size = windows.shape[:2]
        return add_windows(sums, windows, assume_shape(shares, size), assume_shape(places, size))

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
    tokens: Any,
    states: States,
    mask: Int[Array, "texts length"],
) -> list[tuple[Vectors, Vectors | None]]:
    """Each head's features, and its pooler's vectors. A tagger has only its outputs, a row for each token."""

    def of(model: Model) -> tuple[Vectors, Vectors | None]:
        if model.head.pooler.keeps_tokens:
            outputs = jax.vmap(partial(_of_tokens, model))(states, mask - 1)
            return assume_shape(outputs, (tokens, model.head.output_width)), None

        def on_each_text(method: Callable[..., Array]) -> Vectors:
            return jax.vmap(partial(_one_text, method, model))(states, mask - 1, left_out)

        features = on_each_text(Model.features)
        vectors = features[:, : model.head.pooler.output_width]
        if model.head.skips_pooler:
            return features, jax.lax.cond(wants_vectors, lambda: on_each_text(Model.pool), lambda: vectors)
        return features, vectors

    return list(map(of, models))


def _one_text(
    method: Callable[..., Array], model: Model, states: States, segments: Int[Array, " length"], left_out: Array
) -> Float[Array, " width"]:
    """Each text is a batch by itself, so that the work grows with the number of texts, and not with its square."""
    model = nnx.clone(model)
    model.head.pooler.leave_out_tokens(left_out)
    row = {layer: tokens[None] for layer, tokens in states.items()}
    # Any layer can stand in for those whose means are not used.
    unused = dict.fromkeys(model.layers_needed(), row[min(row)])
    return method(model, model.row_states(unused | row, segments[None], slots=1))[0]


def _of_tokens(model: Model, states: States, segments: Int[Array, " length"]) -> Float[Array, "length outputs"]:
    row = {layer: tokens[None] for layer, tokens in states.items()}
    return model(model.row_states(row, segments[None], slots=1))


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
