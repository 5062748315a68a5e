"""Rough costs of experiments, from a backbone's config alone. No weights and no data are fetched."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from transformers import AutoConfig

from experiments.tasks import TASKS, Task
from glot_jax.adapters import Adaptation, Lora
from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.encoder import ENCODER_FAMILIES
from glot_jax.backbones.network import Network
from glot_jax.checking.speed import glot_step_operations
from glot_jax.errors import GlotError, check_choice
from glot_jax.poolers import GlotConfig, MeanConfig
from glot_jax.poolers.base import PoolerConfig, as_config

_FAMILIES = ENCODER_FAMILIES | DECODER_FAMILIES
# However fast the device, a cell has to compile, and a step has to be launched.
_SECONDS_A_CELL, _SECONDS_A_STEP = 10, 2e-4
_BATCH, _ADAPTING_EPOCHS = 32, 3


class Architecture(NamedTuple):
    """A backbone without its weights."""

    # As transformers names it, such as llama.
    family: str
    config: Any
    dtype: str

    @classmethod
    def read(cls, name: str, dtype: str) -> "Architecture":
        try:
            hub_config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise GlotError(f"cannot read its config, which may need `hf auth login`. {reason}") from error
        check_choice("model_type", hub_config.model_type, _FAMILIES)
        return cls(hub_config.model_type, _FAMILIES[hub_config.model_type].translate(hub_config), dtype)

    def with_depth(self, depth: int) -> "Architecture":
        return self._replace(config=replace(self.config, depth=depth))

    def build(self) -> Network:
        """For `nnx.eval_shape`."""
        return _FAMILIES[self.family].network(self.config, jnp.dtype(self.dtype), nnx.Rngs(0))

    def parameters(self, adapt: Adaptation | None = None) -> int:
        """The network's; or those that this adaptation trains."""
        return _parameters(self, adapt)


@cache
def _parameters(architecture: Architecture, adapt: Adaptation | None) -> int:
    def build() -> nnx.Module:
        return architecture.build() if adapt is None else adapt.build(architecture.build(), nnx.Rngs(0))

    return _size(nnx.eval_shape(build))


@cache
def _block_parameters(architecture: Architecture) -> int:
    return _size(nnx.eval_shape(architecture.build).blocks)


def _size(module: nnx.Module) -> int:
    return sum(array.size for array in jax.tree.leaves(nnx.state(module)))


class Model(NamedTuple):
    width: int
    depth: int
    vocabulary: int
    block_parameters: int
    bytes_a_number: int

    @classmethod
    def from_config(cls, name: str, dtype: str) -> "Model":
        return cls.of(Architecture.read(name, dtype))

    @classmethod
    def of(cls, architecture: Architecture) -> "Model":
        return cls(
            width=architecture.config.width,
            depth=architecture.config.depth,
            vocabulary=architecture.config.vocabulary,
            block_parameters=_block_parameters(architecture),
            bytes_a_number=jnp.dtype(architecture.dtype).itemsize,
        )

    @property
    def parameters(self) -> int:
        """Of the blocks and the embeddings."""
        return self.block_parameters + self.vocabulary * self.width

    @property
    def weight_bytes(self) -> int:
        return self.parameters * self.bytes_a_number

    def forward(self, tokens: float) -> float:
        """The operations of its dense layers."""
        return 2 * self.block_parameters * tokens

    def stored(self, vectors: float) -> float:
        return vectors * self.width * self.bytes_a_number


class Design(NamedTuple):
    """What some cells run, as far as memory goes. By default, it is only the backbone."""

    # Their names are this, or start with it and a comma or a space. The empty name stands for all of a part's cells.
    name: str = ""
    # The head that trains.
    pooler: PoolerConfig | None = None
    adapt: Adaptation | None = None
    # Those that it trains on, and the tokens of each on average.
    rows: int = 0
    tokens: int = 128
    epochs: int = 1
    batch: int = _BATCH
    # ARACH runs two.
    streams: int = 1
    predicts_tokens: bool = False

    @classmethod
    def named(cls, name: str, **sizes: Any) -> "Design":
        """By a variant's name, such as "glot, no edges" or "lora, rank 64". One of no known kind counts as a mean."""
        kind, _, details = name.partition(",")
        if kind == Lora.name:
            rank = details.rpartition("rank ")[2]
            return cls(name, adapt=Lora(int(rank)) if rank.isdecimal() else Lora(), **sizes)
        with suppress(GlotError):
            return cls(name, as_config("fusion" if kind == "auto" else kind), **sizes)
        return cls(name, MeanConfig(), **sizes)


# A decoder that scores running text, in the windows that the ARACH paper has.
SCORING = Design(tokens=1024, streams=2, predicts_tokens=True)


class Cost(NamedTuple):
    """Of one experiment at one size."""

    variants: int
    # Done once, whichever cells are left.
    shared_operations: float
    stored_bytes: float
    # On average.
    operations_a_cell: float
    steps_a_cell: float = 0
    has_seeds: bool = True
    # Those that run once, beside the variants.
    other_cells: int = 0
    designs: tuple[Design, ...] = (Design(),)

    def with_gnn_layers(self, layers: int) -> "Cost":
        """With the memory that GLOT's heads take at this depth."""
        designs = []
        for design in self.designs:
            if isinstance(design.pooler, GlotConfig):
                design = design._replace(pooler=replace(design.pooler, gnn_layers=layers))
            designs.append(design)
        return self._replace(designs=tuple(designs))

    def cells(self, seeds: int) -> int:
        return self.variants * (seeds if self.has_seeds else 1) + self.other_cells

    def seconds(self, cells: int, rate: float) -> float:
        a_cell = _SECONDS_A_CELL + max(self.operations_a_cell / rate, self.steps_a_cell * _SECONDS_A_STEP)
        return self.shared_operations / rate + cells * a_cell if cells else 0


def heads_cost(
    model: Model, task: str | Task, poolers: Sequence[str], train_rows: int | None = None, epochs: int = 10, **_: Any
) -> Cost:
    """Of training each pooler on stored states, and scoring it."""
    task = TASKS[task] if isinstance(task, str) else task
    trained = min(task.rows[0], train_rows or task.rows[0])
    rows, layers = trained + task.rows[1], model.depth + 1
    # Beside these, a step costs next to nothing. The layer poolers' hidden width is 256.
    a_row: dict[str, float] = {}
    a_row |= dict.fromkeys(["glot", "fusion", "auto"], glot_step_operations(model.width, 1, task.tokens))
    a_row |= dict.fromkeys(["set", "fc", "cayley", "dwatt"], layers * 256 * (4 * model.width + 6 * 256))
    a_row["token-cayley"] = task.tokens * a_row["cayley"]
    a_row["lora"] = 3 * model.forward(task.tokens) * _ADAPTING_EPOCHS / epochs
    kinds = [name.partition(",")[0] for name in poolers]
    operations = trained * epochs * sum(a_row.get(kind, 0) for kind in kinds) / max(len(kinds), 1)
    token_layers = {"adapool": 1, "glot": 1, "fusion": 4, "auto": 4, "token-cayley": layers}
    vectors = layers + task.tokens * max((token_layers.get(kind, 0) for kind in kinds), default=0)
    return Cost(
        variants=len(kinds),
        shared_operations=model.forward(rows * task.tokens),
        stored_bytes=model.stored(rows * vectors),
        operations_a_cell=operations,
        steps_a_cell=trained * epochs / _BATCH,
        designs=tuple(Design.named(name, rows=trained, tokens=task.tokens, epochs=epochs) for name in poolers),
    )


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
