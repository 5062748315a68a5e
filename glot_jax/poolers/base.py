"""What a pooler is: a frozen config that says what it reads, and the module that the config builds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.errors import GlotError, check_choice, check_integer

States = Float[ArrayLike, "rows length width"]
# Each token's text, from 0 to slots − 1, and −1 for padding. A text lies within one row.
Segments = Int[ArrayLike, "rows length"]
Vectors = Float[Array, "slots out"]
Sample = Sequence[tuple[ArrayLike, ArrayLike]]

_CONFIGS: dict[str, type["PoolerConfig"]] = {}


class Calibrated(nnx.Variable):
    """A value found on the training texts: saved with the head, never trained."""


class Pooler(nnx.Module):
    """Turns packed rows into one vector of `output_width` for each slot. An empty slot's vector must be finite."""

    output_width: int

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        """`key` is a fresh random key during training, for dropout, and None otherwise."""
        raise NotImplementedError

    def calibrate(self, sample: Sample) -> None:
        """Sets untrained variables from (states, segments) batches of training texts."""

    def tally(self, states: States, segments: Segments) -> dict[str, Array]:
        """Counts that describe a batch. They are summed over all batches and handed to `report`."""
        return {}

    def report(self, totals: Mapping[str, float]) -> dict[str, float]:
        """The figures that users should see of these texts."""
        return {}


@dataclass(frozen=True, kw_only=True)
class PoolerConfig:
    """A pooler's settings, all of them JSON values. Giving a subclass a `name` lets it be chosen, saved and loaded."""

    # 0 is the embedding output, and negative numbers count from the end.
    layer: int = -1

    name: ClassVar[str]
    # Used unless `Training` sets one.
    learning_rate: ClassVar[float] = 1e-3

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            taken = _CONFIGS.get(cls.name, cls)
            # The same class again is a notebook cell that was run twice.
            if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
                raise GlotError(f"the pooler name {cls.name!r} is taken by {taken.__module__}.{taken.__qualname__}")
            _CONFIGS[cls.name] = cls

    def reads(self, depth: int) -> tuple[int, ...]:
        """The layers that it reads of a backbone with `depth` blocks. Several are joined along the width."""
        check_integer("layer", self.layer, -depth - 1, depth)
        return (int(self.layer) % (depth + 1),)

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> Pooler:
        """A fresh pooler for states of this width. `causal` says that they come from a decoder."""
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


def membership(segments: Segments, slots: int) -> Bool[Array, "slots tokens"]:
    """Which of the tokens, with the rows laid end to end, belong to each slot."""
    return jnp.arange(slots)[:, None] == jnp.ravel(segments)[None, :]


def flatten_rows(states: ArrayLike) -> Float[Array, "tokens width"]:
    return jnp.asarray(states, jnp.float32).reshape(-1, jnp.shape(states)[-1])
