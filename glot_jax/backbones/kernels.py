"""Fused attention: cuDNN on a GPU and splash attention on a TPU, with streams, an extra key and a mesh around them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.sharding import AbstractMesh, Mesh, PartitionSpec
from jaxtyping import Array, Float, Int

from glot_jax.backbones.attention import (
    FORM_SCOPE,
    LONGEST_WHOLE,
    Attended,
    AttentionMask,
    ExtraKey,
    Keys,
    Queries,
    Values,
    attend_plainly,
    head_offsets,
    pad_to_multiple,
    soft_cap,
)
from glot_jax.backbones.layers import matmul_precision
from glot_jax.devices import nvidia_generation

KernelQueries = Float[Array, "rows length heads size"]
KernelKeys = Float[Array, "rows length groups size"]
Logits = Float[Array, "rows length heads"]
# The attended values and, for a rival, the natural log of each softmax's denominator.
KernelOutput = tuple[KernelQueries, Logits | None]
Call = Callable[[KernelQueries, KernelKeys, KernelKeys, AttentionMask, Logits | None], KernelOutput]


class Kernel(NamedTuple):
    """A fused attention, with its limits.

    Attributes:
        form: Its name, as `attention_form` takes it.
        attend: A `Call` on one device that also takes `cap` and `interpret`. Its last operand is the rival: each
            query's logit for an extra key. It has a gradient only without one.
        supports: Whether it can compute a case, given the head size, the mask, the soft cap, and if there is a rival.
        tile: Rows are padded to a multiple of this.
        float32_precisions: The values of `matmul_precision()` at which it serves float32. Empty if it takes none.
    """

    form: str
    attend: Callable[..., KernelOutput]
    supports: Callable[[int, AttentionMask, float | None, bool], bool]
    tile: int
    float32_precisions: tuple[str, ...]


@partial(jax.jit, static_argnames=("cap", "kernel", "interpret"))
def attend_fused(
    query: Queries,
    keys: Keys,
    values: Values,
    mask: AttentionMask,
    extra: ExtraKey | None,
    cap: float | None,
    kernel: Kernel,
    interpret: bool,
) -> Attended:
    call = jax.named_scope(FORM_SCOPE + kernel.form)(partial(kernel.attend, cap=cap, interpret=interpret))
    if extra is None:
        attended, _ = _attend_from_streams(call, query, keys, values, mask, None)
        return attended

    @jax.custom_jvp
    def with_extra_key(query: Queries, keys: Keys, values: Values, mask: AttentionMask, extra: ExtraKey) -> Attended:
        """The extra key's share of the softmax is exp(logit) / (exp(logit) + exp(logsumexp))."""

        def for_each_head(x: Float[Array, "#rows #length groups size"]) -> Float[Array, "1 #rows #length heads size"]:
            return jnp.repeat(x, query.shape[3] // x.shape[2], axis=2)[None].astype(jnp.float32)

        offsets = head_offsets(extra, query.shape[3])[None, None, None]
        logit = soft_cap((query * for_each_head(extra.key)).sum(-1), cap) + offsets
        attended, logsumexp = _attend_from_streams(call, query, keys, values, mask, logit)
        share = jax.nn.sigmoid(logit - logsumexp)[..., None]
        return ((1 - share) * attended + share * for_each_head(extra.value)).astype(attended.dtype)

    # Neither kernel differentiates its log-sum-exp.
    with_extra_key.defjvp(partial(jax.jvp, partial(attend_plainly, cap=cap)))
    return with_extra_key(query, keys, values, mask, extra)


def mesh_under(array: Any) -> AbstractMesh:
    """The mesh that an array lies on, also while tracing. It is empty for a single device."""
    mesh = jax.sharding.get_abstract_mesh()
    return jax.typeof(array).sharding.mesh if mesh.empty else mesh


def _attend_from_streams(
    call: Call, query: Queries, keys: Keys, values: Values, mask: AttentionMask, rival: Array | None
) -> tuple[Attended, Float[Array, "streams rows length heads"]]:
    """Every stream reads the token stream's keys, so to a kernel further streams are further heads of each group."""
    streams, rows, length, heads, _ = query.shape

    def as_heads(x: Array) -> Array:
        return jnp.moveaxis(x, 0, 3).reshape(rows, length, heads * streams, *x.shape[4:])

    def as_streams(x: Array) -> Array:
        return jnp.moveaxis(x.reshape(rows, length, heads, streams, *x.shape[3:]), 3, 0)

    query, rival = jax.tree.map(as_heads, (query, rival))
    return jax.tree.map(as_streams, _on_each_device(call, query, keys[0], values[0], mask, rival))


def _on_each_device(
    call: Call, query: KernelQueries, keys: KernelKeys, values: KernelKeys, mask: AttentionMask, rival: Logits | None
) -> KernelOutput:
    """The compiler cannot divide a kernel. Rows go along `data` and heads along `model`, where they divide evenly."""
    mesh = mesh_under(query)
    if mesh.empty:
        return call(query, keys, values, mask, rival)

    def axis_dividing(name: str, count: int) -> str | None:
        return name if name in mesh.shape and count % mesh.shape[name] == 0 else None

    row_axis = axis_dividing("data", query.shape[0])
    head_axis = axis_dividing("model", query.shape[2])
    if head_axis is not None:
        # Each shard needs whole key-value heads, so shards that share one get a copy each.
        groups = keys.shape[2]
        copies = math.lcm(groups, mesh.shape[head_axis]) // groups
        keys = jnp.repeat(keys, copies, axis=2)
        values = jnp.repeat(values, copies, axis=2)
    by_head = PartitionSpec(row_axis, None, head_axis)
    in_specs = (by_head, by_head, by_head, PartitionSpec(row_axis), by_head)
    # The kernels do not declare which axes their results vary over.
    divided = jax.shard_map(call, mesh=_with_devices(mesh), in_specs=in_specs, out_specs=by_head, check_vma=False)
    return divided(query, keys, values, mask, rival)


def _with_devices(mesh: AbstractMesh) -> Mesh | AbstractMesh:
    """A backbone's mesh is this host's devices in order, which a traced array does not say.

    A `jit` that closes over the weights learns of those devices from nothing else, and would compile for one.
    """
    is_a_backbones = mesh.axis_names == ("data", "model") and mesh.size == jax.local_device_count()
    is_set_by_the_caller = not jax.sharding.get_abstract_mesh().empty
    if is_set_by_the_caller or not is_a_backbones:
        return mesh
    return Mesh(np.array(jax.local_devices()).reshape(mesh.axis_sizes), mesh.axis_names)


_TILE = 64
_HEAD_MULTIPLE = 8
_HOPPER = 9
# A larger shift would cost the logits their own digits.
_LARGEST_SHIFT = 1024

# Takes the arguments that say which keys are visible, and then arrays that are each [rows, length, ...].
Work = Callable[..., Any]


def _gpu_supports(head_size: int, mask: AttentionMask, cap: float | None, logsumexp: bool) -> bool:
    largest_head = 256 if nvidia_generation() == _HOPPER else 128
    # cuDNN's own window looks only backwards.
    is_expressible = jnp.shape(mask.segments)[1] <= LONGEST_WHOLE or mask.causal or mask.effective_window is None
    # The log-sum-exp takes one more dimension of each head.
    return head_size + logsumexp <= largest_head and is_expressible and cap is None


# cuDNN knows nothing of packed texts. In short rows a mask keeps them apart. In long rows, where no array may be
# tokens × tokens, it is called for one text of each row at a time, and told their lengths.
def _attend_on_gpu(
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

    def attend(visibility: dict[str, Any], query: KernelKeys, keys: KernelKeys, values: KernelKeys) -> Any:
        options: Any = {"scale": 1.0, "return_residual": rival is not None, "implementation": implementation}
        return jax.nn.dot_product_attention(query, keys, values, is_causal=mask.causal, **visibility, **options)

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


GPU_KERNEL = Kernel(form="gpu", attend=_attend_on_gpu, supports=_gpu_supports, tile=_TILE, float32_precisions=())


# The width of a TPU's vector registers. Rows and heads are both padded to it.
_LANES = 128
_LARGEST_BLOCK = 512
_LARGEST_HEAD = 256
# They allow float32 products in one pass. "high" means three, which a kernel cannot be asked for.
_FAST_PRECISIONS = ("default", "BF16_BF16_F32")


def _tpu_supports(head_size: int, mask: AttentionMask, cap: float | None, logsumexp: bool) -> bool:
    return head_size <= _LARGEST_HEAD


def _attend_on_tpu(query: KernelQueries, *operands: Any, cap: float | None, interpret: bool) -> KernelOutput:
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


TPU_KERNEL = Kernel(
    form="tpu", attend=_attend_on_tpu, supports=_tpu_supports, tile=_LANES, float32_precisions=_FAST_PRECISIONS
)
