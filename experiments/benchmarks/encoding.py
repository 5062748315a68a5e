"""Encoding 2,000 texts of mixed length beside sentence-transformers, ONNX Runtime and one large matrix product.

Our rate counts the dense layers and attention on real tokens only; tokenizing, packing and pooling are on the clock.
"""

from functools import partial
from statistics import median
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer
from sklearn.preprocessing import normalize

import glot_jax as gj
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.onnx import OnnxEncoder, has_export
from experiments.benchmarks.timing import ratio
from glot_jax.checking.speed import encoder_operations
from glot_jax.checking.timing import matrix_products, take_turns

# Sentences, paragraphs and reviews.
_MIX = {("cola", "sentence"): 1500, ("rte", "sentence1"): 420, ("imdb", "text"): 80}
_MAX_LENGTH, _PRODUCTS = 256, 32


def measure(inputs: Inputs) -> dict[str, Any]:
    # We would compute a repeated text only once.
    texts = [text for source, count in _MIX.items() for text in list(dict.fromkeys(inputs.column(*source)))[:count]]
    texts = [texts[row] for row in np.random.default_rng(0).permutation(len(texts))]
    rounds = {inputs.small_encoder: 3, inputs.encoder: 1}
    return {model: _compare(inputs, model, texts, count) for model, count in rounds.items()}


def _compare(inputs: Inputs, name: str, texts: list[str], rounds: int) -> dict[str, Any]:
    model = inputs.find(name)
    backbone = gj.Backbone.from_pretrained(model)
    our_encoder = partial(gj.SentenceEncoder, pooler="mean", max_length=_MAX_LENGTH, long_texts="cut", progress=False)
    peer = SentenceTransformer(model)
    peer.max_seq_length = _MAX_LENGTH
    encoders: dict[str, Any] = {"ours": our_encoder(backbone), "sentence_transformers": peer}
    if has_export(inputs, name):
        narrow = gj.Backbone.from_pretrained(model, dtype="bfloat16")
        encoders["ours_bfloat16"] = our_encoder(narrow)
        for dtype in ("float32", "int8"):
            encoders[f"onnx_{dtype}"] = OnnxEncoder(model, dtype, backbone.tokenizer, _MAX_LENGTH)
    products, product_operations = matrix_products(_PRODUCTS)
    works = {side: partial(encoder.encode, texts) for side, encoder in encoders.items()}
    times = take_turns({**works, "product": products}, rounds)
    lengths = np.array([len(ids) for ids in peer.tokenizer(texts, truncation=True, max_length=_MAX_LENGTH).input_ids])
    operations = {"ours": encoder_operations(backbone.config, lengths), "product": product_operations}
    rates = {side: [count / time / 1e9 for time in times[side]] for side, count in operations.items()}
    units = {side: normalize(encoder.encode(texts[:32])) for side, encoder in encoders.items()}
    others = [side for side in encoders if side != "ours"]
    return {
        "tokens": int(lengths.sum()),
        "seconds": {side: median(times[side]) for side in encoders},
        **{f"{side}_over_ours": ratio(times[side], times["ours"]) for side in others},
        "gflops": {side: median(found) for side, found in rates.items()},
        "share_of_product": ratio(rates["ours"], rates["product"]),
        "largest_difference": {side: float(np.abs(units[side] - units["ours"]).max()) for side in others},
    }
