"""One short text at a time, from text to vector, after `warm_up`; and whether a new length then has to wait."""

from functools import partial
from statistics import median
from typing import Any

from sentence_transformers import SentenceTransformer

import glot_jax as gj
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.onnx import OnnxEncoder, has_export
from experiments.benchmarks.timing import compile_clock, ratio
from glot_jax.checking.timing import seconds, take_turns

_TEXTS, _ROUNDS, _MAX_LENGTH = 50, 15, 256


def measure(inputs: Inputs) -> dict[str, Any]:
    model = inputs.find(inputs.small_encoder)
    sentences = inputs.column("cola", "sentence")
    texts = sentences[:: len(sentences) // _TEXTS][:_TEXTS]
    backbone = gj.Backbone.from_pretrained(model)
    ours = gj.SentenceEncoder(backbone, "mean", max_length=_MAX_LENGTH, long_texts="cut", progress=False)
    warm_up_seconds = seconds(ours.warm_up)
    with compile_clock() as stalls:
        for words in range(1, _MAX_LENGTH - 1, 7):
            ours.encode(" ".join(["the"] * words))

    encoders: dict[str, Any] = {"ours": ours, "sentence_transformers": SentenceTransformer(model)}
    if has_export(inputs, model):
        encoders["onnx"] = OnnxEncoder(model, "float32", backbone.tokenizer, _MAX_LENGTH)
    times = take_turns({name: partial(_one_by_one, encoder, texts) for name, encoder in encoders.items()}, _ROUNDS)
    return {
        "model": inputs.small_encoder,
        "milliseconds": {name: 1000 * median(found) / len(texts) for name, found in times.items()},
        **{f"{name}_over_ours": ratio(times[name], times["ours"]) for name in times if name != "ours"},
        "warm_up_seconds": warm_up_seconds,
        "compile_seconds_after_warm_up": stalls.seconds,
    }


def _one_by_one(encoder: Any, texts: list[str]) -> None:
    for text in texts:
        encoder.encode([text])
