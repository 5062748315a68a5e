from types import SimpleNamespace
from unittest.mock import patch

import datasets
import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone

import glot_jax as gj
from glot_jax.evaluation.compare import POOLERS, intervals
from glot_jax.states import corpus
from glot_jax.text.reader import TextReader
from tests import tiny

TEXTS, LABELS = tiny.reviews(120)
BRIEF = {"training": gj.Training(max_epochs=3), "poolers": ["cls", "best-layer"], "seeds": 2}


def figures(comparison):
    return [(entry.pooler, entry.scores, entry.interval, entry.learning_rate) for entry in comparison.entries]


def test_the_interval_is_near_that_of_a_paired_t_test():
    generator = np.random.default_rng(0)
    baseline = generator.normal(size=400)
    other = baseline + generator.normal(0.1, 0.2, size=(2, 400))
    task = SimpleNamespace(metrics=lambda decisions, _: {"mean": decisions.mean()})
    own, found = intervals(task, "mean", baseline, [[baseline], list(other)], [baseline])
    assert own == (0, 0)
    assert found == pytest.approx(tuple(stats.ttest_rel(other.mean(0), baseline).confidence_interval()), abs=2e-3)


def test_nothing_is_chosen_on_the_reported_rows_and_users_text_stays_text(backbone, tmp_path):
    texts, labels = tiny.reviews(30, seed=1)
    texts = [f"<img src=x> {text}" for text in texts]
    true = gj.compare(backbone, TEXTS, LABELS, evaluation=(texts, labels), **BRIEF)
    flipped = gj.compare(backbone, TEXTS, LABELS, evaluation=(texts, labels[::-1]), out=tmp_path / "run", **BRIEF)
    for first, second in zip(true.entries, flipped.entries, strict=True):
        assert (first.pooler, first.learning_rate) == (second.pooler, second.learning_rate)
        assert first.score == pytest.approx(1 - second.score)
    assert true.entries[0].held_out == max(entry.held_out for entry in true.entries)
    assert gj.load(tmp_path / "run").evaluate(texts, labels) == true.metrics
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;img src=x&gt;" in page and page.count("<img") == page.count('<img src="data:') == 6


def test_one_pass_of_the_tokenizer_and_the_backbone_and_no_run_twice(backbone, monkeypatch, store):
    def note_until_interrupted(epoch):
        if epoch["epoch"] == 1:
            trained.append(epoch["candidate"])
            if len(trained) == 6:
                raise KeyboardInterrupt

    def counted(network, sequences, *layers):
        extracted.extend(sequences)
        return extract(network, sequences, *layers)

    extract, trained, extracted = corpus.extract, [], []
    monkeypatch.setattr(corpus, "extract", counted)
    with pytest.raises(KeyboardInterrupt):
        gj.compare(backbone, TEXTS, LABELS, callback=note_until_interrupted, **BRIEF)
    with (
        patch.object(corpus, "StateStore", wraps=corpus.StateStore) as opened,
        patch.object(TextReader, "tokenize", autospec=True, side_effect=TextReader.tokenize) as tokenized,
    ):
        resumed = gj.compare(backbone, TEXTS, LABELS, callback=note_until_interrupted, **BRIEF)
    assert (tokenized.call_count, [call.args[0].layer for call in opened.call_args_list]) == (1, [2, "means"])
    # Three layers; then two rates and one more seed for each of three poolers, of which one run is a layer's.
    trained = [name for name in trained if not name.endswith("refit")]
    assert (len(set(trained)), len(trained), len(extracted)) == (11, 12, len(set(TEXTS)))
    assert resumed.rows == {"train": 76, "held_out": 95, "reported": 25}
    assert not list((store / "comparisons").iterdir())
    table = datasets.Dataset.from_dict({"Text": TEXTS, "Label": LABELS})
    assert figures(gj.compare(backbone, table, **BRIEF)) == figures(resumed)


@pytest.mark.parametrize(("objective", "metric"), [("similarity", "spearman"), ("contrastive", "ndcg@10")])
def test_sentence_encoders(backbone, objective, metric):
    (pairs, scores), (others, their_scores) = tiny.scored_pairs(96), tiny.scored_pairs(20, seed=1)
    scores, their_scores = (scores, their_scores) if objective == "similarity" else (None, None)
    options = BRIEF | {"poolers": [], "seeds": 1, "rates": 1, "objective": objective}
    found = gj.compare(backbone, pairs, scores, evaluation=(others, their_scores), **options)
    assert found.metrics[metric] == pytest.approx(found.model.evaluate(others, their_scores)[metric])
    assert (found.metric, found.winner) == (metric, "mean") and metric in str(found) + found._repr_html_()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"poolers": ["glott"]}, "pooler must be one of"),
        ({"metric": "spearman"}, "metric must be one of"),
        ({"evaluation": (["w1", "w2"], ["good", "ugly"])}, "'ugly' is not among"),
        ({"training": gj.Training(held_out=0)}, "too few validation rows"),
        ({"class_weight": "heavy"}, "class_weight must be"),
    ],
)
def test_a_mistake_is_found_before_any_work(backbone, store, options, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.compare(backbone, TEXTS, LABELS, **options)
    assert not store.exists()


def test_the_winner_is_what_its_own_settings_would_train(backbone):
    validation, evaluation = tiny.reviews(20, seed=1), tiny.reviews(20, seed=2)
    winner = gj.compare(backbone, TEXTS, LABELS, validation=validation, evaluation=evaluation, **BRIEF).model
    again = clone(winner).fit(TEXTS, LABELS, validation=validation)
    np.testing.assert_allclose(winner.predict_proba(TEXTS), again.predict_proba(TEXTS), atol=1e-5)


def test_a_pooler_that_is_clearly_behind_is_dropped_only_when_that_is_allowed(backbone):
    # Every text has the same first token, so its embedding says nothing.
    poolers = {"blind": gj.poolers.ClsConfig(layer=0)}
    options = {"poolers": poolers, "seeds": 2, "training": gj.Training(max_epochs=10, learning_rate=0.02)}
    options["validation"] = tiny.reviews(60, seed=1)
    dropping = gj.compare(backbone, TEXTS, LABELS, drop_behind=True, **options)
    assert [(entry.pooler, entry.dropped, len(entry.scores)) for entry in dropping.entries] == [
        ("mean", False, 2),
        ("blind", True, 1),
    ]
    assert "clearly behind on the held-out rows: blind." in str(dropping)
    equal = gj.compare(backbone, TEXTS, LABELS, **options)
    assert [len(entry.scores) for entry in equal.entries] == [2, 2] and "Dropped" not in str(equal)


def test_a_pooler_behind_its_floor_is_dropped_though_no_other_is_ahead(backbone):
    # At this rate no head learns anything.
    options = {"poolers": ["max"], "seeds": 2, "drop_behind": True}
    for floor in (True, False):
        training = gj.Training(max_epochs=1, learning_rate=1e-9, floor=floor)
        found = gj.compare(backbone, TEXTS, LABELS, training=training, **options)
        assert [entry.pooler for entry in found.entries if entry.dropped] == (["max"] if floor else [])


def test_the_default_is_every_pooler_but_the_costly_one_and_those_of_monitors_and_taggers():
    ours = {getattr(gj.poolers, name).name for name in gj.poolers.__all__ if hasattr(getattr(gj.poolers, name), "name")}
    assert set(POOLERS) == ours - {"token-cayley", "rolling-max", "context", "tokens"} | {"glot-no-edges"}


def test_a_class_whose_rows_all_weigh_nothing_is_not_learned(backbone, tmp_path):
    texts, labels, weights = [*TEXTS, "w1", "w2"], [*LABELS, "zero", "zero"], [1] * len(TEXTS) + [0, 0]
    options = BRIEF | {"poolers": [], "seeds": 1, "rates": 1, "sample_weight": weights}
    gj.compare(backbone, texts, labels, **options).model.save(tmp_path / "run")
    assert set(gj.load(tmp_path / "run").classes_) == set(LABELS)
