"""Rough costs of experiments, from a backbone's config alone. No weights and no data are fetched."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from transformers import AutoConfig

from experiments.tasks import TASKS, Task
from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.encoder import ENCODER_FAMILIES
from glot_jax.backbones.weights import weight_bytes
from glot_jax.checking.speed import glot_step_operations, product_rate
from glot_jax.errors import GlotError, check_choice

# Of the rate of one large product, the share that real work is taken to reach.
_EFFICIENCY = 0.5
# However fast the device, a cell has to compile, and a step has to be launched.
_SECONDS_A_CELL, _SECONDS_A_STEP = 10, 2e-4


class Model(NamedTuple):
    width: int
    depth: int
    vocabulary: int
    block_parameters: int
    bytes_a_number: int

    @classmethod
    def from_config(cls, name: str, dtype: str) -> "Model":
        try:
            hub_config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        except OSError as error:
            reason = str(error).splitlines()[0]
            raise GlotError(f"cannot read its config, which may need `hf auth login`. {reason}") from error
        families = ENCODER_FAMILIES | DECODER_FAMILIES
        check_choice("model_type", hub_config.model_type, families)
        family = families[hub_config.model_type]
        config = family.translate(hub_config)
        network = nnx.eval_shape(lambda: family.network(config, jnp.float32, nnx.Rngs(0)))
        parameters = weight_bytes(network.blocks) // 4
        return cls(config.width, config.depth, config.vocabulary, parameters, jnp.dtype(dtype).itemsize)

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
    a_row = dict.fromkeys(["glot", "fusion", "auto"], glot_step_operations(model.width, 1, task.tokens))
    a_row |= dict.fromkeys(["set", "fc", "cayley", "dwatt"], layers * 256 * (4 * model.width + 6 * 256))
    a_row["token-cayley"] = task.tokens * a_row["cayley"]
    kinds = [name.partition(",")[0] for name in poolers]
    operations = trained * epochs * sum(a_row.get(kind, 0) for kind in kinds) / len(kinds)
    token_layers = {"adapool": 1, "glot": 1, "fusion": 4, "auto": 4, "token-cayley": layers}
    vectors = layers + task.tokens * max(token_layers.get(kind, 0) for kind in kinds)
    steps = trained * epochs / 32
    return Cost(len(kinds), model.forward(rows * task.tokens), model.stored(rows * vectors), operations, steps)


def duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"


def working_rate(dtype: str) -> float:
    """Operations a second, on this host's devices."""
    side = 1024 if jax.default_backend() == "cpu" else 8192
    return _EFFICIENCY * product_rate(dtype, "highest" if dtype == "float32" else None, side)
