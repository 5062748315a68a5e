"""What a pooler is: a frozen config that says what it reads, and the module that the config builds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.errors import GlotError, check_choice

Vectors = Float[Array, "slots out"]
# Packed rows, as (states, segments).
Sample = Sequence[tuple[ArrayLike, ArrayLike]]
# Every layer from the embedding output on, averaged over each text's tokens.
LayerMeans = Float[ArrayLike, "slots layers layer_width"]

_CONFIGS: dict[str, type["PoolerConfig"]] = {}


class Calibrated(nnx.Variable):
    """A value found on the training texts: saved with the head, never trained."""


class BackboneFacts(NamedTuple):
    """What a pooler needs to know of its backbone."""

    width: int
    depth: int
    causal: bool


class Pooler(nnx.Module):
    """What training sees of a pooler. One that reads only tokens or only layers has a simpler base class of its own."""

    output_width: int

    def pool_batch(self, blocks: Sample, layer_means: Any, slots: int, key: Array | None) -> Vectors:
        """One finite vector of `output_width` for each slot. `key` is for dropout, and None outside training."""
        raise NotImplementedError

    # A token graph that depends on no weight can be built once, before training.

    @property
    def has_frozen_graph(self) -> bool:
        return False

    def frozen_graph(self, states: Any, segments: Any) -> Bool[Array, "rows length length"]:
        """A symmetric mask, for rows of up to 512 tokens."""
        raise NotImplementedError

    def pool_on_graph(self, blocks: Sample, layer_means: Any, slots: int, key: Array | None, graph: Array) -> Vectors:
        """As `pool_batch`, given the first block's `frozen_graph`."""
        raise NotImplementedError

    def keep_time_linear(self) -> None:
        """Is called before training where texts are read whole, and so may be of any length."""

    def calibrate_batch(self, blocks: Sample, layer_means: Any) -> None:
        """Sets untrained variables from training texts."""

    def tally(self, states: Any, segments: Any) -> dict[str, Array]:
        """Counts that describe a block of packed rows. They are summed over all blocks and handed to `report`."""
        return {}

    def report(self, totals: Mapping[str, float]) -> dict[str, float | int]:
        """The figures that users should see of these texts."""
        return {}

    # What `explain` shows. A pooler that has no such thing gives None.

    def token_weights(self, states: Any, segments: Any, slots: int) -> Float[Array, "rows length"] | None:
        """Each token's share in its text's vector. A text's weights sum to 1."""
        return None

    def token_edges(self, states: Float[ArrayLike, "tokens width"]) -> Int[np.ndarray, "edges 2"] | None:
        """The pairs of one text's tokens that messages pass between."""
        return None

    def usual_layer_means(self) -> Float[np.ndarray, "layers width"] | None:
        """Of the training texts."""
        return None


@dataclass(frozen=True, kw_only=True)
class PoolerConfig:
    """A pooler's settings, all of them JSON values. Giving a subclass a `name` lets it be chosen, saved and loaded."""

    name: ClassVar[str]
    # Used unless `Training` sets one.
    learning_rate: ClassVar[float] = 1e-3
    reads_layer_means: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            taken = _CONFIGS.get(cls.name, cls)
            # The same class again is a notebook cell that was run twice.
            if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
                raise GlotError(f"the pooler name {cls.name!r} is taken by {taken.__module__}.{taken.__qualname__}")
            _CONFIGS[cls.name] = cls

    def reads(self, depth: int) -> tuple[int, ...]:
        """The layers whose token states it reads, of a backbone with `depth` blocks. They come joined end to end."""
        return ()

    def candidates(self, depth: int) -> Sequence["PoolerConfig"]:
        """The configs to train, all reading the same. The best on held-out rows is kept."""
        return [self]

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> Pooler:
        raise NotImplementedError


def config_class(name: str) -> type[PoolerConfig]:
    check_choice("pooler", name, sorted(_CONFIGS))
    return _CONFIGS[name]


def as_config(pooler: str | PoolerConfig) -> PoolerConfig:
    if not isinstance(pooler, PoolerConfig):
        return config_class(pooler)()
    if "name" not in vars(type(pooler)):
        raise GlotError(f"{type(pooler).__name__} needs a `name` of its own, under which it is saved")
    return pooler
