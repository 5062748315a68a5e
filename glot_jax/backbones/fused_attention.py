"""What either kernel needs around it: streams, the extra key and a mesh."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, PartitionSpec
from jaxtyping import Array, Float

from glot_jax.backbones.attention import Attended, ExtraKey, Keys, Queries, Values, soft_cap
from glot_jax.backbones.attention_mask import AttentionMask
from glot_jax.backbones.plain_attention import FORM_SCOPE, attend_plainly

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

        logit = soft_cap((query * for_each_head(extra.key)).sum(-1), cap) + extra.offset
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
