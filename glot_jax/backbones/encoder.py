"""The post-norm transformer encoder that BERT, RoBERTa, XLM-RoBERTa, DistilBERT and MPNet share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from glot_jax.backbones.attention import AttentionStrategy
from glot_jax.backbones.layers import ACTIVATIONS, Linear, compiled_call, layer_norm
from glot_jax.backbones.network import Family, Network, Streams, TokenRows, require_setting
from glot_jax.backbones.row_attention import AttentionMask, attend_in_rows

# MPNet's buckets of relative positions: half for each direction, and the farthest from this distance on.
BUCKETS, _FARTHEST = 32, 128


@dataclass(frozen=True)
class EncoderConfig:
    vocabulary: int
    width: int
    depth: int
    heads: int
    inner_width: int
    activation: str
    norm_epsilon: float
    positions: int
    token_types: int
    # RoBERTa numbers positions from the pad token's id + 1, and does not count that token.
    uncounted_token: int | None = None
    # Each head adds a learned bias to its logits, by the distance between query and key.
    relative_bias: bool = False

    causal: ClassVar[bool] = False

    @property
    def max_length(self) -> int:
        return self.positions - (0 if self.uncounted_token is None else self.uncounted_token + 1)


class TokenEmbeddings(nnx.Module):
    def __init__(self, config: EncoderConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        def table(size: int) -> nnx.Embed:
            return nnx.Embed(size, config.width, param_dtype=dtype, rngs=rngs)

        self.uncounted_token = config.uncounted_token
        self.learned_positions = config.max_length
        self.tokens = table(config.vocabulary)
        self.positions = table(config.positions)
        self.types = table(config.token_types) if config.token_types else None
        self.norm = layer_norm(config.width, config.norm_epsilon, dtype, rngs)

    def __call__(self, rows: TokenRows) -> Float[Array, "rows length width"]:
        ids, positions = jnp.asarray(rows.ids), jnp.asarray(rows.positions)
        if self.uncounted_token is not None:
            positions = self.uncounted_token + _count_in_text(ids != self.uncounted_token, positions)
        x = self.tokens(ids)
        if self.types is not None:
            types = jnp.zeros_like(ids) if rows.types is None else rows.types
            x += self.types(jnp.minimum(types, self.types.num_embeddings - 1))
        return self.norm(x + self.positions(positions))


def _count_in_text(counted: Array, positions: Int[Array, "rows length"]) -> Int[Array, "rows length"]:
    """Numbers the counted tokens of each text from 1; the others get 0."""
    running = jnp.cumsum(counted, axis=1)
    text_start = jnp.arange(positions.shape[1])[None] - positions
    return counted * (running - jnp.take_along_axis(running - counted, text_start, axis=1))


def _bucket_of_each_offset() -> Int[np.ndarray, " offsets"]:
    """As in T5: near distances have a bucket each, and farther ones share buckets that widen geometrically."""
    offsets = np.arange(-_FARTHEST, _FARTHEST + 1)
    distances = np.abs(offsets)
    each_way, exact = BUCKETS // 2, BUCKETS // 4
    growth = np.log2(distances.clip(min=exact) / exact) / np.log2(_FARTHEST / exact)
    shared = np.minimum(exact + (growth * (each_way - exact)).astype(int), each_way - 1)
    return np.where(distances < exact, distances, shared) + each_way * (offsets > 0)


class EncoderBlock(nnx.Module):
    def __init__(self, config: EncoderConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        width = config.width
        self.query = Linear(width, width, dtype, rngs)
        self.key = Linear(width, width, dtype, rngs)
        self.value = Linear(width, width, dtype, rngs)
        self.output = Linear(width, width, dtype, rngs)
        self.attention_norm = layer_norm(width, config.norm_epsilon, dtype, rngs)
        self.expand = Linear(width, config.inner_width, dtype, rngs)
        self.contract = Linear(config.inner_width, width, dtype, rngs)
        self.final_norm = layer_norm(width, config.norm_epsilon, dtype, rngs)
        if config.relative_bias:
            # A checkpoint has one table for all blocks. With a copy in each, a block can run and train by itself.
            self.relative_bias = nnx.Embed(BUCKETS, config.heads, param_dtype=dtype, rngs=rngs)

    def __call__(
        self, states: Float[Array, "rows length width"], segments: Int[Array, "rows length"]
    ) -> Float[Array, "rows length width"]:
        x = states.reshape(-1, self.config.width)
        by_head = (1, *segments.shape, self.config.heads, -1)
        query, key, value = (project(x).reshape(by_head) for project in (self.query, self.key, self.value))
        bias = self.relative_bias(jnp.asarray(_bucket_of_each_offset())).T if self.config.relative_bias else None
        mask = AttentionMask(segments, causal=False, bias=bias)
        attended = attend_in_rows(query * query.shape[-1] ** -0.5, key, value, mask)
        x = self.attention_norm(x + self.output(attended.reshape(x.shape)))
        x = self.final_norm(x + self.contract(ACTIVATIONS[self.config.activation](self.expand(x))))
        return x.reshape(states.shape)


class Encoder(Network):
    def __init__(self, config: EncoderConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.embeddings = TokenEmbeddings(config, dtype, rngs)
        self.blocks = nnx.List(EncoderBlock(config, dtype, rngs) for _ in range(config.depth))

    def states(self, rows: TokenRows, layers: Sequence[int]) -> list[Float[Array, "rows length width"]]:
        # One compiled block serves every depth and every choice of layers; blocks past the last wanted never run.
        x = compiled_call(self.embeddings, rows)
        found = {0: x}
        for layer in range(1, max(layers) + 1):
            x = compiled_call(self.blocks[layer - 1], x, rows.segments)
            if layer in layers:
                found[layer] = x
        return [found[layer] for layer in layers]

    def embed(self, rows: TokenRows, strategy: AttentionStrategy) -> Streams:
        return compiled_call(self.embeddings, rows)[None]

    @staticmethod
    def run_block(block: Any, number: int, streams: Streams, rows: TokenRows, strategy: AttentionStrategy) -> Streams:
        return compiled_call(block, streams[0], rows.segments)[None]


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
    "bert": Family(network=Encoder, translate=_bert, modules=_BERT, prefix="bert."),
    "roberta": Family(network=Encoder, translate=_roberta, modules=_BERT, prefix="roberta."),
    "xlm-roberta": Family(network=Encoder, translate=_roberta, modules=_BERT, prefix="roberta."),
    "distilbert": Family(network=Encoder, translate=_distilbert, modules=_DISTILBERT, prefix="distilbert."),
    "mpnet": Family(network=Encoder, translate=_mpnet, modules=_MPNET, prefix="mpnet."),
}
