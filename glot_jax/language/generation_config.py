"""Finds what a checkpoint's generation_config.json asks for, and a call does not do."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from glot_jax.errors import GlotWarning
from glot_jax.features.backbone import Backbone

# End tokens are followed, and the length is always the caller's. The rest cannot change a text.
_HARMLESS = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens", "transformers_version"),
    *("_from_model_config", "use_cache", "cache_implementation", "cache_config", "compile_config", "disable_compile"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"),
    *("assistant_lookbehind", "target_lookbehind", "length_penalty", "early_stopping", "attn_implementation"),
}
_NEUTRAL_AT_ONE = {
    *("temperature", "top_p", "typical_p", "repetition_penalty", "encoder_repetition_penalty", "guidance_scale"),
    *("num_beams", "num_beam_groups", "num_return_sequences"),
}
_OF_SAMPLING = {"temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"}


def warn_of_unfollowed_settings(backbone: Backbone, given: Collection[str], *, samples: bool) -> None:
    """`given` names the settings that the caller chose, which take the place of the file's."""
    settings = backbone.checkpoint.generation_settings()
    has_chosen_a_way = bool(_OF_SAMPLING.intersection(given))
    settled = {*given, "do_sample"} if has_chosen_a_way else given
    would_sample = samples or (not has_chosen_a_way and bool(settings.get("do_sample")))
    if unfollowed := unfollowed_settings(settings, settled, samples=would_sample):
        message = (
            f"the generation config of {backbone.name} has {unfollowed}, which this text does not "
            "follow; temperature, top_k, top_p and repetition_penalty can be given as arguments"
        )
        warnings.warn(message, GlotWarning, stacklevel=3)


def unfollowed_settings(settings: Mapping[str, Any], followed: Collection[str], *, samples: bool) -> str:
    """Lists the others that would change a text."""
    settled = {*_HARMLESS, *followed, *(() if samples else _OF_SAMPLING)}
    unfollowed = (name for name, value in settings.items() if name not in settled and not _is_neutral(name, value))
    return ", ".join(f"{name}={settings[name]!r:.60}" for name in unfollowed)


def _is_neutral(name: str, value: object) -> bool:
    if name in _NEUTRAL_AT_ONE:
        return value in (None, 1)
    return value is None if name.endswith("_token_id") else not value
