"""Fills an abstract network from safetensors files, with any LoRA adapter that PEFT saved laid over them."""

import re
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

from glot_jax.backbones.network import Family
from glot_jax.devices import mesh_of, put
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
    low_rank: "PeftUpdate | None" = None


class PeftUpdate(NamedTuple):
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


def place_weights(network: nnx.Module, mesh: Mesh | None) -> Any:
    """A copy with all of its weights on the devices, divided as `fill_weights` divides them."""
    structure, state = nnx.split(network)
    placed = []
    for path, parameter in nnx.to_flat_state(state):
        value = parameter.get_value()
        if mesh is None:
            value = jnp.asarray(value)
        elif not isinstance(value, jax.Array) or mesh_of(value) is None:
            shards = mesh.shape["model"] if path[-1] in _PARAMETER_NAMES else 1  # LoRA's factors stay whole.
            value = put(value, NamedSharding(mesh, PartitionSpec(*weight_axes(path, value.shape, shards))))
        placed.append((path, parameter.replace(value)))
    return nnx.merge(structure, nnx.from_flat_state(placed))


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
                    tensors[name] = Tensor(
                        file=path, name=name, shape=tuple(header.get_shape()), dtype=header.get_dtype()
                    )
        except (SafetensorError, OSError) as error:
            raise GlotError(f"cannot read {path.name}: {error}") from error
    return tensors


def checkpoint_names(path: ParameterPath, family: Family) -> list[str]:
    pattern = ".".join("{}" if isinstance(part, int) else part for part in path[:-1])
    module = family.modules[pattern].format(*(part for part in path if isinstance(part, int)))
    return [f"{prefix}{module}.{name}" for prefix in ("", family.prefix) for name in _PARAMETER_NAMES[path[-1]]]


# Those that are honoured, that the adapter's tensors show by themselves, or that matter in training only.
_KNOWN_SETTINGS = {
    *("peft_type", "lora_alpha", "alpha_pattern", "use_rslora", "init_lora_weights", "base_model_name_or_path"),
    *("revision", "r", "rank_pattern", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("bias", "modules_to_save", "fan_in_fan_out", "lora_dropout", "eva_config", "inference_mode", "task_type"),
    *("auto_mapping", "peft_version", "megatron_core", "qalora_group_size", "runtime_config"),
}
# The other ways of starting, such as PiSSA, also change the base's weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
# A base's file often lacks them, and the network runs without them.
_TASK_HEADS = ("pooler.", "classifier.", "pre_classifier.", "score.", "qa_outputs.")
_EMBEDDINGS = ("embeddings", "tokens", "embedding")
_FACTORS = (".lora_A.weight", ".lora_B.weight", ".lora_embedding_A", ".lora_embedding_B")


def check_adapter(settings: Mapping[str, Any]) -> None:
    if settings.get("peft_type") != "LORA":
        raise GlotError(f"it holds a PEFT adapter of the kind {settings.get('peft_type')}; only LORA can be merged")
    unsupported = [name for name, value in settings.items() if value and name not in _KNOWN_SETTINGS]
    if settings.get("init_lora_weights", True) not in _PLAIN_STARTS:
        unsupported.append("init_lora_weights")
    if unsupported:
        name = unsupported[0]
        raise GlotError(f"unsupported setting {name}={settings[name]!r:.60} in adapter_config.json; merge it with PEFT")


def with_adapter(
    base: Mapping[str, Tensor], adapter: Mapping[str, Tensor], settings: Mapping[str, Any], prefix: str
) -> dict[str, Tensor]:
    """By names without `prefix`, which either side may have. What the adapter saved whole replaces the base's."""
    merged = {name.removeprefix(prefix): tensor for name, tensor in base.items()}
    own = _by_base_names(adapter)
    for name, tensor in own.items():
        if "lora_" not in name:
            merged[name.removeprefix(prefix)] = tensor
        elif not name.endswith(_FACTORS):
            raise GlotError(f"the adapter's {name} is not a low-rank term of a weight; merge it with PEFT")
    for module in sorted({name.partition(".lora_")[0] for name in own if "lora_" in name}):
        weight = f"{module.removeprefix(prefix)}.weight"
        a, b, embedding_a, embedding_b = (own.get(module + factor) for factor in _FACTORS)
        a, b, target = a or embedding_a, b or embedding_b, merged.pop(weight, None)
        if not (a and b and target) or sorted(target.shape) != sorted((b.shape[0], a.shape[1])):
            if weight.startswith(_TASK_HEADS):
                continue
            raise GlotError(f"the adapter's {module} fits none of its base's weights")
        term = PeftUpdate(_scale(settings, module, rank=a.shape[0]), b, a, of_embedding=embedding_a is not None)
        merged[weight] = target._replace(low_rank=term)
    return merged


def tied_head(merged: Mapping[str, Tensor], family: Family) -> dict[str, Tensor]:
    """PEFT adds the embeddings' low-rank term to what they look up, and leaves a head that is tied to them without."""
    embeddings = merged.get(checkpoint_names(_EMBEDDINGS, family)[0])
    if not (embeddings and embeddings.low_rank and "head" in family.modules):
        return {}
    return {checkpoint_names(("head", "embedding"), family)[0]: embeddings._replace(low_rank=None)}


def saved_vocabulary(adapter: Mapping[str, Tensor], family: Family) -> int | None:
    """The size of the embeddings, if it saved them. With added tokens, that is not what the base's config says."""
    own = _by_base_names(adapter)
    names = checkpoint_names(_EMBEDDINGS, family)
    return next((own[name].shape[0] for name in names if name in own), None)


def _by_base_names(adapter: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix("base_model.model.").replace(".base_layer.", "."): saved for name, saved in adapter.items()
    }


def _scale(settings: Mapping[str, Any], module: str, rank: int) -> float:
    by_pattern = (settings.get("alpha_pattern") or {}).items()
    own_alphas = (alpha for pattern, alpha in by_pattern if re.fullmatch(rf"(.*\.)?({pattern})", module))
    alpha = next(own_alphas, settings.get("lora_alpha", 8))
    return alpha / (rank**0.5 if settings.get("use_rslora") else rank)
