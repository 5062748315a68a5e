"""Training a part of the backbone along with the head: top blocks, LoRA, or all of it.

An adapter holds only what trains, in float32, and lays it over the frozen network, which never changes. Copies
of pretrained weights lie on the host, except where training or prediction has divided them among the devices.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from glot_jax.backbones.attention import AttentionStrategy
from glot_jax.backbones.cutting import positions_in_texts
from glot_jax.backbones.layers import Linear, matmul_precision
from glot_jax.backbones.network import LayerStates, Network, Streams, TokenRows
from glot_jax.backbones.passes import ForwardPass, layer_means
from glot_jax.devices import room_for_activations
from glot_jax.errors import GlotError, check_integer, check_number, layer_number
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.graphs.weights import constant, uniform
from glot_jax.poolers.base import Batch, Block
from glot_jax.poolers.parts import check_dropout, dropout, split_key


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
        self.network = _cast(jax.tree.map(_on_the_host, part), jnp.float32)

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
        self.a = nnx.Param(uniform(rngs, (rank, inputs), inputs**-0.5))
        self.b = nnx.Param(constant(0, (outputs, rank)))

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

    def merged_kernel(self) -> Float[Array, "outputs inputs"]:
        term = self.term
        return self.kernel[...] + term.scale * jnp.matmul(term.b[...], term.a[...], precision="highest")


class LowRankTerms(Adapter):
    def __init__(self, network: Network, rank: int, scale: float, dropout: float, rngs: nnx.Rngs) -> None:
        self.dropout = dropout
        self.blocks = nnx.List(
            nnx.Dict({name: LowRank(linear, rank, scale, rngs) for name, linear in linear_maps(block)})
            for block in network.blocks
        )

    def trained_part(self, frozen: Any) -> Network:
        network = nnx.clone(frozen)
        for block, terms in zip(network.blocks, nnx.clone(self.blocks), strict=True):
            for name, linear in linear_maps(block):
                setattr(block, name, LowRankLinear(linear, terms[name]))
        return network


def linear_maps(block: nnx.Module) -> list[tuple[str, Linear]]:
    return [(name, part) for name, part in sorted(vars(block).items()) if isinstance(part, Linear)]


def _on_the_host(array: Array) -> Any:
    """A saved model's shapes are found by tracing, where there are no values to move."""
    return array if isinstance(array, jax.core.Tracer) else jax.device_get(array)


def _cast(network: Network, dtype: DTypeLike) -> Network:
    structure, state = nnx.split(network)
    return nnx.merge(structure, jax.tree.map(lambda array: array.astype(dtype), state))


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
    """Trains copies of a few pretrained blocks, on the cached states of the layer below them.

    Args:
        k: The number of blocks.
        layer: The stored layer. By default the blocks are the last k; from a lower layer, those above them are dropped.
        dropout: The fraction of each attention's and MLP's output that training drops.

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
        dropout: The fraction of each attention's and MLP's output that training drops.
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
        dropout: The fraction of each attention's and MLP's output that training drops.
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


# The values that the backward pass needs of one token in one block, in widths, besides attention's weights.
_WIDTHS_KEPT = 24
# Keeps the blocks' random draws apart from the pooler's.
_BLOCKS_STREAM = 1 << 30


def adapted_states(model: Any, batch: Batch, key: Array | None) -> Batch:
    """The batch holds the stored layers below the model's adapter, or else token ids."""
    keys = split_key(None if key is None else jax.random.fold_in(key, _BLOCKS_STREAM), len(batch.blocks))
    blocks, means = [], []
    for block, own_key in zip(batch.blocks, keys, strict=True):
        stored, computed = _layers_of(model, batch, block, own_key)
        if model.layers:
            states = jnp.concatenate([(stored | computed)[layer] for layer in model.layers], axis=-1)
            blocks.append(Block(jnp.where(jnp.asarray(block.segments)[..., None] < 0, 0, states), block.segments))
        if model.reads_layer_means:
            skip_first = model.head.skips_first_token
            means.append(layer_means(list(computed.values()), block.segments, batch.slots, skip_first))
    if not means:
        return Batch(blocks=tuple(blocks), layer_means=None, slots=batch.slots, layers=model.layers)
    # A text lies in one block, and has zeros in any other.
    parts = [sum(means[1:], means[0])]
    if batch.layer_means is not None:
        parts.insert(0, jnp.asarray(batch.layer_means)[:, : batch.layers[-1] + 1])
    return Batch(
        blocks=tuple(blocks), layer_means=jnp.concatenate(parts, axis=1), slots=batch.slots, layers=model.layers
    )


def _layers_of(
    model: Any, batch: Batch, block: Block, key: Array | None
) -> tuple[dict[int, LayerStates], dict[int, LayerStates]]:
    """By their numbers: the layers that were fed, and those that are computed from them."""
    adapter: Adapter = model.adapter
    fed, segments = jnp.asarray(block.states), jnp.asarray(block.segments)
    positions = positions_in_texts(segments)
    if batch.layers:
        stored = dict(zip(batch.layers, jnp.split(fed, len(batch.layers), axis=-1), strict=True))
        rows = TokenRows(jnp.zeros_like(segments), positions, segments)
        top = batch.layers[-1]
        layers = _run_blocks(
            adapter.trained_part(None), 0, adapter.dropout, stored[top][None], rows, ForwardPass(), key
        )
        return stored, dict(enumerate(layers, top + 1))

    network, forward = adapter.whole_network(model.network), model.forward

    def from_ids(rows: TokenRows) -> list[LayerStates]:
        streams = network.embed(rows, forward.strategy)
        layers = _run_blocks(network, adapter.first_block, adapter.dropout, streams, rows, forward, key)
        return [streams[forward.stream], *layers]

    texts = batch.slots if segments.shape[1] <= DENSE_LIMIT else min(batch.slots, segments.size // DENSE_LIMIT)
    rows = TokenRows(ids=fed[..., 0], positions=positions, segments=segments, types=fed[..., 1])
    return {}, dict(enumerate(forward.in_windows(from_ids, rows, texts)))


def _run_blocks(
    network: Network,
    first_trained: int,
    rate: float,
    streams: Streams,
    rows: TokenRows,
    forward: ForwardPass,
    key: Array | None,
) -> list[LayerStates]:
    """Each block's output. Those below the trained ones run as they would when stored, with no dropout."""
    run: Callable[..., Streams] = partial(_run_block, type(network), rate)
    if _activation_bytes(streams, len(network.blocks)) > room_for_activations():
        run = jax.checkpoint(run)
    layers = []
    for number, own_key in enumerate(split_key(key, len(network.blocks))):
        dropout_key = own_key if number >= first_trained else None
        streams = run(network.blocks[number], number, streams, rows, forward.strategy, dropout_key)
        layers.append(streams[forward.stream])
    return [*layers[:-1], network.finish(layers[-1])]


class _WithDropout(nnx.Module):
    def __init__(self, linear: Linear, rate: float, key: Array | None) -> None:
        self.linear = linear
        self.rate = rate
        self.key = nnx.data(key)

    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        return dropout(self.linear(x), self.rate, self.key)


def _run_block(
    kind: type[Network],
    rate: float,
    block: Any,
    number: int,
    streams: Streams,
    rows: TokenRows,
    strategy: AttentionStrategy,
    key: Array | None,
) -> Streams:
    block = nnx.clone(block)
    attention_key, mlp_key = split_key(key, 2)
    block.output = _WithDropout(block.output, rate, attention_key)
    block.contract = _WithDropout(block.contract, rate, mlp_key)
    return kind.run_block(block, number, streams, rows, strategy)


def _activation_bytes(streams: Streams, blocks: int) -> float:
    """An estimate, for heads of 64 dimensions, of what a step keeps unless it computes each block a second time."""
    attention_widths = 2 * streams.shape[2] / 64
    return blocks * streams.size * streams.dtype.itemsize * (_WIDTHS_KEPT + attention_widths)
