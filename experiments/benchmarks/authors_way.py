"""CoLA from text to a trained and scored head, in three epochs, beside the way that GLOT's authors do it.

That way pads each text to 128 tokens, keeps the states, and builds a graph for each text in each step. Its time is
extrapolated from a sample, and leaves out loading and scoring. Ours is one whole run, loading and compiling included.
"""

from functools import partial
from statistics import median
from typing import Any

import torch
from torch_geometric.data import Batch, Data
from transformers import AutoModel, AutoTokenizer

import glot_jax as gj
from experiments.benchmarks.geometric import DEVICE, GeometricGlot, token_masks
from experiments.benchmarks.inputs import Inputs
from glot_jax.checking.timing import seconds, take_turns

_BATCH, _PADDED, _TAU, _EPOCHS, _SAMPLED_BATCHES = 32, 128, 0.6, 3, 5


def measure(inputs: Inputs) -> dict[str, Any]:
    model = inputs.find(inputs.encoder)
    (texts, labels), test = (gj.read_task("cola", split, data_dir=inputs.data_dir) for split in ("train", "validation"))
    assert labels is not None
    tokenizer, network = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model).to(DEVICE)
    sample = slice(0, None, len(texts) // _BATCH + 1)
    tokens = tokenizer(texts[sample], padding="max_length", max_length=_PADDED, return_tensors="pt").to(DEVICE)

    @torch.no_grad()
    def extract() -> Any:
        return network(**tokens).last_hidden_state.cpu()

    head, states = GeometricGlot(network.config.hidden_size), extract()
    step = partial(_step, head, states, tokens.attention_mask.bool(), torch.tensor(labels[sample], device=DEVICE))
    times = take_turns({"extract": extract, "step": step}, _SAMPLED_BATCHES)
    by_row = {name: median(found) / len(states) for name, found in times.items()}
    theirs = by_row["extract"] * (len(texts) + len(test[0])) + by_row["step"] * len(texts) * _EPOCHS

    config, training = gj.poolers.GlotConfig(tau=_TAU, standardise=False), gj.Training.glot_paper()
    classifier = gj.TextClassifier(model, config, training=training, long_texts="cut", progress=False)
    ours = seconds(lambda: classifier.fit(texts, labels, validation=test))
    return {
        "model": inputs.encoder,
        "seconds": ours,
        "mcc": classifier.history_[-1]["mcc"],
        "their_seconds_extrapolated": theirs,
        "speed_up": theirs / ours,
    }


def _step(head: GeometricGlot, states: Any, real: Any, labels: Any) -> float:
    texts = [padded[mask] for padded, mask in zip(states.to(DEVICE), real, strict=True)]
    batch = Batch.from_data_list([Data(x, token_masks(x, _TAU).nonzero().T) for x in texts])
    return head.step_on_edges(batch.x, batch.edge_index, batch.batch, labels)
