"""The main compiled functions lower for GPUs and TPUs at Mistral-7B's shapes, with abstract weights in four shards."""

import math
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import transformers
from flax import nnx
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

import glot_jax as gj
from glot_jax.arach.built_in import _HubStream
from glot_jax.backbones.attention import Plain
from glot_jax.backbones.decoder import Decoder, OutputHead, _run_block
from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.layers import compiled_call
from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.packing import Shape
from glot_jax.backbones.weights import weight_axes, weight_bytes
from glot_jax.language import generation, scoring
from glot_jax.language.generation import BlockCache, Sampler
from glot_jax.language.scoring import CausalLM
from glot_jax.model import Head, Model, RowStates, head_features
from glot_jax.states.dataset import StateTable
from glot_jax.tasks.classification import Classification
from glot_jax.training import step
from glot_jax.training.config import Optimizer
from glot_jax.training.step import split_model

MESH = AbstractMesh((2, 4), ("data", "model"), (AxisType.Auto,) * 2)
CONFIG = DECODER_FAMILIES["mistral"].translate(transformers.MistralConfig())
WIDTH, LONG = CONFIG.width, 32768


def array(*shape, dtype=jnp.bfloat16, axes=()):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(MESH, PartitionSpec(*axes)))


def integers(*shape, axes=("data",)):
    return array(*shape, dtype=jnp.int32, axes=axes)


def in_shards(kind):
    structure, state = nnx.split(nnx.eval_shape(lambda: kind(CONFIG, jnp.bfloat16, nnx.Rngs(0))))
    placed = [
        (path, weights.replace(array(*weights.shape, axes=weight_axes(path, weights.shape, MESH.shape["model"]))))
        for path, weights in nnx.to_flat_state(state)
    ]
    return nnx.merge(structure, nnx.from_flat_state(placed))


def lower(function, *arguments):
    exported = jax.export.export(function, platforms=["cuda", "tpu"])(*arguments)
    assert (exported.platforms, exported.nr_devices) == (("cuda", "tpu"), MESH.size)
    return exported


def assert_nothing_is_square(exported):
    shapes = [list(map(int, found.split("x"))) for found in re.findall(r"tensor<([\dx]+)x", exported.mlir_module())]
    assert any(LONG in shape for shape in shapes)
    assert all(sum(size >= LONG for size in shape) < 2 and max(shape) < LONG**2 for shape in shapes)


@pytest.fixture(scope="module")
def model():
    hub = _HubStream(array(WIDTH), array(dtype=jnp.float32))
    return CausalLM(in_shards(Decoder), in_shards(OutputHead), hub)


def test_it_has_mistrals_size_and_a_device_holds_a_quarter(model):
    assert weight_bytes(model.decoder) + weight_bytes(model.head) == 2 * 7_241_732_096
    held = sum(math.prod(x.sharding.shard_shape(x.shape)) for x in jax.tree.leaves(model.decoder))
    assert 2 * held / weight_bytes(model.decoder) == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize(("streams", "length"), [(1, 512), (2, LONG)], ids=["plain", "arach on a long text"])
def test_extraction(model, streams, length):
    rows, strategy = TokenRows(*[integers(2, length)] * 3), model.strategy if streams == 2 else Plain()
    states, positions = lower(compiled_call, model.decoder.embeddings, rows, strategy).out_avals
    inputs = array(*states.shape, axes=(None, "data")), integers(*positions.shape, axes=(None, "data"))
    block = lower(_run_block, model.decoder.blocks[0], 0, *inputs, rows, strategy)
    assert (block.out_avals[0].shape, block.out_avals[0].dtype) == ((streams, 2, length, WIDTH), jnp.bfloat16)
    assert set(re.findall(r"stablehlo.(?:rsqrt|reduce).*x(b?f\d+)> loc", block.mlir_module())) == {"f32"}
    if length == LONG:
        assert_nothing_is_square(block)


@pytest.mark.parametrize(("platform", "result"), [("cpu", "f32"), ("cuda", "bf16"), ("tpu", "bf16")])
def test_only_a_cpu_is_asked_for_the_float32_result_of_a_bfloat16_product(model, platform, result):
    exported = jax.export.export(compiled_call, platforms=[platform])(model.decoder.blocks[0].output, array(8, WIDTH))
    products = re.findall(r"dot_general.*xbf16>, .*xbf16>\) -> .*x(b?f\d+)>", exported.mlir_module())
    assert (products, exported.out_avals[0].dtype) == ([result], jnp.bfloat16)


def test_scoring(model):
    exported = lower(scoring._score_chunk, model.head, array(2, 2048, WIDTH), integers(512), integers(512))
    assert (exported.out_avals[0].shape, exported.out_avals[0].dtype) == ((512,), jnp.float32)


def test_generation(model):
    cache = [BlockCache(*[array(8, CONFIG.groups, 4096, CONFIG.head_size)] * 2)] * CONFIG.depth
    state, sampler = generation._State(cache, *[integers(8)] * 3, seen=None), Sampler.checked(0.7, 50, 0.9)
    is_end = np.zeros(CONFIG.vocabulary, bool)
    exported = lower(generation._run_steps, model, state, sampler, jax.random.key(0), integers(8), is_end)
    assert exported.out_avals[-1].shape == (8, generation._STEPS_PER_CALL)


def abstract_head(task):
    pooler = nnx.eval_shape(lambda: gj.poolers.Glot(WIDTH, rngs=nnx.Rngs(0)))
    return Head(pooler, task.output_layer(pooler.output_width, nnx.Rngs(0)))


@pytest.mark.parametrize("runs", [1, 2])
def test_training_on_short_and_long_texts(runs):
    task, mesh = (
        Classification(classes=np.arange(2)),
        AbstractMesh((runs, 8 // runs, 1), ("runs", "data", "model"), (AxisType.Auto,) * 3),
    )
    structure, weights, untrained, frozen = split_model(Model(abstract_head(task), (0,), False))

    def whole(*shape, dtype=jnp.float32):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, PartitionSpec()))

    weights, untrained = jax.tree.map(lambda x: whole(runs, *x.shape), (weights, untrained))
    program = step.Program(structure, task, Optimizer(coupled_decay=False), 1, mesh)
    optimizer_state = jax.eval_shape(partial(step.start_optimizer, program.optimizer, None), weights)
    state = step.TrainState(weights, weights, optimizer_state, whole(runs, dtype=jnp.int32))
    constants = step.RunConstants(untrained, whole(runs, 2, dtype=jnp.uint32), whole(runs), whole(runs))
    numbers = whole(100, dtype=jnp.int32)
    layer, neighbours = whole(10**6, WIDTH, dtype=jnp.bfloat16), whole(10**6, 512, dtype=bool)
    table = StateTable((layer,), (0,), numbers, numbers, None, neighbours)
    inputs = state, constants, frozen, table, step.Labels(numbers, whole(100)), whole(50, runs, 3, 32, dtype=jnp.int32)
    exported = lower(step.train_steps, program, (Shape(2, 512), Shape(2, LONG)), *inputs)
    assert exported.out_avals[-1].shape == (runs, 50)
    assert_nothing_is_square(exported)
    assert not re.search(r"dot_general.*bf16", exported.mlir_module())


def test_pooling_a_long_text():
    states = RowStates((array(2, LONG, WIDTH, axes=("data",)),), None, integers(2, LONG), slots=4)
    exported = lower(head_features, abstract_head(Classification(classes=np.arange(2))), states)
    assert_nothing_is_square(exported)
    assert not re.search(r"dot_general.*bf16", exported.mlir_module())
