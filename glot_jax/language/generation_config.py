"""Warns of what a checkpoint's generation_config.json asks for, and a call does not do."""

import warnings
from collections.abc import Collection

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
_OF_SAMPLING = {"temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff"}


def warn_of_unfollowed_settings(backbone: Backbone, given: Collection[str], *, samples: bool) -> None:
    """`given` names the settings that the caller chose, which take the place of the file's."""
    settings = backbone.checkpoint.generation_settings()
    has_chosen_a_way = bool(_OF_SAMPLING.intersection(given))
    settled = _HARMLESS | set(given) | ({"do_sample"} if has_chosen_a_way else set())
    if not samples and (has_chosen_a_way or not settings.get("do_sample")):
        settled |= _OF_SAMPLING
    unfollowed = [
        f"{name}={value!r:.60}"
        for name, value in settings.items()
        if name not in settled and not _is_neutral(name, value)
    ]
    if unfollowed:
        message = (
            f"the generation config of {backbone.name} has {', '.join(unfollowed)}, which this text does not "
            "follow; temperature, top_k, top_p and repetition_penalty can be given as arguments"
        )
        warnings.warn(message, GlotWarning, stacklevel=3)


def _is_neutral(name: str, value: object) -> bool:
    if name in _NEUTRAL_AT_ONE:
        return value in (None, 1)
    return value is None if name.endswith("_token_id") else not value
