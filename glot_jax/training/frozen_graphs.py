"""Builds the training texts' token graphs once, since no weight changes them."""

from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool

from glot_jax.devices.meshes import constrain, global_mesh, replicate
from glot_jax.features.calls import Shape
from glot_jax.features.packing import round_up
from glot_jax.features.plans import Plan
from glot_jax.features.sources import ResidentSource
from glot_jax.features.tables import StateTable, gather_block, keep_graph, locate_tokens
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.poolers.base import Pooler


def build_neighbours(source: ResidentSource, plans: list[Plan], pooler: Pooler) -> Bool[Array, "tokens positions"]:
    """For `StateTable.neighbours`. Long texts have none: their edge lists are built in each step."""
    mesh = global_mesh()
    lengths = source.corpus.lengths
    positions = round_up(lengths.max(initial=1, where=lengths <= DENSE_LIMIT), steps=2)
    neighbours = replicate(np.zeros((len(source.table.layers[0]), positions), bool), mesh)
    placed = replicate(pooler, mesh)
    for plan in plans:
        for layout, indices, table in source.feed([plan]):
            neighbours = _add_graphs(layout[0], mesh, neighbours, placed, table, indices)
    return neighbours


@partial(jax.jit, static_argnames=("shape", "mesh"), donate_argnames="neighbours")
def _add_graphs(
    shape: Shape, mesh: Mesh | None, neighbours: Array, pooler: Pooler, table: StateTable, indices: Array
) -> Array:
    tokens = locate_tokens(table, shape, indices[0, 0], mesh)
    graph = pooler.frozen_graph(*gather_block(table, tokens))
    return constrain(keep_graph(neighbours, graph, tokens), mesh)
