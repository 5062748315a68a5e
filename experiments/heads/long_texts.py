"""Accuracy against a text's length, where long texts are cut and where they are read in windows."""

from itertools import pairwise
from typing import Any

import numpy as np

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import Task

# IMDB's reviews are grouped by their tokens, from each of these up to the next.
_REVIEW_LENGTHS = [0, 257, 513, 769]

Groups = dict[str, scoring.Rows]


def run(
    setup: Setup,
    task: str,
    poolers: list[str],
    lengths: list[int] = [250, 1000, 5000],
    train_words: int = 200_000,
    test_rows: int = 100,
    reviews: int = 1000,
) -> None:
    """IMDB trains on `reviews`. The other sizes are those of signal in noise, at each of its `lengths` in words."""
    train, groups = _reviews(setup, reviews) if task == "imdb" else _noise(lengths, train_words, test_rows)

    def score(settings: dict[str, Any], seed: int) -> dict[str, float]:
        classifier = gj.TextClassifier(setup.backbone, random_state=seed, **settings).fit(*train, callback=on_epoch)
        return {group: scoring.evaluate(classifier, rows)["accuracy"] for group, rows in groups.items()}

    variants = {f"{name}, {way}": {"pooler": name, "long_texts": way} for name in poolers for way in ("cut", "windows")}
    sizes = {group: len(rows[0]) for group, rows in groups.items()}
    record = setup.record(f"long-texts/{task}", (train, groups), train_rows=len(train[0]), test_rows=sizes)
    scoring.fill(record, variants, setup.seeds, score, groups)


def cost(model: Model, task: str, poolers: list[str], reviews: int = 1000, **_: Any) -> Cost:
    noise = Task(task, "test", rows=(1040, 1080), tokens=600)
    return heads_cost(model, task if task == "imdb" else noise, 2 * poolers, reviews)


def _noise(lengths: list[int], train_words: int, test_rows: int) -> tuple[scoring.Rows, Groups]:
    """One training set, with equally many words at each length."""
    parts = [gj.signal_in_noise(train_words // n, noise_ratio=1, length=n, seed=2 * n) for n in lengths]
    train = [text for part in parts for text in part.texts], [label for part in parts for label in part.labels]
    tests = {f"{n:,} words": gj.signal_in_noise(test_rows, noise_ratio=1, length=n, seed=2 * n + 1) for n in lengths}
    return train, dict(tests)


def _reviews(setup: Setup, train_rows: int) -> tuple[scoring.Rows, Groups]:
    texts, labels = setup.read("imdb", "test")
    tokens = [len(ids) for ids in setup.backbone.tokenizer(texts, verbose=False)["input_ids"]]
    numbers = np.digitize(tokens, _REVIEW_LENGTHS) - 1
    names = [f"{low} to {high - 1} tokens" for low, high in pairwise(_REVIEW_LENGTHS)]
    names.append(f"{_REVIEW_LENGTHS[-1]} tokens or more")
    groups = {names[n]: scoring.take((texts, labels), np.flatnonzero(numbers == n)) for n in np.unique(numbers)}
    return scoring.sample(setup.read("imdb", "train"), train_rows), groups
