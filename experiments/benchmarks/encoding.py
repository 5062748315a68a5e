"""Encoding texts of several lengths, in bulk and one at a time, beside sentence-transformers and ONNX Runtime.

Every side gives the mean vector, with tokenizing and pooling on the clock. Our rate of operations counts the dense
layers and attention on real tokens only.

Queries are from Banking77, paragraphs from RTE, and reviews from IMDB, cut at 256 tokens. The mixture has 300 queries,
64 paragraphs and 20 reviews. The peers sort texts by length and pad each batch of 32. The ONNX model is
Xenova/all-MiniLM-L6-v2.
"""

from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sklearn.preprocessing import normalize

import glot_jax as gj
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.onnx import OnnxEncoder, has_export
from experiments.benchmarks.timing import compile_clock, one_by_one, ratio
from glot_jax import runtime
from glot_jax.checking.speed import encoder_operations
from glot_jax.checking.timing import matrix_products, seconds, take_turns

_SOURCES = {"queries": ("banking77", "text"), "paragraphs": ("rte", "sentence1"), "reviews": ("imdb", "text")}
# How many texts of each kind a job has. Each job has about as many tokens as the others.
_IN_BULK = {
    "queries": {"queries": 768},
    "paragraphs": {"paragraphs": 192},
    "reviews": {"reviews": 64},
    "mixed": {"queries": 300, "paragraphs": 64, "reviews": 20},
}
_ON_THE_LARGER_ENCODER = {"queries": 384}
_ONE_BY_ONE = {"queries": 50, "paragraphs": 20, "reviews": 8}
_MAX_LENGTH, _PEER_BATCH = 256, 32
_BULK_ROUNDS, _ONE_TEXT_ROUNDS = 3, 7
_PRODUCTS, _SIDE = 4, 2048


def measure_bulk(inputs: Inputs) -> dict[str, Any]:
    small, larger = _encoders(inputs, inputs.small_encoder), _encoders(inputs, inputs.encoder)
    return {
        inputs.small_encoder: {name: _in_bulk(small, _texts(inputs, counts)) for name, counts in _IN_BULK.items()},
        inputs.encoder: {"queries": _in_bulk(larger, _texts(inputs, _ON_THE_LARGER_ENCODER))},
        "gflops_of_a_large_product": _product_rates(),
    }


def measure_one_text(inputs: Inputs) -> dict[str, Any]:
    encoders = _encoders(inputs, inputs.small_encoder)
    figures: dict[str, Any] = {"model": inputs.small_encoder, "warm_up_seconds": seconds(encoders["ours"].warm_up)}
    encoders["ours"].export(inputs.scratch / "encoder")
    encoders["exported"] = runtime.load(inputs.scratch / "encoder")
    with compile_clock() as stalls:
        for kind, count in _ONE_BY_ONE.items():
            texts = _texts(inputs, {kind: count})
            works = {side: partial(one_by_one, encoder.encode, texts) for side, encoder in encoders.items()}
            times = take_turns(works, _ONE_TEXT_ROUNDS)
            figures[kind] = {
                "mean_tokens": float(_lengths(encoders, texts).mean()),
                "milliseconds": {side: 1000 * median(found) / len(texts) for side, found in times.items()},
                **_over("ours", times),
                **_over("exported", times),
            }
    return figures | {"compile_seconds_after_warm_up": stalls.seconds}


def _encoders(inputs: Inputs, name: str) -> dict[str, Any]:
    backbone, peer = gj.Backbone.from_pretrained(inputs.find(name)), SentenceTransformer(inputs.find(name))
    peer.max_seq_length = _MAX_LENGTH
    ours = gj.SentenceEncoder(backbone, "mean", max_length=_MAX_LENGTH, long_texts="cut", progress=False)
    bare = {"onnx": OnnxEncoder(name, backbone.tokenizer, _MAX_LENGTH)} if has_export(inputs, name) else {}
    return {"ours": ours, "sentence_transformers": peer, **bare}


def _texts(inputs: Inputs, counts: dict[str, int]) -> list[str]:
    """All differ, since we would compute a repeated text only once."""
    random = np.random.default_rng(0)
    texts = []
    for kind, count in counts.items():
        distinct = list(dict.fromkeys(inputs.column(*_SOURCES[kind])))
        texts += [distinct[row] for row in random.permutation(len(distinct))[:count]]
    return [texts[row] for row in random.permutation(len(texts))]


def _in_bulk(encoders: dict[str, Any], texts: list[str]) -> dict[str, Any]:
    vectors = {}

    def encode(side: str) -> None:
        vectors[side] = normalize(encoders[side].encode(texts))

    times = take_turns({side: partial(encode, side) for side in encoders}, _BULK_ROUNDS)
    lengths = _lengths(encoders, texts)
    # The peers sort the texts by their characters, and pad each batch to its longest.
    batches = np.split(lengths[np.argsort([-len(text) for text in texts])], range(_PEER_BATCH, len(texts), _PEER_BATCH))
    return {
        "texts": len(texts),
        "mean_tokens": float(lengths.mean()),
        "padded_over_real_tokens": float(sum(batch.max() * len(batch) for batch in batches) / lengths.sum()),
        "seconds": {side: median(found) for side, found in times.items()},
        **_over("ours", times),
        "gflops": encoder_operations(encoders["ours"].backbone.config, lengths) / median(times["ours"]) / 1e9,
        "largest_difference": max(float(np.abs(own - vectors["ours"]).max()) for own in vectors.values()),
    }


def _product_rates() -> dict[str, float]:
    """The two libraries' products suit different processors, which moves every ratio."""
    products, operations = matrix_products(_PRODUCTS, _SIDE)
    matrix = torch.randn(_SIDE, _SIDE, device="cuda" if torch.cuda.is_available() else "cpu")
    works = {"jax": products, "torch": lambda: [(matrix @ matrix)[0, 0].item() for _ in range(_PRODUCTS)]}
    return {side: operations / median(found) / 1e9 for side, found in take_turns(works, _ONE_TEXT_ROUNDS).items()}


def _lengths(encoders: dict[str, Any], texts: list[str]) -> np.ndarray:
    tokens = encoders["sentence_transformers"].tokenizer(texts, truncation=True, max_length=_MAX_LENGTH)
    return np.array([len(ids) for ids in tokens.input_ids])


def _over(ours: str, times: dict[str, list[float]]) -> dict[str, dict[str, float]]:
    peers = [side for side in times if side not in ("ours", "exported")]
    return {f"{side}_over_{ours}": ratio(times[side], times[ours]) for side in peers}
