"""GLOT: pooling through a GNN over a token-similarity graph (Mantri et al., 2026, arXiv 2603.03389)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from glot_jax.backbones.cutting import Cut, cut_into_windows
from glot_jax.errors import GlotError, check_choice, check_integer, check_number
from glot_jax.graphs.convolutions import GAT, GCN, GIN
from glot_jax.graphs.edges import Graph, SelfLoops
from glot_jax.graphs.tokens import (
    DENSE_LIMIT,
    capped_mask,
    count_neighbours,
    tau_for_density,
    token_graph,
    token_mask,
    token_pairs,
)
from glot_jax.graphs.weights import constant
from glot_jax.poolers.base import (
    AveragingConfig,
    Batch,
    TokenPooler,
    TokenPoolerConfig,
)
from glot_jax.poolers.own_parts import Matrices, check_graph_keeps_texts_apart, own_graph
from glot_jax.poolers.parts import (
    Calibrated,
    Readout,
    Segments,
    Standardiser,
    States,
    TokenSample,
    Vectors,
    check_convolution,
    check_graph,
    check_rows,
)
from glot_jax.text.windows import Windows

_CONVOLUTIONS = {"gat": GAT, "gcn": GCN, "gin": GIN}
# What the paper's τ = 0.6 gives on BERT, near enough.
_DEFAULT_DENSITY = 0.1
_TAU_BEFORE_CALIBRATION = 0.6
_RUNS = Windows(DENSE_LIMIT)


@dataclass(frozen=True, kw_only=True)
class GlotConfig(TokenPoolerConfig, AveragingConfig):
    """The settings of the pooler "glot", which runs a GNN over a graph of similar tokens.

    Args:
        layer: The one to read, by default the last. 0 is the embedding output.
        tau: Join two tokens where their cosine is above this. The paper has 0.6.
        density: Or find the τ that joins this share of the training texts' token pairs; by default 0.1. With 0, no
            graph is built.
        graph: Or your own function, from states [rows, length, width] and segments [rows, length] to flags or
            weights [rows, length, length], whose [i, j] is for the edge from token j to token i. Edges between two
            texts are dropped, and a token with no self loop gets one.
        convolution: "gat", "gcn" or "gin"; or your own module's class, which is built and called as `GAT` is, on such
            an array.
        gnn_layers: The number of convolutions.
        gnn_width: The width of each one's output.
        jumping_knowledge: How their outputs are joined: "cat", which includes the input; "max"; or "mean".
        max_neighbours: The cap on a token's neighbours, itself included, in texts of more than 512 tokens.
        standardise: Standardises the GNN's input by the training texts; the graph is always built on the states as
            they are. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. It still passes messages.
    """

    tau: float | None = None
    density: float | None = None
    graph: Callable[..., Any] | None = None
    convolution: str | Callable[..., Any] = "gat"
    gnn_layers: int = 2
    gnn_width: int = 256
    jumping_knowledge: str = "cat"
    max_neighbours: int = 64
    standardise: bool = True

    name: ClassVar[str] = "glot"

    def __post_init__(self) -> None:
        if sum(setting is not None for setting in (self.tau, self.density, self.graph)) > 1:
            raise GlotError("set only one of tau, density and graph")
        check_graph(self.graph)
        if self.tau is not None:
            check_number("tau", self.tau, -1, 1)
        if self.density is not None:
            check_number("density", self.density, 0, 1)
        check_convolution(self.convolution, _CONVOLUTIONS)
        check_choice("jumping_knowledge", self.jumping_knowledge, ("cat", "max", "mean"))
        for setting in ("gnn_layers", "gnn_width", "max_neighbours"):
            check_integer(setting, getattr(self, setting), 1)

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> "Glot":
        return Glot(width, self, rngs=rngs)


class TokenGraph(NamedTuple):
    """The graph of some packed rows, in the form that their length calls for.

    Rows of up to 512 tokens have a dense mask. Longer ones have such a mask for each run of 512 tokens, which keeps the
    time linear; or else one edge list, with capped neighbourhoods.
    """

    states: States
    segments: Segments
    # A bound on the texts in these rows.
    texts: int
    tau: Array
    config: GlotConfig
    in_runs: bool

    def mask(self) -> Matrices:
        if self.config.graph is None:
            return token_mask(self.states, self.tau, self.segments)
        return own_graph(self.config.graph, self.states, self.segments)

    def pass_messages(self, gnn: Callable[[Array, Graph], list[Array]], nodes: Array) -> list[Array]:
        if self._is_dense:
            return gnn(nodes, self.mask())
        if self.in_runs:
            runs, graph = self._by_runs()
            return [runs.join(hidden) for hidden in gnn(runs.split(nodes), graph.mask())]
        if jax.export.is_symbolic_dim(nodes.shape[1]):  # An edge list needs a known size.
            return gnn(nodes, capped_mask(self.states, self.mask(), self.config.max_neighbours))

        def one_row(nodes: Array, states: Array, segments: Array) -> list[Array]:
            graph = token_graph(states, self.tau, segments, max_neighbours=self.config.max_neighbours)
            return [hidden[:-1] for hidden in gnn(jnp.pad(nodes, ((0, 1), (0, 0))), graph)]

        return jax.vmap(one_row)(nodes, jnp.asarray(self.states), jnp.asarray(self.segments))

    def edges(self) -> Int[np.ndarray, "edges 2"]:
        """Of one text that fills the only row: each receiver and sender."""
        if self._is_dense or not has_edges(self.config):
            return np.argwhere(self.mask()[0]) if has_edges(self.config) else np.zeros((0, 2), int)
        if self.in_runs:
            runs, graph = self._by_runs()
            run, receiver, sender = np.nonzero(graph.mask())
            edges = np.asarray(runs.sources)[run[:, None], np.stack([receiver, sender], axis=1)]
            return edges[edges[:, 0] >= 0]
        listed = token_graph(jnp.asarray(self.states)[0], self.tau, max_neighbours=self.config.max_neighbours)
        edges = np.stack([np.asarray(listed.receivers), np.asarray(listed.senders)], axis=1)
        return edges[edges[:, 0] < jnp.size(self.segments)]

    def counts(self) -> Float[Array, "3"]:
        """The edges, the pairs that could be edges, and the tokens that the cap took neighbours from."""
        if self._is_dense:
            pairs = token_pairs(self.segments)
            return jnp.array([(self.mask().astype(bool) & pairs).sum(), pairs.sum(), 0], jnp.float32)
        if self.in_runs:
            return self._by_runs()[1].counts()
        others, pairs = jax.vmap(count_neighbours, (0, None, 0))(self.states, self.tau, self.segments)
        kept = jnp.minimum(others, self.config.max_neighbours - 1)
        return jnp.array([kept.sum(), pairs.sum(dtype=jnp.float32), (kept < others).sum()], jnp.float32)

    @property
    def _is_dense(self) -> bool:
        return jnp.shape(self.segments)[1] <= DENSE_LIMIT

    def _by_runs(self) -> tuple[Cut, "TokenGraph"]:
        # Long rows hold only texts that are longer than a run.
        tokens = jnp.size(self.segments)
        runs = cut_into_windows(self.segments, _RUNS, _RUNS.most(tokens, min(self.texts, tokens // DENSE_LIMIT)))
        return runs, self._replace(states=runs.split(self.states), segments=runs.segments)


class GraphPooler(TokenPooler):
    """A token pooler that passes messages along a graph. Its call also takes that graph's `mask`, ready made."""

    config: GlotConfig

    def token_graph(self, states: States, segments: Segments, slots: int) -> TokenGraph:
        raise NotImplementedError

    def report_figures(self, sample: Callable[[], Batch]) -> dict[str, float | int]:
        edges = pairs = capped = 0.0
        if has_edges(self.config):
            batch = sample()
            counts = [_counts(self, block.states, block.segments, batch.slots) for block in batch.blocks]
            edges, pairs, capped = np.sum(counts, axis=0)
        return {"density": float(edges / max(pairs, 1)), "capped_tokens": int(capped)}


@partial(jax.jit, static_argnames="slots")
def _counts(pooler: GraphPooler, states: Array, segments: Array, slots: int) -> Array:
    return pooler.token_graph(states, segments, slots).counts()


class Glot(GraphPooler):
    """Joins similar tokens, passes messages along those edges, and reads out a weighted sum (arXiv 2603.03389).

        h⁰ = x,  hᵏ = ReLU(GAT(hᵏ⁻¹)) over the edges where cos(x_i, x_j) > τ,  u = [h⁰; …; hᴷ]
        z = Σ_i π_i u_i,  π = softmax(v·tanh(u_i W + b))

    Rows of up to 512 tokens use the dense form of the graph, and longer rows the jraph form. Where texts are read
    in windows, or the graph or the convolution is your own, a longer text has a dense graph for each run of 512
    tokens instead. τ is 0.6 until `calibrate` is called, unless the config fixes it.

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
        self.in_runs = config.graph is not None or callable(config.convolution)
        self.tau = Calibrated(constant(_TAU_BEFORE_CALIBRATION if config.tau is None else config.tau))
        self.standardiser = Standardiser(width)
        convolution = config.convolution if callable(config.convolution) else _CONVOLUTIONS[config.convolution]
        self.convolutions = nnx.List(convolution(*sizes, rngs=rngs) for sizes in pairwise(widths))
        inner_width = max(128, self.output_width // 2)
        self.readout = Readout(read_widths, inner_width, skip_first_token=config.skips_first_token, rngs=rngs)

    def __call__(
        self, states: States, segments: Segments, slots: int, *, key: Array | None = None, mask: Array | None = None
    ) -> Vectors:
        check_rows(states, segments, self.standardiser.mean.shape[0])
        graph = self.token_graph(states, segments, slots)
        return self.readout(self.refine(self.standardiser(states), graph, mask), segments, slots)

    def token_graph(self, states: States, segments: Segments, slots: int) -> TokenGraph:
        return TokenGraph(
            states=states, segments=segments, texts=slots, tau=self.tau[...], config=self.config, in_runs=self.in_runs
        )

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        parts = self.refine(self.standardiser(states), self.token_graph(states, segments, slots))
        return self.readout.token_weights(parts, segments, slots)

    def calibrate(self, sample: TokenSample) -> None:
        if self.config.graph is not None:
            check_graph_keeps_texts_apart(self.config.graph, sample)
        elif self.config.tau is None:
            density = _DEFAULT_DENSITY if self.config.density is None else self.config.density
            self.tau.set_value(constant(tau_for_density(sample, density)))
        if self.config.standardise:
            self.standardiser.calibrate_on_tokens(sample)

    def report_figures(self, sample: Callable[[], Batch]) -> dict[str, float | int]:
        figures = super().report_figures(sample)
        if self.config.graph is not None:
            return figures
        return {"tau": float(self.tau.get_value())} | figures

    def expect_windows(self) -> None:
        self.in_runs = True

    def part_with_fixed_graph(self) -> GraphPooler | None:
        # A subclass may pool in a way of its own, and the user's own graph need not be symmetric.
        is_ours = type(self) is Glot and self.config.graph is None
        return self if is_ours and has_edges(self.config) else None

    def refine(self, x: Array, graph: TokenGraph, mask: Array | None = None) -> list[Array]:
        """The parts of u, each [rows, length, its width]."""
        if mask is not None:
            hidden = self._gnn(x, mask)
        elif has_edges(self.config) or callable(self.config.convolution):
            hidden = graph.pass_messages(self._gnn, x)
        else:
            hidden = self._gnn(x, SelfLoops(x.shape[:2]))
        match self.config.jumping_knowledge:
            case "max":
                return [jnp.stack(hidden).max(0)]
            case "mean":
                return [jnp.stack(hidden).mean(0)]
        return [x, *hidden]

    def _gnn(self, nodes: Array, graph: Graph) -> list[Array]:
        hidden = []
        for convolution in self.convolutions:
            nodes = jax.nn.relu(convolution(nodes, graph))
            hidden.append(nodes)
        return hidden


def has_edges(config: GlotConfig) -> bool:
    return config.density != 0 and config.tau != 1
