"""The few operations that message passing needs, on each form of a graph."""

from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

_EDGES_AT_ONCE = 65536


@runtime_checkable
class GraphsTuple(Protocol):
    """jraph's. That library is imported only where an edge list is used, so all else runs without it."""

    senders: Any
    receivers: Any
    n_node: Any

    def _replace(self, **fields: Any) -> Any: ...


class SelfLoops(NamedTuple):
    """The graph in which each node receives from itself alone. A value for each edge is then one for each node."""

    nodes: tuple[int, ...]

    def at_receivers(self, values: Array) -> Array:
        return values

    def at_senders(self, values: Array) -> Array:
        return values

    def in_degrees(self) -> Array:
        return jnp.ones(self.nodes)

    def softmax(self, logits: Array) -> Array:
        return jnp.ones(self.nodes)

    def gather(self, nodes: Array, weights: Array | float) -> Array:
        return jnp.broadcast_to(weights, self.nodes)[..., None] * nodes


# In a mask, entry [i, j] says that node i receives from node j.
Graph: TypeAlias = GraphsTuple | SelfLoops | Bool[ArrayLike, "*rows nodes nodes"]


class DenseEdges(NamedTuple):
    """A value for each edge is a matrix, and passing messages is a matrix product."""

    mask: Array

    def at_receivers(self, values: Array) -> Array:
        return values[..., :, None]

    def at_senders(self, values: Array) -> Array:
        return values[..., None, :]

    def in_degrees(self) -> Array:
        return self.mask.sum(-1, dtype=jnp.float32)

    def softmax(self, logits: Array) -> Array:
        return masked_softmax(logits, self.mask)

    def gather(self, nodes: Array, weights: Array | float) -> Array:
        return jnp.where(self.mask, weights, 0) @ nodes


class ListedEdges(NamedTuple):
    """A value for each edge is a vector, and passing messages is a gather and a segment sum."""

    senders: Array
    receivers: Array
    nodes: int

    def at_receivers(self, values: Array) -> Array:
        return values[self.receivers]

    def at_senders(self, values: Array) -> Array:
        return values[self.senders]

    def in_degrees(self) -> Array:
        return jax.ops.segment_sum(jnp.ones(len(self.receivers)), self.receivers, self.nodes)

    def softmax(self, logits: Array) -> Array:
        import jraph

        return jraph.segment_softmax(logits, self.receivers, self.nodes)

    def gather(self, nodes: Array, weights: Array | float) -> Array:
        def send(senders: Array, receivers: Array, weights: Array | float) -> Array:
            return jax.ops.segment_sum(jnp.reshape(weights, (-1, 1)) * nodes[senders], receivers, self.nodes)

        edges = len(self.senders)
        if edges <= _EDGES_AT_ONCE:
            return send(self.senders, self.receivers, weights)
        # A message for every edge would take gigabytes. They go in runs, and the gradient computes them again.
        whole = (self.senders, self.receivers, jnp.broadcast_to(weights, edges))
        runs = [jnp.pad(x, (0, -edges % _EDGES_AT_ONCE)).reshape(-1, _EDGES_AT_ONCE) for x in whole]
        add_run = jax.checkpoint(lambda total, run: (total + send(*run), None))
        return jax.lax.scan(add_run, jnp.zeros(nodes.shape, jnp.result_type(nodes, weights)), runs)[0]


def edges_of(graph: Graph, nodes: Float[ArrayLike, "*rows nodes width"]) -> DenseEdges | ListedEdges | SelfLoops:
    shape = jnp.shape(nodes)
    if isinstance(graph, SelfLoops):
        return graph
    if isinstance(graph, GraphsTuple):
        chex.assert_rank(nodes, 2)
        return ListedEdges(senders=jnp.asarray(graph.senders), receivers=jnp.asarray(graph.receivers), nodes=shape[0])
    chex.assert_shape(graph, (..., shape[-2], shape[-2]))
    return DenseEdges(jnp.asarray(graph))


def masked_softmax(logits: Array, mask: Array) -> Array:
    """Over the last axis. A row that is wholly masked gives zeros, and finite gradients."""
    return jax.nn.softmax(jnp.where(mask, logits, jnp.finfo(logits.dtype).min)) * mask
