"""The pre-norm block that every decoder family shares, and the config that says how they differ."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from glot_jax.backbones.attention import Keys, Queries
from glot_jax.backbones.layers import ACTIVATIONS, Linear, layer_norm
from glot_jax.backbones.rotary import rotate

Streams = Float[Array, "streams rows length width"]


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
    # Empty where positions are learned.
    frequencies: tuple[float, ...]
    # For each block, how many tokens a query sees, itself included; None for all.
    windows: tuple[int | None, ...]
    # Three projections; or one, whose output is [q, k, v] for all heads at once or head by head.
    qkv: Literal["apart", "joined", "joined by head"] = "apart"
    qkv_bias: bool = True
    output_bias: bool = True

    inner_width: int
    activation: str
    gated: bool = False
    mlp_bias: bool = True

    norm: Literal["layer", "rms", "rms around 1"]
    norm_epsilon: float
    # Attention and the MLP read the same input.
    parallel: bool = False
    # Their outputs are normalised too.
    output_norms: bool = False

    embedding_scale: float = 1.0
    attention_cap: float | None = None
    logit_cap: float | None = None

    causal: ClassVar[bool] = True


class RmsNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float, base: float, dtype: DTypeLike) -> None:
        self.epsilon, self.base = epsilon, base
        self.scale = nnx.Param(jnp.full(width, 1 - base, dtype))

    def __call__(self, x: Float[Array, "*tokens width"]) -> Float[Array, "*tokens width"]:
        wide, scale = x.astype(jnp.float32), self.base + self.scale[...].astype(jnp.float32)
        unit = wide * jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + self.epsilon)
        return (unit * jnp.broadcast_to(scale, x.shape)).astype(x.dtype)


def norm(config: DecoderConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.LayerNorm | RmsNorm:
    if config.norm == "layer":
        return layer_norm(config.width, config.norm_epsilon, dtype, rngs)
    return RmsNorm(config.width, config.norm_epsilon, float(config.norm == "rms around 1"), dtype)


class DecoderBlock(nnx.Module):
    """In two halves, before and after attention, since scoring and decoding find their keys in different places."""

    def __init__(self, config: DecoderConfig, window: int | None, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config, self.window = config, window
        width, query_width, key_width = config.width, config.heads * config.head_size, config.groups * config.head_size
        self.attention_norm, self.mlp_norm = norm(config, dtype, rngs), norm(config, dtype, rngs)
        if config.qkv == "apart":
            self.query = Linear(width, query_width, dtype, rngs, bias=config.qkv_bias)
            self.key = Linear(width, key_width, dtype, rngs, bias=config.qkv_bias)
            self.value = Linear(width, key_width, dtype, rngs, bias=config.qkv_bias)
        else:
            self.qkv = Linear(width, 3 * query_width, dtype, rngs, bias=config.qkv_bias)
        self.output = Linear(query_width, width, dtype, rngs, bias=config.output_bias)
        self.expand = Linear(width, config.inner_width, dtype, rngs, bias=config.mlp_bias)
        self.contract = Linear(config.inner_width, width, dtype, rngs, bias=config.mlp_bias)
        if config.gated:
            self.gate = Linear(width, config.inner_width, dtype, rngs, bias=config.mlp_bias)
        if config.output_norms:
            self.attention_output_norm, self.mlp_output_norm = norm(config, dtype, rngs), norm(config, dtype, rngs)

    def project(self, states: Streams, positions: Int[Array, "streams rows length"]) -> tuple[Queries, Keys, Keys]:
        """The scaled queries, the keys and the values."""
        config = self.config
        x = self.attention_norm(states.reshape(-1, config.width))
        parts = [self.query(x), self.key(x), self.value(x)] if config.qkv == "apart" else self._split_qkv(x)
        query, key, value = (part.reshape(*positions.shape, -1, config.head_size) for part in parts)
        query, key = (rotate(part, positions, config.frequencies) for part in (query, key))
        return query * config.query_scale, key, value

    def _split_qkv(self, x: Float[Array, "tokens width"]) -> list[Array]:
        config = self.config
        layout = (1 if config.qkv == "joined" else config.heads, 3, -1, config.head_size)
        joined = self.qkv.product(x).reshape(len(x), *layout)
        if self.qkv.bias is not None:
            # Where it is not rotated, a key's bias shifts all of a query's logits alike, so it can be left out.
            # Pythia's makes them so large that rounding would swamp their differences.
            joined += self.qkv.bias[...].reshape(1, *layout).at[:, :, 1, :, 2 * len(config.frequencies) :].set(0)
        return [joined[:, :, part] for part in range(3)]

    def finish(self, states: Streams, attended: Queries) -> Streams:
        """The block's output, from its input and what attention gathered."""
        config, activate = self.config, ACTIVATIONS[self.config.activation]
        x = states.reshape(-1, config.width)
        update = self.output(attended.reshape(len(x), -1))
        after_attention = x + (self.attention_output_norm(update) if config.output_norms else update)
        x = self.mlp_norm(x if config.parallel else after_attention)
        update = self.contract(activate(self.gate(x)) * self.expand(x) if config.gated else activate(self.expand(x)))
        return (after_attention + (self.mlp_output_norm(update) if config.output_norms else update)).reshape(
            states.shape
        )
