"""The one pre-norm network, under any attention strategy: every decoder and, attending both ways, ModernBERT."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.backbones.attention import AttentionStrategy, Plain, soft_cap
from glot_jax.backbones.decoder_block import DecoderBlock, DecoderConfig, norm
from glot_jax.backbones.layers import compiled_call, matmul_precision
from glot_jax.backbones.network import LayerStates, Network, Streams, TokenRows
from glot_jax.backbones.row_attention import AttentionMask, attend_in_rows
from glot_jax.errors import GlotError

Positions = Int[Array, "streams rows length"]


class DecoderEmbeddings(nnx.Module):
    def __init__(self, config: DecoderConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        def table(size: int) -> nnx.Embed:
            return nnx.Embed(size, config.width, param_dtype=dtype, rngs=rngs)

        self.scale = config.embedding_scale
        self.tokens = table(config.vocabulary)
        self.positions = None if config.rotations[0].frequencies else table(config.max_length)
        self.learned_positions = None if self.positions is None else config.max_length
        self.norm = norm(config, dtype, rngs) if config.embedding_norm else None

    def __call__(self, rows: TokenRows, strategy: AttentionStrategy) -> tuple[Streams, Positions]:
        streams, positions = strategy.streams(self.tokens(jnp.asarray(rows.ids)), jnp.asarray(rows.positions))
        streams *= self.scale
        if self.norm is not None:
            streams = self.norm(streams)
        return (streams if self.positions is None else streams + self.positions(positions)), positions


class OutputHead(nnx.Module):
    """Apart from the decoder, because pooling needs none and some checkpoints have none."""

    def __init__(self, config: DecoderConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.cap = config.logit_cap
        self.head = nnx.Embed(config.vocabulary, config.width, param_dtype=dtype, rngs=rngs)

    def __call__(self, states: Float[Array, "tokens width"]) -> Float[Array, "tokens vocabulary"]:
        table = self.head.embedding[...]
        precision = matmul_precision()
        logits = jnp.einsum("td,vd->tv", states, table, precision=precision, preferred_element_type=jnp.float32)
        return soft_cap(logits, self.cap)


class Layer(NamedTuple):
    """The embedding output, or a block's output with the token stream's keys and values in that block."""

    streams: Streams
    positions: Positions
    keys: Float[Array, "rows length groups size"] | None = None
    values: Float[Array, "rows length groups size"] | None = None


class Decoder(Network):
    def __init__(self, config: DecoderConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.embeddings = DecoderEmbeddings(config, dtype, rngs)
        self.blocks = nnx.List(DecoderBlock(config, number, dtype, rngs) for number in range(config.depth))
        self.final_norm = norm(config, dtype, rngs)

    def layers(self, rows: TokenRows, strategy: AttentionStrategy) -> Iterator[Layer]:
        """Each layer in turn, computed when it is asked for. One compiled block serves every depth."""
        yield (layer := Layer(*compiled_call(self.embeddings, rows, strategy)))
        for number, block in enumerate(self.blocks):
            yield (layer := _run_block(block, number, layer.streams, layer.positions, rows, strategy))

    def states(
        self, rows: TokenRows, layers: Sequence[int], strategy: AttentionStrategy = Plain(), stream: int = 0
    ) -> list[Float[Array, "rows length width"]]:
        """One stream's states. As in transformers, the last layer's have passed the final norm."""
        wanted = zip(range(max(layers) + 1), self.layers(rows, strategy), strict=False)
        found = {number: layer.streams[stream] for number, layer in wanted if number in layers}
        last = len(self.blocks)
        if last in found:
            found[last] = self.finish(found[last])
        return [found[number] for number in layers]

    def states_under(self, strategy: AttentionStrategy) -> Callable[[TokenRows, Sequence[int]], list[LayerStates]]:
        if not self.config.causal:
            return super().states_under(strategy)
        if not hasattr(strategy, "streams"):
            raise GlotError(f"strategy must be what a plug-in's strategy(network) gives; got {strategy!r:.60}")
        return partial(self.states, strategy=strategy)

    def embed(self, rows: TokenRows, strategy: AttentionStrategy) -> Streams:
        return compiled_call(self.embeddings, rows, strategy)[0]

    @staticmethod
    def run_block(block: Any, number: int, streams: Streams, rows: TokenRows, strategy: AttentionStrategy) -> Streams:
        _, positions = strategy.streams(streams[0], jnp.asarray(rows.positions))
        return _run_block(block, number, streams, positions, rows, strategy).streams

    def finish(self, states: LayerStates) -> LayerStates:
        return compiled_call(self.final_norm, states)


@jax.jit
def _run_block(
    block: DecoderBlock,
    number: ArrayLike,
    streams: Streams,
    positions: Positions,
    rows: TokenRows,
    strategy: AttentionStrategy,
) -> Layer:
    query, keys, values = block.project(streams, positions)
    mask = AttentionMask(rows.segments, causal=block.config.causal, window=block.window)
    extra = strategy.extra_key(number, keys, values)
    attended = attend_in_rows(query, keys, values, mask, extra, block.config.attention_cap)
    return Layer(block.finish(streams, attended), positions, keys[0], values[0])
