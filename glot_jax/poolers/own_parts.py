"""Keeps a user's own modules and graphs from making an answer depend on chance, or on the other texts in its batch."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from glot_jax.errors import GlotError
from glot_jax.poolers.parts import TokenSample

Module = TypeVar("Module", bound=nnx.Module)
Paths = tuple[tuple[Any, ...], ...]
# From states and segments.
MaskOf = Callable[[Array, Array], Bool[Array, "rows length length"]]

_PROBE_TOKENS = 32
# A prime, so that blocks which are counted from the row's start do not line up with the next text.
_UNLIKE_TOKENS = 37


def switch_off_dropout(module: nnx.Module) -> Paths:
    """Flax builds its dropout switched on. This returns the places of the parts that were."""
    paths = []
    for path, part in nnx.iter_modules(module):
        if getattr(part, "deterministic", None) is False:
            part.deterministic = True  # type: ignore[attr-defined]
            paths.append(path)
    return tuple(paths)


def with_dropout(module: Module, paths: Paths, key: Array) -> Module:
    """A copy for one training step, whose random streams start from that step's key."""
    copy = nnx.clone(module)
    for number, (path, part) in enumerate(nnx.iter_graph(copy)):
        if path in paths:
            part.deterministic = False
        if isinstance(part, nnx.RngStream):
            part.key.set_value(jax.random.fold_in(key, number))
    return copy


def refuse_batch_statistics(module: nnx.Module) -> None:
    for _, part in nnx.iter_modules(module):
        if isinstance(part, nnx.BatchNorm) and not part.use_running_average:
            raise GlotError("nnx.BatchNorm would make a text's answer depend on its batch; use nnx.LayerNorm")


def check_graph_keeps_texts_apart(mask_of: MaskOf, sample: TokenSample) -> None:
    """A text must get the same edges alone as it does in a longer row, between a text unlike it and a copy of it."""
    states, segments = map(np.asarray, sample[0])
    if segments.max() < 0:
        return
    longest = np.bincount(segments[segments >= 0]).argmax()
    text = states[segments == longest][:_PROBE_TOKENS].astype(np.float32)
    unlike = np.random.default_rng(0).normal(scale=text.std(), size=(_UNLIKE_TOKENS, text.shape[1]))

    alone = _mask_of_row(mask_of, [text], length=2 * _PROBE_TOKENS)
    shared = _mask_of_row(mask_of, [unlike, text, text], length=4 * _PROBE_TOKENS)
    first, second = slice(len(text)), slice(len(unlike), len(unlike) + len(text))
    if not np.array_equal(alone[first, first], shared[second, second]):
        raise GlotError(
            "graph gives a text other edges when it shares its row, so its answer would depend on its batch; "
            "take a token's neighbours, and any mean or threshold, only from the tokens of its own segment, and "
            "count places and lengths within that segment"
        )


def _mask_of_row(
    mask_of: MaskOf, texts: list[Float[np.ndarray, "_tokens width"]], length: int
) -> Bool[np.ndarray, "length length"]:
    owners = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    padding = (0, length - len(owners))
    states = jnp.asarray(np.pad(np.concatenate(texts), (padding, (0, 0))), jnp.float32)
    segments = jnp.asarray(np.pad(owners, padding, constant_values=-1), jnp.int32)
    with jax.default_matmul_precision("highest"):  # An accelerator's rounding would flip edges near a threshold.
        return np.asarray(mask_of(states[None], segments[None]))[0]
