"""JAX's FlashAttention for TPUs: the Pallas kernel splash attention, which skips the blocks that its mask hides."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from glot_jax.backbones.attention_mask import AttentionMask, pad_to_multiple
from glot_jax.backbones.kernel import Kernel, KernelKeys, KernelOutput, KernelQueries

# The width of a TPU's vector registers. Rows and heads are both padded to it.
_LANES = 128
_LARGEST_BLOCK = 512
_LARGEST_HEAD = 256


def _supports(head_size: int, mask: AttentionMask, cap: float | None) -> bool:
    return head_size <= _LARGEST_HEAD


def _attend(
    query: KernelQueries,
    keys: KernelKeys,
    values: KernelKeys,
    mask: AttentionMask,
    *,
    cap: float | None,
    logsumexp: bool,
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
        save_residuals=logsumexp,
        interpret=interpret,
    )

    def prepare(x: KernelKeys) -> Float[Array, "rows groups length size"]:
        return pad_to_multiple(pad_to_multiple(x, 1, _LANES), 3, _LANES).swapaxes(1, 2)

    def attend_in_row(query: Array, keys: Array, values: Array, segments: Int[Array, " length"]) -> Any:
        return kernel(query, keys, values, splash.SegmentIds(segments, segments))

    found = jax.vmap(attend_in_row)(prepare(query), prepare(keys), prepare(values), jnp.asarray(mask.segments))
    if not logsumexp:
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


TPU_KERNEL = Kernel(
    module="jax.experimental.pallas.ops.tpu.splash_attention",
    attend=_attend,
    supports=_supports,
    tile=_LANES,
    # On a TPU "high" means three passes, which a kernel cannot be asked for.
    fast_precisions=("default", "BF16_BF16_F32"),
)
