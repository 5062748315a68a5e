"""An evaluation's figures and intervals, from outputs that the tests choose."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from glot_jax.evaluation.confidence import Confidence, calibration_scores
from glot_jax.evaluation.difference import paired_scores
from glot_jax.evaluation.report import Evaluation
from glot_jax.search import estimate
from glot_jax.tasks.base import Answerer, Rows
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.regression import Regression
from glot_jax.tasks.tags import Tags


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(estimate, "_RESAMPLES", 200)


def different_texts(count):
    generator = np.random.default_rng(0)
    return [generator.bytes(10).hex() for _ in range(count)]


def judge(task, outputs, labels, texts=None):
    answerer = Answerer(model=None, outputs=lambda _: np.asarray(outputs, np.float32))
    return task.judge(answerer, Rows(texts or different_texts(len(labels)), list(labels)))


def answering(answers, labels, classes="abc", texts=None):
    classes = np.array(list(classes))
    return judge(Classification(classes=classes), np.array(list(answers))[:, None] == classes, labels, texts)


def wilson(hits, rows):
    return pytest.approx(list(stats.binomtest(hits, rows).proportion_ci(method="wilson")), abs=1e-4)


def test_figures_are_scikit_learns_where_the_model_lacks_a_class():
    generator = np.random.default_rng(0)
    labels = generator.choice(list("abcz"), 200)
    logits = 2 * (labels[:, None] == np.array(list("abc"))) + generator.normal(size=(200, 3))
    found = Evaluation.of(judge(Classification(classes=np.array(list("abc"))), logits, labels))
    answers = np.array(list("abc"))[logits.argmax(1)]
    expected = {
        "accuracy": metrics.accuracy_score(labels, answers),
        "f1": metrics.f1_score(labels, answers, average="macro"),
        "mcc": metrics.matthews_corrcoef(labels, answers),
    }
    assert found.metrics == pytest.approx(expected)
    assert found.unknown_labels == {"z": np.sum(labels == "z")} and next(iter(found.classes)) == "z"
    by_class = [[*found.classes[label].metrics.values(), found.classes[label].rows] for label in "abcz"]
    expected = metrics.precision_recall_fscore_support(labels, answers, zero_division=np.nan)
    np.testing.assert_allclose(by_class, np.transpose(expected))

    hits, either = np.sum((labels == "a") & (answers == "a")), np.sum((labels == "a") | (answers == "a"))
    assert found.classes["a"].intervals["recall"] == wilson(hits, np.sum(labels == "a"))
    assert [f1 / (2 - f1) for f1 in found.classes["a"].intervals["f1"]] == wilson(hits, either)

    is_sure = np.exp(logits.max(1)) / np.exp(logits).sum(1) >= 0.8
    sure = found.abstention[0.8]
    assert sure.metrics == pytest.approx(
        {"answered": is_sure.mean(), "accuracy": np.mean((labels == answers)[is_sure])}
    )
    assert sure.intervals["accuracy"] == wilson(np.sum((labels == answers)[is_sure]), is_sure.sum())


def test_a_tag_that_the_model_lacks_is_missed_each_time():
    task = Tags(classes=np.array(["a", "b"]), thresholds=np.array([0.5, 0.5]))
    found = Evaluation.of(judge(task, [[1, -1], [1, 1], [-1, -1]], [["a", "z"], ["b"], ["z"]]))
    truth, answers = [[1, 0, 1], [0, 1, 0], [0, 0, 1]], [[1, 0, 0], [1, 1, 0], [0, 0, 0]]
    expected = {f"{mean}_f1": metrics.f1_score(truth, answers, average=mean) for mean in ("micro", "macro")}
    assert found.metrics == pytest.approx(expected) and found.unknown_labels == {"z": 2}
    silent = Evaluation.of(judge(task, [[-1, -1]], [["a"]]))
    assert silent.calibration is None and "micro F1 0.000" in str(silent)


def test_copies_narrow_no_interval():
    texts, labels, answers = different_texts(20), "ab" * 10, "ab" * 7 + "ba" * 3
    once = Evaluation.of(answering(answers, labels, texts=texts))
    often = Evaluation.of(answering(answers * 10, labels * 10, texts=texts * 10))
    assert (often.rows, often.distinct_rows) == (200, 20)
    for part in (lambda own: own, lambda own: own.classes["a"], lambda own: own.calibration):
        np.testing.assert_allclose(list(part(often).intervals.values()), list(part(once).intervals.values()))
    assert often.abstention[0.0].intervals == once.abstention[0.0].intervals


@pytest.mark.parametrize("gap", [0, 0.1])
def test_the_calibration_errors_interval_holds_the_true_one(gap):
    generator, held, lows = np.random.default_rng(0), [], []
    for _ in range(60):
        probabilities = generator.uniform(0.5, 1, 1000)
        confidence = Confidence(probabilities, generator.random(1000) < probabilities - gap)
        low, high = calibration_scores(confidence, confidence).intervals["error"]
        held.append(low <= gap <= high)
        lows.append(low)
    assert np.mean(held) >= 0.9 and (np.median(lows) > 0) == (gap > 0)


@pytest.mark.parametrize(
    ("mended", "broken", "outcome"), [(0, 0, "unclear"), (4, 0, "unclear"), (20, 4, "better"), (4, 20, "worse")]
)
def test_the_paired_interval_of_accuracy_is_bonett_and_prices(mended, broken, outcome, monkeypatch):
    monkeypatch.setattr(estimate, "_RESAMPLES", 1000)
    labels, wrong = list("ab" * 50), list("ba" * 50)
    old = answering(wrong[:mended] + labels[mended:], labels)
    new = answering(labels[: 100 - broken] + wrong[100 - broken :], labels)
    found = Evaluation.of(new, old=old).against
    gained, lost = (mended + 1) / 102, (broken + 1) / 102
    reach = 1.96 * np.sqrt((gained + lost - (gained - lost) ** 2) / 102)
    assert found.intervals["accuracy"] == pytest.approx([gained - lost - reach, gained - lost + reach], abs=0.005)
    assert found.outcome == outcome
    assert [change.row for change in found.mended] == list(range(mended))
    assert [change.row for change in found.broken] == list(range(100 - broken, 100))


def test_two_rows_of_a_rare_class_show_no_clear_gain():
    labels = "ab" * 100 + "cc"
    new, old = answering(labels, labels), answering(labels[:-2] + "aa", labels)
    found = paired_scores(new, old, np.arange(202), np.arange(202))
    assert found.metrics["f1"] > 0.3 and found.intervals["f1"][0] < 0


def test_equally_good_models_seldom_differ_clearly_in_macro_f1_where_classes_have_one_row():
    generator, rows = np.random.default_rng(0), np.arange(103)
    labels = np.array(list("ab" * 50 + "cde"))
    false_alarms = 0
    for _ in range(40):
        answers = np.where(generator.random((2, 103)) < 0.5, labels, generator.choice(list("ab"), (2, 103)))
        # The same class has another number in each.
        new, old = answering(answers[0], labels, "abcde"), answering(answers[1], labels, "edcba")
        low, high = paired_scores(new, old, rows, rows).intervals["f1"]
        false_alarms += not low <= 0 <= high
    assert false_alarms <= 0.05 * 40


def test_a_new_class_is_a_clear_gain_in_macro_f1_as_a_class_and_as_a_tag():
    labels, rows = "bc" * 40 + "a" * 20, np.arange(100)
    new, old = answering(labels, labels), answering("bc" * 50, labels, "bc")
    assert paired_scores(new, old, rows, rows).intervals["f1"][0] > 0

    def tagging(tags):
        task = Tags(classes=np.array(tags), thresholds=np.full(len(tags), 0.5))
        return judge(task, np.where(np.array(list(labels))[:, None] == task.classes, 1, -1), list(map(list, labels)))

    assert paired_scores(tagging(list("abc")), tagging(list("bc")), rows, rows).intervals["macro_f1"][0] > 0


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_the_interval_of_a_few_rows_error_mostly_holds_the_true_one(rows, monkeypatch):
    monkeypatch.setattr(estimate, "_RESAMPLES", 50)
    held = []
    for errors in abs(np.random.default_rng(0).normal(size=(100, rows))):
        low, high = estimate.plain_estimate(lambda own: {"mae": own.mean()}, np.arange(rows), errors).intervals["mae"]
        held.append(low <= np.sqrt(2 / np.pi) <= high)
    assert np.mean(held) >= 0.85


def test_the_f1_of_three_positive_rows_is_no_surer_for_many_negative_ones():
    labels = [1] * 3 + [0] * 200
    found = Evaluation.of(answering(labels, labels, [0, 1]))
    assert found.intervals["f1"] == pytest.approx(found.classes[1].intervals["f1"])
    assert Evaluation.of(answering([0] * 203, labels, [0, 1])).intervals["f1"] == wilson(0, 3)
    task = Tags(classes=np.array(["a"]), thresholds=np.array([0.5]))
    silent = Evaluation.of(judge(task, [[-1]] * 203, [["a"] * label for label in labels]))
    assert silent.intervals["micro_f1"] == wilson(0, 3)


def test_a_binary_f1_is_not_set_against_a_macro_one():
    labels = [0, 1] * 10
    found = Evaluation.of(answering(labels, labels, [0, 1, 2]), old=answering(labels, labels, [0, 1]))
    assert list(found.against.differences) == ["accuracy", "mcc"] and "Against" in str(found)


def test_a_better_correlation_with_a_larger_error_is_no_release():
    generator = np.random.default_rng(0)
    numbers = generator.integers(1, 6, 100) / 10
    scaled, plain = Regression(target_mean=3.0, target_spread=7.0), Regression(target_mean=0.0, target_spread=1.0)
    new = judge(scaled, (numbers[:, None] + 5 - 3) / 7, numbers)
    old = judge(plain, numbers[:, None] + generator.normal(0, 0.2, (100, 1)), numbers)
    found = Evaluation.of(new, old=old)
    assert found.metrics["mae"] == pytest.approx(5) and found.numbers.truths == numbers.tolist()
    assert found.against.outcome == "mixed" and "clearly worse in mean absolute error" in found.against.verdict
    assert len(found.against.broken) == 100


def test_weak_slices_come_first_and_small_ones_are_marked():
    labels = "ab" * 55
    names = ["good"] * 60 + ["poor"] * 40 + ["few"] * 10
    answers = labels[:60] + "a" * 40 + labels[100:-1] + "a"
    found = Evaluation.of(answering(answers, labels), slice_names=names).slices
    marks = [(name, own.rows, own.metrics["accuracy"], own.is_weak, own.is_small) for name, own in found.items()]
    assert marks == [("poor", 40, 0.5, True, False), ("few", 10, 0.9, False, True), ("good", 60, 1, False, False)]
