"""The same work in sentence-transformers and PyTorch, where those are installed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.checking.random_models import random_texts
from glot_jax.checking.speed import median_seconds, mixed_lengths
from glot_jax.estimators.encoder import SentenceEncoder

# Where PyTorch has only the CPU beside our accelerator, it gets no more than this.
_TEXTS_ON_A_CPU = 32
_WINDOWS_ON_A_GPU = 8


def are_installed() -> bool:
    return all(find_spec(name) for name in ("torch", "sentence_transformers"))


def time_encoding(folder: Path, dtype: str, rate: float) -> dict[str, Any]:
    import torch
    from sentence_transformers import SentenceTransformer

    backbone = Backbone.from_pretrained(folder, dtype=dtype)
    lengths = mixed_lengths(backbone.config, rate)
    if _device() == "cpu" and jax.default_backend() != "cpu":
        lengths = lengths[:_TEXTS_ON_A_CPU]
    texts = random_texts(lengths)
    peer = SentenceTransformer(str(folder), device=_device()).to(getattr(torch, dtype))
    taken = median_seconds(lambda: peer.encode(texts))
    ours = SentenceEncoder(backbone, progress=False).encode(texts[:8], normalise=True)
    difference = np.abs(ours - peer.encode(texts[:8], normalize_embeddings=True)).max()
    return {"device": _device(), "tokens_a_second": int(lengths.sum()) / taken, "largest_difference": float(difference)}


def time_scoring(folder: Path, dtype: str) -> dict[str, Any]:
    """The plain model, from token ids."""
    import torch
    from transformers import AutoModelForCausalLM

    network: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
    network.to(_device())
    windows = 1 if _device() == "cpu" else _WINDOWS_ON_A_GPU
    shape = (windows, network.config.max_position_embeddings - 1)
    ids = torch.randint(network.config.vocab_size, shape, device=_device())
    with torch.no_grad():
        taken = median_seconds(lambda: network(ids, labels=ids).loss.item())
    return {"device": _device(), "tokens_a_second": ids.numel() / taken}


def _device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
