"""Chooses the form that computes attention. The choice is made while tracing."""

import os
from contextlib import AbstractContextManager
from importlib import import_module
from typing import NamedTuple

import jax
import jax.numpy as jnp

from glot_jax.backbones.attention import Queries, Values
from glot_jax.backbones.attention_mask import AttentionMask
from glot_jax.backbones.fused_attention import mesh_under, uses_matrix_units
from glot_jax.backbones.gpu_attention import GPU_KERNEL
from glot_jax.backbones.plain_attention import LONGEST_WHOLE
from glot_jax.backbones.tpu_attention import TPU_KERNEL
from glot_jax.errors import check_choice

KERNELS = {"gpu": GPU_KERNEL, "tpu": TPU_KERNEL}
FORMS = ("auto", "plain", "blockwise", *KERNELS)

_KERNEL_DTYPES = (jnp.bfloat16, jnp.float32)
# Ampere is the first to multiply bfloat16 and TF32.
_LEAST_COMPUTE_CAPABILITY = 8
# A cautious bound: the block sizes are not chosen for these generations.
_TPUS_TOO_OLD = ("TPU v2", "TPU v3")


class _Request(NamedTuple):
    form: str
    interpret: bool


_request = jax.make_user_context(_Request("auto", interpret=False))


def attention_form(name: str, *, interpret: bool = False) -> AbstractContextManager[None]:
    """A context in which this thread's attention takes one form. It is part of `jit`'s cache key.

    Args:
        name: "plain" for no kernel, which goes by blocks in long rows; "blockwise" for blocks at any length; "gpu" or
            "tpu" for that kernel in every case that it supports, whatever the device, the precision and the
            environment's switches; or "auto", as outside any context.
        interpret: Runs a kernel as ordinary array code, on any device.

    >>> query = jnp.ones((1, 2, 128, 4, 64))
    >>> mask = AttentionMask(jnp.zeros((2, 128), int), causal=True, window=16)
    >>> with attention_form("tpu", interpret=True):
    ...     chosen_form(query, mask)
    'tpu'
    """
    check_choice("the attention form", name, FORMS)
    return _request(_Request(name, interpret))


def is_interpreted() -> bool:
    return _request.value.interpret


def chosen_form(
    query: Queries | jax.ShapeDtypeStruct,
    mask: AttentionMask,
    cap: float | None = None,
    values: Values | jax.ShapeDtypeStruct | None = None,
) -> str:
    """The form that `attend_in_rows` would take here and now: "plain", "blockwise", "gpu" or "tpu".

    Only shapes, dtypes and the mesh are read, so a `jax.ShapeDtypeStruct` serves for any array, the segments included.
    Without `values`, they are taken to have the queries' dtype and head size.
    """
    form = _request.value.form
    if form == "auto":
        form = _default_form(query)
    if form in KERNELS and _kernel_can_run(form, query, query if values is None else values, mask, cap):
        return form
    return "blockwise" if form == "blockwise" or query.shape[2] > LONGEST_WHOLE else "plain"


def _default_form(query: Queries | jax.ShapeDtypeStruct) -> str:
    """The device's kernel, unless it would multiply mostly padding, or float32 at full precision."""
    switch = os.environ.get("GLOT_ATTENTION") or "auto"
    check_choice("GLOT_ATTENTION", switch, ("auto", "plain"))
    form = _form_of_device() if switch == "auto" else "plain"
    if form not in KERNELS:
        return form
    kernel = KERNELS[form]
    is_suited = query.shape[2] >= kernel.tile and uses_matrix_units(kernel, query.dtype)
    return form if is_suited and _is_installed(kernel.module) else "plain"


def _is_installed(module: str) -> bool:
    try:
        import_module(module)
    except ImportError:
        return False
    return True


def _form_of_device() -> str:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    if device.platform == "tpu" and not device.device_kind.startswith(_TPUS_TOO_OLD):
        return "tpu"
    if device.platform != "gpu" or os.environ.get("GLOT_CUDNN") == "0":
        return "plain"
    # An AMD GPU gives a name here, such as gfx942.
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return "gpu" if major.isdecimal() and int(major) >= _LEAST_COMPUTE_CAPABILITY else "plain"


def _kernel_can_run(
    form: str,
    query: Queries | jax.ShapeDtypeStruct,
    values: Values | jax.ShapeDtypeStruct,
    mask: AttentionMask,
    cap: float | None,
) -> bool:
    if mask.bias is not None:  # Neither kernel takes one.
        return False
    head_size = query.shape[-1]
    if query.dtype not in _KERNEL_DTYPES or values.dtype != query.dtype or values.shape[-1] != head_size:
        return False
    # A caller's own `shard_map`, or explicit sharding, has taken over the division that a kernel needs.
    mesh = mesh_under(query)
    if mesh.manual_axes or mesh.explicit_axes:
        return False
    return KERNELS[form].supports(head_size, mask, cap)
