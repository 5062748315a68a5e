"""GLOT and a linear classifier in PyTorch Geometric: the peer of `glot_step`."""

from typing import Any

import torch
from torch import nn
from torch_geometric.nn import DenseGATConv, GATConv
from torch_geometric.utils import scatter, softmax

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_HIDDEN = 256


class GeometricGlot(nn.Module):
    """As in ours, the frozen states are never joined to the rest, so no gradient is computed for them."""

    def __init__(self, width: int, *, dense: bool = False) -> None:
        super().__init__()
        inputs, joined = (width, _HIDDEN), width + 2 * _HIDDEN
        layers = [DenseGATConv(n, _HIDDEN) if dense else GATConv(n, _HIDDEN, add_self_loops=False) for n in inputs]
        self.convolutions = nn.ModuleList(layers)
        self.inner = nn.ModuleList(nn.Linear(n, joined // 2, bias=n == width) for n in (width, _HIDDEN, _HIDDEN))
        self.score, self.classify = nn.Linear(joined // 2, 1, bias=False), nn.Linear(joined, 2)
        self.optimiser = torch.optim.AdamW(self.to(DEVICE).parameters(), 2e-4, fused=True)

    def step_on_edges(self, nodes: Any, edges: Any, texts: Any, labels: Any) -> float:
        parts = [nodes, *(nodes := convolution(nodes, edges).relu() for convolution in self.convolutions)]
        weights = softmax(self._scores(parts), texts, num_nodes=len(labels))
        return self._step([scatter(weights * part, texts, 0, len(labels)) for part in parts], labels)

    def step_on_masks(self, nodes: Any, masks: Any, labels: Any) -> float:
        parts = [nodes, *(nodes := layer(nodes, masks, add_loop=False).relu() for layer in self.convolutions)]
        weights = self._scores(parts).softmax(1).mT
        return self._step([(weights @ part)[:, 0] for part in parts], labels)

    def _scores(self, parts: list[Any]) -> Any:
        return self.score(torch.tanh(sum(linear(part) for linear, part in zip(self.inner, parts, strict=True))))

    def _step(self, vectors: list[Any], labels: Any) -> float:
        self.optimiser.zero_grad()
        (loss := nn.functional.cross_entropy(self.classify(torch.cat(vectors, 1)), labels)).backward()
        self.optimiser.step()
        return loss.item()


def token_masks(states: Any, tau: float) -> Any:
    units = nn.functional.normalize(states, dim=-1)
    return units @ units.mT > tau
