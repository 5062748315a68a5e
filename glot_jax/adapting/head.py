"""A head that begins with trainable blocks of the backbone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from glot_jax.adapting.adapters import Adapter
from glot_jax.backbones.layers import Linear
from glot_jax.backbones.network import LayerStates, Network, TokenRows
from glot_jax.devices.meshes import replicate, room_for_activations
from glot_jax.features.batches import Batch, Block
from glot_jax.features.corpus import Reader
from glot_jax.features.extraction import layer_means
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
        network = self.adapter.trained_part(batch.network)
        keys = split_key(None if key is None else jax.random.fold_in(key, _BLOCKS_STREAM), len(batch.blocks))
        blocks, means = [], []
        for block, own_key in zip(batch.blocks, keys, strict=True):
            stored, computed = self._layers_of(network, block, own_key)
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
        self, network: Network, block: Block, key: Array | None
    ) -> tuple[dict[int, LayerStates], dict[int, LayerStates]]:
        """By their numbers: the layers that were fed, and those that are computed from them."""
        fed, segments = jnp.asarray(block.states), jnp.asarray(block.segments)
        positions = _positions(segments)
        if self.fed_layers:
            rows = TokenRows(jnp.zeros_like(segments), positions, segments)
            stored = dict(zip(self.fed_layers, jnp.split(fed, len(self.fed_layers), axis=-1), strict=True))
            computed = {}
        else:
            rows = TokenRows(fed[..., 0], positions, segments, fed[..., 1])
            stored, computed = {}, {0: network.embed(rows)}
        layer, states = max((stored | computed).items(), key=lambda item: item[0])
        run: Callable[..., LayerStates] = partial(_run_block, type(network), self.adapter.dropout)
        if _activation_bytes(states, len(network.blocks)) > room_for_activations():
            run = jax.checkpoint(run)
        for own_block, own_key in zip(network.blocks, split_key(key, len(network.blocks)), strict=True):
            layer += 1
            states = run(own_block, states, rows, own_key)
            computed[layer] = states
        computed[layer] = network.finish(states)
        return stored, computed


class _WithDropout(nnx.Module):
    def __init__(self, linear: Linear, rate: float, key: Array | None) -> None:
        self.linear = linear
        self.rate = rate
        self.key = nnx.data(key)

    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        return dropout(self.linear(x), self.rate, self.key)


def _run_block(
    kind: type[Network], rate: float, block: Any, states: LayerStates, rows: TokenRows, key: Array | None
) -> LayerStates:
    block = nnx.clone(block)
    attention_key, mlp_key = split_key(key, 2)
    block.output = _WithDropout(block.output, rate, attention_key)
    block.contract = _WithDropout(block.contract, rate, mlp_key)
    return kind.run_block(block, states, rows)


def _positions(segments: Int[Array, "rows length"]) -> Int[Array, "rows length"]:
    places = jnp.arange(segments.shape[1])[None]
    starts = jax.lax.cummax(jnp.where(segments != jnp.roll(segments, 1, axis=1), places, 0), axis=1)
    return jnp.where(segments < 0, 0, places - starts)


def _activation_bytes(states: LayerStates, blocks: int) -> float:
    """An estimate, for heads of 64 dimensions, of what a step keeps unless it computes each block a second time."""
    attention_widths = 2 * states.shape[1] / 64
    return blocks * states.size * states.dtype.itemsize * (_WIDTHS_KEPT + attention_widths)
