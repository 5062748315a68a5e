"""Blocks and their gradients lower with each kernel for its platform, at real sizes and with abstract weights.

Lowering builds a kernel's Triton or Mosaic program. It does not compile that program, which needs the device.
"""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import optax
import pytest
import transformers
from flax import nnx
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from glot_jax.arach.built_in import _HubStream
from glot_jax.backbones.attention import Plain
from glot_jax.backbones.decoder import _run_block
from glot_jax.backbones.decoder_block import DecoderBlock
from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.encoder import Encoder, EncoderBlock
from glot_jax.backbones.encoder_families import ENCODER_FAMILIES
from glot_jax.backbones.layers import compiled_call
from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.row_attention import attention_form
from glot_jax.backbones.weights import weight_axes
from glot_jax.heads.head import Head
from glot_jax.heads.model import Model
from glot_jax.poolers import Glot
from glot_jax.tasks.classification import Classification
from tests.attention_cases import Case

PLATFORMS = {"gpu": "cuda", "tpu": "tpu"}
KERNEL_CALL = re.compile(r"custom_call @\S*(?:triton|tpu_custom_call)")
# Forward, and two for the backward pass.
CALLS_WITH_GRADIENT = 3
# Its 16 shards outnumber Mistral's 8 key-value heads.
MESH = AbstractMesh((2, 16), ("data", "model"))
BERT = ENCODER_FAMILIES["bert"].translate(transformers.BertConfig())
MISTRAL = DECODER_FAMILIES["mistral"].translate(transformers.MistralConfig())
GEMMA = DECODER_FAMILIES["gemma2"].translate(transformers.Gemma2Config())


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


@pytest.mark.parametrize("form", PLATFORMS)
@pytest.mark.parametrize(("dtype", "precision"), [(jnp.bfloat16, None), (jnp.float32, "tensorfloat32")])
def test_an_encoder_block_and_its_gradient(form, dtype, precision):
    block = abstract(lambda rngs: EncoderBlock(BERT, dtype, rngs))
    inputs = array((8, 192, BERT.width), dtype), array((8, 192), jnp.int32)
    with jax.default_matmul_precision(precision):
        program = lower(form, with_gradient(compiled_call), block, *inputs)
    assert len(KERNEL_CALL.findall(program)) == CALLS_WITH_GRADIENT
    assert not has_a_square(program, 192)


@pytest.mark.parametrize(
    ("form", "config", "window", "mesh"),
    [("gpu", MISTRAL, None, MESH), ("tpu", MISTRAL, 4096, MESH), ("tpu", GEMMA, 4096, None)],
    ids=["gpu-mistral-mesh", "tpu-mistral-mesh", "tpu-gemma2"],
)
def test_a_decoder_block_and_its_gradient_on_a_long_text(form, config, window, mesh):
    program = lower(form, with_gradient(decoder_block), *decoder_arguments(config, window, 6144, mesh))
    assert len(KERNEL_CALL.findall(program)) == CALLS_WITH_GRADIENT
    assert ("manual_computation" in program) == (mesh is not None)
    assert not has_a_square(program, 6144)


@pytest.mark.parametrize("form", PLATFORMS)
def test_arach_runs_the_kernel_once_and_takes_the_plain_forms_gradient(form):
    arguments = decoder_arguments(MISTRAL, 4096, 256, MESH, hubs=True)
    assert len(KERNEL_CALL.findall(lower(form, decoder_block, *arguments))) == 1
    assert not KERNEL_CALL.search(lower(form, with_gradient(decoder_block), *arguments))


def test_a_window_on_a_gpu_goes_by_blocks():
    program = lower("gpu", with_gradient(decoder_block), *decoder_arguments(MISTRAL, 4096, 6144, MESH))
    assert not KERNEL_CALL.search(program)
    assert not has_a_square(program, 6144)


@pytest.mark.parametrize("form", PLATFORMS)
@pytest.mark.parametrize(
    ("dtype", "setting", "level"),
    [(jnp.float32, None, "HIGHEST"), (jnp.float32, "bfloat16", "DEFAULT"), (jnp.bfloat16, "highest", "DEFAULT")],
)
def test_both_passes_of_a_kernel_have_the_right_precision(form, dtype, setting, level):
    case = Case(16)
    inputs = jax.tree.map(lambda x: x.astype(dtype), case.inputs())
    with attention_form(form), jax.default_matmul_precision(setting):
        jaxpr = str(jax.jit(case.results).trace(*inputs).jaxpr)
    levels = re.findall(r"precision=\(Precision\.(\w+)", jaxpr)
    assert len(levels) == jaxpr.count("dot_general[")
    assert set(levels) == {level}


@pytest.mark.parametrize("form", PLATFORMS)
def test_a_whole_step_from_token_rows_to_new_weights(form):
    task, optimizer = Classification(2), optax.adamw(1e-4)

    def build(rngs):
        pooler = Glot(BERT.width, rngs=rngs)
        network = Encoder(replace(BERT, depth=2), jnp.bfloat16, rngs)
        return Model(network, Head(pooler, task.output_layer(pooler.output_width, rngs)), [2], False)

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
