"""Building blocks with the numerics of their PyTorch counterparts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array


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


def linear(inputs: int, outputs: int, dtype: DTypeLike, rngs: nnx.Rngs, *, bias: bool = True) -> nnx.Linear:
    product = _product if jnp.dtype(dtype) == jnp.float32 else _narrow_product
    return nnx.Linear(inputs, outputs, use_bias=bias, param_dtype=dtype, dot_general=product, rngs=rngs)


def _product(x: Array, kernel: Array, axes: Any, **options: Any) -> Array:
    """`nnx.Linear` fixes its precision when it is built, so the one in effect now takes its place."""
    options["precision"] = matmul_precision()
    return jax.lax.dot_general(x, kernel, axes, **options)


def _narrow_product(x: Array, kernel: Array, axes: Any, **options: Any) -> Array:
    """XLA uses a CPU's bfloat16 instructions only when asked for a float32 result."""
    product = partial(_product, axes=axes, **options)
    wide = partial(product, preferred_element_type=jnp.float32)
    return jax.lax.platform_dependent(x, kernel, cpu=lambda *both: wide(*both).astype(x.dtype), default=product)


def layer_norm(width: int, epsilon: float, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, param_dtype=dtype, rngs=rngs)
