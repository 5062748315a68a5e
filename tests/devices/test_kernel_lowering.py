"""Blocks and their gradients lower with each kernel for its platform, at real sizes and with abstract weights.

Lowering builds splash's Mosaic program, or the call to cuDNN, whose arguments JAX checks. Compiling needs the device.
"""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import transformers
from flax import nnx
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from glot_jax.arach.built_in import _HubStream
from glot_jax.backbones.attention import Plain
from glot_jax.backbones.decoder import DecoderBlock, _run_block
from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.encoder import ENCODER_FAMILIES, Encoder, EncoderBlock
from glot_jax.backbones.layers import Rotation, compiled_call
from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.passes import ForwardPass
from glot_jax.backbones.row_attention import attention_form
from glot_jax.backbones.weights import weight_axes
from glot_jax.model import Head, Model
from glot_jax.poolers import Glot
from glot_jax.tasks.classification import Classification
from tests.attention_cases import Case
from tests.devices.stand_ins import CUDNN_VERSION

PLATFORMS = {"gpu": "cuda", "tpu": "tpu"}
KERNEL_CALL = re.compile(r"custom_call @\S*(?:cudnn|tpu_custom_call)")
# Forward, and two for the backward pass: splash has two kernels for it, and cuDNN runs forward again.
CALLS_WITH_GRADIENT = 3
# Its 16 shards outnumber Mistral's 8 key-value heads. cuDNN lowers only on real devices: see `kernels_on_a_mesh`.
MESH = AbstractMesh((2, 16), ("data", "model"), (AxisType.Auto,) * 2)
BERT = ENCODER_FAMILIES["bert"].translate(transformers.BertConfig())
MISTRAL = DECODER_FAMILIES["mistral"].translate(transformers.MistralConfig())
GEMMA = DECODER_FAMILIES["gemma2"].translate(transformers.Gemma2Config())


@pytest.fixture(autouse=True)
def _as_if_cudnn_were_installed(monkeypatch):
    monkeypatch.setattr(*CUDNN_VERSION)


def array(shape, dtype, mesh=None, axes=()):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=mesh and NamedSharding(mesh, PartitionSpec(*axes)))


def abstract(build, mesh=None):
    structure, state = nnx.split(nnx.eval_shape(lambda: build(nnx.Rngs(0))))
    placed = []
    for path, weights in nnx.to_flat_state(state):
        axes = weight_axes(path, weights.shape, mesh.shape["model"] if mesh else 1)
        placed.append((path, weights.replace(array(weights.shape, weights.dtype, mesh, axes))))
    return nnx.merge(structure, nnx.from_flat_state(placed))


def lower(form, function, *arguments):
    with attention_form(form):
        return jax.jit(function).trace(*arguments).lower(lowering_platforms=(PLATFORMS[form],)).as_text()


def with_gradient(function):
    return jax.value_and_grad(lambda *arguments: function(*arguments).astype(jnp.float32).sum(), argnums=(0, 1))


def decoder_block(block, streams, positions, segments, strategy):
    return _run_block(block, 0, streams, positions, TokenRows(segments, segments, segments), strategy).streams


def decoder_arguments(config, window, length, mesh=None, hubs=False):
    block = abstract(lambda rngs: DecoderBlock(replace(config, windows=(window,)), 0, jnp.bfloat16, rngs), mesh)
    shape = (2 if hubs else 1, 2, length)
    streams = array((*shape, config.width), jnp.bfloat16, mesh, (None, "data"))
    positions = array(shape, jnp.int32, mesh, (None, "data"))
    segments = array(shape[1:], jnp.int32, mesh, ("data",))
    hub_stream = _HubStream(array((config.width,), jnp.bfloat16, mesh), array((), jnp.float32, mesh))
    return block, streams, positions, segments, hub_stream if hubs else Plain()


def has_a_square(program, length):
    return f"{length}x{length}x" in program


@pytest.mark.parametrize(
    ("form", "dtype", "precision"),
    [("gpu", jnp.bfloat16, None), ("tpu", jnp.bfloat16, None), ("tpu", jnp.float32, "tensorfloat32")],
)
def test_an_encoder_block_and_its_gradient(form, dtype, precision):
    block = abstract(lambda rngs: EncoderBlock(BERT, dtype, rngs))
    inputs = array((8, 192, BERT.width), dtype), array((8, 192), jnp.int32)
    with jax.default_matmul_precision(precision):
        program = lower(form, with_gradient(compiled_call), block, *inputs)
    assert len(KERNEL_CALL.findall(program)) == CALLS_WITH_GRADIENT
    assert f"{BERT.heads}x192x192x" not in program


@pytest.mark.parametrize(
    ("form", "config", "window", "mesh"),
    [("gpu", MISTRAL, 4096, None), ("tpu", MISTRAL, 4096, MESH), ("tpu", GEMMA, 4096, None)],
    ids=["gpu-mistral", "tpu-mistral-mesh", "tpu-gemma2"],
)
def test_a_decoder_block_and_its_gradient_on_a_long_text(form, config, window, mesh):
    program = lower(form, with_gradient(decoder_block), *decoder_arguments(config, window, 6144, mesh))
    assert len(KERNEL_CALL.findall(program)) == CALLS_WITH_GRADIENT
    assert ("manual_computation" in program) == (mesh is not None)
    assert not has_a_square(program, 6144)


@pytest.mark.parametrize(("form", "mesh"), [("gpu", None), ("tpu", MESH)], ids=list(PLATFORMS))
def test_arach_runs_the_kernel_once_and_takes_the_plain_forms_gradient(form, mesh):
    arguments = decoder_arguments(replace(MISTRAL, head_size=64, rotations=(Rotation(),)), 4096, 256, mesh, hubs=True)
    assert len(KERNEL_CALL.findall(lower(form, decoder_block, *arguments))) == 1
    assert not KERNEL_CALL.search(lower(form, with_gradient(decoder_block), *arguments))


@pytest.mark.parametrize(
    ("case", "mask_type", "window"),
    [(Case(70, size=20, window=9), "CAUSAL", 0), (Case(2100, window=9), "PADDING_CAUSAL", 9)],
    ids=["short", "long"],
)
def test_cudnn_is_told_of_causality_windows_and_lengths_also_under_vmap(case, mask_type, window):
    (query, keys, values, _), cotangent = jax.tree.map(lambda x: x.astype(jnp.bfloat16), case.inputs())
    each_query = jax.vmap(lambda query: case.results((query, keys, values, None), cotangent))
    program = lower("gpu", each_query, array((3, *query.shape), query.dtype)).replace("\\22", "")
    assert len(KERNEL_CALL.findall(program)) == CALLS_WITH_GRADIENT
    assert set(re.findall(r"mask_type: (\w+)", program)) == {mask_type}
    assert set(re.findall(r"sliding_window_length: (\d+)", program)) == {str(window)}


@pytest.mark.parametrize(
    ("dtype", "setting", "level"),
    [(jnp.float32, None, "HIGHEST"), (jnp.float32, "bfloat16", "DEFAULT"), (jnp.bfloat16, "highest", "DEFAULT")],
)
def test_both_passes_of_splash_have_the_right_precision(dtype, setting, level):
    case = Case(16)
    inputs = jax.tree.map(lambda x: x.astype(dtype), case.inputs())
    with attention_form("tpu"), jax.default_matmul_precision(setting):
        jaxpr = str(jax.jit(case.results).trace(*inputs).jaxpr)
    levels = re.findall(r"precision=\(Precision\.(\w+)", jaxpr)
    assert len(levels) == jaxpr.count("dot_general[")
    assert set(levels) == {level}


@pytest.mark.parametrize("form", PLATFORMS)
def test_a_whole_step_from_token_rows_to_new_weights(form):
    task, optimizer = Classification(classes=np.arange(2)), optax.adamw(1e-4)

    def build(rngs):
        pooler = Glot(BERT.width, rngs=rngs)
        network = Encoder(replace(BERT, depth=2), jnp.bfloat16, rngs)
        return Model(Head(pooler, task.output_layer(pooler.output_width, rngs)), (2,), False).on(network, ForwardPass())

    def step(weights, untrained, rows, targets):
        def loss(weights):
            return task.losses(nnx.merge(structure, weights, untrained)(rows), targets).mean()

        updates, _ = optimizer.update(jax.grad(loss)(weights), optimizer.init(weights), weights)
        return optax.apply_updates(weights, updates)

    structure, *arrays = nnx.split(abstract(build), nnx.Param, ...)
    rows = TokenRows(*[array((4, 192), jnp.int32)] * 3, slots=32)
    program = lower(form, step, *arrays, rows, array((32,), jnp.int32))
    # The blocks share one function.
    assert len(KERNEL_CALL.findall(program)) >= CALLS_WITH_GRADIENT
