"""Fills an abstract network from safetensors files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp  # Also teaches NumPy bfloat16, which safetensors needs.
from flax import nnx
from safetensors import SafetensorError, safe_open

from glot_jax.backbones.family import Family
from glot_jax.errors import GlotError

# Flax's name for a module's parameter → PyTorch's, and the one in old BERT files.
_PARAMETER_NAMES = {
    "kernel": ("weight",),
    "embedding": ("weight",),
    "scale": ("weight", "gamma"),
    "bias": ("bias", "beta"),
}
_FLOATS = ("F64", "F32", "F16", "BF16")
_FAULTS_SHOWN = 12

ParameterPath = tuple[Any, ...]


class Tensor(NamedTuple):
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: str
    transposed: bool = False


def locate_weights(network: nnx.Module, family: Family, files: Iterable[Path]) -> dict[ParameterPath, Tensor]:
    """Finds each parameter's tensor from the files' headers alone, and reports all mismatches at once."""
    tensors = _list_tensors(files)
    located, faults = {}, []
    for path, parameter in nnx.to_flat_state(nnx.state(network)):
        names = _checkpoint_names(path, family)
        tensor = next((tensors[name] for name in names if name in tensors), None)
        transposed = path[-1] == "kernel" and family.kernels_transposed
        shape = parameter.shape[::-1] if transposed else parameter.shape
        if tensor is None:
            faults.append(f"{names[0]} is missing")
        elif tensor.shape != shape:
            faults.append(f"{tensor.name} has shape {tensor.shape}, not {shape}")
        elif tensor.dtype not in _FLOATS:
            faults.append(f"{tensor.name} has the unsupported type {tensor.dtype}")
        else:
            located[path] = tensor._replace(transposed=transposed)
    if faults:
        more = f"; and {len(faults) - _FAULTS_SHOWN} more" if len(faults) > _FAULTS_SHOWN else ""
        raise GlotError(f"the weights do not fit config.json: {'; '.join(faults[:_FAULTS_SHOWN])}{more}")
    return located


def fill_weights(network: nnx.Module, located: dict[ParameterPath, Tensor]) -> Any:
    """A copy of the abstract network with its weights, read one tensor at a time."""
    structure, state = nnx.split(network)
    filled = []
    for path, parameter in nnx.to_flat_state(state):
        with safe_open(located[path].file, framework="numpy") as file:
            value = jnp.asarray(file.get_tensor(located[path].name), parameter.dtype)
        filled.append((path, parameter.replace(value.T if located[path].transposed else value)))
    return nnx.merge(structure, nnx.from_flat_state(filled))


def _list_tensors(files: Iterable[Path]) -> dict[str, Tensor]:
    tensors = {}
    for path in files:
        try:
            with safe_open(path, framework="numpy") as file:
                for name in file.keys():  # noqa: SIM118 (not a dict)
                    header = file.get_slice(name)
                    tensors[name] = Tensor(path, name, tuple(header.get_shape()), header.get_dtype())
        except (SafetensorError, OSError) as error:
            raise GlotError(f"cannot read {path.name}: {error}") from error
    return tensors


def _checkpoint_names(path: ParameterPath, family: Family) -> list[str]:
    pattern = ".".join("{}" if isinstance(part, int) else part for part in path[:-1])
    module = family.modules[pattern].format(*(part for part in path if isinstance(part, int)))
    return [f"{prefix}{module}.{name}" for prefix in ("", family.prefix) for name in _PARAMETER_NAMES[path[-1]]]
