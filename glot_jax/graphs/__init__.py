"""Token graphs, layer graphs and message passing: pure array code that works under `jit`, `vmap` and `grad`."""

from glot_jax.graphs.convolutions import GAT, GCN, GIN
from glot_jax.graphs.layers import cayley_graph
from glot_jax.graphs.tokens import token_graph, token_mask

__all__ = ["GAT", "GCN", "GIN", "cayley_graph", "token_graph", "token_mask"]
