"""The families of the pre-norm network, by their `model_type`: the decoders, and ModernBERT."""

from dataclasses import replace
from functools import partial
from typing import Any

from glot_jax.backbones.decoder import Decoder, DecoderConfig
from glot_jax.backbones.layers import ACTIVATIONS, Rotation
from glot_jax.backbones.network import Family, require_setting
from glot_jax.errors import check_choice


def _shared(config: Any, activation_setting: str) -> dict[str, Any]:
    require_setting(config, activation_setting, ACTIVATIONS)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return {
        "vocabulary": config.vocab_size,
        "width": config.hidden_size,
        "depth": config.num_hidden_layers,
        "max_length": config.max_position_embeddings,
        "tied_head": config.tie_word_embeddings,
        "heads": config.num_attention_heads,
        "head_size": head_size,
        "query_scale": head_size**-0.5,
        "causal": _is_causal(config),
        "windows": (None,) * config.num_hidden_layers,
        "activation": getattr(config, activation_setting),
    }


def _gpt2(config: Any) -> DecoderConfig:
    require_setting(config, "scale_attn_weights", [True])
    require_setting(config, "scale_attn_by_inverse_layer_idx", [False])
    require_setting(config, "add_cross_attention", [False])
    return DecoderConfig(
        **_shared(config, "activation_function"),
        groups=config.n_head,
        rotations=(Rotation(),) * config.n_layer,
        qkv="joined",
        inner_width=config.n_inner or 4 * config.n_embd,
        norm="layer",
        norm_epsilon=config.layer_norm_epsilon,
    )


def _gpt_neox(config: Any) -> DecoderConfig:
    shared, rope = _shared(config, "hidden_act"), config.rope_parameters
    return DecoderConfig(
        **shared,
        groups=config.num_attention_heads,
        rotations=_rotations(config, int(shared["head_size"] * rope["partial_rotary_factor"])),
        qkv="joined by head",
        qkv_bias=config.attention_bias,
        output_bias=config.attention_bias,
        inner_width=config.intermediate_size,
        norm="layer",
        norm_epsilon=config.layer_norm_eps,
        parallel=config.use_parallel_residual,
    )


def _like_llama(config: Any, activation_setting: str = "hidden_act") -> DecoderConfig:
    shared = _shared(config, activation_setting)
    return DecoderConfig(
        **shared,
        groups=config.num_key_value_heads,
        rotations=_rotations(config, shared["head_size"]),
        qkv_bias=False,
        output_bias=False,
        inner_width=config.intermediate_size,
        gate="apart",
        mlp_bias=False,
        norm="rms",
        norm_epsilon=config.rms_norm_eps,
    )


def _llama(config: Any) -> DecoderConfig:
    bias = config.attention_bias
    return replace(_like_llama(config), qkv_bias=bias, output_bias=bias, mlp_bias=config.mlp_bias)


def _mistral(config: Any) -> DecoderConfig:
    require_setting(config, "layer_types", [])
    return replace(_like_llama(config), windows=(_window(config),) * config.num_hidden_layers)


def _qwen2(config: Any) -> DecoderConfig:
    return replace(_like_llama(config), qkv_bias=True, windows=_windows(config, _window(config)))


def _qwen3(config: Any) -> DecoderConfig:
    bias = config.attention_bias
    return replace(_qwen2(config), qkv_bias=bias, output_bias=bias, query_key_norms=True)


def _gemma2(config: Any) -> DecoderConfig:
    require_setting(config, "use_bidirectional_attention", [False])
    return _like_gemma(config)


def _gemma3(config: Any) -> DecoderConfig:
    require_setting(config, "attn_logit_softcapping", [])  # transformers ignores it, against the config's word.
    gemma = replace(_like_gemma(config), query_key_norms=True)
    if not config.use_bidirectional_attention:
        return gemma
    # The file gives the window's whole width, which transformers rewrites on loading.
    saved, _ = config.get_config_dict(config.name_or_path)
    whole_width = saved.get("sliding_window", type(config)().sliding_window)
    return replace(gemma, causal=False, windows=_windows(config, whole_width // 2 + 1))


def _like_gemma(config: Any) -> DecoderConfig:
    return replace(
        _like_llama(config, "hidden_activation"),
        query_scale=config.query_pre_attn_scalar**-0.5,
        windows=_windows(config, _window(config)),
        qkv_bias=config.attention_bias,
        output_bias=config.attention_bias,
        norm="rms around 1",
        output_norms=True,
        embedding_scale=config.hidden_size**0.5,
        attention_cap=config.attn_logit_softcapping,
        logit_cap=config.final_logit_softcapping,
    )


def _modernbert(config: Any) -> DecoderConfig:
    require_setting(config, "is_causal", [False])
    shared = _shared(config, "hidden_activation")
    shared.update(causal=False, windows=_windows(config, config.local_attention // 2 + 1))
    return DecoderConfig(
        **shared,
        groups=config.num_attention_heads,
        rotations=_rotations(config, shared["head_size"]),
        qkv="joined",
        qkv_bias=config.attention_bias,
        output_bias=config.attention_bias,
        inner_width=config.intermediate_size,
        gate="joined",
        mlp_bias=config.mlp_bias,
        norm="layer",
        norm_epsilon=config.norm_eps,
        norm_bias=config.norm_bias,
        embedding_norm=True,
    )


def _is_causal(config: Any) -> bool:
    return getattr(config, "is_causal", True) is not False


def _rotations(config: Any, size: int) -> tuple[Rotation, ...]:
    """`rope_parameters` holds one set of settings, or one for each type of layer."""
    rope = config.rope_parameters
    kinds = getattr(config, "layer_types", None) or [None] * config.num_hidden_layers
    return tuple(Rotation.of(rope.get(kind, rope), size, config.max_position_embeddings) for kind in kinds)


def _window(config: Any) -> int | None:
    """Where attention goes both ways, transformers does not count the query itself."""
    return config.sliding_window and config.sliding_window + (not _is_causal(config))


def _windows(config: Any, window: int | None) -> tuple[int | None, ...]:
    for kind in config.layer_types:
        check_choice("each of layer_types", kind, ("full_attention", "sliding_attention"))
    return tuple(window if kind == "sliding_attention" else None for kind in config.layer_types)


_GPT2 = {
    "embeddings.tokens": "wte",
    "embeddings.positions": "wpe",
    "blocks.{}.attention_norm": "h.{}.ln_1",
    "blocks.{}.qkv": "h.{}.attn.c_attn",
    "blocks.{}.output": "h.{}.attn.c_proj",
    "blocks.{}.mlp_norm": "h.{}.ln_2",
    "blocks.{}.expand": "h.{}.mlp.c_fc",
    "blocks.{}.contract": "h.{}.mlp.c_proj",
    "final_norm": "ln_f",
    "head": "lm_head",
}
_GPT_NEOX = {
    "embeddings.tokens": "embed_in",
    "blocks.{}.attention_norm": "layers.{}.input_layernorm",
    "blocks.{}.qkv": "layers.{}.attention.query_key_value",
    "blocks.{}.output": "layers.{}.attention.dense",
    "blocks.{}.mlp_norm": "layers.{}.post_attention_layernorm",
    "blocks.{}.expand": "layers.{}.mlp.dense_h_to_4h",
    "blocks.{}.contract": "layers.{}.mlp.dense_4h_to_h",
    "final_norm": "final_layer_norm",
    "head": "embed_out",
}
_LLAMA = {
    "embeddings.tokens": "embed_tokens",
    "blocks.{}.attention_norm": "layers.{}.input_layernorm",
    "blocks.{}.query": "layers.{}.self_attn.q_proj",
    "blocks.{}.key": "layers.{}.self_attn.k_proj",
    "blocks.{}.value": "layers.{}.self_attn.v_proj",
    "blocks.{}.output": "layers.{}.self_attn.o_proj",
    "blocks.{}.mlp_norm": "layers.{}.post_attention_layernorm",
    "blocks.{}.gate": "layers.{}.mlp.gate_proj",
    "blocks.{}.expand": "layers.{}.mlp.up_proj",
    "blocks.{}.contract": "layers.{}.mlp.down_proj",
    "final_norm": "norm",
    "head": "lm_head",
}
_GEMMA2 = _LLAMA | {
    "blocks.{}.attention_output_norm": "layers.{}.post_attention_layernorm",
    "blocks.{}.mlp_norm": "layers.{}.pre_feedforward_layernorm",
    "blocks.{}.mlp_output_norm": "layers.{}.post_feedforward_layernorm",
}
_QUERY_KEY_NORMS = {
    "blocks.{}.query_norm": "layers.{}.self_attn.q_norm",
    "blocks.{}.key_norm": "layers.{}.self_attn.k_norm",
}
_MODERNBERT = {
    "embeddings.tokens": "embeddings.tok_embeddings",
    "embeddings.norm": "embeddings.norm",
    "blocks.{}.attention_norm": "layers.{}.attn_norm",
    "blocks.{}.qkv": "layers.{}.attn.Wqkv",
    "blocks.{}.output": "layers.{}.attn.Wo",
    "blocks.{}.mlp_norm": "layers.{}.mlp_norm",
    "blocks.{}.expand": "layers.{}.mlp.Wi",
    "blocks.{}.contract": "layers.{}.mlp.Wo",
    "final_norm": "final_norm",
}

_decoder = partial(Family, Decoder, pair_separator="\n")
DECODER_FAMILIES = {
    "gpt2": _decoder(_gpt2, _GPT2, prefix="transformer.", kernels_outputs_first=False),
    "gpt_neox": _decoder(_gpt_neox, _GPT_NEOX, prefix="gpt_neox."),
    "llama": _decoder(_llama, _LLAMA, prefix="model."),
    "mistral": _decoder(_mistral, _LLAMA, prefix="model."),
    "qwen2": _decoder(_qwen2, _LLAMA, prefix="model."),
    "qwen3": _decoder(_qwen3, _LLAMA | _QUERY_KEY_NORMS, prefix="model."),
    "gemma2": _decoder(_gemma2, _GEMMA2, prefix="model."),
    "gemma3_text": _decoder(_gemma3, _GEMMA2 | _QUERY_KEY_NORMS, prefix="model."),
    "modernbert": Family(network=Decoder, translate=_modernbert, modules=_MODERNBERT, prefix="model."),
}
