"""GLOT: pooling through a GNN over a token-similarity graph (Mantri et al., 2026, arXiv 2603.03389)."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.backbones.windows import Cut, Windows, cut_into_windows
from glot_jax.errors import GlotError, check_choice, check_integer, check_number
from glot_jax.graphs.convolutions import GAT, GCN, GIN
from glot_jax.graphs.edges import Graph, SelfLoops
from glot_jax.graphs.tokens import DENSE_LIMIT, count_neighbours, tau_for_density, token_graph, token_mask
from glot_jax.poolers.base import Calibrated, Sample, Vectors
from glot_jax.poolers.readout import Readout
from glot_jax.poolers.standardiser import Standardiser
from glot_jax.poolers.tokens import Segments, States, TokenPooler, TokenPoolerConfig, check_rows, join_blocks

_CONVOLUTIONS = {"gat": GAT, "gcn": GCN, "gin": GIN}
# What the paper's τ = 0.6 gives on BERT, near enough.
_DEFAULT_DENSITY = 0.1
_TAU_BEFORE_CALIBRATION = 0.6
_RUNS = Windows(DENSE_LIMIT)


@dataclass(frozen=True, kw_only=True)
class GlotConfig(TokenPoolerConfig):
    """The settings of the pooler "glot", which runs a GNN over a graph of similar tokens.

    Args:
        layer: The one to read, by default the last. 0 is the embedding output.
        tau: Join two tokens where their cosine is above this. The paper has 0.6.
        density: Or find the τ that joins this share of the training texts' token pairs; by default 0.1. With 0, no
            graph is built.
        convolution: "gat", "gcn" or "gin".
        gnn_layers: The number of convolutions.
        gnn_width: The width of each one's output.
        jumping_knowledge: How their outputs are joined: "cat", which includes the input; "max"; or "mean".
        max_neighbours: The cap on a token's neighbours, itself included, in texts of more than 512 tokens.
        standardise: Standardises the GNN's input by the training texts; the graph is always built on the states as
            they are. False is the paper's form.
    """

    tau: float | None = None
    density: float | None = None
    convolution: str = "gat"
    gnn_layers: int = 2
    gnn_width: int = 256
    jumping_knowledge: str = "cat"
    max_neighbours: int = 64
    standardise: bool = True

    name: ClassVar[str] = "glot"

    def __post_init__(self) -> None:
        if self.tau is not None and self.density is not None:
            raise GlotError("set either tau or density, not both")
        if self.tau is not None:
            check_number("tau", self.tau, -1, 1)
        if self.density is not None:
            check_number("density", self.density, 0, 1)
        check_choice("convolution", self.convolution, _CONVOLUTIONS)
        check_choice("jumping_knowledge", self.jumping_knowledge, ("cat", "max", "mean"))
        for setting in ("gnn_layers", "gnn_width", "max_neighbours"):
            check_integer(setting, getattr(self, setting), 1)

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> "Glot":
        return Glot(width, self, rngs=rngs)


class Glot(TokenPooler):
    """Joins similar tokens, passes messages along those edges, and reads out a weighted sum (arXiv 2603.03389).

        h⁰ = x,  hᵏ = ReLU(GAT(hᵏ⁻¹)) over the edges where cos(x_i, x_j) > τ,  u = [h⁰; …; hᴷ]
        z = Σ_i π_i u_i,  π = softmax(v·tanh(u_i W + b))

    Rows of up to 512 tokens use the dense form of the graph, and longer rows the jraph form. Where texts are read
    in windows, a longer text has a dense graph for each run of 512 tokens instead. τ is 0.6 until `calibrate` is
    called, unless the config fixes it.

    Args:
        width: The width of the backbone's states.
        config: Its settings; by default `GlotConfig()`.
        rngs: For the first weights.

    Examples:
        >>> pooler = Glot(16, GlotConfig(tau=0.6, gnn_width=8), rngs=nnx.Rngs(0))
        >>> two_texts_and_padding = jnp.array([[0, 0, 0, 1, 1, -1]])
        >>> pooler(jnp.ones((1, 6, 16)), two_texts_and_padding, slots=2).shape
        (2, 32)
    """

    def __init__(self, width: int, config: GlotConfig | None = None, *, rngs: nnx.Rngs) -> None:
        self.config = config = config or GlotConfig()
        widths = [width] + [config.gnn_width] * config.gnn_layers
        read_widths = widths if config.jumping_knowledge == "cat" else [config.gnn_width]
        self.output_width = sum(read_widths)
        self.joins_runs_only = False
        self.tau = Calibrated(jnp.asarray(_TAU_BEFORE_CALIBRATION if config.tau is None else config.tau, jnp.float32))
        self.standardiser = Standardiser(width)
        self.convolutions = nnx.List(_CONVOLUTIONS[config.convolution](*sizes, rngs=rngs) for sizes in pairwise(widths))
        self.readout = Readout(read_widths, max(128, self.output_width // 2), rngs=rngs)

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        check_rows(states, segments, self.standardiser.mean.shape[0])
        return self.pool_features(self.standardiser(states), states, segments, slots)

    def pool_features(
        self, features: Array, states: States, segments: Segments, slots: int, graph: Array | None = None
    ) -> Vectors:
        """Pools one array of the tokens over the graph of another, which `graph` may hold already."""
        return self.readout(self._refine(features, states, segments, graph), segments, slots)

    def keep_time_linear(self) -> None:
        self.joins_runs_only = True

    @property
    def has_frozen_graph(self) -> bool:
        # A subclass may pool in a way of its own, which `pool_on_graph` would bypass.
        return type(self) is Glot and _has_edges(self.config)

    def frozen_graph(self, states: States, segments: Segments) -> Bool[Array, "rows length length"]:
        return token_mask(states, self.tau[...], segments)

    def pool_on_graph(
        self, blocks: Sample, layer_means: object, slots: int, key: Array | None, graph: Array
    ) -> Vectors:
        by_block = [
            self.pool_features(self.standardiser(states), states, segments, slots, own_graph)
            for (states, segments), own_graph in zip_longest(blocks, [graph])
        ]
        return join_blocks(by_block, blocks, slots, self.output_width)

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        return self.weigh_features(self.standardiser(states), states, segments, slots)

    def weigh_features(
        self, features: Array, states: States, segments: Segments, slots: int
    ) -> Float[Array, "rows length"]:
        return self.readout.token_weights(self._refine(features, states, segments), segments, slots)

    def token_edges(self, states: Float[ArrayLike, "tokens width"]) -> Int[np.ndarray, "edges 2"]:
        tokens = jnp.shape(states)[0]
        if not _has_edges(self.config):
            return np.arange(tokens)[:, None].repeat(2, axis=1)
        if tokens <= DENSE_LIMIT:
            return np.argwhere(token_mask(states, self.tau[...]))
        if self.joins_runs_only:
            return self._edges_within_runs(states)
        graph = token_graph(states, self.tau[...], max_neighbours=self.config.max_neighbours)
        edges = np.stack([np.asarray(graph.receivers), np.asarray(graph.senders)], axis=1)
        return edges[edges[:, 0] < tokens]

    def calibrate(self, sample: Sample) -> None:
        if self.config.tau is None:
            density = _DEFAULT_DENSITY if self.config.density is None else self.config.density
            self.tau[...] = jnp.float32(tau_for_density(sample, density))
        if self.config.standardise:
            self.standardiser.calibrate_on_tokens(sample)

    def tally(self, states: States, segments: Segments) -> dict[str, Array]:
        if not _has_edges(self.config):
            return dict.fromkeys(("edges", "pairs", "capped_tokens"), jnp.zeros(()))
        if self.joins_runs_only and not _is_dense(segments):
            runs = _cut_into_runs(segments)
            states, segments = runs.split(states), runs.segments
        others, pairs = jax.vmap(count_neighbours, (0, None, 0))(states, self.tau[...], segments)
        kept = others if _is_dense(segments) else jnp.minimum(others, self.config.max_neighbours - 1)
        return {"edges": kept.sum(), "pairs": pairs.sum(dtype=jnp.float32), "capped_tokens": (kept < others).sum()}

    def report(self, totals: Mapping[str, float]) -> dict[str, float | int]:
        return {
            "tau": float(self.tau[...]),
            "density": totals["edges"] / max(totals["pairs"], 1),
            "capped_tokens": int(totals["capped_tokens"]),
        }

    def _refine(self, x: Array, states: States, segments: Segments, graph: Array | None = None) -> list[Array]:
        """The parts of u, each [rows, length, its width]."""
        if not _has_edges(self.config):
            hidden = self._pass_messages(x, SelfLoops(jnp.shape(segments)))
        elif _is_dense(segments):
            hidden = self._pass_messages(x, token_mask(states, self.tau[...], segments) if graph is None else graph)
        elif self.joins_runs_only:
            runs = _cut_into_runs(segments)
            mask = token_mask(runs.split(states), self.tau[...], runs.segments)
            hidden = [runs.join(nodes) for nodes in self._pass_messages(runs.split(x), mask)]
        else:
            hidden = jax.vmap(self._pass_messages_on_edge_list)(x, states, segments)
        match self.config.jumping_knowledge:
            case "max":
                return [jnp.stack(hidden).max(0)]
            case "mean":
                return [jnp.stack(hidden).mean(0)]
        return [x, *hidden]

    def _pass_messages(self, nodes: Array, graph: Graph) -> list[Array]:
        hidden = []
        for convolution in self.convolutions:
            nodes = jax.nn.relu(convolution(nodes, graph))
            hidden.append(nodes)
        return hidden

    def _edges_within_runs(self, states: Float[ArrayLike, "tokens width"]) -> Int[np.ndarray, "edges 2"]:
        runs = _cut_into_runs(np.zeros((1, jnp.shape(states)[0]), int))
        mask = token_mask(runs.split(jnp.asarray(states)[None]), self.tau[...], runs.segments)
        run, receiver, sender = np.nonzero(mask)
        edges = np.asarray(runs.sources)[run[:, None], np.stack([receiver, sender], axis=1)]
        return edges[edges[:, 0] >= 0]

    def _pass_messages_on_edge_list(self, x: Array, states: ArrayLike, segments: ArrayLike) -> list[Array]:
        graph = token_graph(states, self.tau[...], segments, max_neighbours=self.config.max_neighbours)
        return [nodes[:-1] for nodes in self._pass_messages(jnp.pad(x, ((0, 1), (0, 0))), graph)]


def _cut_into_runs(segments: Segments) -> Cut:
    """Long rows hold only texts that are longer than a run."""
    tokens = jnp.size(segments)
    return cut_into_windows(segments, _RUNS, _RUNS.most(tokens, texts=tokens // DENSE_LIMIT))


def _has_edges(config: GlotConfig) -> bool:
    return config.density != 0 and config.tau != 1


def _is_dense(segments: Segments) -> bool:
    return jnp.shape(segments)[1] <= DENSE_LIMIT
