"""BERT, RoBERTa, XLM-RoBERTa, DistilBERT and MPNet, by their `model_type`."""

from dataclasses import replace
from typing import Any

from glot_jax.backbones.encoder import BUCKETS, Encoder, EncoderConfig
from glot_jax.backbones.family import Family, require_setting
from glot_jax.backbones.layers import ACTIVATIONS


def _bert(config: Any) -> EncoderConfig:
    require_setting(config, "hidden_act", ACTIVATIONS)
    require_setting(config, "position_embedding_type", ["absolute"])
    require_setting(config, "is_decoder", [False])
    require_setting(config, "is_causal", [False])
    require_setting(config, "add_cross_attention", [False])
    return EncoderConfig(
        vocabulary=config.vocab_size,
        width=config.hidden_size,
        depth=config.num_hidden_layers,
        heads=config.num_attention_heads,
        inner_width=config.intermediate_size,
        activation=config.hidden_act,
        norm_epsilon=config.layer_norm_eps,
        positions=config.max_position_embeddings,
        token_types=getattr(config, "type_vocab_size", 0),
    )


def _roberta(config: Any) -> EncoderConfig:
    return replace(_bert(config), uncounted_token=config.pad_token_id)


def _mpnet(config: Any) -> EncoderConfig:
    require_setting(config, "relative_attention_num_buckets", [BUCKETS])
    # Whatever its config calls the pad token, the architecture takes 1.
    return replace(_bert(config), token_types=0, uncounted_token=1, relative_bias=True)


def _distilbert(config: Any) -> EncoderConfig:
    require_setting(config, "is_causal", [False])
    require_setting(config, "activation", ACTIVATIONS)
    return EncoderConfig(
        vocabulary=config.vocab_size,
        width=config.dim,
        depth=config.n_layers,
        heads=config.n_heads,
        inner_width=config.hidden_dim,
        activation=config.activation,
        norm_epsilon=1e-12,  # Fixed by the architecture; its config has no such setting.
        positions=config.max_position_embeddings,
        token_types=0,
    )


_EMBEDDINGS = {
    "embeddings.tokens": "embeddings.word_embeddings",
    "embeddings.positions": "embeddings.position_embeddings",
    "embeddings.types": "embeddings.token_type_embeddings",
    "embeddings.norm": "embeddings.LayerNorm",
}
_BERT = _EMBEDDINGS | {
    "blocks.{}.query": "encoder.layer.{}.attention.self.query",
    "blocks.{}.key": "encoder.layer.{}.attention.self.key",
    "blocks.{}.value": "encoder.layer.{}.attention.self.value",
    "blocks.{}.output": "encoder.layer.{}.attention.output.dense",
    "blocks.{}.attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "blocks.{}.expand": "encoder.layer.{}.intermediate.dense",
    "blocks.{}.contract": "encoder.layer.{}.output.dense",
    "blocks.{}.final_norm": "encoder.layer.{}.output.LayerNorm",
}
_MPNET = _BERT | {
    "blocks.{}.query": "encoder.layer.{}.attention.attn.q",
    "blocks.{}.key": "encoder.layer.{}.attention.attn.k",
    "blocks.{}.value": "encoder.layer.{}.attention.attn.v",
    "blocks.{}.output": "encoder.layer.{}.attention.attn.o",
    "blocks.{}.attention_norm": "encoder.layer.{}.attention.LayerNorm",
    "blocks.{}.relative_bias": "encoder.relative_attention_bias",
}
_DISTILBERT = _EMBEDDINGS | {
    "blocks.{}.query": "transformer.layer.{}.attention.q_lin",
    "blocks.{}.key": "transformer.layer.{}.attention.k_lin",
    "blocks.{}.value": "transformer.layer.{}.attention.v_lin",
    "blocks.{}.output": "transformer.layer.{}.attention.out_lin",
    "blocks.{}.attention_norm": "transformer.layer.{}.sa_layer_norm",
    "blocks.{}.expand": "transformer.layer.{}.ffn.lin1",
    "blocks.{}.contract": "transformer.layer.{}.ffn.lin2",
    "blocks.{}.final_norm": "transformer.layer.{}.output_layer_norm",
}

ENCODER_FAMILIES = {
    "bert": Family(Encoder, _bert, _BERT, prefix="bert."),
    "roberta": Family(Encoder, _roberta, _BERT, prefix="roberta."),
    "xlm-roberta": Family(Encoder, _roberta, _BERT, prefix="roberta."),
    "distilbert": Family(Encoder, _distilbert, _DISTILBERT, prefix="distilbert."),
    "mpnet": Family(Encoder, _mpnet, _MPNET, prefix="mpnet."),
}
