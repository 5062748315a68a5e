import numpy as np
import pytest

from glot_jax.training.metrics import classification_metrics


def test_two_classes_are_scored_as_in_glue():
    hits, false_alarms, misses, rejections = 5, 2, 1, 3
    truth, predicted = (
        np.repeat(values, [hits, false_alarms, misses, rejections]) for values in ([1, 0, 1, 0], [1, 1, 0, 0])
    )
    mcc = (hits * rejections - false_alarms * misses) / np.sqrt(7 * 6 * 5 * 4)
    assert classification_metrics(truth, predicted, 2) == pytest.approx({"accuracy": 8 / 11, "f1": 10 / 13, "mcc": mcc})


def test_more_classes_get_the_mean_of_their_f1():
    assert classification_metrics(np.array([0, 1, 2, 2]), np.array([0, 1, 1, 2]), 3)["f1"] == pytest.approx(
        (1 + 4 / 3) / 3
    )
