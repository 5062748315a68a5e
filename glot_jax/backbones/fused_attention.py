"""What either kernel needs around it: streams, the extra key, a mesh, and the precision of its products."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, PartitionSpec
from jaxtyping import Array, Float

from glot_jax.backbones.attention import Attended, ExtraKey, Keys, Queries, Values, soft_cap
from glot_jax.backbones.attention_mask import AttentionMask
from glot_jax.backbones.kernel import Kernel, KernelKeys, KernelOutput, KernelQueries
from glot_jax.backbones.layers import matmul_precision
from glot_jax.backbones.plain_attention import attend_plainly

Call = Callable[[KernelQueries, KernelKeys, KernelKeys, AttentionMask], KernelOutput]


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
    call = partial(kernel.attend, cap=cap, logsumexp=extra is not None, interpret=interpret)
    precision = "default" if uses_matrix_units(kernel, query.dtype) else "highest"
    run = partial(_attend_from_streams, _at_precision(call, precision))
    if extra is None:
        attended, _ = run(query, keys, values, mask)
        return attended

    @jax.custom_jvp
    def with_extra_key(query: Queries, keys: Keys, values: Values, mask: AttentionMask, extra: ExtraKey) -> Attended:
        attended, logsumexp = run(query, keys, values, mask)
        return _join_extra_key(query, attended, logsumexp, extra, cap)

    # Neither kernel differentiates its log-sum-exp.
    with_extra_key.defjvp(partial(jax.jvp, partial(attend_plainly, cap=cap)))
    return with_extra_key(query, keys, values, mask, extra)


def uses_matrix_units(kernel: Kernel, dtype: jnp.dtype) -> bool:
    """Whether the kernel may take each product in one pass, which rounds float32 inputs."""
    return dtype != jnp.float32 or matmul_precision() in kernel.fast_precisions


def mesh_under(array: Any) -> AbstractMesh:
    """The mesh that an array lies on, also while tracing. It is empty for a single device."""
    mesh = jax.sharding.get_abstract_mesh()
    return jax.typeof(array).sharding.mesh if mesh.empty else mesh


def _attend_from_streams(
    call: Call, query: Queries, keys: Keys, values: Values, mask: AttentionMask
) -> tuple[Attended, Float[Array, "streams rows length heads"]]:
    """Every stream reads the token stream's keys, so to a kernel further streams are further heads of each group."""
    streams, rows, length, heads, size = query.shape
    as_heads = jnp.moveaxis(query, 0, 3).reshape(rows, length, heads * streams, size)

    def as_streams(x: Array) -> Array:
        return jnp.moveaxis(x.reshape(rows, length, heads, streams, *x.shape[3:]), 3, 0)

    return jax.tree.map(as_streams, _on_each_device(call, as_heads, keys[0], values[0], mask))


def _on_each_device(
    call: Call, query: KernelQueries, keys: KernelKeys, values: KernelKeys, mask: AttentionMask
) -> KernelOutput:
    """The compiler cannot divide a kernel. Rows go along `data` and heads along `model`, where they divide evenly."""
    mesh = mesh_under(query)
    if mesh.empty:
        return call(query, keys, values, mask)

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
    in_specs = (by_head, by_head, by_head, PartitionSpec(row_axis))
    # The kernels do not declare which axes their results vary over.
    divided = jax.shard_map(call, mesh=_with_devices(mesh), in_specs=in_specs, out_specs=by_head, check_vma=False)
    return divided(query, keys, values, mask)


def _with_devices(mesh: AbstractMesh) -> Mesh | AbstractMesh:
    """A backbone's mesh is this host's devices in order, which a traced array does not say.

    A `jit` that closes over the weights learns of those devices from nothing else, and would compile for one.
    """
    is_a_backbones = mesh.axis_names == ("data", "model") and mesh.size == jax.local_device_count()
    is_set_by_the_caller = not jax.sharding.get_abstract_mesh().empty
    if is_set_by_the_caller or not is_a_backbones:
        return mesh
    return Mesh(np.array(jax.local_devices()).reshape(mesh.axis_sizes), mesh.axis_names)


def _at_precision(call: Call, precision: str) -> Call:
    """The kernels take no precision but JAX's setting, and trace their backward pass after the call has returned."""

    @jax.custom_vjp
    def held(*inputs: Any) -> KernelOutput:
        with jax.default_matmul_precision(precision):
            return call(*inputs)

    def forward(*inputs: Any) -> tuple[KernelOutput, Callable]:
        with jax.default_matmul_precision(precision):
            return jax.vjp(call, *inputs)

    def backward(pullback: Callable, cotangent: KernelOutput) -> tuple[Array | None, ...]:
        with jax.default_matmul_precision(precision):
            *gradients, _ = pullback(cotangent)
        return (*gradients, None)

    held.defvjp(forward, backward)
    return held


def _join_extra_key(
    query: Queries,
    attended: Attended,
    logsumexp: Float[Array, "streams rows length heads"],
    extra: ExtraKey,
    cap: float | None,
) -> Attended:
    """The extra key's share of the softmax is exp(logit) / (exp(logit) + exp(logsumexp))."""

    def for_each_head(x: Float[Array, "#rows #length groups size"]) -> Float[Array, "1 #rows #length heads size"]:
        return jnp.repeat(x, query.shape[3] // x.shape[2], axis=2)[None].astype(jnp.float32)

    logit = soft_cap((query * for_each_head(extra.key)).sum(-1), cap) + extra.offset
    share = jax.nn.sigmoid(logit - logsumexp)[..., None]
    return ((1 - share) * attended + share * for_each_head(extra.value)).astype(attended.dtype)
