"""A `cayley` epoch on Banking77's stored states, in both graph forms, beside the same model in PyTorch Geometric.

Ours gathers each batch, standardises it and averages its weights on the clock. The peer has its inputs standardised,
its batch's edges built once, and a fused optimiser.
"""

from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch
from torch_geometric.nn import GINConv

import glot_jax as gj
from experiments.benchmarks.epochs import Epochs, classification_dataset
from experiments.benchmarks.geometric import DEVICE
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import ratio
from glot_jax.checking.timing import take_turns
from glot_jax.graphs.layers import cayley_mask
from glot_jax.states.dataset import Dataset
from glot_jax.states.store import MEANS

_BATCH, _HIDDEN, _DROPOUT, _ROUNDS = 64, 256, 0.1, 5


def measure(inputs: Inputs) -> dict[str, Any]:
    backbone = gj.Backbone.from_pretrained(inputs.find(inputs.layered))
    train = inputs.column("banking77", "text"), inputs.column("banking77", "label")
    works: dict[str, Callable[[], object]] = {}
    for form in ("jraph", "dense"):
        config, training = gj.poolers.CayleyConfig(form=form), gj.Training(batch_size=_BATCH)
        dataset = classification_dataset(backbone, config, *train, training.held_out)
        works[form] = Epochs(dataset, config, training)
    times = take_turns(works | {"geometric": _geometric_epoch(dataset, len(set(train[1])))}, _ROUNDS)
    speed_ups = {f"geometric_over_{form}": ratio(times["geometric"], times[form]) for form in works}
    return {"model": inputs.layered, "seconds": {name: median(found) for name, found in times.items()}, **speed_ups}


def _geometric_epoch(dataset: Dataset, classes: int) -> Callable[[], float]:
    device, nn = DEVICE, torch.nn
    means = torch.tensor(np.array(dataset.corpus.stored_states(MEANS, dataset.train.texts.ravel())), device=device)
    means, labels = (means - means.mean(0)) / means.std(0), torch.tensor(dataset.train.targets, device=device).long()
    _, layers, width = means.shape
    nodes = len(mask := cayley_mask(layers))
    edges = torch.tensor(np.hstack([np.add(np.nonzero(mask), text * nodes) for text in range(_BATCH)]), device=device)
    convolution = GINConv(nn.Sequential(nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU()), train_eps=True)
    modules = [nn.Linear(width, _HIDDEN), convolution, nn.LayerNorm(_HIDDEN), nn.Linear(_HIDDEN, classes)]
    project, _, norm, classify = modules
    optimiser = torch.optim.AdamW(nn.ModuleList(modules).to(device).parameters(), fused=True)

    def epoch() -> float:
        for rows in torch.randperm(len(means), device=device).split(_BATCH):
            x = torch.cat([project(means[rows]), project.bias.expand(len(rows), nodes - layers, -1)], 1)
            x = convolution(nn.functional.dropout(x.relu(), _DROPOUT).flatten(0, 1), edges[:, : len(rows) * mask.sum()])
            vectors = nn.functional.dropout(norm(x.view(len(rows), nodes, -1)[:, :layers]), _DROPOUT).mean(1)
            optimiser.zero_grad()
            (loss := nn.functional.cross_entropy(classify(vectors), labels[rows])).backward()
            optimiser.step()
        return loss.item()

    return epoch
