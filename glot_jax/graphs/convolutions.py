"""GAT, GCN and GIN, each written once for a jraph `GraphsTuple` and a dense mask alike.

Each takes the graph as it is and adds no self loops. None uses batch statistics. In the formulas, w_ij is the weight
of the edge from j to i, which is 1 in a graph that has only flags.
"""

import math

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from glot_jax.graphs.edges import Graph, edges_of
from glot_jax.graphs.weights import constant, glorot, uniform


class GAT(nnx.Module):
    """One head of graph attention (Veličković et al., 2018), with the learned scalar c that GLOT adds.

        h'_i = Σ_j softmax_j(LeakyReLU₀.₂(a_receiver·z_i + a_sender·z_j + c) + log w_ij) z_j + bias, with z = hW

    Args:
        inputs: The width of a node before.
        outputs: Its width after.
        rngs: For the first weights.
    """

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(glorot(rngs, inputs, outputs))
        self.a_receiver = nnx.Param(uniform(rngs, (outputs,), math.sqrt(6 / (1 + outputs))))
        self.a_sender = nnx.Param(uniform(rngs, (outputs,), math.sqrt(6 / (1 + outputs))))
        self.c = nnx.Param(constant(0))
        self.bias = nnx.Param(constant(0, (outputs,)))

    def __call__(self, nodes: Float[ArrayLike, "*rows nodes inputs"], graph: Graph) -> Float[Array, "*rows nodes out"]:
        """Passes messages along the edges once. It adds no self loops.

        Args:
            nodes: [*rows, nodes, inputs].
            graph: Flags or weights [*rows, nodes, nodes]; or a jraph `GraphsTuple`, whose `edges` are its weights if
                they have the shape [edges]. No weight may be negative.

        Returns:
            The new nodes, [*rows, nodes, outputs].
        """
        edges = edges_of(graph, nodes)
        z = project(nodes, self.kernel[...])
        logits = edges.at_receivers(z @ self.a_receiver[...]) + edges.at_senders(z @ self.a_sender[...]) + self.c[...]
        return _add_bias(edges.attend(z, jax.nn.leaky_relu(logits, 0.2)), self.bias[...])


class GCN(nnx.Module):
    """A graph convolution (Kipf and Welling, 2017), where d sums the weights w of the edges into a node.

        h'_i = Σ_j w_ij h_j W / √(d_i d_j) + bias

    Args:
        inputs: The width of a node before.
        outputs: Its width after.
        rngs: For the first weights.
    """

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(glorot(rngs, inputs, outputs))
        self.bias = nnx.Param(constant(0, (outputs,)))

    def __call__(self, nodes: Float[ArrayLike, "*rows nodes inputs"], graph: Graph) -> Float[Array, "*rows nodes out"]:
        """Passes messages along the edges once. It adds no self loops.

        Args:
            nodes: [*rows, nodes, inputs].
            graph: Flags or weights [*rows, nodes, nodes]; or a jraph `GraphsTuple`, whose `edges` are its weights if
                they have the shape [edges]. No weight may be negative.

        Returns:
            The new nodes, [*rows, nodes, outputs].
        """
        edges = edges_of(graph, nodes)
        degrees = edges.in_degrees()
        scales = jnp.where(degrees > 0, jax.lax.rsqrt(jnp.where(degrees > 0, degrees, 1)), 0)
        weights = edges.at_receivers(scales) * edges.at_senders(scales)
        return _add_bias(edges.gather(project(nodes, self.kernel[...]), weights), self.bias[...])


class GIN(nnx.Module):
    """A graph isomorphism layer (Xu et al., 2019), with ReLU between the MLP's linear layers.

        h'_i = MLP((1 + ε) h_i + Σ_j w_ij h_j)

    Args:
        inputs: The width of a node before.
        outputs: Its width after.
        mlp_layers: The number of linear layers in the MLP.
        learn_epsilon: Whether ε is trained. It starts at 0.
        rngs: For the first weights.
    """

    def __init__(
        self, inputs: int, outputs: int, *, mlp_layers: int = 2, learn_epsilon: bool = False, rngs: nnx.Rngs
    ) -> None:
        self.kernel = nnx.Param(glorot(rngs, inputs, outputs))
        self.bias = nnx.Param(constant(0, (outputs,)))
        self.later = nnx.List(
            nnx.Linear(outputs, outputs, kernel_init=nnx.initializers.glorot_uniform(), rngs=rngs)
            for _ in range(mlp_layers - 1)
        )
        self.epsilon = (nnx.Param if learn_epsilon else nnx.Variable)(constant(0))

    def __call__(self, nodes: Float[ArrayLike, "*rows nodes inputs"], graph: Graph) -> Float[Array, "*rows nodes out"]:
        """Passes messages along the edges once. It adds no self loops.

        Args:
            nodes: [*rows, nodes, inputs].
            graph: Flags or weights [*rows, nodes, nodes]; or a jraph `GraphsTuple`, whose `edges` are its weights if
                they have the shape [edges]. No weight may be negative.

        Returns:
            The new nodes, [*rows, nodes, outputs].
        """
        # The first linear map commutes with the sum, and taking it first makes the messages narrower.
        return self._finish(self._sum(project(nodes, self.kernel[...]), graph))

    def first_nodes(
        self, nodes: Float[Array, "nodes texts inputs"], graph: Graph, count: int
    ) -> Float[Array, "count texts out"]:
        """For texts that share a graph, the outputs of its first nodes. Summing first spares the others the map."""
        summed = self._sum(nodes.reshape(len(nodes), -1), graph).reshape(nodes.shape)
        return self._finish(project(summed[:count], self.kernel[...]))

    def _sum(self, nodes: Array, graph: Graph) -> Array:
        return (1 + self.epsilon[...]) * nodes + edges_of(graph, nodes).gather(nodes, 1.0)

    def _finish(self, projected: Array) -> Array:
        h = _add_bias(projected, self.bias[...])
        for linear in self.later:
            h = linear(jax.nn.relu(h))
        return h


def project(nodes: ArrayLike, kernel: Array) -> Array:
    """`nodes @ kernel` as one two-dimensional product, whose gradient XLA computes without transposed copies."""
    chex.assert_axis_dimension(nodes, -1, kernel.shape[0])
    shape = jnp.shape(nodes)
    return (jnp.reshape(nodes, (-1, shape[-1])) @ kernel).reshape(*shape[:-1], kernel.shape[1])


def _add_bias(nodes: Array, bias: Array) -> Array:
    return nodes + jnp.broadcast_to(bias, nodes.shape)
