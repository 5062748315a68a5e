"""JAX's FlashAttention for TPUs: the Pallas kernel splash attention, which skips the blocks that its mask hides."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from glot_jax.backbones.attention_mask import AttentionMask, pad_to_multiple
from glot_jax.backbones.fused_attention import Call, Kernel, KernelKeys, KernelOutput, KernelQueries, Logits
from glot_jax.backbones.layers import matmul_precision

# The width of a TPU's vector registers. Rows and heads are both padded to it.
_LANES = 128
_LARGEST_BLOCK = 512
_LARGEST_HEAD = 256
# They allow float32 products in one pass. "high" means three, which a kernel cannot be asked for.
_FAST_PRECISIONS = ("default", "BF16_BF16_F32")


def _supports(head_size: int, mask: AttentionMask, cap: float | None, logsumexp: bool) -> bool:
    return head_size <= _LARGEST_HEAD


def _attend(query: KernelQueries, *operands: Any, cap: float | None, interpret: bool) -> KernelOutput:
    is_exact = query.dtype == jnp.float32 and matmul_precision() not in _FAST_PRECISIONS
    call = partial(_splash, cap=cap, interpret=interpret)
    return _at_precision(call, "highest" if is_exact else "default")(query, *operands)


def _splash(
    query: KernelQueries,
    keys: KernelKeys,
    values: KernelKeys,
    mask: AttentionMask,
    rival: Logits | None,
    *,
    cap: float | None,
    interpret: bool,
) -> KernelOutput:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, length, heads, size = query.shape
    mask = mask.padded(_LANES)
    padded_length = math.ceil(length / _LANES) * _LANES
    block = math.gcd(padded_length, _LARGEST_BLOCK)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([_splash_mask(mask, padded_length)] * heads),
        block_sizes=splash.BlockSizes(
            block_q=block, block_kv=block, block_q_dkv=block, block_kv_dkv=block, block_q_dq=block, block_kv_dq=block
        ),
        attn_logits_soft_cap=cap,
        save_residuals=rival is not None,
        interpret=interpret,
    )

    def prepare(x: KernelKeys) -> Float[Array, "rows groups length size"]:
        return pad_to_multiple(pad_to_multiple(x, 1, _LANES), 3, _LANES).swapaxes(1, 2)

    def attend_in_row(query: Array, keys: Array, values: Array, segments: Int[Array, " length"]) -> Any:
        return kernel(query, keys, values, splash.SegmentIds(segments, segments))

    found = jax.vmap(attend_in_row)(prepare(query), prepare(keys), prepare(values), jnp.asarray(mask.segments))
    if rival is None:
        return found.swapaxes(1, 2)[:, :length, :, :size], None
    attended, (log_sums,) = found
    return attended.swapaxes(1, 2)[:, :length, :, :size], log_sums.swapaxes(1, 2)[:, :length]


def _splash_mask(mask: AttentionMask, length: int) -> Any:
    """All but the segments. These masks are formulas, and hold no array of their shape."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    shape = (length, length)
    if mask.window is not None:
        reach = mask.window - 1
        return splash.LocalMask(shape, window_size=(reach, 0 if mask.causal else reach), offset=0)
    return splash.CausalMask(shape) if mask.causal else splash.FullMask(shape)


def _at_precision(call: Call, precision: str) -> Call:
    """The kernel takes no precision but JAX's setting, and traces its backward pass after the call has returned."""

    @jax.custom_vjp
    def held(*inputs: Any) -> KernelOutput:
        with jax.default_matmul_precision(precision):
            return call(*inputs)

    def forward(*inputs: Any) -> tuple[KernelOutput, Callable]:
        with jax.default_matmul_precision(precision):
            return jax.vjp(call, *inputs)

    def backward(pullback: Callable, cotangent: KernelOutput) -> tuple[Array | None, ...]:
        with jax.default_matmul_precision(precision):
            *gradients, _, _ = pullback(cotangent)
        return (*gradients, None, None)

    held.defvjp(forward, backward)
    return held


TPU_KERNEL = Kernel("tpu", _attend, _supports, _LANES, _FAST_PRECISIONS)
