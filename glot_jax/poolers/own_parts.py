"""Keeps a user's own modules and graphs from making an answer depend on chance, or on the other texts in its batch."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool

from glot_jax.errors import GlotError
from glot_jax.poolers.parts import TokenSample

Module = TypeVar("Module", bound=nnx.Module)
Paths = tuple[tuple[Any, ...], ...]

_PROBE_TOKENS = 32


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


def check_graph_keeps_texts_apart(
    mask_of: Callable[[Array, Array], Bool[Array, "rows length length"]], sample: TokenSample
) -> None:
    """A text must get the same edges alone at the start of a row as it does after another text that is like it."""
    states, segments = map(np.asarray, sample[0])
    if segments.max() < 0:
        return
    longest = np.bincount(segments[segments >= 0]).argmax()
    text = states[segments == longest][:_PROBE_TOKENS].astype(np.float32)
    size = len(text)
    rows = np.zeros((2, 2 * _PROBE_TOKENS, text.shape[1]), np.float32)
    owners = np.full(rows.shape[:2], -1, np.int32)
    rows[0, :size], owners[0, :size] = text, 0
    rows[1, :size], owners[1, :size] = text, 1
    rows[1, size : 2 * size], owners[1, size : 2 * size] = text, 2

    alone, shared = np.asarray(mask_of(jnp.asarray(rows), jnp.asarray(owners)))
    if not np.array_equal(alone[:size, :size], shared[size : 2 * size, size : 2 * size]):
        raise GlotError(
            "graph gives a text other edges when it shares its row, so its answer would depend on its batch; "
            "choose a token's neighbours only among the tokens of its own segment, and count places from that "
            "segment's start"
        )
