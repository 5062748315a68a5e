"""The bytes that a training step, or a pass of the backbone, takes of one device, by the CPU compiler's count."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import glot_jax as gj
from experiments.estimates import Architecture
from experiments.files import write_whole
from experiments.processes import in_child
from experiments.records import CODE, digest, files_digest
from glot_jax.adapters import Adaptation
from glot_jax.backbones.packing import Shape
from glot_jax.backbones.passes import ForwardPass
from glot_jax.cache import make_private_folder, work_folder
from glot_jax.devices import global_mesh
from glot_jax.model import Head, Model
from glot_jax.poolers.base import BackboneFacts, PoolerConfig
from glot_jax.states.dataset import StateTable
from glot_jax.tasks.classification import Classification
from glot_jax.training.memory import compile_pass, compile_step, working_bytes

# About the most that a benchmark has. One step then serves every task.
_CLASSES = 128
# A head's own weights, gradients and optimizer come to less.
_MOST_BYTES_OF_A_HEAD = 5e8


@dataclass(frozen=True, kw_only=True)
class Program:
    """Its bytes leave out the frozen weights and the table of states, which stay on the device between programs."""

    architecture: Architecture
    # Of all the devices together.
    shape: Shape
    devices: int
    # Of the backbone.
    shards: int

    def count(self) -> float:
        """In a process that has this many devices."""
        raise NotImplementedError

    def ceiling(self) -> float:
        """Well above the count, and found with no compiling."""
        raise NotImplementedError

    def _ceiling_of_a_layer(self) -> float:
        """In float32: 64 of each token's states, and as many rows of its attention or its graph."""
        return 4 * 64 * self.shape.rows * self.shape.length * (self.architecture.config.width + self.shape.length)


@dataclass(frozen=True, kw_only=True)
class BlockPass(Program):
    """One block of a frozen backbone, whose blocks run one at a time."""

    def __str__(self) -> str:
        return f"a pass over {self.shape.rows} × {self.shape.length} tokens"

    def count(self) -> float:
        network = nnx.eval_shape(self.architecture.with_depth(1).build)
        return working_bytes(compile_pass(network, self.shape, global_mesh(shards=self.shards)))

    def ceiling(self) -> float:
        return self._ceiling_of_a_layer() + 8 * self.architecture.with_depth(1).parameters()


@dataclass(frozen=True, kw_only=True)
class HeadStep(Program):
    """On stored states."""

    pooler: PoolerConfig

    def __str__(self) -> str:
        return f"a step of {self.pooler.name}"

    def count(self) -> float:
        config, dtype = self.architecture.config, self.architecture.dtype
        layers = self.pooler.reads(config.depth)
        table = _table(self.shape, layers, config.width, dtype)
        if self.pooler.reads_layer_means:
            table = replace(table, means=_shaped((self.shape.rows, config.depth + 1, config.width), dtype))
        model = nnx.eval_shape(lambda: Model(_head(self.pooler, config), layers, self.pooler.reads_layer_means))
        layout = (self.shape,) if layers else ()
        return working_bytes(compile_step(model, _task(), table, layout, self.shape.rows, global_mesh()))

    def ceiling(self) -> float:
        layers = len(self.pooler.reads(self.architecture.config.depth))
        return _MOST_BYTES_OF_A_HEAD + layers * self._ceiling_of_a_layer() + self._ceiling_of_the_gnn()

    def _ceiling_of_the_gnn(self) -> float:
        """GLOT's grows with its depth and width. The readout takes all the layers' states side by side."""
        if not isinstance(self.pooler, gj.poolers.GlotConfig):
            return 0
        depth, width = self.pooler.gnn_layers, self.pooler.gnn_width
        activations = 4 * 64 * depth * self.shape.rows * self.shape.length * (width + self.shape.length)
        return activations + 32 * (self.architecture.config.width + depth * width) ** 2


@dataclass(frozen=True, kw_only=True)
class AdaptingStep(Program):
    """Under a mean pooler."""

    adapt: Adaptation
    # The machine's `room_for_activations`, which decides whether the backward pass computes each block again.
    room: float

    def __str__(self) -> str:
        return f"a step of {self.adapt.name} on {self.shape.rows} × {self.shape.length} tokens"

    @property
    def blocks(self) -> int:
        """Those that a step runs."""
        depth = self.architecture.config.depth
        return self.adapt.adapted_depth(depth) - (self.adapt.stored_layer(depth) or 0)

    def count(self) -> float:
        """With all of its blocks. The bytes are not linear in them, so a shallower step would understate them."""
        blocks = self.blocks
        architecture, adapt = self.architecture.with_depth(blocks), self.adapt
        is_live = adapt.stored_layer(self.architecture.config.depth) is None
        if isinstance(adapt, gj.TopBlocks):
            adapt = replace(adapt, k=blocks, layer=None)

        def build() -> Model:
            network = architecture.build()
            head = _head(gj.poolers.MeanConfig(), architecture.config)
            model = Model(head, (blocks,), reads_layer_means=False, adapter=adapt.build(network, nnx.Rngs(0)))
            return model.on(network, ForwardPass()) if is_live else model

        table = _table(self.shape, (0,), architecture.config.width, architecture.dtype)
        if is_live:
            table = replace(table, states=(_shaped((table.states[0].shape[0], 2), jnp.int32),), layers=())
        mesh = global_mesh(shards=self.shards if is_live else 1)
        with patch("glot_jax.adapters.room_for_activations", lambda: self.room):
            step = compile_step(nnx.eval_shape(build), _task(), table, (self.shape,), self.shape.rows, mesh)
        return working_bytes(step)

    def ceiling(self) -> float:
        return _MOST_BYTES_OF_A_HEAD + self.blocks * self._ceiling_of_a_layer() + 32 * self.architecture.parameters()


def compiled_bytes(programs: Iterable[Program]) -> dict[Program, float]:
    """Each is compiled once for this code, and its count is kept in the cache."""
    folder = work_folder("compiled", "memory")
    if folder is not None:
        make_private_folder(folder)
    files = {program: folder and folder / _key(program) for program in programs}
    found = {program: float(file.read_text()) for program, file in files.items() if file and file.exists()}
    for devices in {program.devices for program in files.keys() - found.keys()}:
        missing = {program: file for program, file in files.items() if program.devices == devices}
        missing = {program: file for program, file in missing.items() if program not in found}
        # A process's devices are fixed once JAX has started.
        found |= in_child(_count, missing, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(devices))
    return found


def _count(files: dict[Program, Path | None]) -> dict[Program, float]:
    found = {}
    for number, (program, file) in enumerate(files.items(), 1):
        print(f"Compiling {number} of {len(files)} programs to count their memory: {program}", file=sys.stderr)
        found[program] = program.count()
        if file is not None:
            write_whole(file, str(found[program]))
        jax.clear_caches()
    return found


def _key(program: Program) -> str:
    return digest([repr(program), CODE["library"], CODE["versions"], files_digest([Path(__file__)])])


def _task() -> Classification:
    return Classification(classes=np.arange(_CLASSES))


def _head(config: PoolerConfig, network: Any) -> Head:
    pooler = config.build_for(BackboneFacts(network.width, network.depth, network.causal), nnx.Rngs(0))
    return Head(pooler, _task().output_layer(pooler.output_width, nnx.Rngs(0)))


def _table(shape: Shape, layers: tuple[int, ...], width: int, dtype: str) -> StateTable:
    """Of one batch."""
    entries = _shaped((shape.rows,), jnp.int32)
    states = tuple(_shaped((shape.rows * shape.length, width), dtype) for _ in layers)
    return StateTable(states=states, layers=layers, starts=entries, lengths=entries)


def _shaped(shape: tuple[int, ...], dtype: Any) -> Any:
    return jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))
