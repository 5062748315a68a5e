from functools import partial

import numpy as np
import optax
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import glot_jax as gj
from glot_jax.training.runs import Runs
from tests import tiny

DATA = tiny.reviews(96)


def probabilities(backbone, *, checkpoints=None, data=DATA, **options):
    model = gj.TextClassifier(backbone, "adapool", training=gj.Training(max_epochs=4, floor=False), **options)
    return model.fit(*data, checkpoints=checkpoints).predict_proba(DATA[0])


@pytest.mark.parametrize("pooler", ["glot", "adapool", "mean"])
def test_the_defaults_learn_an_easy_task(backbone, pooler):
    model = gj.TextClassifier(backbone, pooler).fit(*tiny.reviews(400), validation=0.1)
    assert model.report_["stopped"] in ("converged", "behind its floor")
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
    unbroken, epoch, started = probabilities(backbone), Runs.epoch, []

    def interrupted_once(runs, number, running):
        started.append(number)
        if started == [*[1] * 5, *[2] * 5, 3, 3]:  # In the second fold.
            raise KeyboardInterrupt
        return epoch(runs, number, running)

    monkeypatch.setattr(Runs, "epoch", interrupted_once)
    monkeypatch.setattr("glot_jax.training.checkpoints._SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        probabilities(backbone, checkpoints=tmp_path)
    np.testing.assert_array_equal(probabilities(backbone, checkpoints=tmp_path), unbroken)
    assert started[12:22] == [*[3] * 5, *[4] * 5]
    assert caplog.messages == []


def test_a_run_never_resumes_from_another_runs_checkpoint(backbone, tmp_path):
    swapped = (DATA[0], DATA[1][::-1])
    probabilities(backbone, checkpoints=tmp_path)
    expected = probabilities(backbone, data=swapped)
    np.testing.assert_array_equal(probabilities(backbone, checkpoints=tmp_path, data=swapped), expected)


def test_the_kept_weights_are_those_of_the_best_epoch(backbone):
    texts, labels = tiny.reviews(40, seed=1)
    contrary = (texts, labels[::-1])
    training = gj.Training(max_epochs=5, calibrate=False)
    model = gj.TextClassifier(backbone, "mean", training=training).fit(*DATA, validation=contrary)
    assert (model.report_["best_epoch"], model.report_["epochs"]) == (1, 5)
    assert log_loss(contrary[1], model.predict_proba(texts)) == pytest.approx(model.history_[0]["loss"], rel=1e-5)


def test_a_loss_that_is_not_finite_stops_the_run(backbone):
    with pytest.raises(gj.GlotError, match="not finite"):
        gj.TextClassifier(backbone, training=gj.Training(learning_rate=1e30)).fit(*DATA)


def test_compilations_are_few_and_none_is_repeated(tmp_path, compilations):
    backbone = gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path, hidden_size=24))
    texts, labels = tiny.random_texts(1000, longest=60), [0, 1] * 500

    def run(learning_rate):
        model = gj.TextClassifier(
            backbone, training=gj.Training(max_epochs=2, learning_rate=learning_rate, held_out=0.1)
        )
        model.fit(texts, labels).predict(texts)

    with compilations() as first:
        run(1e-3)
    with compilations() as second:
        run(1e-4)
    assert first.count("train_steps") == first.count("_forward") == 1
    assert 1 <= first.count("compiled_call") <= 12
    assert 1 <= first.count("head_features") <= 6
    assert second == []


def test_the_callback_gets_each_epochs_figures(backbone):
    seen = []
    model = gj.TextClassifier(backbone, "mean", training=gj.Training(max_epochs=3)).fit(*DATA, callback=seen.append)
    assert seen == [
        {"candidate": "mean", "epoch": number, **figures} for number, figures in enumerate(model.history_, 1)
    ]
    assert len(seen) == 3


def test_an_optimizer_takes_the_steps_of_its_formula(backbone):
    """One batch an epoch, so that plain gradient descent on a linear classifier can be written out."""
    settings = {"learning_rate": 0.1, "batch_size": 96, "max_epochs": 3, "held_out": 0}
    training = gj.Training(optimizer=optax.sgd, average_weights=False, standardise=False, **settings)
    model = gj.TextClassifier(backbone, "mean", training=training).fit(*DATA)
    x = np.c_[model.encode(DATA[0]), np.ones(96)]
    truth, weights = np.array(DATA[1])[:, None] == model.classes_, np.zeros((33, 2))
    for _ in range(model.report_["best_epoch"]):
        weights -= 0.1 * x.T @ (softmax(x @ weights, axis=1) - truth) / 96
    np.testing.assert_allclose(model.predict_proba(DATA[0]), softmax(x @ weights, axis=1), atol=1e-5)


def test_an_optimizer_may_have_a_schedule_and_resumes_only_from_its_own_checkpoint(backbone, tmp_path):
    def fit(warm_up, checkpoints=None):
        schedule = partial(optax.warmup_cosine_decay_schedule, 0.0, warmup_steps=warm_up, decay_steps=20)
        training = gj.Training(optimizer=lambda rate: optax.adam(schedule(rate)), max_epochs=2)
        return gj.TextClassifier(backbone, "mean", training=training).fit(*DATA, checkpoints=checkpoints).history_

    assert fit(1, tmp_path / "runs") == fit(1, tmp_path / "runs") != fit(9, tmp_path / "runs")
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_optaxs_optimizers_are_saved_by_name_and_others_must_be_given_again(backbone, tmp_path):
    def reloaded(optimizer):
        training = gj.Training(optimizer=optimizer, max_epochs=1)
        gj.TextClassifier(backbone, "mean", training=training).fit(*DATA).save(tmp_path / "run")
        return gj.load(tmp_path / "run")

    assert reloaded(optax.lion).training.optimizer is optax.lion
    custom = reloaded(partial(optax.lion, b1=0.8))
    assert len(custom.predict(DATA[0])) == 96
    with pytest.raises(gj.GlotError, match="was not saved"):
        custom.fit(*DATA)
