import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from glot_jax.tasks.metrics import classification_metrics, similarity_metrics


def test_two_classes_are_scored_as_in_glue():
    hits, false_alarms, misses, rejections = 5, 2, 1, 3
    truth, predicted = (
        np.repeat(values, [hits, false_alarms, misses, rejections]) for values in ([1, 0, 1, 0], [1, 1, 0, 0])
    )
    mcc = (hits * rejections - false_alarms * misses) / np.sqrt(7 * 6 * 5 * 4)
    assert classification_metrics(truth, predicted, 2, True) == pytest.approx(
        {"accuracy": 8 / 11, "f1": 10 / 13, "mcc": mcc}
    )


def test_more_classes_get_the_mean_of_their_f1():
    assert classification_metrics(np.array([0, 1, 2, 2]), np.array([0, 1, 1, 2]), 3, False)["f1"] == pytest.approx(
        (1 + 4 / 3) / 3
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("rows", "classes"), [(1, 2), (4, 2), (50, 2), (6, 9), (200, 5)])
def test_the_figures_are_scikit_learns(rows, classes):
    for truth, predicted in np.random.default_rng(0).integers(classes, size=(10, 2, rows)):
        f1 = metrics.f1_score(truth, predicted, average="binary" if classes == 2 else "macro", zero_division=0)
        expected = [metrics.accuracy_score(truth, predicted), f1, metrics.matthews_corrcoef(truth, predicted)]
        assert list(classification_metrics(truth, predicted, classes, classes == 2).values()) == pytest.approx(expected)


def test_the_correlations_are_scipys_also_with_ties():
    truth, cosines = np.random.default_rng(0).integers(5, size=(2, 40)).astype(np.float32)
    expected = {"spearman": stats.spearmanr(truth, cosines)[0], "pearson": stats.pearsonr(truth, cosines)[0]}
    assert similarity_metrics(truth, cosines) == pytest.approx(expected, abs=1e-6)
