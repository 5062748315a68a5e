"""Times encoding, a head's step and ARACH, each as a share of the devices' rate on one large matrix product."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np

from glot_jax.arach.built_in import Arach
from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.packing import packed_calls
from glot_jax.backbones.row_attention import forms_in
from glot_jax.checking.random_models import random_texts
from glot_jax.checking.timing import matrix_products, take_turns
from glot_jax.estimators.classifier import TextClassifier
from glot_jax.estimators.encoder import SentenceEncoder
from glot_jax.language.model import LanguageModel
from glot_jax.poolers.glot import GlotConfig
from glot_jax.training.config import Training

ROUNDS = 3
# A round gets about as much work as takes this long at the rate of one large product, within these limits.
_SECONDS_OF_WORK, _MOST_TOKENS = 1.0, 262144
# CoLA's shape: batches of 32 texts of 12 tokens.
_STEP_BATCH, _STEP_LENGTH = 32, 12


def product_rate(dtype: str, precision: str | None, side: int) -> float:
    """Operations a second, of all of this host's devices."""
    products, operations = matrix_products(4, side, dtype, precision)
    return jax.local_device_count() * operations / min(take_turns({"": products}, ROUNDS)[""])


def encoder_operations(config: Any, lengths: np.ndarray) -> int:
    """Of the dense layers and attention, on real tokens only."""
    dense = 2 * (4 * config.width**2 + 2 * config.width * config.inner_width)
    return config.depth * int(np.sum(lengths * (dense + 4 * config.width * lengths)))


def glot_step_operations(width: int, texts: int, length: int) -> int:
    """Of the dense layers. One that reads the frozen states needs no gradient for its input."""
    hidden = GlotConfig().gnn_width
    inner = (width + 2 * hidden) // 2
    on_states = width * (hidden + inner)
    on_hidden = hidden * (hidden + 2 * inner)
    return 2 * texts * length * (2 * on_states + 3 * on_hidden)


def mixed_lengths(config: Any, rate: float) -> np.ndarray:
    """Mostly sentences, and some paragraphs."""
    lengths = np.random.default_rng(0).lognormal(3, 0.9, _MOST_TOKENS // 32).astype(int).clip(4, 256)
    affordable = _SECONDS_OF_WORK * rate / encoder_operations(config, lengths)
    return lengths[: max(16, int(affordable * len(lengths)))]


def time_encoding(folder: Path, dtype: str, rate: float) -> dict[str, Any]:
    """From text to vectors."""
    backbone = Backbone.from_pretrained(folder, dtype=dtype)
    lengths = mixed_lengths(backbone.config, rate)
    encode = partial(SentenceEncoder(backbone, progress=False).encode, random_texts(lengths))
    figures = _figures(encode, int(lengths.sum()), encoder_operations(backbone.config, lengths), rate)
    return figures | _attention_of(backbone, lengths)


def time_head_step(folder: Path, rate: float, steps: int) -> dict[str, float]:
    """An epoch of `glot` on resident states, over its steps. It reads the first block, which is quickest to run."""
    backbone = Backbone.from_pretrained(folder)
    texts = random_texts(np.full(steps * _STEP_BATCH, _STEP_LENGTH))
    labels = np.arange(len(texts)) % 2
    training = Training(max_epochs=ROUNDS + 1, patience=None, batch_size=_STEP_BATCH)
    ends: list[float] = []
    TextClassifier(backbone, GlotConfig(layer=1), training=training, progress=False).fit(
        texts, labels, validation=(texts[:2], labels[:2]), callback=lambda _: ends.append(time.perf_counter())
    )
    step_seconds = float(np.median(np.diff(ends))) / steps
    operations = glot_step_operations(backbone.width, _STEP_BATCH, _STEP_LENGTH)
    return {"milliseconds": 1000 * step_seconds, "share_of_product": operations / step_seconds / rate}


def time_scoring(folder: Path, dtype: str, rate: float) -> dict[str, Any]:
    """Perplexity on full windows, by the plain model and under ARACH."""
    backbone = Backbone.from_pretrained(folder, dtype=dtype)
    config = backbone.config
    window = np.array([backbone.max_length - 1])
    # Causal attention needs half of an encoder's.
    blocks = encoder_operations(config, window) - 2 * config.depth * config.width * int(window[0]) ** 2
    logits = 2 * int(window[0]) * config.width * config.vocabulary
    count = int(np.clip(_SECONDS_OF_WORK * rate / (blocks + logits), 1, _MOST_TOKENS // window[0]))
    texts = random_texts(window.repeat(count))
    figures: dict[str, Any] = {}
    for name, plugin, streams in (("plain", None, 1), ("arach", Arach(-0.5), 2)):
        score = partial(LanguageModel(backbone, plugin, progress=False).perplexity, texts)
        figures[name] = _figures(score, count * int(window[0]), count * (streams * blocks + logits), rate)
        figures[name] |= _attention_of(backbone, window.repeat(count), plugin)
    return figures | {"arach_over_plain": figures["plain"]["tokens_a_second"] / figures["arach"]["tokens_a_second"]}


def median_seconds(work: Callable[[], object]) -> float:
    return median(take_turns({"": work}, ROUNDS)[""])


def _attention_of(backbone: Backbone, lengths: np.ndarray, plugin: Arach | None = None) -> dict[str, str]:
    """The form in the program for the first call on texts of these lengths."""
    network: Any = backbone.network
    rows, _ = next(packed_calls([np.zeros(length, np.int32) for length in lengths], mesh=network.mesh))
    strategy = None if plugin is None else plugin.strategy(network)
    first_block = jax.jit(lambda network, rows: network(rows, [1], strategy=strategy))
    return {"attention": forms_in(first_block.lower(network, rows))}


def _figures(work: Callable[[], object], tokens: int, operations: int, rate: float) -> dict[str, float]:
    taken = median_seconds(work)
    return {"tokens": tokens, "tokens_a_second": tokens / taken, "share_of_product": operations / taken / rate}
