"""A sentence encoder in ONNX Runtime, on the CPU: the peer of three benchmarks."""

import os
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from experiments.benchmarks.inputs import Inputs
from experiments.options import MINILM

_EXPORTS = {MINILM: "Xenova/all-MiniLM-L6-v2"}
_GRAPH = "onnx/model.onnx"
_BATCH = 32

# As in glot_jax.runtime. It must come before onnxruntime's import, and child processes inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def has_export(inputs: Inputs, model: str) -> bool:
    return model in _EXPORTS and not inputs.random_weights


def export_files(model: str) -> list[str]:
    """The float32 graph, and its tokenizer."""
    return [hf_hub_download(_EXPORTS[model], file) for file in (_GRAPH, "tokenizer.json")]


class OnnxEncoder:
    """Mean pooling. As in sentence-transformers, texts of like length share a padded batch."""

    def __init__(self, model: str, tokenizer: Any, max_length: int) -> None:
        import onnxruntime

        self._session = onnxruntime.InferenceSession(hf_hub_download(_EXPORTS[model], _GRAPH))
        self._tokenizer = tokenizer
        self._options = {"padding": True, "truncation": True, "max_length": max_length, "return_tensors": "np"}

    def encode(self, texts: list[str]) -> np.ndarray:
        order = np.argsort([len(text) for text in texts])
        vectors = []
        for first in range(0, len(texts), _BATCH):
            tokens = self._tokenizer([texts[row] for row in order[first : first + _BATCH]], **self._options)
            states = self._session.run(None, dict(tokens))[0]
            mask = tokens["attention_mask"][:, None].astype(np.float32)
            vectors.append((mask @ states)[:, 0] / mask.sum(2))
        return np.concatenate(vectors)[np.argsort(order)]
