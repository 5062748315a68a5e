"""JAX's FlashAttention for NVIDIA GPUs: the Pallas kernel `mha`.

cuDNN's is not used, since JAX's public call can tell it of segments only by a mask of tokens × tokens.
"""

import math

import jax.numpy as jnp

from glot_jax.backbones.attention_mask import AttentionMask, pad_to_multiple
from glot_jax.backbones.kernel import Kernel, KernelKeys, KernelOutput, KernelQueries

_TILE = 64
_LARGEST_BLOCK = 128
_BACKWARD_BLOCK = 32
_SMALLEST_HEAD = 16
_LARGEST_HEAD = 128
# A block of queries, and two each of keys and values, must fit the 99 KiB of shared memory of the smaller Ampere GPUs.
_BLOCK_BYTES = 16 * 1024


def _supports(head_size: int, mask: AttentionMask, cap: float | None) -> bool:
    return head_size <= _LARGEST_HEAD and mask.effective_window is None and cap is None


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
    from jax.experimental.pallas.ops.gpu.attention import BlockSizes, mha

    _, length, heads, size = query.shape
    # Triton's arrays have sides that are powers of two.
    padded_size = max(_SMALLEST_HEAD, 1 << (size - 1).bit_length())

    def prepare(x: KernelKeys) -> KernelQueries:
        padded = pad_to_multiple(pad_to_multiple(x, 1, _TILE), 3, padded_size)
        # The kernel has no grouped queries.
        return jnp.repeat(padded, heads // x.shape[2], axis=2)

    segments = mask.padded(_TILE).segments
    largest_that_fits = _BLOCK_BYTES // (padded_size * query.dtype.itemsize)
    block = math.gcd(jnp.shape(segments)[1], _LARGEST_BLOCK, largest_that_fits)
    found = mha(
        prepare(query),
        prepare(keys),
        prepare(values),
        segments,
        causal=mask.causal,
        block_sizes=BlockSizes(block, block, *[_BACKWARD_BLOCK] * 4),
        interpret=interpret,
        return_residuals=logsumexp,
    )
    if not logsumexp:
        return found[:, :length, :, :size], None
    attended, log2_sums = found
    return attended[:, :length, :, :size], math.log(2) * log2_sums.swapaxes(1, 2)[:, :length]


GPU_KERNEL = Kernel(
    module="jax.experimental.pallas.ops.gpu.attention",
    attend=_attend,
    supports=_supports,
    tile=_TILE,
    fast_precisions=("default", "high", "TF32_TF32_F32"),
)
