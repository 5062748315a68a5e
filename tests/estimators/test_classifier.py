import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import glot_jax as gj
from glot_jax.poolers import GlotConfig, MeanConfig
from tests import tiny

TEXTS, LABELS = tiny.reviews(96)
BRIEF = gj.Training(max_epochs=2)


def test_a_clone_shares_the_backbone_and_is_not_fitted(classifier):
    copy = clone(classifier)
    assert copy.backbone is classifier.backbone
    with pytest.raises(NotFittedError):
        copy.predict(["w1"])


def test_cross_validation(backbone):
    model = gj.TextClassifier(backbone, "adapool", training=gj.Training(learning_rate=0.01, max_epochs=30))
    assert cross_val_score(model, TEXTS, LABELS, cv=2, scoring="roc_auc", error_score="raise").min() > 0.9


def test_a_grid_search_reaches_into_the_configs(checkpoint):
    grid = {"pooler__layer": [1], "training__learning_rate": [1e-9, 1e-2], "training__max_epochs": [10]}
    model = gj.TextClassifier(str(checkpoint), "mean", training=gj.Training(floor=False))
    search = GridSearchCV(model, grid, cv=2, scoring="neg_log_loss")
    best = search.fit(TEXTS, LABELS).best_estimator_
    assert (best.pooler, best.training.learning_rate) == (MeanConfig(layer=1), 1e-2)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pooler__density": 0.2}, gj.poolers.FusionConfig(density=0.2)),
        ({"pooler__dropout": 0.1}, gj.poolers.FusionConfig(dropout=0.1)),
        ({"pooler__density": 0.2, "pooler__layer": 1}, gj.poolers.GlotConfig(density=0.2, layer=1)),
        ({"pooler__density": 0.2, "adapt": "lora"}, gj.poolers.GlotConfig(density=0.2)),
    ],
)
def test_the_default_poolers_own_settings_tune_it(settings, expected):
    assert gj.TextClassifier("a/model").set_params(**settings).pooler == expected


@pytest.mark.parametrize("pair", [("007", "7"), (10, -3), (True, False), ("ja ", "Nein"), (1.0, 0.0)], ids=str)
def test_labels_come_back_as_they_went_in(backbone, pair, tmp_path):
    model = gj.TextClassifier(backbone, "mean", training=gj.Training(max_epochs=20)).fit(["good", "bad"], pair)
    model.save(tmp_path / "run")
    for found in (model, gj.load(tmp_path / "run")):
        assert repr(found.predict(["good", "bad"]).tolist()) == repr(list(pair))


def test_a_vector_is_the_same_alone_and_among_other_texts(classifier):
    texts = tiny.random_texts(40, shortest=0, longest=90)
    for text, vector in zip(texts, classifier.encode(texts), strict=True):
        assert tiny.relative_error(classifier.encode([text])[0], vector) < 1e-5


def test_no_texts_give_empty_results(classifier):
    assert (classifier.predict([]).shape, classifier.predict_proba([]).shape) == ((0,), (0, 2))
    assert classifier.encode([]).shape == (0, 32 + 512 + 256)


def test_empty_short_and_over_long_texts_give_probabilities(classifier):
    probabilities = classifier.predict_proba(["", "w1", "w2 " * 500])
    np.testing.assert_allclose(probabilities.sum(1), 1)


@pytest.mark.parametrize("pooler", ["glot", "adapool", "mean", "max", "cls"])
def test_a_text_of_no_tokens_at_all_gives_probabilities(tmp_path, pooler):
    tiny.save_tokenizer(tiny.save_checkpoint(tmp_path / "bare"), template="$A")
    model = gj.TextClassifier(tmp_path / "bare", pooler, training=BRIEF).fit(["", "w1", "w2 w3"], [0, 1, 0])
    np.testing.assert_allclose([model.predict_proba(texts)[0].sum() for texts in ([""], ["w1", ""])], 1)


@pytest.mark.parametrize("layer", [0, 1, -1])
def test_a_pooler_reads_the_chosen_layer_up_to_the_length_limit(backbone, layer):
    model = gj.TextClassifier(backbone, MeanConfig(layer=layer), training=BRIEF, max_length=9, long_texts="cut")
    model.fit(TEXTS, LABELS)
    with pytest.warns(gj.GlotWarning, match="limit of 9"):
        vector = model.encode(["w1 " * 20])[0]
    assert tiny.relative_error(vector, backbone.hidden_states(["w1 " * 7])[0][layer].mean(0)) < 1e-5


@pytest.mark.parametrize(("class_weight", "share"), [(None, 0.25), ("balanced", 0.5), ({"rare": 9}, 0.75)], ids=str)
def test_class_weights_set_the_odds_where_texts_say_nothing(backbone, class_weight, share):
    model = gj.TextClassifier(backbone, "mean", class_weight=class_weight, training=gj.Training(learning_rate=0.03))
    model.fit(["w1"] * 32, ["rare"] * 8 + ["usual"] * 24)
    assert model.predict_proba(["w1"])[0, 0] == pytest.approx(share, abs=0.02)


@pytest.mark.large
def test_long_texts_get_a_capped_graph_and_short_ones_do_not(tmp_path):
    checkpoint = tiny.save_checkpoint(tmp_path, max_position_embeddings=600)
    config = GlotConfig(density=1.0, max_neighbours=4, gnn_width=8)
    model = gj.TextClassifier(checkpoint, config, training=BRIEF, max_length=600, long_texts="cut")
    model.set_params(training__held_out=0.1).fit(TEXTS, LABELS)
    together = model.encode([TEXTS[0], "w1 " * 550])
    assert len(model.set_params(training__floor=False).fit(TEXTS, LABELS).explain("w1 " * 550).edges) <= 3 * 552
    assert tiny.relative_error(together[0], model.encode(TEXTS[:1])[0]) < 1e-5


def test_the_graphs_density_is_reported(classifier):
    assert classifier.report_["pooler"]["density"] == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (["a", "a"], {}, "at least two classes"),
        (["a"], {}, "2 texts but 1 labels"),
        (["a", None], {}, "found only 'a'"),
        ([1, "1"], {}, "another type"),
        ([0.5, 1.5], {}, "is not a class"),
        ([0, 1], {"pooler": "median"}, "pooler must be one of"),
        ([0, 1], {"pooler": MeanConfig(layer=3)}, "layer must be from -3 to 2"),
        ([0, 1], {"class_weight": {2: 1}}, "label 2"),
        ([0, 1], {"training": gj.Training(metric="auc")}, "metric must be one of"),
    ],
)
def test_bad_input_is_refused_before_any_state_is_stored(backbone, store, labels, options, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.TextClassifier(backbone, **options).fit(["w1", "w2"], labels)
    assert not store.exists()


def test_lists_arrays_columns_and_data_sets_all_work(backbone):
    import datasets
    import pandas as pd

    texts, labels = tiny.reviews(40)
    frame = pd.DataFrame({"Text": texts, "Label": pd.Categorical(labels)}, index=range(40, 0, -1))
    dataset = datasets.Dataset.from_dict({"Text": texts, "Label": labels})
    model = gj.TextClassifier(backbone, "mean", training=gj.Training(max_epochs=1))
    expected = model.fit(texts, labels).predict_proba(texts)
    columns = [(table["Text"], table["Label"]) for table in (frame, dataset)]
    for rows in ((np.array(texts), np.array(labels)), *columns, (dataset,)):
        np.testing.assert_array_equal(model.fit(*rows).predict_proba(rows[0]), expected)
    assert model.fit(frame).evaluate(frame) == model.evaluate(texts, labels)


@pytest.mark.parametrize(
    ("settings", "is_cut"),
    [
        ({}, False),
        ({"training": gj.Training.glot_paper()}, True),
        ({"pooler": "recipe"}, True),
        ({"long_texts": "cut"}, True),
    ],
    ids=["default", "a paper's preset", "a recipe", "by choice"],
)
@pytest.mark.filterwarnings("ignore:.*were cut")
def test_the_end_of_a_long_text_is_read_unless_something_says_to_cut_it(backbone, settings, is_cut):
    good, bad = gj.SentenceEncoder(backbone, **settings).encode(["w1 " * 200 + ending for ending in ("good", "bad")])
    assert np.array_equal(good, bad) == is_cut
