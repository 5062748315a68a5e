"""Accuracy against a text's length, where long texts are cut and where they are read in windows."""

from itertools import pairwise
from typing import Any

import numpy as np
import typer

import glot_jax as gj
from experiments import heads
from experiments.options import MINILM, Setup, command

# IMDB's reviews are grouped by their tokens, from each of these up to the next.
_REVIEW_LENGTHS = [0, 257, 513, 769]

Groups = dict[str, heads.Rows]


def main(
    setup: Setup,
    task: list[str] = ["signal_in_noise", "imdb"],
    pooler: list[str] = ["mean", "adapool", "glot"],
    length: list[int] = typer.Option([250, 1000, 5000], help="The random words around the phrase."),
    train_words: int = typer.Option(200_000, help="Of signal in noise, at each length."),
    test_rows: int = typer.Option(100, help="Of signal in noise, at each length."),
    reviews: int = typer.Option(1000, help="Of IMDB's, to train on."),
) -> None:
    variants = {f"{name}, {way}": {"pooler": name, "long_texts": way} for name in pooler for way in ("cut", "windows")}
    for name in task:
        train, groups = _reviews(setup, reviews) if name == "imdb" else _noise(length, train_words, test_rows)

        def run(settings: dict[str, Any], seed: int, train: heads.Rows = train, groups: Groups = groups) -> Any:
            classifier = gj.TextClassifier(setup.backbone, random_state=seed, **settings).fit(*train)
            return {group: heads.evaluate(classifier, rows)["accuracy"] for group, rows in groups.items()}

        sizes = {group: len(rows[0]) for group, rows in groups.items()}
        record = setup.record(f"long-texts/{name}", (train, groups), train_rows=len(train[0]), test_rows=sizes)
        heads.fill(record, variants, setup.seeds, run, groups)


def _noise(lengths: list[int], train_words: int, test_rows: int) -> tuple[heads.Rows, Groups]:
    """One training set, with equally many words at each length."""
    parts = [gj.signal_in_noise(train_words // n, noise_ratio=1, length=n, seed=2 * n) for n in lengths]
    train = [text for part in parts for text in part.texts], [label for part in parts for label in part.labels]
    tests = {f"{n:,} words": gj.signal_in_noise(test_rows, noise_ratio=1, length=n, seed=2 * n + 1) for n in lengths}
    return train, dict(tests)


def _reviews(setup: Setup, train_rows: int) -> tuple[heads.Rows, Groups]:
    texts, labels = setup.read("imdb", "test")
    tokens = [len(ids) for ids in setup.backbone.tokenizer(texts, verbose=False)["input_ids"]]
    numbers = np.digitize(tokens, _REVIEW_LENGTHS) - 1
    names = [f"{low} to {high - 1} tokens" for low, high in pairwise(_REVIEW_LENGTHS)]
    names.append(f"{_REVIEW_LENGTHS[-1]} tokens or more")
    groups = {}
    for number in np.unique(numbers):
        rows = np.flatnonzero(numbers == number)
        groups[names[number]] = [texts[row] for row in rows], [labels[row] for row in rows]
    return heads.sample(setup.read("imdb", "train"), train_rows), groups


app = command(main, MINILM)
if __name__ == "__main__":
    app()
