"""Building blocks with the numerics of their PyTorch counterparts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

_FEW_TOKENS = 64


def _exact_gelu(x: Array) -> Array:
    # `jax.nn.gelu` goes through erfc, which takes several times as long as erf on a CPU.
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


# Under the names that transformers' configs use.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": _exact_gelu,
    "gelu_fast": partial(jax.nn.gelu, approximate=True),
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}

# JAX has two names for each of its three levels. Any other setting names a `jax.lax.DotAlgorithmPreset`.
_PRECISION_LEVELS = {"bfloat16": "default", "tensorfloat32": "high", "float32": "highest"}
_FULL_PRECISIONS = ("highest", "F32_F32_F32", "F64_F64_F64")


def matmul_precision() -> str:
    """The precision of a backbone's products: JAX's `jax_default_matmul_precision` if that is set, else "highest".

    Left alone, accelerators round float32 products to fewer bits. Call this while tracing: the setting is part of
    `jit`'s cache key, so a backbone follows it whenever it was loaded.
    """
    setting = jax.config.jax_default_matmul_precision or "highest"  # type: ignore[attr-defined]
    return _PRECISION_LEVELS.get(setting, setting)


def lowered_precision() -> str:
    """Names the precision in effect where it may change a backbone's states, and is empty otherwise."""
    precision = matmul_precision()
    # A CPU computes every level in float32, but does obey a named algorithm.
    ignored = jax.default_backend() == "cpu" and precision in _PRECISION_LEVELS.values()
    return "" if ignored or precision in _FULL_PRECISIONS else precision


@jax.jit
def compiled_call(module: Any, *inputs: Any) -> Any:
    """The weights are arguments, so modules of one shape share a compilation."""
    return module(*inputs)


class Linear(nnx.Module):
    """x Wᵀ + b, at the precision in effect when it is traced. As in PyTorch, the kernel is [outputs, inputs]."""

    def __init__(self, inputs: int, outputs: int, dtype: DTypeLike, rngs: nnx.Rngs, *, bias: bool = True) -> None:
        self.kernel = nnx.Param(jax.random.normal(rngs.params(), (outputs, inputs), dtype) * inputs**-0.5)
        self.bias = nnx.Param(jnp.zeros(outputs, dtype)) if bias else None

    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        return self.product(x) if self.bias is None else self.product(x) + self.bias[...][None]

    def product(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        return jax.lax.platform_dependent(x, self.kernel[...], cpu=_product_on_a_cpu, default=_product)


def _product(a: Float[Array, "m inputs"], b: Float[Array, "n inputs"], dtype: DTypeLike | None = None) -> Array:
    axes = (((1,), (1,)), ((), ()))
    return jax.lax.dot_general(a, b, axes, precision=matmul_precision(), preferred_element_type=dtype)


def _product_on_a_cpu(x: Array, kernel: Array) -> Array:
    # XLA uses a CPU's bfloat16 instructions only when asked for a float32 result.
    if len(x) > _FEW_TOKENS:
        return _product(x, kernel, jnp.float32).astype(x.dtype)
    # XLA repacks the right operand in every call, which for a few tokens takes longer than the product. The barrier
    # keeps it from swapping the two back.
    return jax.lax.optimization_barrier(_product(kernel, x, jnp.float32)).T.astype(x.dtype)


def layer_norm(width: int, epsilon: float, dtype: DTypeLike, rngs: nnx.Rngs, *, bias: bool = True) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=epsilon, use_bias=bias, use_fast_variance=False, param_dtype=dtype, rngs=rngs)
