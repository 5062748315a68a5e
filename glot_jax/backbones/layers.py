"""Building blocks with the numerics of their PyTorch counterparts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from glot_jax.errors import check_choice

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
    if jax.export.is_symbolic_dim(x.shape[0]) or len(x) > _FEW_TOKENS:
        return _product(x, kernel, jnp.float32).astype(x.dtype)
    # XLA repacks the right operand in every call, which for a few tokens takes longer than the product. The barrier
    # keeps it from swapping the two back.
    return jax.lax.optimization_barrier(_product(kernel, x, jnp.float32)).T.astype(x.dtype)


def layer_norm(width: int, epsilon: float, dtype: DTypeLike, rngs: nnx.Rngs, *, bias: bool = True) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=epsilon, use_bias=bias, use_fast_variance=False, param_dtype=dtype, rngs=rngs)


@dataclass(frozen=True)
class Rotation:
    # Radians per position, for each pair of dimensions. Empty where positions are learned.
    frequencies: tuple[float, ...] = ()
    # Multiplies the rotated dimensions of both queries and keys.
    gain: float = 1.0

    @classmethod
    def of(cls, settings: Mapping[str, Any], size: int, max_length: int) -> "Rotation":
        """Of `size` dimensions, from a config's `rope_parameters`."""
        kind = settings.get("rope_type", "default")
        check_choice("rope_type", kind, ("default", "linear", "llama3", "yarn"))
        frequencies = 1 / np.float32(float(settings["rope_theta"]) ** (np.arange(0, size, 2) / size))
        if kind == "default":
            return cls(tuple(np.asarray(frequencies).tolist()))
        factor = settings["factor"] or max_length / settings["original_max_position_embeddings"]
        # Pairs that turn often within the first training length keep their pace; those that turn seldom are slowed.
        kept: Any = 0
        if kind == "llama3":
            turns = settings["original_max_position_embeddings"] * frequencies / (2 * np.pi)
            kept = np.interp(turns, [settings["low_freq_factor"], settings["high_freq_factor"]], [0, 1])
        if kind == "yarn":
            kept = _yarn_kept(settings, size)
        scaled = frequencies * (kept + (1 - kept) / factor)
        return cls(tuple(scaled.tolist()), _yarn_gain(settings, factor) if kind == "yarn" else 1.0)

    def __call__(
        self, x: Float[Array, "*tokens heads size"], positions: Int[Array, "*tokens"]
    ) -> Float[Array, "*tokens heads size"]:
        """Turns the first 2 × len(frequencies) dimensions of each head, and leaves any others."""
        pairs = len(self.frequencies)
        if not pairs:
            return x
        angles = jnp.outer(positions.ravel(), jnp.array(self.frequencies, jnp.float32)).reshape(*positions.shape, 1, -1)
        cos, sin = self.gain * jnp.cos(angles), self.gain * jnp.sin(angles)
        first, second, rest = jnp.split(x, [pairs, 2 * pairs], axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], -1).astype(x.dtype)


def _yarn_kept(settings: Mapping[str, Any], size: int) -> Float[np.ndarray, " pairs"]:
    """YaRN (Peng et al., arXiv 2309.00071) ramps over the pairs' numbers, where Llama 3 ramps over their turns."""

    def pair_that_makes(turns: float) -> float:
        radians_per_position = 2 * math.pi * turns / settings["original_max_position_embeddings"]
        return -size / 2 * math.log(radians_per_position, settings["rope_theta"])

    fast = pair_that_makes(settings.get("beta_fast") or 32)
    slow = pair_that_makes(settings.get("beta_slow") or 1)
    if settings.get("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    fast, slow = max(fast, 0), min(slow, size - 1)
    return 1 - np.clip((np.arange(size // 2) - fast) / (slow - fast or 1e-3), 0, 1)


def _yarn_gain(settings: Mapping[str, Any], factor: float) -> float:
    if settings.get("attention_factor") is not None:
        return float(settings["attention_factor"])
    slope = 0.1 * math.log(max(factor, 1))
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        return (1 + slope * settings["mscale"]) / (1 + slope * settings["mscale_all_dim"])
    return 1 + slope
