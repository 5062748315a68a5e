"""Lays a LoRA adapter that PEFT saved over its base's tensors."""

import re
from collections.abc import Mapping
from typing import Any

from glot_jax.backbones.family import Family
from glot_jax.backbones.weights import LowRank, Tensor, checkpoint_names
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
        if weight.startswith(_TASK_HEADS):
            continue
        a, b, embedding_a, embedding_b = (own.get(module + factor) for factor in _FACTORS)
        a, b, target = a or embedding_a, b or embedding_b, merged.get(weight)
        if not (a and b and target) or sorted(target.shape) != sorted((b.shape[0], a.shape[1])):
            raise GlotError(f"the adapter's {module} fits none of its base's weights")
        term = LowRank(_scale(settings, module, rank=a.shape[0]), b, a, of_embedding=embedding_a is not None)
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
