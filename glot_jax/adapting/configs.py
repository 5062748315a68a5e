"""The three ways of adapting a backbone, as settings."""

from dataclasses import dataclass
from typing import ClassVar

from flax import nnx

from glot_jax.adapting.adapters import Adapter, Copies, LowRankTerms
from glot_jax.backbones.network import Network
from glot_jax.errors import GlotError, check_integer, check_number, layer_number
from glot_jax.poolers.dense import check_dropout

# The width at which a pretrained weight takes its usual rate. Adam's steps add up over a matrix's inputs, so wider
# models need smaller ones.
_USUAL_WIDTH = 768


@dataclass(frozen=True)
class Adaptation:
    # As `--adapt` and a saved model spell it.
    name: ClassVar[str]

    def stored_layer(self, depth: int) -> int | None:
        """The layer whose stored states training starts from. None starts from the token ids."""
        return None

    def adapted_depth(self, depth: int) -> int:
        return depth

    def learning_rate(self, width: int) -> float:
        raise NotImplementedError

    def build(self, network: Network, rngs: nnx.Rngs) -> Adapter:
        raise NotImplementedError


@dataclass(frozen=True)
class TopBlocks(Adaptation):
    """Trains copies of a few pretrained blocks, on the stored states of the layer below them.

    Args:
        k: The number of blocks.
        layer: The stored layer. By default the blocks are the last k; from a lower layer, those above them are dropped.
        dropout: The share of each attention's and MLP's output that training drops.

    Examples:
        >>> TopBlocks(2, layer=8).adapted_depth(12)
        10
    """

    k: int = 4
    layer: int | None = None
    dropout: float = 0.1

    name: ClassVar[str] = "top"

    def __post_init__(self) -> None:
        check_integer("the number of top blocks", self.k, 1)
        check_dropout(self.dropout)

    def stored_layer(self, depth: int) -> int:
        layer = max(0, depth - self.k) if self.layer is None else layer_number(self.layer, depth)
        if layer + self.k > depth:
            raise GlotError(f"TopBlocks asks for {self.k} blocks above layer {layer}, and there are {depth - layer}")
        return layer

    def adapted_depth(self, depth: int) -> int:
        return self.stored_layer(depth) + self.k

    def learning_rate(self, width: int) -> float:
        return 1e-4 * _USUAL_WIDTH / width

    def build(self, network: Network, rngs: nnx.Rngs) -> Adapter:
        first = self.stored_layer(len(network.blocks))
        return Copies(network, range(first, first + self.k), self.dropout, embeddings=False)


@dataclass(frozen=True)
class Lora(Adaptation):
    """Adds (alpha / rank) · B A to every linear map of every block, and trains A and B (Hu et al., arXiv 2106.09685).

    Args:
        rank: The rank of each term B A.
        alpha: Scales each term by alpha / rank.
        dropout: The share of each attention's and MLP's output that training drops.
    """

    rank: int = 8
    alpha: float = 16.0
    dropout: float = 0.1

    name: ClassVar[str] = "lora"

    def __post_init__(self) -> None:
        check_integer("rank", self.rank, 1)
        check_number("alpha", self.alpha, 1e-6)
        check_dropout(self.dropout)

    def learning_rate(self, width: int) -> float:
        return 5e-4

    def build(self, network: Network, rngs: nnx.Rngs) -> Adapter:
        return LowRankTerms(network, self.rank, self.alpha / self.rank, self.dropout, rngs)


@dataclass(frozen=True)
class FullFineTuning(Adaptation):
    """Trains a copy of the whole backbone, embeddings included.

    Args:
        dropout: The share of each attention's and MLP's output that training drops.
    """

    dropout: float = 0.1

    name: ClassVar[str] = "full"

    def __post_init__(self) -> None:
        check_dropout(self.dropout)

    def learning_rate(self, width: int) -> float:
        return 3e-5 * _USUAL_WIDTH / width

    def build(self, network: Network, rngs: nnx.Rngs) -> Adapter:
        return Copies(network, range(len(network.blocks)), self.dropout, embeddings=True)


ADAPTATIONS: dict[str, type[Adaptation]] = {kind.name: kind for kind in (TopBlocks, Lora, FullFineTuning)}


def as_adaptation(adapt: object) -> Adaptation:
    """A config as it is, or from its spelling on the command line."""
    if isinstance(adapt, Adaptation):
        return adapt
    name, _, size = adapt.partition(":") if isinstance(adapt, str) else ("", "", "")
    if name in ADAPTATIONS and not size:
        return ADAPTATIONS[name]()
    if name in (TopBlocks.name, Lora.name) and size.isdecimal():
        return TopBlocks(int(size)) if name == TopBlocks.name else Lora(int(size))
    raise GlotError(
        "adapt must be TopBlocks(k), Lora(rank) or FullFineTuning(), or spelled top:K, lora:RANK or full; "
        f"got {adapt!r:.60}"
    )


def spelling(adapt: Adaptation) -> str:
    """The shortest that tells it from other adaptations."""
    sizes = [getattr(adapt, setting) for setting in ("k", "rank") if hasattr(adapt, setting)]
    short = ":".join([adapt.name, *map(str, sizes)])
    return short if as_adaptation(short) == adapt else repr(adapt)
