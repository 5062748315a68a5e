"""How well the groups of a pile match its classes, given their number, beside k-means on the same vectors."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics.cluster import contingency_matrix

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model
from experiments.files import read_columns
from experiments.options import Setup
from glot_jax.baselines.nearest import centred_units
from glot_jax.suggest.grouping import find_groups

OURS, K_MEANS = "ours", "k-means, best of 10 starts"
# These are not among the named data sets, so they are read from the data folder: each one's column of labels.
_LABEL_COLUMNS = {"hwu64": "label", "noisy_ag_news": "true_label"}
_TOKENS = 60_000


def run(setup: Setup, task: str) -> None:
    """On the test split. A seed shuffles the rows, and starts k-means."""
    texts, labels = read_split(setup, task, "test")
    record = setup.record(f"groups/{task}", (texts, labels), rows=len(texts), classes=len(set(labels)))
    units = centred_units(unit_vectors(setup, texts))

    def score(settings: dict[str, Any], seed: int) -> dict[str, float]:
        order = np.random.default_rng(seed).permutation(len(units))
        numbers = settings["group"](units[order], len(set(labels)), seed)
        counts = contingency_matrix(np.array(labels)[order], numbers)
        rows, columns = linear_sum_assignment(counts, maximize=True)
        return {"accuracy": float(counts[rows, columns].sum() / len(units))}

    scoring.fill(record, {OURS: {"group": _ours}, K_MEANS: {"group": _k_means}}, setup.seeds, score, ["accuracy"])


def cost(model: Model, **_: Any) -> Cost:
    return Cost(2, model.forward(_TOKENS), model.stored(_TOKENS), 0)


def read_split(setup: Setup, task: str, split: str) -> scoring.Rows:
    if task not in _LABEL_COLUMNS:
        return setup.read(task, split)
    if setup.data_dir is None:
        raise gj.GlotError(f"{task} is only read from a data folder; give --data-dir")
    texts, labels = read_columns(setup.data_dir / task / f"{split}.jsonl", "text", _LABEL_COLUMNS[task])
    return texts, labels


def unit_vectors(setup: Setup, texts: list[str]) -> np.ndarray:
    """The last layer's means, which are also what a classifier's floor reads."""
    encoder = gj.SentenceEncoder(setup.backbone, "mean", long_texts="cut")
    encoder.keep_states(texts)
    return encoder.encode(texts, normalise=True)


def _ours(units: np.ndarray, count: int, seed: int) -> np.ndarray:
    numbers = np.empty(len(units), int)
    for number, rows in enumerate(find_groups(units, count)):
        numbers[rows] = number
    return numbers


def _k_means(units: np.ndarray, count: int, seed: int) -> np.ndarray:
    return KMeans(count, n_init=10, random_state=seed).fit_predict(units)
