"""ARACH (arXiv 2603.11067) and its one-stream control: the plug-ins, and their attention as pure array code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from glot_jax.arach.plugins import Plugin, plugin_class, with_settings
from glot_jax.backbones.attention import AttentionStrategy, ExtraKey, Keys
from glot_jax.backbones.decoder import Decoder, DecoderConfig
from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.row_attention import AttentionMask, attend_in_rows
from glot_jax.errors import GlotError, check_choice, check_integer, check_number

# Past this an offset shuts out the hub, or all else, in any model; far past it, float32 overflows.
_LARGEST_OFFSET = 1e4
_PAPERS_OFFSET = -0.5
_STREAMS = ("tokens", "hubs")

# One for all heads, one for each head, or a row of those for each block.
Offset = float | Sequence[float] | Sequence[Sequence[float]]
Offsets = Float[Array, ""] | Float[Array, " heads"] | Float[Array, "blocks heads"]


@dataclass(frozen=True)
class _OffsetPlugin(Plugin):
    offset: Offset | None = None

    def __post_init__(self) -> None:
        if self.offset is not None:
            object.__setattr__(self, "offset", _checked_offset(self.offset))

    def for_decoder(self, config: DecoderConfig) -> Self:
        kept = super().for_decoder(config)
        object.__setattr__(kept, "offset", self._offset_for(config))
        return kept

    def _offset_for(self, config: DecoderConfig) -> Offset:
        if self.offset is not None:
            _check_fits(self.offset, config)
            return self.offset
        # Of the families, GPT-2 alone has no rotary positions.
        if config.rotations[0].frequencies:
            raise GlotError(
                f"{type(self).__name__} needs an offset on this model, since its default is known to help GPT-2 only; "
                "see whether any helps with LanguageModel.sweep, or with `glot perplexity --sweep`"
            )
        return _PAPERS_OFFSET

    def _offsets_for(self, config: DecoderConfig) -> Offsets:
        return jnp.asarray(self._offset_for(config), jnp.float32)


def _checked_offset(offset: Any) -> Offset:
    """Lists and arrays become tuples, which can be compared, hashed and saved."""
    if isinstance(offset, np.ndarray | jax.Array) and not isinstance(offset, jax.core.Tracer):
        offset = offset.tolist()
    if not isinstance(offset, list | tuple):
        check_number("offset", offset, -_LARGEST_OFFSET, _LARGEST_OFFSET)
        return offset
    parts: Any = tuple(map(_checked_offset, offset))
    if len(set(map(np.shape, parts))) != 1:
        raise GlotError(f"offset must be a number, a list of them, or lists of one length; got {offset!r:.60}")
    return parts


def _check_fits(offset: Offset, config: DecoderConfig) -> None:
    if np.shape(offset) not in ((), (config.heads,), (config.depth, config.heads)):
        raise GlotError(
            f"offset must be one number, one for each of this model's {config.heads} heads, or a row of those for "
            f"each of its {config.depth} blocks; got shape {np.shape(offset)}"
        )


def _of_block(offsets: Offsets, block: ArrayLike) -> Array:
    return offsets[block] if offsets.ndim == 2 else offsets


@dataclass(frozen=True)
class Arach(_OffsetPlugin):
    """Runs a stream of hubs beside the tokens, and adds `offset` to every attention logit that points at a hub.

    Hub i and token i each attend to hub i and to tokens 1 to i. Hubs take position 0, and tokens count from 1. Nothing
    is trained. The method is that of arXiv 2603.11067.

    Args:
        offset: Below 0 it turns attention away from the hubs. `LanguageModel.sweep` chooses one on your texts. On
            GPT-2 it is by default the paper's −0.5, and any other family needs one. It is one number, one for each
            head, or an array [blocks, heads].
        hub: What every hub starts from: "mean", the mean embedding; or "gaussian", one draw with the embeddings' mean
            and covariance.
        seed: Decides the Gaussian draw.
        pooled: The stream whose states an estimator pools: "tokens" or "hubs". Scoring always reads the tokens'.

    Examples:
        ```python
        gj.LanguageModel("openai-community/gpt2", plugin=gj.Arach(offset=-0.5))
        ```
    """

    hub: str = "mean"
    seed: int = 0
    pooled: str = "tokens"

    name: ClassVar[str] = "arach"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("hub", self.hub, ("mean", "gaussian"))
        check_integer("seed", self.seed, 0)
        check_choice("pooled", self.pooled, _STREAMS)

    def strategy(self, decoder: Decoder) -> AttentionStrategy:
        table = decoder.embeddings.tokens.embedding[...]
        # A random mix of the centred rows has exactly their covariance, which is then never formed.
        mix = np.zeros(len(table))
        if self.hub == "gaussian":
            mix = np.random.default_rng(self.seed).standard_normal(len(table)) / np.sqrt(len(table) - 1)
        hub = _mix_rows(table, mix - mix.mean() + 1 / len(table))
        return _HubStream(hub, self._offsets_for(decoder.config))

    @property
    def pooled_stream(self) -> int:
        return _STREAMS.index(self.pooled)


@dataclass(frozen=True)
class SinkOffset(_OffsetPlugin):
    """ARACH's control: the mean embedding as one extra token at position 0, with `offset` added to its logits.

    It has no second stream, so a comparison with `Arach` shows what the hubs add to a mere place for attention to go.

    Args:
        offset: Added to every attention logit that points at the extra token. Below 0 it turns attention away. On
            GPT-2 it is by default −0.5, and any other family needs one. It may differ by head, as in `Arach`.

    Examples:
        ```python
        gj.LanguageModel("openai-community/gpt2", plugin=gj.SinkOffset(offset=-0.5))
        ```
    """

    name: ClassVar[str] = "sink"

    def strategy(self, decoder: Decoder) -> AttentionStrategy:
        """The sink sees only itself, so its keys and values are the same for every text, and are computed here."""
        table = decoder.embeddings.tokens.embedding[...]
        mean_embedding = _mix_rows(table, np.full(len(table), 1 / len(table)))
        one_token = TokenRows(*np.zeros((3, 1, 1), np.int32))
        _, *blocks = decoder.layers(one_token, _LoneVector(mean_embedding))
        keys = jnp.array([block.keys for block in blocks])
        values = jnp.array([block.values for block in blocks])
        return _Sink(keys, values, self._offsets_for(decoder.config))


def named_plugin(name: str | None, offset: float | None, pooled: str | None = None) -> Plugin | None:
    """The plug-in that a command line asks for."""
    if pooled is not None and name != Arach.name:
        raise GlotError("only the plugin arach has a second stream to pool")
    if name is None:
        if offset is not None:
            raise GlotError(f"an offset needs a plugin: {Arach.name} or {SinkOffset.name}")
        return None
    settings = {setting: value for setting, value in {"offset": offset, "pooled": pooled}.items() if value is not None}
    return with_settings(plugin_class(name)(), settings) if settings else plugin_class(name)()


class _HubStream(NamedTuple):
    hub: Float[Array, " width"]
    offset: Offsets

    def streams(self, embeddings: Array, positions: Array) -> tuple[Array, Array]:
        hubs = jnp.broadcast_to(self.hub, embeddings.shape)
        return jnp.stack([embeddings, hubs]), jnp.stack([positions + 1, jnp.zeros_like(positions)])

    def extra_key(self, block: ArrayLike, keys: Keys, values: Keys) -> ExtraKey:
        return ExtraKey(key=keys[1], value=values[1], offset=_of_block(self.offset, block))


class _Sink(NamedTuple):
    keys: Float[Array, "blocks 1 1 groups size"]
    values: Float[Array, "blocks 1 1 groups size"]
    offset: Offsets

    def streams(self, embeddings: Array, positions: Array) -> tuple[Array, Array]:
        return embeddings[None], positions[None] + 1

    def extra_key(self, block: ArrayLike, keys: Keys, values: Keys) -> ExtraKey:
        return ExtraKey(key=self.keys[block], value=self.values[block], offset=_of_block(self.offset, block))


class _LoneVector(NamedTuple):
    """The plain model, reading this vector in place of a token's embedding."""

    vector: Float[Array, " width"]

    def streams(self, embeddings: Array, positions: Array) -> tuple[Array, Array]:
        return jnp.broadcast_to(self.vector, (1, *embeddings.shape)), positions[None]

    def extra_key(self, block: ArrayLike, keys: Keys, values: Keys) -> None:
        return None


@jax.jit
def _mix_rows(
    table: Float[Array, "vocabulary width"], shares: Float[ArrayLike, " vocabulary"]
) -> Float[Array, " width"]:
    # Computed once and kept, so it must not depend on the precision in effect at that moment.
    return jnp.matmul(shares, table.astype(jnp.float32), precision="highest").astype(table.dtype)


def two_stream_mask(tokens: int) -> Bool[Array, "2*{tokens} 2*{tokens}"]:
    """Builds ARACH's attention mask, under which hub c_i and token x_i each see c_i and x_1 to x_i.

    Args:
        tokens: T, the number of tokens.

    Returns:
        A boolean array [2T, 2T], over T hubs followed by T tokens. Entry [i, j] says that i attends to j.

    Examples:
        >>> two_stream_mask(2).astype(int).tolist()
        [[1, 0, 1, 0], [0, 1, 1, 1], [1, 0, 1, 0], [0, 1, 1, 1]]
    """
    return jnp.tile(jnp.hstack([jnp.eye(tokens, dtype=bool), jnp.tri(tokens, dtype=bool)]), (2, 1))


def two_stream_attention(
    query: Float[ArrayLike, "*rows both heads size"],
    key: Float[ArrayLike, "*rows both groups size"],
    value: Float[ArrayLike, "*rows both groups size"],
    offset: Float[ArrayLike, ""] | Float[ArrayLike, " heads"] | int = -0.5,
) -> Float[Array, "*rows both heads size"]:
    """Computes softmax(q·k / √size + offset·[k is a hub]) v under `two_stream_mask`, without building that matrix.

    Args:
        query: [*rows, 2T, heads, size], over T hubs followed by T tokens.
        key: [*rows, 2T, groups, size]. `groups` divides `heads`, as in grouped-query attention.
        value: Of the same shape as `key`.
        offset: Added to the logits that point at a hub: one number, or [heads].

    Returns:
        An array of the query's shape.

    Examples:
        >>> x = jnp.ones((6, 2, 4))
        >>> two_stream_attention(x, x, x, offset=-0.5).shape
        (6, 2, 4)
    """
    *_, both, _, size = shape = jnp.shape(query)
    chex.assert_is_divisible(both, 2)
    tokens = both // 2
    queries, keys, values = (
        jnp.reshape(x, (-1, 2, tokens, *jnp.shape(x)[-2:])).swapaxes(0, 1) for x in (query, key, value)
    )
    scaled = queries * size**-0.5
    mask = AttentionMask(jnp.zeros(queries.shape[1:3], jnp.int32), causal=True)
    hubs = ExtraKey(key=keys[0], value=values[0], offset=offset)
    attended = attend_in_rows(scaled, keys[1:], values[1:], mask, hubs)
    return attended.swapaxes(0, 1).reshape(shape).astype(scaled.dtype)
