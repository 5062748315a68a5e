"""Lays a LoRA adapter that PEFT saved over its base's tensors."""

import re
from collections.abc import Mapping
from typing import Any

from glot_jax.backbones.weights import Tensor
from glot_jax.errors import GlotError

# Those that are honoured, that the adapter's tensors show by themselves, or that matter in training only.
_KNOWN_SETTINGS = {
    *("peft_type", "lora_alpha", "alpha_pattern", "use_rslora", "init_lora_weights", "base_model_name_or_path"),
    *("revision", "r", "rank_pattern", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("bias", "modules_to_save", "fan_in_fan_out", "lora_dropout", "eva_config", "inference_mode", "task_type"),
    *("auto_mapping", "peft_version", "megatron_core", "qalora_group_size", "runtime_config"),
}
# The other ways of starting, such as PiSSA, also change the base's weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
# They never run here, and a base's file often lacks them.
_TASK_HEADS = ("pooler.", "classifier.", "pre_classifier.", "score.", "qa_outputs.")
_A, _B = ".lora_A.weight", ".lora_B.weight"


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
    own = {
        name.removeprefix("base_model.model.").replace(".base_layer.", "."): saved for name, saved in adapter.items()
    }
    for name, tensor in own.items():
        if "lora_" not in name:
            merged[name.removeprefix(prefix)] = tensor
        elif not name.endswith((_A, _B)):
            raise GlotError(f"the adapter's {name} is not a low-rank term of a linear map; merge it with PEFT")
    for module in sorted({name.removesuffix(_A).removesuffix(_B) for name in own if "lora_" in name}):
        weight = f"{module.removeprefix(prefix)}.weight"
        if weight.startswith(_TASK_HEADS):
            continue
        a, b, target = own.get(module + _A), own.get(module + _B), merged.get(weight)
        if not (a and b and target) or sorted(target.shape) != sorted((b.shape[0], a.shape[1])):
            raise GlotError(f"the adapter's {module} fits none of its base's weights")
        merged[weight] = target._replace(low_rank=(_scale(settings, module, rank=a.shape[0]), b, a))
    return merged


def _scale(settings: Mapping[str, Any], module: str, rank: int) -> float:
    by_pattern = (settings.get("alpha_pattern") or {}).items()
    own_alphas = (alpha for pattern, alpha in by_pattern if re.fullmatch(rf"(.*\.)?({pattern})", module))
    alpha = next(own_alphas, settings.get("lora_alpha", 8))
    return alpha / (rank**0.5 if settings.get("use_rslora") else rank)
