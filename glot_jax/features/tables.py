"""Stored states as a table on the device, from which a step gathers its own batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from glot_jax.backbones.network import Network
from glot_jax.devices.meshes import constrain, copies
from glot_jax.features.batches import Batch, Block
from glot_jax.features.calls import Shape
from glot_jax.features.passes import ForwardPass
from glot_jax.features.plans import ENTRY, PLACE, Layout
from glot_jax.graphs.tokens import DENSE_LIMIT


class StateTable(NamedTuple):
    # Each layer's states, with the entries end to end.
    layers: tuple[Shaped[Array, "tokens width"], ...]
    starts: Int[Array, " entries"]
    lengths: Int[Array, " entries"]
    means: Float[Array, "entries layers width"] | None
    # Token graphs that were built once: whether a token receives from the one at each position of its text.
    neighbours: Bool[Array, "tokens positions"] | None = None
    # The live source's only layer holds each token's id and type, from which this computes the states.
    network: Network | None = None
    forward: ForwardPass | None = None


class Tokens(NamedTuple):
    """For each place in a block: its slot, its position in that text, and its row of the table. Padding has −1."""

    segments: Int[Array, "rows length"]
    positions: Int[Array, "rows length"]
    sources: Int[Array, "rows length"]


def gather_batch(table: StateTable, layout: Layout, step: Int[Array, "3 slots"], mesh: Mesh | None) -> Batch:
    """One step of a plan. Its rows are divided among the mesh's devices, with empty ones added to make that even."""
    located = [locate_tokens(table, shape, step, mesh) for shape in layout]
    blocks = tuple(gather_block(table, tokens) for tokens in located)
    means = None if table.means is None else take_rows(table.means, step[ENTRY])
    if means is not None and len(means) % copies(mesh) == 0:
        means = constrain(means, mesh, "data")
    graph = None if table.neighbours is None else _gather_graph(table.neighbours, located[0])
    return Batch(blocks, means, graph, table.network, table.forward)


def locate_tokens(table: StateTable, shape: Shape, step: Int[Array, "3 slots"], mesh: Mesh | None) -> Tokens:
    lengths = take_rows(table.lengths, step[ENTRY])
    in_this_block = (lengths > DENSE_LIMIT) == (shape.length > DENSE_LIMIT)
    rows = shape.rows + -shape.rows % copies(mesh)
    places = jnp.arange(rows * shape.length)
    offsets = places[:, None] - step[PLACE][None]
    owns = (offsets >= 0) & (offsets < (lengths * in_this_block)[None])
    slots = owns.argmax(1)
    positions = places - step[PLACE][slots]
    sources = table.starts[step[ENTRY]][slots] + positions
    found = (jnp.where(owns.any(1), x, -1).reshape(rows, shape.length) for x in (slots, positions, sources))
    return constrain(Tokens(*found), mesh, "data")


def gather_block(table: StateTable, tokens: Tokens) -> Block:
    states = jnp.concatenate([take_rows(layer, tokens.sources) for layer in table.layers], axis=-1)
    return Block(states, tokens.segments)


def keep_graph(
    neighbours: Bool[Array, "tokens positions"], graph: Bool[Array, "rows length length"], tokens: Tokens
) -> Bool[Array, "tokens positions"]:
    """Writes a block's graph into the table. Positions past a text's end get any value, since they are never read."""
    text_starts = jnp.arange(graph.shape[1])[None] - tokens.positions
    senders = text_starts[:, :, None] + jnp.arange(neighbours.shape[1])[None, None]
    by_position = jnp.take_along_axis(graph, senders, axis=2, mode="clip")
    return neighbours.at[tokens.sources].set(by_position, mode="drop", wrap_negative_indices=False)


def take_rows(array: Array, rows: Int[ArrayLike, "*rows"]) -> Array:
    """Row −1 is zeros."""
    return array.at[rows].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def _gather_graph(neighbours: Bool[Array, "tokens positions"], tokens: Tokens) -> Bool[Array, "rows length length"]:
    # The graph is symmetric, and whole rows are far quicker to gather than columns.
    by_position = take_rows(neighbours, tokens.sources).swapaxes(1, 2)
    graph = jax.vmap(take_rows)(by_position, tokens.positions)
    same_text = tokens.segments[:, :, None] == tokens.segments[:, None, :]
    return (graph & same_text) | jnp.eye(graph.shape[1], dtype=bool)[None]
