"""Writes a model, backbone included, as one StableHLO file that runs with JAX and the tokenizer alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int
from rich.filesize import decimal

from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.row_attention import attention_form
from glot_jax.backbones.weights import weight_bytes
from glot_jax.data.files import Output
from glot_jax.errors import GlotError
from glot_jax.estimators.predict import Pipeline
from glot_jax.model import Model
from glot_jax.tasks.base import slots_per_output

_PLATFORMS = ("cpu", "cuda", "tpu")
# `jax.export` writes a FlatBuffer, which holds at most 2 GiB.
_MOST_BYTES = 2_100_000_000
_SHORTEST = 16


def export_model(pipeline: Pipeline, file: Path, overwrite: bool = False) -> None:
    if file.is_dir() or not file.parent.is_dir():
        raise GlotError(f"cannot export to {file}: name a file in a folder that exists")
    output = Output(file, "export", overwrite)
    output.check()
    if not pipeline.reads_texts:
        raise GlotError("a model of your own States has no backbone to export; use its model_")
    reader, task = pipeline.reader, pipeline.task
    size = weight_bytes(reader.backbone.abstract_network) + weight_bytes(pipeline.head.pooler)
    if size > _MOST_BYTES:
        raise GlotError(f"the weights take {decimal(size)}, and an exported file holds {decimal(_MOST_BYTES)} at most")
    # From the host, so that the file does not ask for this machine's devices.
    model = jax.device_get(pipeline.model)
    model.forward = nnx.data(replace(model.forward, windows=None))
    texts_each = slots_per_output(task.pairs)

    def answers(*padded: Int[Array, "texts length"]) -> Float[Array, "rows outputs"]:
        placed = jax.tree.map(jnp.asarray, model)
        by_example = [array.reshape(-1, texts_each, array.shape[1]) for array in padded]
        # The code needs a known length, so there is a branch for each of a few. A caller's shape settles which one.
        lengths = _lengths(reader.max_length)
        branch = jnp.sum(jnp.array(lengths[:-1], jnp.int32) < padded[0].shape[1])
        branches = [jax.vmap(partial(_one_example, placed, length)) for length in lengths]
        return task.answers(jax.lax.switch(branch, branches, *by_example))

    shape = jax.export.symbolic_shape(f"{texts_each}*batch, length", constraints=[f"length <= {reader.max_length}"])
    arguments = [jax.ShapeDtypeStruct(shape, jnp.int32)] * (3 if task.pairs == "joint" else 2)
    # The fused kernels belong to one platform and one release of JAX.
    with attention_form("plain"), _without_source_paths():
        exported = jax.export.export(jax.jit(answers), platforms=_PLATFORMS)(*arguments)
    with output.writing() as draft:
        draft.write_bytes(exported.serialize())


@contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would note in the file where on this machine each operation was written."""
    before = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", before)


def _one_example(model: Model, length: int, *padded: Int[Array, "texts given"]) -> Float[Array, " outputs"]:
    """From a tokenizer's ids, attention mask and any token types, padded on either side."""
    ids, mask, *types = (jnp.pad(array, ((0, 0), (0, length)))[:, :length] for array in padded)
    positions = jnp.maximum(jnp.cumsum(mask, axis=1) - 1, 0)
    segments = jnp.where(mask > 0, jnp.arange(len(ids))[:, None], -1)
    # A padding token that was added to the tokenizer may have no embedding.
    rows = TokenRows(ids * mask, positions, segments, types[0] if types else None, slots=len(ids))
    return model(rows)[0]


def _lengths(limit: int) -> list[int]:
    lengths = [_SHORTEST]
    while lengths[-1] < limit:
        lengths.append(2 * lengths[-1])
    return lengths
