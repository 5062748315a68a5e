"""The rule for a winner, the correction for choosing it, and the intervals."""

import numpy as np
import pytest
from scipy.stats import binomtest

from glot_jax.search.choice import Rule
from glot_jax.search.estimate import Choices, estimate, plain_estimate
from glot_jax.states.dataset import Examples
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.regression import Regression
from glot_jax.training.evaluate import score

TASK = Classification(classes=np.arange(2))
BY_ACCURACY = Rule("accuracy", "accuracy")


def examples_of(targets, groups=None):
    rows = np.arange(len(targets))
    return Examples(rows[:, None], targets, np.ones(len(rows)), rows if groups is None else groups, rows, rows)


def scored(examples, is_right):
    answers = np.where(is_right, examples.targets, 1 - examples.targets)
    return score(TASK, np.eye(2, dtype=np.float32)[answers], examples, scales=False)


def alone(examples, winner, folds=1):
    return estimate(TASK, examples, winner, Choices([winner], []), BY_ACCURACY, folds)


def test_the_plainer_model_stands_until_another_is_clearly_better():
    examples, rows = examples_of(np.arange(200) % 2), np.arange(200)
    plain, lucky, better, best = (
        scored(examples, is_right) for is_right in (rows < 140, rows >= 58, rows < 160, rows < 170)
    )
    assert BY_ACCURACY.choose(plain, [lucky]) is plain
    assert BY_ACCURACY.choose(plain, [lucky, better, best]) is best
    assert BY_ACCURACY.choose(None, [plain, lucky]) is lucky


def test_the_best_of_many_guessers_is_not_credited_with_its_luck():
    plain, corrected = [], []
    for seed in range(8):
        generator, examples = np.random.default_rng(seed), examples_of(np.arange(120) % 2)
        guessers = [scored(examples, generator.random(120) < 0.5) for _ in range(10)]
        winner = BY_ACCURACY.choose(None, guessers)
        plain.append(winner.figures["accuracy"])
        corrected.append(estimate(TASK, examples, winner, Choices([], guessers), BY_ACCURACY, 1).figures["accuracy"])
    assert np.mean(plain) > 0.55
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.03)


def test_a_winner_that_is_never_in_doubt_keeps_its_figures():
    examples = examples_of(np.arange(200) % 2)
    weak, strong = scored(examples, np.arange(200) < 100), scored(examples, np.arange(200) < 190)
    found = estimate(TASK, examples, strong, Choices([weak], [strong]), BY_ACCURACY, 5)
    assert found.figures == pytest.approx(strong.figures)


@pytest.mark.parametrize(("right", "rows"), [(80, 100), (10, 10), (0, 12), (297, 300)])
def test_on_one_split_the_interval_of_accuracy_is_wilsons(right, rows):
    examples = examples_of(np.arange(rows) % 2)
    found = alone(examples, scored(examples, np.arange(rows) < right)).intervals["accuracy"]
    assert found == pytest.approx(list(binomtest(right, rows).proportion_ci(method="wilson")), abs=0.006)


def test_folds_and_copies_widen_an_interval():
    def width(groups, folds):
        examples = examples_of(np.arange(400) % 2, groups)
        return np.ptp(alone(examples, scored(examples, np.arange(400) < 280), folds).intervals["accuracy"])

    assert width(None, 5) / width(None, 1) == pytest.approx(1.3, abs=0.03)
    assert width(np.arange(400) // 4, 1) / width(None, 1) == pytest.approx(2, abs=0.25)


def test_intervals_of_correlations_and_errors_hold_the_truth_about_as_often_as_they_say():
    task, held = Regression(target_mean=0.0, target_spread=1.0), []
    truths = {"pearson": 0.5**0.5, "mae": (2 / np.pi) ** 0.5}
    for seed in range(25):
        targets, noise = np.random.default_rng(seed).normal(size=(2, 80))
        intervals = plain_estimate(task.metrics, np.arange(80), targets + noise, targets).intervals
        held += [intervals[name][0] <= truth <= intervals[name][1] for name, truth in truths.items()]
    assert np.mean(held) >= 0.88


def test_three_positive_rows_that_are_all_found_prove_little_about_f1():
    examples = examples_of((np.arange(600) < 3).astype(int))
    found = alone(examples, scored(examples, np.ones(600, bool)))
    assert found.intervals["accuracy"][0] > 0.99
    assert found.intervals["f1"][0] == pytest.approx(binomtest(6, 6).proportion_ci(method="wilson").low, abs=1e-4)
