"""Encoding 2,000 texts of mixed length in float32, beside sentence-transformers and one large matrix product.

Our rate counts the dense layers and attention on real tokens only; tokenizing, packing and pooling are on the clock.
"""

from statistics import median
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer

import glot_jax as gj
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import matrix_products, ratio, take_turns

# Sentences, paragraphs and reviews.
_MIX = {("cola", "sentence"): 1500, ("rte", "sentence1"): 420, ("imdb", "text"): 80}
_MAX_LENGTH, _PRODUCTS = 256, 32


def measure(inputs: Inputs) -> dict[str, Any]:
    # We would compute a repeated text only once.
    texts = [text for source, count in _MIX.items() for text in list(dict.fromkeys(inputs.column(*source)))[:count]]
    texts = [texts[row] for row in np.random.default_rng(0).permutation(len(texts))]
    rounds = {inputs.small_encoder: 5, inputs.encoder: 2}
    return {model: _compare(inputs.find(model), texts, count) for model, count in rounds.items()}


def _compare(model: str, texts: list[str], rounds: int) -> dict[str, Any]:
    ours, peer = gj.SentenceEncoder(model, max_length=_MAX_LENGTH, progress=False), SentenceTransformer(model)
    peer.max_seq_length = _MAX_LENGTH
    products, product_operations = matrix_products(_PRODUCTS)
    works = {"ours": lambda: ours.encode(texts), "product": products, "peer": lambda: peer.encode(texts)}
    times = take_turns(works, rounds)
    lengths = np.array([len(ids) for ids in peer.tokenizer(texts, truncation=True, max_length=_MAX_LENGTH).input_ids])
    operations = {"ours": _operations(peer[0].auto_model.config, lengths), "product": product_operations}
    rates = {name: [count / time / 1e9 for time in times[name]] for name, count in operations.items()}
    ours_units, peer_units = ours.encode(texts[:32], normalise=True), peer.encode(texts[:32], normalize_embeddings=True)
    return {
        "tokens": int(lengths.sum()),
        "seconds": median(times["ours"]),
        "speed_up": ratio(times["peer"], times["ours"]),
        "gflops": {name: median(found) for name, found in rates.items()},
        "share_of_product": ratio(rates["ours"], rates["product"]),
        "largest_difference": float(np.abs(ours_units - peer_units).max()),
    }


def _operations(config: Any, lengths: np.ndarray) -> int:
    width = config.hidden_size
    dense = 2 * (4 * width**2 + 2 * width * config.intermediate_size)
    return config.num_hidden_layers * int(np.sum(lengths * (dense + 4 * width * lengths)))
