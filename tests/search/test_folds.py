"""Every row gets an output from a model that did not train on it, and the model that answers learns from them all."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import cross_val_predict

import glot_jax as gj
from glot_jax.baselines import linear_probe
from glot_jax.model_config import ModelConfig
from glot_jax.search import splits
from glot_jax.states.dataset import Examples
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.classification import Classification
from glot_jax.training.initialise import Candidate
from glot_jax.training.loop import train
from tests import tiny

MEAN = ModelConfig(gj.poolers.MeanConfig())
BRIEF = gj.Training(max_epochs=2, floor=False)


def dealt(labels, groups, seed=0, classes=None):
    rows = np.arange(len(labels))
    examples = Examples(rows[:, None], labels, np.ones(len(rows)), groups, rows, rows)
    return splits.deal_folds(Classification(classes=np.arange(classes or labels.max() + 1)), examples, seed)


def stored(backbone, texts, labels, training=BRIEF):
    rows = Rows(texts, labels)
    task = Classification.from_rows(rows, TaskSettings())
    dataset, _ = splits.split_dataset(MEAN.reader(backbone), task, rows, np.ones(len(texts)), None, training, 0)
    dataset.corpus.store()
    return dataset


def test_each_row_is_held_out_once_and_each_class_is_spread_evenly():
    labels = np.repeat([0, 1, 2], [100, 15, 2])
    folds = dealt(labels, np.arange(117))
    assert np.sum(folds, axis=0).tolist() == [1] * 117
    assert [np.bincount(labels[is_out])[:2].tolist() for is_out in folds] == [[20, 3]] * 5


@pytest.mark.parametrize("seed", range(20))
def test_copies_stay_together_and_every_fold_trains_on_every_class(seed):
    generator = np.random.default_rng(seed)
    labels = np.unique(generator.zipf(2, 80).clip(max=12), return_inverse=True)[1]
    groups = generator.integers(0, 50, 80)
    folds = dealt(labels, groups, seed)
    assert len(folds) == 5 and np.sum(folds, axis=0).max() == 1
    for is_out in folds:
        assert not set(groups[is_out]) & set(groups[~is_out])
        assert set(labels[~is_out]) == set(labels)


def test_a_class_of_one_row_is_held_out_only_where_names_stand_in_for_rows():
    labels = np.array([0, 0, 1, 1, 2])
    assert np.sum(dealt(labels, np.arange(5)), axis=0).tolist() == [1, 1, 1, 1, 0]
    assert np.sum(dealt(labels, np.arange(5), classes=4), axis=0).tolist() == [1] * 5


def test_a_heads_output_for_a_row_owes_nothing_to_that_rows_label(backbone):
    dataset = stored(backbone, *tiny.reviews(60))

    def outputs():
        training = gj.Training(max_epochs=1, calibrate=False)
        return next(train([Candidate("mean", MEAN, 0)], dataset, dataset.folds, training)).outputs[0]

    before, first = outputs(), dataset.folds[0].held_out
    for examples in (part for fold in dataset.folds for part in fold):
        examples.targets[np.isin(examples.numbers, first.numbers)] ^= 1
    is_same = (outputs() == before).all(1)
    assert is_same[: len(first)].all() and not is_same[len(first) :].any()


def test_the_floors_estimate_is_scikit_learns_cross_validation(backbone, monkeypatch):
    monkeypatch.setattr(linear_probe, "_INVERSE_PENALTIES", [0.1])
    monkeypatch.setattr(linear_probe, "_scalings", lambda features: (np.ones(features.shape[1], np.float32),))
    texts, labels = tiny.reviews(60)
    report = gj.TextClassifier(backbone, training=gj.Training(calibrate=False)).fit(texts, labels).report_
    folds = [(fold.train.numbers, fold.held_out.numbers) for fold in stored(backbone, texts, labels).folds]
    vectors, oracle = gj.SentenceEncoder(backbone).encode(texts), LogisticRegression(C=0.1, tol=1e-8)
    probabilities = cross_val_predict(oracle, vectors, labels, cv=folds, method="predict_proba")
    assert (report["folds"], report["held_out_rows"], report["train_rows"]) == (5, 60, 60)
    assert report["held_out"]["loss"] == pytest.approx(log_loss(labels, probabilities), abs=5e-3)
    assert report["held_out"]["accuracy"] == accuracy_score(labels, np.array(["bad", "good"])[probabilities.argmax(1)])


def test_folds_and_the_refit_share_one_program_and_the_head_learns_from_all_rows(tmp_path, compilations):
    backbone = gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path, hidden_size=28))
    texts, labels = tiny.random_texts(124, shortest=6, longest=6), [0, 1] * 62
    with compilations() as compiled:
        model = gj.TextClassifier(backbone, "max", training=BRIEF).fit(texts, labels)
    assert compiled.count("train_steps") == compiled.count("_forward") == 1
    whole = gj.Training(max_epochs=model.report_["best_epoch"], held_out=0)
    expected = gj.TextClassifier(backbone, "max", training=whole).fit(texts, labels).predict_proba(texts)
    temperature = model.report_["calibration"]["temperature"]
    found = np.diff(np.log(model.predict_proba(texts))) * temperature
    np.testing.assert_allclose(found, np.diff(np.log(expected)), atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"training": gj.Training.glot_paper()}, {"adapt": "top:1"}, {"training": gj.Training(max_epochs=1, held_out=0.1)}],
    ids=["preset", "adapting", "share"],
)
def test_some_fits_keep_one_split(backbone, settings):
    model = gj.TextClassifier(backbone, "mean", **{"training": gj.Training(max_epochs=1)} | settings)
    report = model.fit(*tiny.reviews(60)).report_
    assert (report["folds"], report["held_out_rows"]) == (1, 6)


def test_a_large_data_set_keeps_one_split(backbone, monkeypatch):
    monkeypatch.setattr(splits, "_MOST_ROWS_FOR_FOLDS", 59)
    assert [len(fold.held_out) for fold in stored(backbone, *tiny.reviews(60)).folds] == [6]


def test_a_head_that_shows_no_promise_on_a_large_first_fold_gets_no_other(backbone):
    heard, training = [], gj.Training(max_epochs=1, learning_rate=1e-9)
    model = gj.TextClassifier(backbone, "mean", training=training).fit(*tiny.reviews(600), callback=heard.append)
    assert [epoch["candidate"] for epoch in heard] == ["mean, screening"]
    assert model.report_.items() >= {"chosen": "logistic regression", "held_out_rows": 600, "epochs": 1}.items()
