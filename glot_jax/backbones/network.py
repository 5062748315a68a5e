"""What every backbone network takes and offers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int


class TokenRows(NamedTuple):
    """Several texts to a row. Positions restart from 0 in each text; padding has segment −1."""

    ids: Int[ArrayLike, "rows length"]
    positions: Int[ArrayLike, "rows length"]
    segments: Int[ArrayLike, "rows length"]
    # 1 in the second text of a pair that is read as one input. None is 0 throughout.
    types: Int[ArrayLike, "rows length"] | None = None


class NetworkConfig(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def depth(self) -> int:
        """The number of blocks."""

    @property
    def vocabulary(self) -> int: ...

    @property
    def max_length(self) -> int:
        """The most tokens that one text may have."""

    @property
    def causal(self) -> bool: ...


class Network(Protocol):
    @property
    def mesh(self) -> Mesh | None:
        """Where its weights lie; None for a single device."""

    def states(self, rows: TokenRows, layers: Sequence[int]) -> list[Float[Array, "rows length width"]]:
        """The states of these layers, numbered as in transformers: 0 is the embedding output."""
