"""cuDNN's FlashAttention for NVIDIA GPUs, through `jax.nn.dot_product_attention`.

It knows nothing of packed texts. In short rows a mask keeps them apart. In long rows, where no array may be tokens ×
tokens, it is called for one text of each row at a time, and told their lengths.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Int

from glot_jax.backbones.attention_mask import AttentionMask, pad_to_multiple
from glot_jax.backbones.fused_attention import Kernel, KernelKeys, KernelOutput, KernelQueries, Logits
from glot_jax.backbones.plain_attention import LONGEST_WHOLE
from glot_jax.devices.hardware import nvidia_generation

_TILE = 64
_HEAD_MULTIPLE = 8
_HOPPER = 9
# A larger shift would cost the logits their own digits.
_LARGEST_SHIFT = 1024

# Takes the arguments that say which keys are visible, and then arrays that are each [rows, length, ...].
Work = Callable[..., Any]


def _supports(head_size: int, mask: AttentionMask, cap: float | None, logsumexp: bool) -> bool:
    largest_head = 256 if nvidia_generation() == _HOPPER else 128
    # cuDNN's own window looks only backwards.
    is_expressible = jnp.shape(mask.segments)[1] <= LONGEST_WHOLE or mask.causal or mask.effective_window is None
    # The log-sum-exp takes one more dimension of each head.
    return head_size + logsumexp <= largest_head and is_expressible and cap is None


def _attend(
    query: KernelQueries,
    keys: KernelKeys,
    values: KernelKeys,
    mask: AttentionMask,
    rival: Logits | None,
    *,
    cap: float | None,
    interpret: bool,
) -> KernelOutput:
    _, length, _, size = query.shape
    mask = mask.padded(_TILE)
    implementation = "xla" if interpret else "cudnn"

    def prepare(*arrays: KernelKeys) -> list[KernelKeys]:
        return [pad_to_multiple(pad_to_multiple(x, 1, _TILE), 3, _HEAD_MULTIPLE) for x in arrays]

    def attend(visibility: dict[str, Any], *arrays: KernelKeys) -> Any:
        options = {"scale": 1.0, "return_residual": rival is not None, "implementation": implementation}
        return jax.nn.dot_product_attention(*arrays, is_causal=mask.causal, **visibility, **options)

    if rival is None:
        return _with_gradient(attend, mask, *prepare(query, keys, values))[:, :length, :, :size], None

    # JAX rounds the log-sum-exp to bfloat16, which is fine only near 0. So one more dimension takes the rival from all
    # of a query's logits. That leaves the softmax alone, and brings the sum near 0 wherever the two compete.
    def widened(x: KernelKeys, column: Array | float) -> KernelKeys:
        return jnp.concatenate([x, jnp.full((*x.shape[:3], 1), column, x.dtype)], axis=3)

    shift = jax.lax.reduce_precision(rival.clip(-_LARGEST_SHIFT, _LARGEST_SHIFT), exponent_bits=8, mantissa_bits=7)
    arrays = prepare(widened(query, -shift[..., None]), widened(keys, 1), widened(values, 0))
    attended, shifted = _within_texts(attend, mask, *arrays)
    return attended[:, :length, :, :size], shifted[:, :length] + shift


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _with_gradient(attend: Work, mask: AttentionMask, *arrays: Array) -> KernelQueries:
    """JAX cannot differentiate the loop over texts, so the backward pass runs it again."""
    return _within_texts(attend, mask, *arrays)


def _forward(attend: Work, mask: AttentionMask, *arrays: Array) -> tuple[KernelQueries, tuple[Any, ...]]:
    return _within_texts(attend, mask, *arrays), (mask, *arrays)


def _backward(attend: Work, inputs: tuple[Any, ...], cotangent: KernelQueries) -> tuple[Array | None, ...]:
    def gradients(visibility: dict[str, Any], *arrays: Array) -> tuple[Array, ...]:
        *operands, cotangent = arrays
        _, pullback = jax.vjp(partial(attend, visibility), *operands)
        return pullback(cotangent)

    return None, *_within_texts(gradients, *inputs, cotangent)


_with_gradient.defvjp(_forward, _backward)


def _within_texts(work: Work, mask: AttentionMask, *arrays: Array) -> Any:
    route = _under_a_mask if jnp.shape(mask.segments)[1] <= LONGEST_WHOLE else _text_by_text
    # JAX 0.10's rule for `vmap` of cuDNN takes neither a mask that the heads share, nor an operand that is not mapped.
    return sequential_vmap(partial(route, work))(mask, *arrays)


def _under_a_mask(work: Work, mask: AttentionMask, *arrays: Array) -> Any:
    places = jnp.arange(jnp.shape(mask.segments)[1])
    return work({"mask": mask.visible(places, places)[:, None]}, *arrays)


def _text_by_text(work: Work, mask: AttentionMask, *arrays: Array) -> Any:
    """Step n brings each row's n-th text to the row's start, and puts its results back in their place."""
    segments = jnp.asarray(mask.segments)
    numbers = jnp.cumsum(jnp.diff(segments, axis=1, prepend=segments[:, :1]) != 0, axis=1)
    window = None if mask.window is None else (mask.window - 1, 0)
    roll_rows = jax.vmap(partial(jnp.roll, axis=0))

    def results_of(number: Int[Array, ""] | int) -> Any:
        is_inside = numbers == number
        starts = is_inside.argmax(1)
        # A row that has no such text still needs a key.
        lengths = is_inside.sum(1, dtype=jnp.int32).clip(min=1)
        visibility = {"query_seq_lengths": lengths, "key_value_seq_lengths": lengths, "local_window_size": window}
        found = work(visibility, *(roll_rows(x, -starts) for x in arrays))
        return jax.tree.map(lambda x: roll_rows(x, starts), found)

    def add(number: Int[Array, ""], found: Any) -> Any:
        def merge(new: Array, old: Array) -> Array:
            return jnp.where(jnp.expand_dims(numbers == number, range(2, new.ndim)), new, old)

        return jax.tree.map(merge, results_of(number), found)

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(results_of, 0))
    return jax.lax.fori_loop(0, numbers.max() + 1, add, nothing)


GPU_KERNEL = Kernel("gpu", _attend, _supports, _TILE, float32_precisions=())
