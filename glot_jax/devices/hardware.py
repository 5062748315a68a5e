"""What this host's devices are, and what a backbone computes in on them."""

from typing import Any

import jax
import numpy as np

# The first NVIDIA generation to multiply bfloat16.
AMPERE = 8


def default_device() -> Any:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device


def nvidia_generation() -> int:
    """The default device's major compute capability; 0 if it is no NVIDIA GPU."""
    # An AMD GPU gives a name here, such as gfx942.
    major = str(getattr(default_device(), "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdecimal() else 0


def default_dtype() -> str:
    """bfloat16 on an accelerator that is built for it, unless the user has set a precision for float32 products."""
    is_built_for_it = default_device().platform == "tpu" or nvidia_generation() >= AMPERE
    is_precision_set = jax.config.jax_default_matmul_precision is not None  # type: ignore[attr-defined]
    return "bfloat16" if is_built_for_it and not is_precision_set else "float32"


def device_memory() -> float:
    """In bytes. A CPU states no limit."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)
