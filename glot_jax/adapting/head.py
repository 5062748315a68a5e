"""A head that begins with trainable blocks of the backbone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.adapting.adapters import Adapter
from glot_jax.backbones.attention import AttentionStrategy
from glot_jax.backbones.layers import Linear
from glot_jax.backbones.network import LayerStates, Network, Streams, TokenRows
from glot_jax.backbones.windows import positions_in_texts
from glot_jax.devices.meshes import replicate, room_for_activations
from glot_jax.features.batches import Batch, Block
from glot_jax.features.extraction import layer_means
from glot_jax.features.passes import ForwardPass
from glot_jax.features.reader import Reader
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.heads.head import Head
from glot_jax.poolers.dense import dropout, split_key

# The values that the backward pass needs of one token in one block, in widths, besides attention's weights.
_WIDTHS_KEPT = 24
# Keeps the blocks' random draws apart from the pooler's.
_BLOCKS_STREAM = 1 << 30


class AdaptedHead(Head):
    """`fed` is what a source gives it in training, and `wanted` what its pooler reads of the adapted network."""

    def __init__(self, head: Head, adapter: Adapter, fed: Reader, wanted: Reader) -> None:
        super().__init__(head.pooler, head.output)
        self.adapter = adapter
        self.fed_layers = fed.layers
        self.layers = wanted.layers
        self.reads_layer_means = wanted.means

    def read(self, batch: Batch, slots: int, key: Array | None = None) -> Batch:
        keys = split_key(None if key is None else jax.random.fold_in(key, _BLOCKS_STREAM), len(batch.blocks))
        blocks, means = [], []
        for block, own_key in zip(batch.blocks, keys, strict=True):
            stored, computed = self._layers_of(batch, block, slots, own_key)
            if self.layers:
                states = jnp.concatenate([(stored | computed)[layer] for layer in self.layers], axis=-1)
                blocks.append(Block(jnp.where(jnp.asarray(block.segments)[..., None] < 0, 0, states), block.segments))
            if self.reads_layer_means:
                means.append(layer_means(list(computed.values()), block.segments, slots))
        if not means:
            return Batch(tuple(blocks), None)
        # A text lies in one block, and has zeros in any other.
        parts = [sum(means[1:], means[0])]
        if batch.layer_means is not None:
            parts.insert(0, jnp.asarray(batch.layer_means)[:, : self.fed_layers[-1] + 1])
        return Batch(tuple(blocks), jnp.concatenate(parts, axis=1))

    def for_prediction(self, frozen: Network) -> tuple[Network, Head]:
        head = Head(self.pooler, self.output)
        head.standardiser = self.standardiser
        return replicate(self.adapter, frozen.mesh).whole_network(frozen), head

    def _layers_of(
        self, batch: Batch, block: Block, slots: int, key: Array | None
    ) -> tuple[dict[int, LayerStates], dict[int, LayerStates]]:
        """By their numbers: the layers that were fed, and those that are computed from them."""
        fed, segments = jnp.asarray(block.states), jnp.asarray(block.segments)
        positions = positions_in_texts(segments)
        if self.fed_layers:
            stored = dict(zip(self.fed_layers, jnp.split(fed, len(self.fed_layers), axis=-1), strict=True))
            rows = TokenRows(jnp.zeros_like(segments), positions, segments)
            top = self.fed_layers[-1]
            layers = self._run_blocks(self.adapter.trained_part(None), stored[top][None], rows, ForwardPass(), key)
            return stored, dict(enumerate(layers, top + 1))
        assert batch.network is not None and batch.forward is not None
        network, forward = self.adapter.whole_network(batch.network), batch.forward

        def from_ids(rows: TokenRows) -> list[LayerStates]:
            streams = network.embed(rows, forward.strategy)
            return [streams[forward.stream], *self._run_blocks(network, streams, rows, forward, key)]

        texts = slots if segments.shape[1] <= DENSE_LIMIT else min(slots, segments.size // DENSE_LIMIT)
        rows = TokenRows(fed[..., 0], positions, segments, fed[..., 1])
        return {}, dict(enumerate(forward.in_windows(from_ids, rows, texts)))

    def _run_blocks(
        self, network: Network, streams: Streams, rows: TokenRows, forward: ForwardPass, key: Array | None
    ) -> list[LayerStates]:
        """Each block's output. Those below the trained ones run as they would when stored, with no dropout."""
        run: Callable[..., Streams] = partial(_run_block, type(network), self.adapter.dropout)
        if _activation_bytes(streams, len(network.blocks)) > room_for_activations():
            run = jax.checkpoint(run)
        first_trained = 0 if self.fed_layers else self.adapter.first_block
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
