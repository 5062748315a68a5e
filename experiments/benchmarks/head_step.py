"""GLOT's training step on CoLA, as a share of the rate of one large float32 matrix product.

Whole epochs are timed, so reading the store, packing and the optimiser are on the clock. Only the dense layers'
operations on real tokens are counted: none for padding, the graph, attention or the optimiser.
"""

from statistics import median
from typing import Any

import jax
import jax.numpy as jnp

import glot_jax as gj
from experiments.benchmarks.timing import Inputs, ratio, take_turns
from experiments.records import read_columns

_SIDE, _PRODUCTS, _ROUNDS = 2048, 16, 7


def operations_per_token(width: int, config: gj.poolers.GlotConfig) -> int:
    """A weight costs 2 forward and 2 for its gradient; 2 more pass the gradient back, except to the frozen states."""
    hidden = config.gnn_layers * config.gnn_width
    inner = max(128, (width + hidden) // 2)
    on_frozen_states = width * (config.gnn_width + inner)
    on_hidden_states = (config.gnn_layers - 1) * config.gnn_width**2 + hidden * inner
    return 4 * on_frozen_states + 6 * on_hidden_states


def measure(inputs: Inputs) -> dict[str, Any]:
    model, data_dir = inputs.encoder, inputs.data_dir
    config = gj.poolers.GlotConfig()
    texts, labels = read_columns(data_dir / "cola/train.jsonl", "sentence", "label")
    run, _ = gj.TextClassifier(model, config)._prepare(texts, labels)
    run.corpus.store()
    stepper = run.stepper()
    state = stepper.start()
    matrix, multiply = jax.random.normal(jax.random.key(0), (_SIDE, _SIDE)), jax.jit(jnp.matmul)

    def epoch() -> None:
        nonlocal state
        state, _ = run.epoch(stepper, state, 1)

    def products() -> None:
        for _ in range(_PRODUCTS):
            multiply(matrix, matrix).block_until_ready()

    times = take_turns({"head": epoch, "product": products}, _ROUNDS)
    operations = {
        "head": int(run.corpus.lengths[run.train.texts].sum())
        * operations_per_token(run.corpus.reader.backbone.width, config),
        "product": _PRODUCTS * 2 * _SIDE**3,
    }
    rates = {name: [operations[name] / time / 1e9 for time in times[name]] for name in times}
    return {
        "model": model,
        "step_milliseconds": 1000 * median(times["head"]) / run._steps_per_epoch,
        "gflops": {name: median(found) for name, found in rates.items()},
        "share_of_product": ratio(rates["head"], rates["product"]),
    }
