"""GLOT's training step on 32 texts of one length, beside PyTorch Geometric's `GATConv` and its `DenseGATConv`.

The states are random, of BERT's width, with a tenth of the token pairs joined. Every side builds its graphs in each
step. Ours also packs the batch, standardises it and averages its weights; the peers' batch is on the device already.
The floor is the time that the products which every side needs would take at the rate of one large product.
"""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from flax import nnx

import glot_jax as gj
from experiments.benchmarks.geometric import DEVICE, GeometricGlot, token_masks
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import matrix_products, ratio, take_turns
from glot_jax.features.batches import Batcher, Features
from glot_jax.graphs.tokens import DENSE_LIMIT, tau_for_density
from glot_jax.training.heads import Head
from glot_jax.training.objectives import Classification
from glot_jax.training.step import Stepper

_TEXTS, _WIDTH, _DENSITY, _ROUNDS = 32, 768, 0.1, 5
# For each length, the steps in a round.
_STEPS = {12: 50, 128: 4, 512: 1}


def measure(inputs: Inputs) -> dict[str, Any]:
    return {f"{length} tokens": _compare(length, steps) for length, steps in _STEPS.items()}


def _compare(length: int, steps: int) -> dict[str, Any]:
    states = np.random.default_rng(0).standard_normal((_TEXTS, length, _WIDTH), np.float32)
    labels, tau = np.arange(_TEXTS) % 2, tau_for_density([(states, np.zeros(states.shape[:2], int))], _DENSITY)

    def repeat(step: Callable[[], object]) -> list[object]:
        return [step() for _ in range(steps)]

    works = {"ours": _our_step(states, labels, tau), **_peer_steps(states, labels, tau)}
    products, operations = matrix_products(8)
    times = take_turns({name: partial(repeat, step) for name, step in works.items()} | {"product": products}, _ROUNDS)
    times["floor"] = [time / operations * steps * _operations(length) for time in times.pop("product")]
    speed_ups = {f"{name}_over_ours": ratio(times[name], times["ours"]) for name in ("edge_list", "dense")}
    milliseconds = {name: 1000 * median(found) / steps for name, found in times.items()}
    return {"milliseconds": milliseconds, **speed_ups, "share_of_product": ratio(times["floor"], times["ours"])}


def _operations(length: int) -> int:
    """Of the cosines and the dense layers. One that reads the frozen states needs no gradient for its input."""
    hidden = gj.poolers.GlotConfig().gnn_width
    inner = (_WIDTH + 2 * hidden) // 2
    on_states, on_hidden = _WIDTH * (hidden + inner), hidden * (hidden + 2 * inner)
    return 2 * _TEXTS * length * (length * _WIDTH + 2 * on_states + 3 * on_hidden)


def _our_step(states: np.ndarray, labels: np.ndarray, tau: float) -> Callable[[], object]:
    objective, rngs = Classification(2, None), nnx.Rngs(0)
    pooler = gj.poolers.Glot(_WIDTH, gj.poolers.GlotConfig(tau=tau), rngs=rngs)
    stepper = Stepper(Head(pooler, objective.top(pooler.output_width, rngs)), objective, 2e-4, gj.Training(), seed=0)
    batcher, state = Batcher(np.full(_TEXTS, states.shape[1]), _TEXTS, DENSE_LIMIT), stepper.start()
    texts, weights = [Features(text) for text in states], np.full(_TEXTS, 1 / _TEXTS, np.float32)

    def step() -> object:
        nonlocal state
        state, loss = stepper(state, batcher(texts), _TEXTS, labels, weights)
        return loss

    return step


def _peer_steps(states: np.ndarray, labels: np.ndarray, tau: float) -> dict[str, Callable[[], float]]:
    x, y, length = torch.tensor(states, device=DEVICE), torch.tensor(labels, device=DEVICE), states.shape[1]
    texts = torch.arange(_TEXTS, device=DEVICE).repeat_interleave(length)
    sparse, dense = GeometricGlot(_WIDTH), GeometricGlot(_WIDTH, dense=True)

    def on_edges() -> float:
        text, receivers, senders = token_masks(x, tau).nonzero().T
        return sparse.step_on_edges(x.flatten(0, 1), torch.stack([senders, receivers]) + length * text, texts, y)

    return {"edge_list": on_edges, "dense": lambda: dense.step_on_masks(x, token_masks(x, tau), y)}
