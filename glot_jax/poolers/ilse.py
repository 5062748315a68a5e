"""ILSE's three encoders of a model's layers (arXiv 2603.22665): over a Cayley graph, the complete graph, or none."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Shaped

from glot_jax.errors import GlotError, check_choice, check_integer
from glot_jax.graphs.convolutions import GCN, GIN
from glot_jax.graphs.layers import cayley_mask, edge_list
from glot_jax.poolers.base import (
    HiddenLayersConfig,
    LayerMeans,
    LayerPooler,
)
from glot_jax.poolers.own_parts import check_weights
from glot_jax.poolers.parts import (
    Dense,
    Vectors,
    check_convolution,
    check_graph,
    dropout,
    split_key,
)


@dataclass(frozen=True, kw_only=True)
class LayerGraphConfig(HiddenLayersConfig):
    graph: Callable[..., Any] | None = None
    convolution: str | Callable[..., Any] = "gin"
    gnn_layers: int = 1
    mlp_layers: int = 1
    readout: str = "mean"
    form: str = "jraph"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_graph(self.graph)
        check_convolution(self.convolution, ("gin", "gcn"))
        check_choice("readout", self.readout, ("mean", "sum"))
        check_choice("form", self.form, ("jraph", "dense"))
        check_integer("gnn_layers", self.gnn_layers, 1)
        check_integer("mlp_layers", self.mlp_layers, 1)


@dataclass(frozen=True, kw_only=True)
class CayleyConfig(LayerGraphConfig):
    """The settings of the pooler "cayley", which runs a GNN over the layers on a Cayley graph.

    Args:
        graph: In place of the pooler's own, a function from the number of layers to NumPy flags or weights
            [nodes, nodes], whose [i, j] is for the edge from node j to node i. Layer l is node l, and any further nodes
            are virtual.
        convolution: "gin" or "gcn"; or your own module's class, which is built and called as `GCN` is, on a mask
            [texts, nodes, nodes] with self loops.
        gnn_layers: The number of convolutions.
        mlp_layers: The number of linear maps in each GIN.
        readout: "mean" or "sum", over the layers' nodes.
        form: "jraph" for an edge list, or "dense" for a mask. Both take the same weights and give the same result.
        hidden_width: Of the hidden layers, and of the pooled vector.
        dropout: The fraction of hidden values that training drops.
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    name: ClassVar[str] = "cayley"

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> "Cayley":
        return Cayley(width, layers, self, rngs=rngs)


@dataclass(frozen=True, kw_only=True)
class FullyConnectedConfig(LayerGraphConfig):
    """The settings of the pooler "fc", which runs a GNN over the layers on the complete graph.

    Args:
        graph: In place of the pooler's own, a function from the number of layers to NumPy flags or weights
            [nodes, nodes], whose [i, j] is for the edge from node j to node i. Layer l is node l, and any further nodes
            are virtual.
        convolution: "gin" or "gcn"; or your own module's class, which is built and called as `GCN` is, on a mask
            [texts, nodes, nodes] with self loops.
        gnn_layers: The number of convolutions.
        mlp_layers: The number of linear maps in each GIN.
        readout: "mean" or "sum", over the layers' nodes.
        form: "jraph" for an edge list, or "dense" for a mask. Both take the same weights and give the same result.
        hidden_width: Of the hidden layers, and of the pooled vector.
        dropout: The fraction of hidden values that training drops.
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    name: ClassVar[str] = "fc"

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> "FullyConnected":
        return FullyConnected(width, layers, self, rngs=rngs)


class LayerGraph(LayerPooler):
    """Projects each layer, passes messages, and takes the mean or sum of the layers' nodes."""

    def __init__(
        self, width: int, layers: int, config: LayerGraphConfig, *, learn_epsilon: bool, rngs: nnx.Rngs
    ) -> None:
        super().__init__(width, layers, config)
        self.config = config
        self.output_width = hidden = config.hidden_width
        self.projection = Dense(width, hidden, config.dropout, rngs=rngs)
        self.convolutions = nnx.List(
            GIN(hidden, hidden, mlp_layers=config.mlp_layers, learn_epsilon=learn_epsilon, rngs=rngs)
            if config.convolution == "gin"
            else (config.convolution if callable(config.convolution) else GCN)(hidden, hidden, rngs=rngs)
            for _ in range(config.gnn_layers)
        )
        self.norms = nnx.List(
            nnx.LayerNorm(hidden, epsilon=1e-5, use_fast_variance=False, rngs=rngs) for _ in range(config.gnn_layers)
        )

    def mask(self, layers: int) -> Bool[np.ndarray, "nodes nodes"]:
        """The graph, without self loops. Layer l is node l."""
        raise NotImplementedError

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        config = self.config
        texts, layers, _ = jnp.shape(layer_means)
        first_key, *keys = split_key(key, 1 + config.gnn_layers)
        is_gin = config.convolution == "gin"
        mask = self.mask(layers) if config.graph is None else _checked_mask(config.graph(layers), layers)
        mask = _edges_that_reach(mask, layers, config.gnn_layers) if is_gin else _with_self_loops(mask)
        graph = mask if config.form == "dense" else edge_list(mask)
        # All texts share the graph. With the nodes' axis first, a message is one long row for all of them.
        real = self.projection.linear(self.standardiser(layer_means).swapaxes(0, 1))
        virtual = jnp.broadcast_to(self.projection.bias[...], (len(mask) - layers, texts, self.output_width))
        nodes = dropout(jax.nn.relu(jnp.concatenate([real, virtual])), config.dropout, first_key)
        for convolution, norm, own_key in zip(self.convolutions, self.norms, keys, strict=True):
            wanted = layers if norm is self.norms[-1] else len(mask)
            if isinstance(convolution, GIN):
                nodes = norm(jax.nn.relu(convolution.first_nodes(nodes, graph, wanted)))
            elif callable(config.convolution):
                by_text = convolution(nodes.swapaxes(0, 1), jnp.broadcast_to(mask, (texts, *mask.shape)))
                nodes = jax.nn.relu(norm(by_text.swapaxes(0, 1)[:wanted]))
            else:
                nodes = jax.nn.relu(norm(jax.vmap(partial(convolution, graph=graph), 1, 1)(nodes)[:wanted]))
            nodes = dropout(nodes, config.dropout, own_key)
        return nodes.mean(0) if config.readout == "mean" else nodes.sum(0)


Matrix = Shaped[np.ndarray, "nodes nodes"]


def _checked_mask(edges: Any, layers: int) -> Matrix:
    mask = np.asarray(edges) if not isinstance(edges, jax.core.Tracer) else np.zeros(0)
    if mask.dtype.kind not in "biuf" or mask.ndim != 2 or not layers <= len(mask) == mask.shape[1]:
        raise GlotError(f"graph must return a square NumPy array of booleans or weights, with at least {layers} rows")
    check_weights(mask)
    return mask if mask.dtype == bool else mask.astype(np.float32)


def _with_self_loops(mask: Matrix) -> Matrix:
    """A node that has none gets one of weight 1."""
    return mask + np.diag(mask.diagonal() == 0)


def _edges_that_reach(mask: Matrix, layers: int, hops: int) -> Shaped[np.ndarray, "kept kept"]:
    """Without self loops, and the edges and last nodes whose messages cannot reach a layer's in this many hops."""
    mask = mask * ~np.eye(len(mask), dtype=bool)
    is_needed = np.arange(len(mask)) < layers
    for _ in range(hops):
        edges = mask * is_needed[:, None]
        is_needed |= edges.any(0)
    kept = 1 + np.flatnonzero(is_needed).max()
    return edges[:kept, :kept]


class Cayley(LayerGraph):
    """Runs a GNN over the layers, on the smallest Cayley graph of SL(2, Z_n) that fits (arXiv 2603.22665).

        h_l = ReLU(x_l W + b),  h' = LayerNorm(ReLU(GIN(h))),  z = the mean of h' over the layers' nodes

    The graph's spare nodes start from zeros, and only pass messages.

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings; by default `CayleyConfig()`.
        rngs: For the first weights.

    Examples:
        >>> Cayley(16, layers=7, rngs=nnx.Rngs(0))(jnp.ones((2, 7, 16))).shape
        (2, 256)
    """

    def __init__(self, width: int, layers: int, config: CayleyConfig | None = None, *, rngs: nnx.Rngs) -> None:
        super().__init__(width, layers, config or CayleyConfig(), learn_epsilon=True, rngs=rngs)

    def mask(self, layers: int) -> Bool[np.ndarray, "nodes nodes"]:
        return cayley_mask(layers)


class FullyConnected(LayerGraph):
    """Runs the GNN of `Cayley`, with GIN's ε fixed at 0, over the complete graph of the layers (arXiv 2603.22665).

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings; by default `FullyConnectedConfig()`.
        rngs: For the first weights.
    """

    def __init__(self, width: int, layers: int, config: FullyConnectedConfig | None = None, *, rngs: nnx.Rngs) -> None:
        super().__init__(width, layers, config or FullyConnectedConfig(), learn_epsilon=False, rngs=rngs)

    def mask(self, layers: int) -> Bool[np.ndarray, "nodes nodes"]:
        return ~np.eye(layers, dtype=bool)


@dataclass(frozen=True, kw_only=True)
class DeepSetConfig(HiddenLayersConfig):
    """The settings of the pooler "set", which reads the layers as a set.

    Args:
        maps_before: The number of linear maps, each with a ReLU, that each layer passes.
        readout: "sum" or "mean", over the layers.
        maps_after: The number of such maps that the result passes.
        hidden_width: Of the hidden layers, and of the pooled vector.
        dropout: The fraction of hidden values that training drops.
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    maps_before: int = 1
    readout: str = "sum"
    maps_after: int = 1

    name: ClassVar[str] = "set"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("maps_before", self.maps_before, 0)
        check_choice("readout", self.readout, ("sum", "mean"))
        check_integer("maps_after", self.maps_after, 0)

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> "DeepSet":
        return DeepSet(width, layers, self, rngs=rngs)


class DeepSet(LayerPooler):
    """Reads the layers as a set (Zaheer et al., 2017). By default φ and ρ are each a linear map and a ReLU.

        z = ρ(Σ_l φ(x_l))

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings; by default `DeepSetConfig()`.
        rngs: For the first weights.
    """

    def __init__(self, width: int, layers: int, config: DeepSetConfig | None = None, *, rngs: nnx.Rngs) -> None:
        config = config or DeepSetConfig()
        super().__init__(width, layers, config)
        self.config = config
        widths = [width] + [config.hidden_width] * (config.maps_before + config.maps_after)
        self.output_width = widths[-1]
        for name, sizes in zip(self._map_names(), pairwise(widths), strict=True):
            setattr(self, name, Dense(*sizes, config.dropout, rngs=rngs))

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        names, before = self._map_names(), self.config.maps_before
        maps = list(zip(names, split_key(key, len(names)), strict=True))
        x = self.standardiser(layer_means)
        for name, own_key in maps[:before]:
            x = getattr(self, name)(x, own_key)
        x = x.sum(1) if self.config.readout == "sum" else x.mean(1)
        for name, own_key in maps[before:]:
            x = getattr(self, name)(x, own_key)
        return x

    def _map_names(self) -> list[str]:
        """Saved models call the first of each kind "phi" and "rho"."""
        counts = {"phi": self.config.maps_before, "rho": self.config.maps_after}
        return [f"{kind}_{number}" if number else kind for kind, count in counts.items() for number in range(count)]
