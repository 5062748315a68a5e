"""The one door to attention within packed rows. It chooses a form while tracing."""

import os
import re
from contextlib import AbstractContextManager
from typing import NamedTuple

import jax
import jax.numpy as jnp

from glot_jax.backbones.attention import (
    FORM_SCOPE,
    LONGEST_WHOLE,
    Attended,
    AttentionMask,
    ExtraKey,
    Keys,
    Queries,
    Values,
    attend_at_any_length,
    attend_by_blocks,
    attend_plainly,
)
from glot_jax.backbones.kernels import GPU_KERNEL, TPU_KERNEL, Kernel, attend_fused, mesh_under
from glot_jax.backbones.layers import matmul_precision
from glot_jax.devices import AMPERE, default_device, nvidia_generation
from glot_jax.errors import check_choice

__all__ = ["AttentionMask", "attend_in_rows", "attention_form", "chosen_form"]

_KERNELS = {kernel.form: kernel for kernel in (GPU_KERNEL, TPU_KERNEL)}
# A cautious bound: the block sizes are not chosen for these generations.
_TPUS_TOO_OLD = ("TPU v2", "TPU v3")


class _Request(NamedTuple):
    form: str
    interpret: bool


_request = jax.make_user_context(_Request("auto", interpret=False))


def attend_in_rows(
    query: Queries,
    keys: Keys,
    values: Values,
    mask: AttentionMask,
    extra: ExtraKey | None = None,
    cap: float | None = None,
) -> Attended:
    """softmax(q·k) v over the visible keys, in the form that `chosen_form` names. Every form has a gradient.

    Args:
        query: Already scaled. `heads / groups` neighbouring heads read each group of keys.
        keys: Only stream 0, the tokens' own, is read.
        values: Likewise.
        mask: Which keys each query sees.
        extra: One more key for each position, always visible.
        cap: Logits become cap · tanh(logit / cap), before the extra key's offset.

    Returns:
        What each query gathered, in the values' dtype.
    """
    if jax.export.is_symbolic_dim(query.shape[2]):
        return attend_at_any_length(query, keys, values, mask, extra, cap)
    form = chosen_form(query, mask, cap, values, has_extra_key=extra is not None)
    if form in _KERNELS:
        return attend_fused(query, keys, values, mask, extra, cap, _KERNELS[form], _request.value.interpret)
    attend = attend_by_blocks if form == "blockwise" else attend_plainly
    return attend(query, keys, values, mask, extra, cap)


def attention_form(name: str, *, interpret: bool = False) -> AbstractContextManager[None]:
    """A context in which this thread's attention takes one form. It is part of `jit`'s cache key.

    Args:
        name: "plain" for no kernel, which goes by blocks in long rows; "blockwise" for blocks at any length; "gpu" or
            "tpu" for that kernel in every case that it supports, whatever the device, the precision and
            GLOT_ATTENTION; or "auto", as outside any context.
        interpret: Runs a kernel as ordinary array code, on any device. For cuDNN, XLA stands in.

    >>> query = jnp.ones((1, 2, 128, 4, 64))
    >>> mask = AttentionMask(jnp.zeros((2, 128), int), causal=True, window=16)
    >>> with attention_form("tpu", interpret=True):
    ...     chosen_form(query, mask)
    'tpu'
    """
    check_choice("the attention form", name, ("auto", "plain", "blockwise", *_KERNELS))
    return _request(_Request(name, interpret))


def chosen_form(
    query: Queries | jax.ShapeDtypeStruct,
    mask: AttentionMask,
    cap: float | None = None,
    values: Values | jax.ShapeDtypeStruct | None = None,
    *,
    has_extra_key: bool = False,
) -> str:
    """The form that `attend_in_rows` would take here and now: "plain", "blockwise", "gpu" or "tpu".

    Only shapes, dtypes and the mesh are read, so a `jax.ShapeDtypeStruct` serves for any array, the segments included.
    Without `values`, they are taken to have the queries' dtype and head size.
    """
    form = _request.value.form
    if form == "auto":
        form = _default_form(query)
    values = query if values is None else values
    if form in _KERNELS and _can_run(_KERNELS[form], query, values, mask, cap, has_extra_key):
        return form
    return "blockwise" if form == "blockwise" or query.shape[2] > LONGEST_WHOLE else "plain"


def forms_in(program: jax.stages.Lowered) -> str:
    """The forms of attention that a lowered program holds, joined by "+"."""
    return "+".join(sorted(set(re.findall(FORM_SCOPE + "([a-z]+)", program.as_text(debug_info=True)))))


def _default_form(query: Queries | jax.ShapeDtypeStruct) -> str:
    """The device's kernel, unless it would multiply mostly padding, or round float32 that should stay exact."""
    switch = os.environ.get("GLOT_ATTENTION") or "auto"
    check_choice("GLOT_ATTENTION", switch, ("auto", "plain"))
    kernel = _kernel_of_device()
    if switch == "plain" or kernel is None or query.shape[2] < kernel.tile:
        return "plain"
    return kernel.form if query.dtype != jnp.float32 or matmul_precision() in kernel.float32_precisions else "plain"


def _kernel_of_device() -> Kernel | None:
    device = default_device()
    if device.platform == "tpu" and not device.device_kind.startswith(_TPUS_TOO_OLD):
        return TPU_KERNEL
    return GPU_KERNEL if nvidia_generation() >= AMPERE else None


def _can_run(
    kernel: Kernel,
    query: Queries | jax.ShapeDtypeStruct,
    values: Values | jax.ShapeDtypeStruct,
    mask: AttentionMask,
    cap: float | None,
    has_extra_key: bool,
) -> bool:
    head_size = query.shape[-1]
    takes_float32 = kernel.float32_precisions or _request.value.interpret
    dtypes = (jnp.bfloat16, jnp.float32) if takes_float32 else (jnp.bfloat16,)
    if query.dtype not in dtypes or values.dtype != query.dtype or values.shape[-1] != head_size:
        return False
    # A caller's own `shard_map`, or explicit sharding, has taken over the division that a kernel needs.
    mesh = mesh_under(query)
    if mesh.manual_axes or mesh.explicit_axes:
        return False
    return mask.bias is None and kernel.supports(head_size, mask, cap, has_extra_key)
