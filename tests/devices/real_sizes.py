"""Prints a device's gigabytes in a step of 32 texts of 128 tokens, in bfloat16, by the CPU compiler's count.

JAX_NUM_CPU_DEVICES=8 python -m tests.devices.real_sizes lora
"""

import sys
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import transformers
from flax import nnx

import glot_jax as gj
from glot_jax.backbones.decoder import Decoder
from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.packing import Shape
from glot_jax.backbones.passes import ForwardPass
from glot_jax.backbones.weights import weight_bytes
from glot_jax.devices import fewest_shards, global_mesh
from glot_jax.model import Head, Model
from glot_jax.states.dataset import StateTable
from glot_jax.tasks.classification import Classification
from glot_jax.training.memory import compile_step, working_bytes

LLAMA3_8B = transformers.LlamaConfig(vocab_size=128256, intermediate_size=14336, num_key_value_heads=8)
# The backbone, its adaptation, and each device's bytes.
RUNS = {"lora": (LLAMA3_8B, gj.Lora(), 16e9), "full": (transformers.MistralConfig(), gj.FullFineTuning(), 80e9)}


def gigabytes(hub_config, adapt, memory):
    config, task = DECODER_FAMILIES[hub_config.model_type].translate(hub_config), Classification(classes=np.arange(77))

    def build():
        network, rngs = Decoder(config, jnp.bfloat16, nnx.Rngs(0)), nnx.Rngs(0)
        head = Head(gj.poolers.Mean(config.width), task.output_layer(config.width, rngs))
        return Model(head, (config.depth,), False, adapt.build(network, rngs)).on(network, ForwardPass())

    model = nnx.eval_shape(build)
    shards = fewest_shards(weight_bytes(model.network), jax.device_count(), memory)
    by_text = jax.ShapeDtypeStruct((10_000,), jnp.int32)
    table = StateTable((jax.ShapeDtypeStruct((10_000 * 128, 2), jnp.int32),), (), by_text, by_text)
    frozen = weight_bytes(model.network) / shards
    with patch("glot_jax.adapters.room_for_activations", lambda: (memory - frozen) / 2):
        step = compile_step(model, task, table, (Shape(32, 128),), 32, global_mesh(shards=shards))
    return (frozen + working_bytes(step)) / 1e9


if __name__ == "__main__":
    print(f"{gigabytes(*RUNS[sys.argv[1]]):.1f}")
