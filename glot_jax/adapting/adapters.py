"""What is trained of a backbone. An adapter holds only that, in float32, and lays it over the frozen network."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from glot_jax.backbones.layers import Linear, matmul_precision
from glot_jax.backbones.network import Network


class Adapter(nnx.Module):
    dropout: float
    # The blocks below it stay frozen.
    first_block: int = 0

    def trained_part(self, frozen: Any) -> Network:
        """The blocks that a step runs. Only an adapter that starts from token ids is given the `frozen` network."""
        raise NotImplementedError

    def whole_network(self, frozen: Network) -> Network:
        return self.trained_part(frozen)


class Copies(Adapter):
    """Of some blocks, with a decoder's final norm, and with or without the embeddings."""

    def __init__(self, network: Network, blocks: range, dropout: float, *, embeddings: bool) -> None:
        self.dropout = dropout
        self.first_block = blocks.start
        self.dtype = network.embeddings.tokens.embedding.dtype
        part = nnx.clone(network)
        part.blocks = nnx.List(part.blocks[number] for number in blocks)
        if not embeddings:
            part.embeddings = None
        self.network = _cast(part, jnp.float32)

    def trained_part(self, frozen: Any) -> Network:
        return _cast(self.network, self.dtype)

    def whole_network(self, frozen: Network) -> Network:
        network, below = self.trained_part(frozen), nnx.clone(frozen)
        network.blocks = nnx.List([*list(below.blocks)[: self.first_block], *network.blocks])
        if network.embeddings is None:
            network.embeddings = nnx.data(below.embeddings)
        return network


class LowRank(nnx.Module):
    """As in PEFT, A starts like a PyTorch linear map and B at zero."""

    def __init__(self, linear: Linear, rank: int, scale: float, rngs: nnx.Rngs) -> None:
        outputs, inputs = linear.kernel.shape
        self.scale = scale
        self.a = nnx.Param(jax.random.uniform(rngs.params(), (rank, inputs), minval=-1) * inputs**-0.5)
        self.b = nnx.Param(jnp.zeros((outputs, rank)))

    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        a, b = self.a[...].astype(x.dtype), (self.scale * self.b[...]).astype(x.dtype)
        narrow = jnp.matmul(x, a.T, precision=matmul_precision())
        return jnp.matmul(narrow, b.T, precision=matmul_precision())


class LowRankLinear(Linear):
    """The term is kept apart from the kernel: merged, its gradient would cost as much as the whole kernel's."""

    def __init__(self, linear: Linear, term: LowRank) -> None:
        self.kernel = linear.kernel
        self.bias = linear.bias
        self.term = term

    def product(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        return super().product(x) + self.term(x)


class LowRankTerms(Adapter):
    def __init__(self, network: Network, rank: int, scale: float, dropout: float, rngs: nnx.Rngs) -> None:
        self.dropout = dropout
        self.blocks = nnx.List(
            nnx.Dict({name: LowRank(linear, rank, scale, rngs) for name, linear in _linear_maps(block)})
            for block in network.blocks
        )

    def trained_part(self, frozen: Any) -> Network:
        network = nnx.clone(frozen)
        for block, terms in zip(network.blocks, nnx.clone(self.blocks), strict=True):
            for name, linear in _linear_maps(block):
                setattr(block, name, LowRankLinear(linear, terms[name]))
        return network


def _linear_maps(block: nnx.Module) -> list[tuple[str, Linear]]:
    return [(name, part) for name, part in sorted(vars(block).items()) if isinstance(part, Linear)]


def _cast(network: Network, dtype: DTypeLike) -> Network:
    structure, state = nnx.split(network)
    return nnx.merge(structure, jax.tree.map(lambda array: array.astype(dtype), state))
