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

# Accelerators round float32 products to fewer bits unless told not to. Those who want that speed choose bfloat16.
PRECISION = jax.lax.Precision.HIGHEST


@jax.jit
def compiled_call(module: Any, *inputs: Any) -> Any:
    """The weights are arguments, so modules of one shape share a compilation."""
    return module(*inputs)


def linear(inputs: int, outputs: int, dtype: DTypeLike, rngs: nnx.Rngs, *, bias: bool = True) -> nnx.Linear:
    product = jax.lax.dot_general if jnp.dtype(dtype) == jnp.float32 else _narrow_product
    return nnx.Linear(
        inputs, outputs, use_bias=bias, param_dtype=dtype, precision=PRECISION, dot_general=product, rngs=rngs
    )


def _narrow_product(x: Array, kernel: Array, axes: Any, **options: Any) -> Array:
    """XLA uses a CPU's bfloat16 instructions only when asked for a float32 result."""
    product = partial(jax.lax.dot_general, dimension_numbers=axes, **options)
    wide = partial(product, preferred_element_type=jnp.float32)
    return jax.lax.platform_dependent(x, kernel, cpu=lambda *both: wide(*both).astype(x.dtype), default=product)


def layer_norm(width: int, epsilon: float, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, param_dtype=dtype, rngs=rngs)
