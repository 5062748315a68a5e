"""The few operations that message passing needs, on each form of a graph."""

from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

_EDGES_AT_ONCE = 65536
# In place of the logarithm of a weight of 0.
_NO_EDGE = -1e30


@runtime_checkable
class GraphsTuple(Protocol):
    """jraph's. That library is imported only where an edge list is used, so all else runs without it."""

    edges: Any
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

    def attend(self, nodes: Array, logits: Array) -> Array:
        return nodes

    def gather(self, nodes: Array, weights: Array | float) -> Array:
        return jnp.broadcast_to(weights, self.nodes)[..., None] * nodes


# In a matrix, entry [i, j] says that node i receives from node j: as a flag, or as a weight, where 0 is no edge.
Graph: TypeAlias = GraphsTuple | SelfLoops | Shaped[ArrayLike, "*rows nodes nodes"]


class DenseEdges(NamedTuple):
    """A value for each edge is a matrix, and passing messages is a matrix product."""

    mask: Array

    def at_receivers(self, values: Array) -> Array:
        return values[..., :, None]

    def at_senders(self, values: Array) -> Array:
        return values[..., None, :]

    def in_degrees(self, weights: Array | float = 1.0) -> Array:
        return jnp.where(self.mask, weights, 0).sum(-1, dtype=jnp.float32)

    def softmax(self, logits: Array) -> Array:
        return masked_softmax(logits, self.mask)

    def attend(self, nodes: Array, logits: Array) -> Array:
        return self.gather(nodes, self.softmax(logits))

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

    def in_degrees(self, weights: Array | float = 1.0) -> Array:
        return jax.ops.segment_sum(jnp.full(len(self.receivers), weights, jnp.float32), self.receivers, self.nodes)

    def softmax(self, logits: Array) -> Array:
        import jraph

        return jraph.segment_softmax(logits, self.receivers, self.nodes)

    def attend(self, nodes: Array, logits: Array) -> Array:
        return self.gather(nodes, self.softmax(logits))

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


class WeightedEdges(NamedTuple):
    """Either form, with a weight for each edge. An edge of weight 2 counts as two edges would."""

    edges: DenseEdges | ListedEdges
    weights: Array

    def at_receivers(self, values: Array) -> Array:
        return self.edges.at_receivers(values)

    def at_senders(self, values: Array) -> Array:
        return self.edges.at_senders(values)

    def in_degrees(self) -> Array:
        return self.edges.in_degrees(self.weights)

    def attend(self, nodes: Array, logits: Array) -> Array:
        is_edge = self.weights != 0
        logs = jnp.where(is_edge, jnp.log(jnp.where(is_edge, self.weights, 1)), _NO_EDGE)
        return self.edges.gather(nodes, self.edges.softmax(logits + logs) * is_edge)

    def gather(self, nodes: Array, weights: Array | float) -> Array:
        return self.edges.gather(nodes, weights * self.weights)


Edges: TypeAlias = DenseEdges | ListedEdges | SelfLoops | WeightedEdges


def edges_of(graph: Graph, nodes: Float[ArrayLike, "*rows nodes width"]) -> Edges:
    shape = jnp.shape(nodes)
    if isinstance(graph, SelfLoops):
        return graph
    if isinstance(graph, GraphsTuple):
        chex.assert_rank(nodes, 2)
        listed = ListedEdges(senders=jnp.asarray(graph.senders), receivers=jnp.asarray(graph.receivers), nodes=shape[0])
        # Any other `edges` are features, which these convolutions do not read.
        has_weights = getattr(graph.edges, "shape", None) == listed.senders.shape
        return WeightedEdges(listed, jnp.asarray(graph.edges, jnp.float32)) if has_weights else listed
    chex.assert_shape(graph, (..., shape[-2], shape[-2]))
    matrix = jnp.asarray(graph)
    if matrix.dtype == bool:
        return DenseEdges(matrix)
    return WeightedEdges(DenseEdges(matrix != 0), matrix.astype(jnp.float32))


def masked_softmax(logits: Array, mask: Array) -> Array:
    """Over the last axis. A row that is wholly masked gives zeros, and finite gradients."""
    return jax.nn.softmax(jnp.where(mask, logits, jnp.finfo(logits.dtype).min)) * mask
