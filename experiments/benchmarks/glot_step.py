"""GLOT's training step on 32 texts of one length, beside PyTorch Geometric's `GATConv` and its `DenseGATConv`.

The states are the embedding output of a random BERT, with a tenth of the token pairs joined. Ours builds its graphs
once, and in each step gathers the batch, standardises it and averages its weights. The peers' batch is on the device
already. They build their graphs in each step, as the authors do; `dense_kept` is given its masks as well.
The floor is the time that the dense layers would take at the rate of one large product.
"""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

import glot_jax as gj
from experiments.benchmarks.epochs import Epochs, classification_dataset
from experiments.benchmarks.geometric import DEVICE, GeometricGlot, token_masks
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import ratio
from glot_jax.checking.random_models import random_texts, save_random_model
from glot_jax.checking.speed import glot_step_operations
from glot_jax.checking.timing import matrix_products, take_turns
from glot_jax.graphs.tokens import tau_for_density

_TEXTS, _DENSITY, _ROUNDS = 32, 0.1, 3
# For each length, the steps in a round.
_STEPS = {12: 50, 128: 4, 512: 1}


def measure(inputs: Inputs) -> dict[str, Any]:
    backbone = gj.Backbone.from_pretrained(save_random_model(inputs.scratch / "states", "bert", num_hidden_layers=1))
    return {f"{length} tokens": _compare(backbone, length, steps) for length, steps in _STEPS.items()}


def _compare(backbone: gj.Backbone, length: int, steps: int) -> dict[str, Any]:
    texts = random_texts(np.full(_TEXTS * steps, length))
    labels = np.arange(len(texts)) % 2
    pooler = gj.poolers.GlotConfig(layer=0, density=_DENSITY)
    dataset = classification_dataset(backbone, pooler, texts, labels.tolist())
    ours = Epochs(dataset, pooler, gj.Training(batch_size=_TEXTS))
    states = np.stack(dataset.corpus.stored_states(0, dataset.corpus.entries[:_TEXTS]))

    def repeat(step: Callable[[], object]) -> list[object]:
        return [step() for _ in range(steps)]

    peers = {name: partial(repeat, step) for name, step in _peer_steps(states, labels[:_TEXTS]).items()}
    products, operations = matrix_products(8)
    times = take_turns({"ours": ours, **peers, "product": products}, _ROUNDS)
    needed = steps * glot_step_operations(backbone.width, _TEXTS, length)
    times["floor"] = [time * needed / operations for time in times.pop("product")]
    speed_ups = {f"{name}_over_ours": ratio(times[name], times["ours"]) for name in peers}
    milliseconds = {name: 1000 * median(found) / steps for name, found in times.items()}
    return {"milliseconds": milliseconds, **speed_ups, "share_of_product": ratio(times["floor"], times["ours"])}


def _peer_steps(states: np.ndarray, labels: np.ndarray) -> dict[str, Callable[[], float]]:
    _, length, width = states.shape
    tau = tau_for_density([(states, np.zeros(states.shape[:2], int))], _DENSITY)
    x, y = torch.tensor(states, device=DEVICE), torch.tensor(labels, device=DEVICE)
    texts = torch.arange(_TEXTS, device=DEVICE).repeat_interleave(length)
    sparse, dense = GeometricGlot(width), GeometricGlot(width, dense=True)

    def on_edges() -> float:
        text, receivers, senders = token_masks(x, tau).nonzero().T
        return sparse.step_on_edges(x.flatten(0, 1), torch.stack([senders, receivers]) + length * text, texts, y)

    return {
        "edge_list": on_edges,
        "dense": lambda: dense.step_on_masks(x, token_masks(x, tau), y),
        "dense_kept": partial(dense.step_on_masks, x, token_masks(x, tau), y),
    }
