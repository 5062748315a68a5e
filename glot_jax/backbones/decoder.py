"""The one pre-norm network, under any attention strategy: every decoder and, attending both ways, ModernBERT."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.backbones.attention import AttentionStrategy, Keys, Plain, Queries, soft_cap
from glot_jax.backbones.layers import ACTIVATIONS, Linear, Rotation, compiled_call, layer_norm, matmul_precision
from glot_jax.backbones.network import LayerStates, Network, Streams, TokenRows
from glot_jax.backbones.row_attention import AttentionMask, attend_in_rows
from glot_jax.errors import GlotError


@dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    vocabulary: int
    width: int
    depth: int
    max_length: int
    tied_head: bool

    heads: int
    # Key and value heads; fewer than `heads` under grouped queries.
    groups: int
    head_size: int
    query_scale: float
    causal: bool
    # For each block, as is the window: a query sees keys that are fewer than that many tokens away, or None for all.
    rotations: tuple[Rotation, ...]
    windows: tuple[int | None, ...]
    # Three projections; or one, whose output is [q, k, v] for all heads at once or head by head.
    qkv: Literal["apart", "joined", "joined by head"] = "apart"
    qkv_bias: bool = True
    output_bias: bool = True

    inner_width: int
    activation: str
    # A map of its own; or the first half of the expansion's output.
    gate: Literal["none", "apart", "joined"] = "none"
    mlp_bias: bool = True

    norm: Literal["layer", "rms", "rms around 1"]
    norm_epsilon: float
    norm_bias: bool = True
    # The embeddings are normalised, in place of the first block's input.
    embedding_norm: bool = False
    # Each head's queries and keys are normalised before they are rotated.
    query_key_norms: bool = False
    # Attention and the MLP read the same input.
    parallel: bool = False
    # Their outputs are normalised too.
    output_norms: bool = False

    embedding_scale: float = 1.0
    attention_cap: float | None = None
    logit_cap: float | None = None


class RmsNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float, base: float, dtype: DTypeLike) -> None:
        self.epsilon, self.base = epsilon, base
        self.scale = nnx.Param(jnp.full(width, 1 - base, dtype))

    def __call__(self, x: Float[Array, "*tokens width"]) -> Float[Array, "*tokens width"]:
        wide, scale = x.astype(jnp.float32), self.base + self.scale[...].astype(jnp.float32)
        unit = wide * jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + self.epsilon)
        return (unit * jnp.broadcast_to(scale, x.shape)).astype(x.dtype)


def norm(config: DecoderConfig, dtype: DTypeLike, rngs: nnx.Rngs, width: int | None = None) -> nnx.LayerNorm | RmsNorm:
    width = width or config.width
    if config.norm == "layer":
        return layer_norm(width, config.norm_epsilon, dtype, rngs, bias=config.norm_bias)
    return RmsNorm(width, config.norm_epsilon, float(config.norm == "rms around 1"), dtype)


class DecoderBlock(nnx.Module):
    """In two halves, before and after attention, since scoring and decoding find their keys in different places."""

    def __init__(self, config: DecoderConfig, number: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.window = config.windows[number]
        self.rotation = config.rotations[number]
        width, query_width, key_width = config.width, config.heads * config.head_size, config.groups * config.head_size
        self.attention_norm = None if config.embedding_norm and number == 0 else norm(config, dtype, rngs)
        self.mlp_norm = norm(config, dtype, rngs)
        if config.qkv == "apart":
            self.query = Linear(width, query_width, dtype, rngs, bias=config.qkv_bias)
            self.key = Linear(width, key_width, dtype, rngs, bias=config.qkv_bias)
            self.value = Linear(width, key_width, dtype, rngs, bias=config.qkv_bias)
        else:
            self.qkv = Linear(width, 3 * query_width, dtype, rngs, bias=config.qkv_bias)
        self.output = Linear(query_width, width, dtype, rngs, bias=config.output_bias)
        if config.query_key_norms:
            self.query_norm = norm(config, dtype, rngs, config.head_size)
            self.key_norm = norm(config, dtype, rngs, config.head_size)
        expanded_width = config.inner_width * (2 if config.gate == "joined" else 1)
        self.expand = Linear(width, expanded_width, dtype, rngs, bias=config.mlp_bias)
        self.contract = Linear(config.inner_width, width, dtype, rngs, bias=config.mlp_bias)
        if config.gate == "apart":
            self.gate = Linear(width, config.inner_width, dtype, rngs, bias=config.mlp_bias)
        if config.output_norms:
            self.attention_output_norm, self.mlp_output_norm = norm(config, dtype, rngs), norm(config, dtype, rngs)

    def project(self, states: Streams, positions: Int[Array, "streams rows length"]) -> tuple[Queries, Keys, Keys]:
        """The scaled queries, the keys and the values."""
        config = self.config
        x = states.reshape(-1, config.width)
        if self.attention_norm is not None:
            x = self.attention_norm(x)
        parts = [self.query(x), self.key(x), self.value(x)] if config.qkv == "apart" else self._split_qkv(x)
        query, key, value = (part.reshape(*positions.shape, -1, config.head_size) for part in parts)
        if config.query_key_norms:
            query, key = self.query_norm(query), self.key_norm(key)
        return self.rotation(query, positions) * config.query_scale, self.rotation(key, positions), value

    def _split_qkv(self, x: Float[Array, "tokens width"]) -> list[Array]:
        config = self.config
        layout = (1 if config.qkv == "joined" else config.heads, 3, -1, config.head_size)
        joined = self.qkv.product(x).reshape(x.shape[0], *layout)
        if self.qkv.bias is not None:
            # Where it is not rotated, a key's bias shifts all of a query's logits alike, so it can be left out.
            # Pythia's makes them so large that rounding would swamp their differences.
            rotated = 2 * len(self.rotation.frequencies)
            joined += self.qkv.bias[...].reshape(1, *layout).at[:, :, 1, :, rotated:].set(0)
        return [joined[:, :, part] for part in range(3)]

    def finish(self, states: Streams, attended: Queries) -> Streams:
        """The block's output, from its input and what attention gathered."""
        config = self.config
        x = states.reshape(-1, config.width)
        update = self.output(attended.reshape(x.shape[0], -1))
        after_attention = x + (self.attention_output_norm(update) if config.output_norms else update)
        x = self.mlp_norm(x if config.parallel else after_attention)
        update = self.contract(self._activated(x))
        output = after_attention + (self.mlp_output_norm(update) if config.output_norms else update)
        return output.reshape(states.shape)

    def _activated(self, x: Float[Array, "tokens width"]) -> Float[Array, "tokens inner"]:
        activate, expanded = ACTIVATIONS[self.config.activation], self.expand(x)
        if self.config.gate == "none":
            return activate(expanded)
        gate, gated = (self.gate(x), expanded) if self.config.gate == "apart" else jnp.split(expanded, 2, axis=1)
        return activate(gate) * gated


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
    return Layer(streams=block.finish(streams, attended), positions=positions, keys=keys[0], values=values[0])
