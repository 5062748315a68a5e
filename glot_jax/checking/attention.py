"""Holds each form of attention that this device can take to the plain form, in value and in gradient."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from glot_jax.backbones.attention import ExtraKey
from glot_jax.backbones.row_attention import AttentionMask, attend_in_rows, attention_form, forms_in

# Of the relative error against float32. bfloat16 keeps 8 bits, and a kernel's float32 may be TF32 or bfloat16.
_KERNEL_TOLERANCE, _FLOAT32_TOLERANCE = 2e-2, 1e-4
_HUB_OFFSET = -0.5


class Case(NamedTuple):
    length: int
    heads: int
    groups: int
    head_size: int
    causal: bool
    window: int | None = None
    cap: float | None = None
    hubs: bool = False
    dtype: str = "bfloat16"


# With the heads of the models that they are named after.
CASES = {
    "MiniLM": Case(length=192, heads=12, groups=12, head_size=32, causal=False),
    "BERT": Case(length=512, heads=12, groups=12, head_size=64, causal=False),
    "BERT in float32 on the matrix units": Case(
        length=512, heads=12, groups=12, head_size=64, causal=False, dtype="float32"
    ),
    "ModernBERT, with a window": Case(length=1024, heads=12, groups=12, head_size=64, causal=False, window=65),
    "GPT-2": Case(length=1024, heads=12, groups=12, head_size=64, causal=True),
    "GPT-2 under ARACH": Case(length=1024, heads=12, groups=12, head_size=64, causal=True, hubs=True),
    "Llama, a long text": Case(length=3072, heads=4, groups=1, head_size=128, causal=True),
    "Mistral, a long text with a window": Case(length=3072, heads=4, groups=1, head_size=128, causal=True, window=1000),
    "Gemma2, with a window and a cap": Case(
        length=1024, heads=8, groups=4, head_size=256, causal=True, window=300, cap=2.0
    ),
}


def check_case(case: Case) -> list[dict[str, Any]]:
    """One result for the blockwise form, and one for the form that a backbone takes on this device."""
    inputs, mask = _inputs(case)
    programs = jax.jit(partial(_value, case, mask)), jax.jit(partial(_gradients, case, mask))
    with attention_form("plain"), jax.default_matmul_precision("highest"):
        expected = jax.tree.leaves([program(*inputs) for program in programs])

    def result(dtype: str, tolerance: float) -> dict[str, Any]:
        operands = [x.astype(dtype) for x in inputs]
        value, gradients = (program.lower(*operands) for program in programs)
        found = jax.tree.leaves([program.compile()(*operands) for program in (value, gradients)])
        errors = [_relative_error(*pair) for pair in zip(found, expected, strict=True)]
        return {
            "form": forms_in(value),
            "gradient_form": forms_in(gradients),
            "dtype": dtype,
            "error": errors[0],
            "gradient_error": float(np.max(errors[1:])),
            "passed": all(error < tolerance for error in errors),
        }

    with attention_form("blockwise"), jax.default_matmul_precision("highest"):
        blockwise = result("float32", _FLOAT32_TOLERANCE)
    with jax.default_matmul_precision("default" if case.dtype == "float32" else None):
        return [blockwise, result(case.dtype, _KERNEL_TOLERANCE)]


def _inputs(case: Case) -> tuple[list[Array], AttentionMask]:
    """Queries, keys, values and the output's cotangent, all exact in bfloat16; for one row of three texts."""
    generator = np.random.default_rng(0)
    streams = 2 if case.hubs else 1
    arrays = [
        scale * generator.standard_normal((streams, 1, case.length, heads, case.head_size), np.float32)
        for heads, scale in ((case.heads, case.head_size**-0.5), (case.groups, 1), (case.groups, 1), (case.heads, 1))
    ]
    ends = (np.array([0.1, 0.7, 0.95]) * case.length).astype(int)
    segments = np.array([0, 1, 2, -1], np.int32)[np.searchsorted(ends, np.arange(case.length))][None]
    rounded = [jnp.asarray(array.astype(jnp.bfloat16).astype(np.float32)) for array in arrays]
    return rounded, AttentionMask(segments, case.causal, case.window)


def _value(case: Case, mask: AttentionMask, query: Array, keys: Array, values: Array, *_: Array) -> Array:
    extra = ExtraKey(key=keys[1], value=values[1], offset=_HUB_OFFSET) if case.hubs else None
    attended = attend_in_rows(query, keys, values, mask, extra, case.cap)
    return jnp.where((jnp.asarray(mask.segments) >= 0)[None, :, :, None, None], attended, 0)


def _gradients(case: Case, mask: AttentionMask, *inputs: Array) -> tuple[Array, ...]:
    *operands, cotangent = inputs
    _, pullback = jax.vjp(partial(_value, case, mask), *operands)
    return pullback(cotangent)


def _relative_error(found: Array, expected: Array) -> float:
    difference = np.asarray(found, np.float64) - np.asarray(expected, np.float64)
    return float(np.linalg.norm(difference) / np.linalg.norm(np.asarray(expected, np.float64)))
