"""Fills an abstract network from safetensors files."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp  # Also teaches NumPy bfloat16, which safetensors needs.
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike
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
    low_rank: "LowRank | None" = None


class LowRank(NamedTuple):
    """A LoRA adapter's term scale · B A, which is added on reading. It is [outputs, inputs], as an embedding is not."""

    scale: float
    b: Tensor
    a: Tensor
    of_embedding: bool


def locate_weights(network: nnx.Module, family: Family, tensors: Mapping[str, Tensor]) -> dict[ParameterPath, Tensor]:
    """Finds each parameter's tensor from the files' headers alone, and reports all mismatches at once."""
    located, faults = {}, []
    for path, parameter in nnx.to_flat_state(nnx.state(network)):
        names = checkpoint_names(path, family)
        tensor = next((tensors[name] for name in names if name in tensors), None)
        transposed = path[-1] == "kernel" and not family.kernels_outputs_first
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


def weight_bytes(network: nnx.Module) -> int:
    return sum(weight.size * weight.dtype.itemsize for weight in jax.tree.leaves(nnx.state(network)))


def fill_weights(network: nnx.Module, located: dict[ParameterPath, Tensor], mesh: Mesh | None) -> Any:
    """A copy of the abstract network with its weights. The host holds one tensor's shards at a time."""
    structure, state = nnx.split(network)
    filled = []
    for path, parameter in nnx.to_flat_state(state):
        tensor = located[path]
        if mesh is None:
            value = jnp.asarray(read_tensor(tensor, parameter.dtype))
        else:
            axes = weight_axes(path, parameter.shape, mesh.shape["model"])
            sharding = NamedSharding(mesh, PartitionSpec(*(axes[::-1] if tensor.transposed else axes)))
            value = jax.make_array_from_callback(tensor.shape, sharding, partial(read_tensor, tensor, parameter.dtype))
        filled.append((path, parameter.replace((value.T if tensor.transposed else value).block_until_ready())))
    return nnx.merge(structure, nnx.from_flat_state(filled))


def weight_axes(path: ParameterPath, shape: tuple[int, ...], shards: int) -> list[str | None]:
    """As in Megatron-LM, maps into attention and the MLP divide their outputs, and the maps back their inputs."""
    first_choice = int(path[-1] == "kernel" and path[-2] in ("output", "contract"))
    divisible = (axis for axis in (first_choice, 1 - first_choice) if len(shape) == 2 and shape[axis] % shards == 0)
    chosen = next(divisible, None) if shards > 1 else None
    return ["model" if axis == chosen else None for axis in range(len(shape))]


def read_tensor(tensor: Tensor, dtype: DTypeLike = np.float32, part: Any = (slice(None),)) -> np.ndarray:
    with safe_open(tensor.file, framework="numpy") as file:
        values = file.get_slice(tensor.name)[part]
    if tensor.low_rank is not None:
        scale, b, a, of_embedding = tensor.low_rank
        term = scale * read_tensor(b) @ read_tensor(a)
        values = np.asarray(values, np.float32) + (term.T if tensor.transposed or of_embedding else term)[part]
    return np.asarray(values, dtype)


def list_tensors(files: Iterable[Path]) -> dict[str, Tensor]:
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


def checkpoint_names(path: ParameterPath, family: Family) -> list[str]:
    pattern = ".".join("{}" if isinstance(part, int) else part for part in path[:-1])
    module = family.modules[pattern].format(*(part for part in path if isinstance(part, int)))
    return [f"{prefix}{module}.{name}" for prefix in ("", family.prefix) for name in _PARAMETER_NAMES[path[-1]]]
