import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import glot_jax as gj
from glot_jax.training.loop import Run
from tests import tiny

DATA = tiny.reviews(96)


def probabilities(backbone, *, checkpoints=None, data=DATA, **options):
    model = gj.TextClassifier(backbone, training=gj.Training(max_epochs=4), **options)
    return model.fit(*data, checkpoints=checkpoints).predict_proba(DATA[0])


@pytest.mark.parametrize("pooler", ["glot", "adapool", "mean"])
def test_the_defaults_learn_an_easy_task(backbone, pooler):
    model = gj.TextClassifier(backbone, pooler).fit(*tiny.reviews(400))
    assert model.report_["stopped"] == "converged"
    assert model.score(*tiny.reviews(100, seed=1)) >= 0.95


@pytest.mark.parametrize("pooler", ["mean", "max", "cls"])
def test_a_linear_head_reaches_the_loss_of_a_converged_logistic_regression(backbone, pooler):
    texts, labels = tiny.reviews(1000)
    labels = np.where(np.random.default_rng(0).random(1000) < 0.2, labels[::-1], labels)
    model = gj.TextClassifier(backbone, pooler, training=gj.Training(held_out=0)).fit(texts, labels)
    vectors = scale(model.encode(texts).astype(np.float64))
    best = log_loss(labels, LogisticRegression(max_iter=5000).fit(vectors, labels).predict_proba(vectors))
    assert log_loss(labels, model.predict_proba(texts)) < best + 0.01


def test_a_seed_repeats_and_another_differs(backbone):
    first = probabilities(backbone)
    np.testing.assert_array_equal(probabilities(backbone), first)
    assert not np.allclose(probabilities(backbone, random_state=1), first)


def test_a_resumed_run_ends_as_an_unbroken_one(backbone, tmp_path, monkeypatch, caplog):
    unbroken, epoch, started = probabilities(backbone), Run.epoch, []

    def interrupted_once(run, stepper, state, number):
        started.append(number)
        if started == [1, 2, 3]:
            raise KeyboardInterrupt
        return epoch(run, stepper, state, number)

    monkeypatch.setattr(Run, "epoch", interrupted_once)
    monkeypatch.setattr("glot_jax.training.loop._SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        probabilities(backbone, checkpoints=tmp_path)
    np.testing.assert_array_equal(probabilities(backbone, checkpoints=tmp_path), unbroken)
    assert started == [1, 2, 3, 3, 4]
    assert caplog.messages == []


def test_a_run_never_resumes_from_another_runs_checkpoint(backbone, tmp_path):
    swapped = (DATA[0], DATA[1][::-1])
    probabilities(backbone, checkpoints=tmp_path)
    expected = probabilities(backbone, data=swapped)
    np.testing.assert_array_equal(probabilities(backbone, checkpoints=tmp_path, data=swapped), expected)


def test_the_kept_weights_are_those_of_the_best_epoch(backbone):
    texts, labels = tiny.reviews(40, seed=1)
    contrary = (texts, labels[::-1])
    model = gj.TextClassifier(backbone, "mean", training=gj.Training(max_epochs=5)).fit(*DATA, validation=contrary)
    assert (model.report_["best_epoch"], model.report_["epochs"]) == (1, 5)
    assert log_loss(contrary[1], model.predict_proba(texts)) == pytest.approx(model.history_[0]["loss"], rel=1e-5)


def test_a_loss_that_is_not_finite_stops_the_run(backbone):
    with pytest.raises(gj.GlotError, match="not finite"):
        gj.TextClassifier(backbone, training=gj.Training(learning_rate=1e30)).fit(*DATA)


def test_compilations_are_few_and_none_is_repeated(tmp_path, compilations):
    backbone = gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path, hidden_size=24))
    texts, labels = tiny.random_texts(1000, longest=60), [0, 1] * 500

    def run(learning_rate):
        model = gj.TextClassifier(backbone, training=gj.Training(max_epochs=2, learning_rate=learning_rate))
        model.fit(texts, labels).predict(texts)

    with compilations() as first:
        run(1e-3)
    with compilations() as second:
        run(1e-4)
    assert 1 <= first.count("_step") <= 3
    assert 1 <= first.count("compiled_call") <= 4
    assert 1 <= first.count("_forward") <= 6
    assert second == []
