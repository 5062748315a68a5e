"""MTEB's score for vectors on a classification task: logistic regression on a few rows of each class, ten times."""

import warnings
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from experiments.scoring import Rows

_DRAWS, _SEED, _ITERATIONS = 10, 42, 100


def rows_a_class(task: str) -> int:
    return 16 if task == "emotion" else 8


def probe_accuracies(
    encode: Callable[[list[str]], Float[np.ndarray, "texts layers width"]], train: Rows, test: Rows, shots: int
) -> list[float]:
    """One for each of the vectors that `encode` gives a text."""
    labels = np.array(train[1])
    draws = _draws(labels, shots)
    drawn = np.unique(draws)
    vectors, test_vectors = encode([train[0][row] for row in drawn]), encode(test[0])

    def accuracy(layer: int, rows: np.ndarray) -> float:
        probe = LogisticRegression(max_iter=_ITERATIONS).fit(vectors[np.searchsorted(drawn, rows), layer], labels[rows])
        return probe.score(test_vectors[:, layer], test[1])

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # MTEB stops it early too.
        return [float(np.mean([accuracy(layer, rows) for rows in draws])) for layer in range(vectors.shape[1])]


def _draws(labels: np.ndarray, shots: int) -> Int[np.ndarray, "draws rows"]:
    """The rows that MTEB takes: it shuffles one order again and again, each time with a fresh generator."""
    order, draws = np.arange(len(labels)), []
    for _ in range(_DRAWS):
        np.random.RandomState(_SEED).shuffle(order)
        draws.append(np.concatenate([order[labels[order] == label][:shots] for label in np.unique(labels)]))
    return np.array(draws)
