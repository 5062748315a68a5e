"""GLOT's prediction for one long text, on a small random decoder: peak memory, and the graph's share of the time."""

import warnings
from functools import partial
from typing import Any

import jax
import numpy as np

import glot_jax as gj
from experiments.benchmarks import timing
from experiments.benchmarks.inputs import LONG_READER, Inputs
from glot_jax.checking.timing import take_turns

_LENGTHS = (1024, 4096, 16384, 32768)


def measure(inputs: Inputs) -> dict[str, Any]:
    model, book = inputs.random(LONG_READER), inputs.column("books", "text", "test")[0]
    return timing.in_own_process(_predict, model, book)


def _predict(model: str, book: str) -> dict[str, Any]:
    warnings.simplefilter("ignore", gj.GlotWarning)
    backbone, words, figures = gj.Backbone.from_pretrained(model), book.split(), dict[str, Any]()
    openings = [" ".join(words[first : first + 100]) for first in range(0, 800, 100)]
    for length in _LENGTHS:
        training = gj.Training(max_epochs=1)
        classifier = gj.TextClassifier(backbone, max_length=length, long_texts="cut", training=training, progress=False)
        classifier.fit(openings, [0, 1] * 4)
        text = " ".join(words[:length])
        states = backbone.hidden_states([text], max_length=length)[0][-1]
        build = jax.jit(partial(gj.graphs.token_graph, max_neighbours=gj.poolers.GlotConfig().max_neighbours))
        graph = partial(build, np.array(states), classifier.report_["pooler"]["tau"])
        times = take_turns({"whole": partial(classifier.predict, [text]), "graph": graph}, 1)
        figures[f"{len(states)} tokens"] = {
            "seconds": times["whole"][0],
            "graph_share": times["graph"][0] / times["whole"][0],
            "peak_gigabytes": timing.jax_peak_gigabytes(),
        }
    return figures
