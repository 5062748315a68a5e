"""What attention computes: its masks, the protocol through which a plug-in changes it, and its plain forms."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.backbones.layers import matmul_precision
from glot_jax.errors import GlotError

Queries = Float[Array, "streams rows length heads size"]
Keys = Float[Array, "streams rows length groups size"]
Values = Float[Array, "streams rows length groups out"]
Attended = Float[Array, "streams rows length heads out"]
# Laid out as the products want them, which is also how the cache keeps them.
ReadKeys = Float[Array, "rows groups keys size"]
Visible = Bool[Array, "rows length keys"]


class ExtraKey(NamedTuple):
    """One more key for each position, which every stream's query there sees.

    Attributes:
        key: [rows, length, groups, size]. The first two axes may have size 1, to serve all positions.
        value: Of the same shape.
        offset: Is added to the key's logit: one number, or one for each of the query's heads.
    """

    key: Float[Array, "#rows #length groups size"]
    value: Float[Array, "#rows #length groups size"]
    offset: Float[ArrayLike, ""] | Float[ArrayLike, " heads"]


def head_offsets(extra: ExtraKey, heads: int) -> Float[Array, " heads"]:
    offset = jnp.asarray(extra.offset)
    if offset.shape not in ((), (1,), (heads,)):
        raise GlotError(f"an offset must be one number, or one for each of the {heads} heads; got shape {offset.shape}")
    return jnp.broadcast_to(offset, (heads,))


class AttentionStrategy(Protocol):
    """How a decoder attends. It is a pytree, such as a `NamedTuple`, so its numbers change with no new compilation.

    It may run further streams through the blocks beside the tokens' own, which is stream 0. Every stream's queries read
    the token stream's keys, and one extra key. Both methods run under `jit`, and in generation see one position at a
    time, so neither may mix positions.
    """

    def streams(
        self, embeddings: Float[Array, "rows length width"], positions: Int[Array, "rows length"]
    ) -> tuple[Float[Array, "streams rows length width"], Int[Array, "streams rows length"]]:
        """Lays out what enters the first block.

        Args:
            embeddings: The tokens', [rows, length, width].
            positions: The tokens', [rows, length], from 0.

        Returns:
            Each stream's embeddings and positions, with the streams along a new first axis.
        """

    def extra_key(self, block: Int[ArrayLike, ""], keys: Keys, values: Keys) -> ExtraKey | None:
        """Gives the one key that each position sees beside the tokens'.

        Args:
            block: The block's number, from 0.
            keys: That block's, [streams, rows, length, groups, size].
            values: Of the same shape.

        Returns:
            The key with its value and offset, or None for no such key.
        """


class Plain(NamedTuple):
    """The model as it was trained."""

    def streams(self, embeddings: Array, positions: Array) -> tuple[Array, Array]:
        return embeddings[None], positions[None]

    def extra_key(self, block: ArrayLike, keys: Keys, values: Keys) -> None:
        return None


class Sums(NamedTuple):
    """Attention to some of the keys, before the softmax's division. Weights are exp(logit − peak), in float32."""

    values: Float[Array, "rows groups streams readers length out"]
    weights: Float[Array, "rows groups streams readers length 1"]
    peak: Float[Array, "rows groups streams readers length 1"]

    def merged(self, other: "Sums") -> "Sums":
        peak = jnp.maximum(self.peak, other.peak)
        ours, theirs = jnp.exp(self.peak - peak), jnp.exp(other.peak - peak)
        return Sums(ours * self.values + theirs * other.values, ours * self.weights + theirs * other.weights, peak)

    @property
    def mean(self) -> Attended:
        rows, groups, streams, readers, length, _ = self.values.shape
        by_head = (self.values / self.weights).transpose(2, 0, 4, 1, 3, 5)
        return by_head.reshape(streams, rows, length, groups * readers, -1)


def visible_keys(distances: Int[Array, "rows length keys"], window: int | None) -> Visible:
    """`distances` counts how many tokens a key lies before its query."""
    return distances >= 0 if window is None else (distances >= 0) & (distances < window)


def attention_sums(
    query: Queries,
    keys: ReadKeys,
    values: Array,
    visible: Visible,
    extra: ExtraKey | None,
    cap: float | None,
    bias: Float[Array, "heads length keys"] | None = None,
) -> Sums:
    """From scaled queries, of which `heads / groups` read each group of keys. The offset comes after the soft cap."""
    streams, rows, length, _, size = query.shape
    groups = keys.shape[1]
    precision = matmul_precision()
    grouped = query.reshape(streams, rows, length, groups, -1, size).transpose(1, 3, 0, 4, 2, 5)
    flat = grouped.reshape(rows, groups, -1, size)
    logits = jnp.einsum("rgqd,rgkd->rgqk", flat, keys, precision=precision, preferred_element_type=jnp.float32)
    logits = soft_cap(logits.reshape(*grouped.shape[:-1], -1), cap)
    if bias is not None:
        logits += bias.reshape(1, groups, 1, *logits.shape[3:])
    logits = jnp.where(visible[:, None, None, None], logits, jnp.finfo(jnp.float32).min)
    peak = logits.max(-1, keepdims=True)
    if extra is not None:
        logit = _extra_logit(grouped, extra, cap)
        peak = jnp.maximum(peak, logit)
    weights = jnp.exp(logits - peak)
    flat = weights.reshape(rows, groups, -1, keys.shape[2]).astype(values.dtype)
    mixed = jnp.matmul(flat, values, precision=precision, preferred_element_type=jnp.float32)
    mixed, total = mixed.reshape(*weights.shape[:-1], -1), weights.sum(-1, keepdims=True)
    if extra is None:
        return Sums(values=mixed, weights=total, peak=peak)
    on_extra = jnp.exp(logit - peak)
    return Sums(values=mixed + on_extra * _for_each_reader(extra.value), weights=total + on_extra, peak=peak)


def attend(
    query: Queries, keys: ReadKeys, values: ReadKeys, visible: Visible, extra: ExtraKey | None, cap: float | None = None
) -> Queries:
    return attention_sums(query, keys, values, visible, extra, cap).mean.astype(query.dtype)


def soft_cap(logits: Array, cap: float | None) -> Array:
    return logits if cap is None else cap * jnp.tanh(logits / cap)


def _extra_logit(
    grouped: Float[Array, "rows groups streams readers length size"], extra: ExtraKey, cap: float | None
) -> Float[Array, "rows groups streams readers length 1"]:
    _, groups, _, readers, _, _ = grouped.shape
    logit = soft_cap((grouped * _for_each_reader(extra.key)).sum(-1, keepdims=True), cap)
    return logit + head_offsets(extra, groups * readers).reshape(1, groups, 1, readers, 1, 1)


def _for_each_reader(x: Float[Array, "#rows #length groups size"]) -> Float[Array, "#rows groups 1 1 #length size"]:
    return x.swapaxes(1, 2)[:, :, None, None].astype(jnp.float32)


# Neither a text nor the rows' own padding, which is −1.
_ADDED_SEGMENT = -2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AttentionMask:
    """A query sees the keys of its own segment. It always sees itself, so no softmax is empty.

    Attributes:
        segments: Each token's text. Padding is one more segment.
        causal: Whether later keys are hidden.
        window: A query sees keys that are fewer than this many tokens away; None for all.
        bias: Is added to the logits, by a key's place after its query. The middle column is for the query's own place,
            and the outermost serve all keys beyond them.
    """

    segments: Int[ArrayLike, "rows length"]
    causal: bool = field(metadata={"static": True})
    window: int | None = field(default=None, metadata={"static": True})
    bias: Float[Array, "heads offsets"] | None = None

    @property
    def effective_window(self) -> int | None:
        """The window, if it hides anything in rows of this length."""
        if self.window is None:
            return None
        return self.window if self.window < jnp.shape(self.segments)[1] else None

    def visible(self, queries: Int[Array, " queries"], keys: Int[Array, " keys"]) -> Visible:
        """Between these places of each row."""
        segments = jnp.asarray(self.segments)
        same_text = segments[:, queries, None] == segments[:, None, keys]
        if not self.causal and self.window is None:
            return same_text
        distances = queries[None, :, None] - keys[None, None, :]
        return same_text & visible_keys(distances if self.causal else jnp.abs(distances), self.window)

    def logit_bias(
        self, queries: Int[Array, " queries"], keys: Int[Array, " keys"]
    ) -> Float[Array, "heads queries keys"] | None:
        if self.bias is None:
            return None
        reach = self.bias.shape[1] // 2
        return self.bias[:, reach + jnp.clip(keys[None, :] - queries[:, None], -reach, reach)]

    def padded(self, multiple: int) -> "AttentionMask":
        """For rows lengthened to a multiple of this, by tokens that no other token sees."""
        segments = pad_to_multiple(jnp.asarray(self.segments, jnp.int32), 1, multiple, _ADDED_SEGMENT)
        return replace(self, segments=segments, window=self.effective_window)


def pad_to_multiple(x: Array, axis: int, multiple: int, fill: int = 0) -> Array:
    missing = -x.shape[axis] % multiple
    if not missing:
        return x
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, missing)
    return jnp.pad(x, widths, constant_values=fill)


# Longer rows go block by block, so that no array is tokens × tokens.
LONGEST_WHOLE = 2048
_BLOCK = 512
# Causal bands skip nearly half of the products, but each adds to the compiled program.
_BAND = 256
# Added to the logit of a key that is not seen.
_HIDDEN = -1e30
# With a form's name, it marks that form's operations in a program and in a profile.
FORM_SCOPE = "attention_as_"

Blocks = Float[Array, "blocks rows groups block size"]


def attend_plainly(
    query: Queries, keys: Keys, values: Values, mask: AttentionMask, extra: ExtraKey | None, cap: float | None
) -> Attended:
    attend = attend_by_blocks if query.shape[2] > LONGEST_WHOLE else _attend_by_bands
    return attend(query, keys, values, mask, extra, cap)


@jax.named_scope(FORM_SCOPE + "plain")
def _attend_by_bands(
    query: Queries, keys: Keys, values: Values, mask: AttentionMask, extra: ExtraKey | None, cap: float | None
) -> Attended:
    length = query.shape[2]
    read_keys = keys[0].swapaxes(1, 2)
    read_values = values[0].swapaxes(1, 2)
    band = _BAND if mask.causal else length
    bands = []
    for start in range(0, length, band):
        end = min(start + band, length)
        places = jnp.arange(start, end), jnp.arange(end)
        band_extra = _slice_extra(extra, start, end - start)
        band_query = query[:, :, start:end]
        read = read_keys[:, :, :end], read_values[:, :, :end]
        sums = attention_sums(band_query, *read, mask.visible(*places), band_extra, cap, mask.logit_bias(*places))
        bands.append(sums.mean)
    return jnp.concatenate(bands, axis=2).astype(values.dtype)


@jax.named_scope(FORM_SCOPE + "blockwise")
def attend_by_blocks(
    query: Queries, keys: Keys, values: Values, mask: AttentionMask, extra: ExtraKey | None, cap: float | None
) -> Attended:
    """An online softmax (Milakov and Gimelshein, 2018). Blocks that are in the future or past the window never run.

    The backward pass computes each block's weights again, so its memory too grows only with the length.
    """
    streams, rows, length, heads, _ = query.shape
    size = min(_BLOCK, length)
    key_blocks = _in_blocks(keys[0], size)
    value_blocks = _in_blocks(values[0], size)
    query_blocks = pad_to_multiple(query, 2, size).reshape(streams, rows, len(key_blocks), size, heads, -1)
    if extra is not None:
        extra = ExtraKey(
            key=_pad_positions(extra.key, size), value=_pad_positions(extra.value, size), offset=extra.offset
        )
    attend = jax.checkpoint(partial(_attend_from_block, cap=cap), prevent_cse=False)
    shared = (key_blocks, value_blocks, mask.padded(size), extra)
    numbered = (jnp.arange(len(key_blocks)), jnp.moveaxis(query_blocks, 2, 0))
    blocks = jax.lax.map(lambda block: attend(*block, *shared), numbered)
    attended = jnp.moveaxis(blocks, 0, 2).reshape(streams, rows, -1, heads, values.shape[-1])
    return attended[:, :, :length].astype(values.dtype)


def attend_at_any_length(
    query: Queries, keys: Keys, values: Values, mask: AttentionMask, extra: ExtraKey | None, cap: float | None
) -> Attended:
    """For a symbolic length, as in an export. Where rows may be long, the queries go a block at a time."""
    length = query.shape[2]
    attend = partial(_attend_by_softmax, keys[0].swapaxes(1, 2), values[0].swapaxes(1, 2), mask, cap)
    if jax.core.min_dim(length, LONGEST_WHOLE) == length:
        return attend(jnp.arange(length), query, extra)

    def from_block(places: Int[Array, " block"]) -> Attended:
        def cut(x: Array) -> Array:
            return x if x.shape[1] == 1 else x[:, places]

        own_extra = None if extra is None else ExtraKey(key=cut(extra.key), value=cut(extra.value), offset=extra.offset)
        return attend(places, query[:, :, places], own_extra)

    count, size = (length + _BLOCK - 1) // _BLOCK, jax.core.min_dim(length, _BLOCK)
    blocks = jax.lax.map(from_block, jnp.minimum(jnp.arange(count * size), length - 1).reshape(count, size))
    attended = jnp.moveaxis(blocks, 0, 2).reshape(*query.shape[:2], count * size, *blocks.shape[-2:])
    return attended.take(jnp.arange(length), 2, mode="clip")


def _attend_by_softmax(
    keys: ReadKeys,
    values: ReadKeys,
    mask: AttentionMask,
    cap: float | None,
    places: Int[Array, " length"],
    query: Queries,
    extra: ExtraKey | None,
) -> Attended:
    """From the queries at these places. A product, a sum, a softmax and a product are what other runtimes do best."""
    streams, rows, length, heads, size = query.shape
    groups, between = keys.shape[1], (places, jnp.arange(keys.shape[2]))
    grouped = query.reshape(streams, rows, length, groups, -1, size).transpose(1, 3, 0, 4, 2, 5)
    product = partial(jnp.einsum, precision=matmul_precision(), preferred_element_type=jnp.float32)
    logits = soft_cap(product("rgshqd,rgkd->rgshqk", grouped, keys), cap)
    if (bias := mask.logit_bias(*between)) is not None:
        logits += bias.reshape(1, groups, 1, *logits.shape[3:])
    logits += jnp.where(mask.visible(*between), 0, _HIDDEN)[:, None, None, None]
    if extra is not None:
        logit = _extra_logit(grouped, extra, cap)
        logits = jnp.concatenate([logits, logit], -1)
    weights = jax.nn.softmax(logits)
    mixed = product("rgshqk,rgkd->rgshqd", weights[..., : keys.shape[2]], values)
    if extra is not None:
        mixed += weights[..., -1:] * _for_each_reader(extra.value)
    return mixed.transpose(2, 0, 4, 1, 3, 5).reshape(streams, rows, length, heads, -1).astype(values.dtype)


def _attend_from_block(
    own: Int[Array, ""],
    query: Queries,
    keys: Blocks,
    values: Blocks,
    mask: AttentionMask,
    extra: ExtraKey | None,
    cap: float | None,
) -> Attended:
    """From the queries of block number `own`."""
    count, _, _, size, _ = keys.shape
    places = jnp.arange(size)

    def sums_of(number: Array, block_keys: Array, block_values: Array, extra: ExtraKey | None = None) -> Sums:
        between = own * size + places, number * size + places
        visible = mask.visible(*between)
        return attention_sums(query, block_keys, block_values, visible, extra, cap, mask.logit_bias(*between))

    # Reverse mode needs a loop of fixed length, so a step that has nothing to add is skipped by a condition.
    @partial(jax.checkpoint, prevent_cse=False)
    def add(sums: Sums, block: tuple[Array, Array, Array]) -> tuple[Sums, None]:
        number = block[0]
        is_needed = number < own if mask.causal else number != own
        return jax.lax.cond(is_needed, lambda: sums.merged(sums_of(*block)), lambda: sums), None

    others = (jnp.arange(count), keys, values)
    if mask.window is not None:
        reach = math.ceil((mask.window - 1) / size)
        span = min(reach if mask.causal else 2 * reach + 1, count)
        first = jnp.clip(own - reach, 0, count - span)
        others = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, span), others)
    diagonal = sums_of(own, keys[own], values[own], _slice_extra(extra, own * size, size))
    sums, _ = jax.lax.scan(add, diagonal, others)
    return sums.mean


def _in_blocks(x: Float[Array, "rows length groups size"], block: int) -> Blocks:
    rows, _, groups, size = x.shape
    return pad_to_multiple(x, 1, block).reshape(rows, -1, block, groups, size).transpose(1, 0, 3, 2, 4)


def _pad_positions(x: Float[Array, "#rows #length groups size"], block: int) -> Array:
    return x if x.shape[1] == 1 else pad_to_multiple(x, 1, block)


def _slice_extra(extra: ExtraKey | None, start: ArrayLike, size: int) -> ExtraKey | None:
    """For a span of the queries. A key or value that all positions share stays whole."""

    def cut(x: Float[Array, "#rows #length groups size"]) -> Array:
        return x if x.shape[1] == 1 else jax.lax.dynamic_slice_in_dim(x, start, size, axis=1)

    return None if extra is None else ExtraKey(key=cut(extra.key), value=cut(extra.value), offset=extra.offset)
