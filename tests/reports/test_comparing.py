import datasets
import numpy as np
import pytest
from scipy import stats

import glot_jax as gj
from glot_jax.features import corpus
from glot_jax.reports.bootstrap import paired_intervals
from glot_jax.reports.comparing import POOLERS
from glot_jax.reports.trials import Trials
from tests import tiny

TEXTS, LABELS = tiny.reviews(120)
BRIEF = {"training": gj.Training(max_epochs=3), "poolers": ["cls", "best-layer"], "seeds": 2}


def figures(comparison):
    return [(entry.pooler, entry.scores, entry.interval, entry.learning_rate) for entry in comparison.entries]


def test_the_interval_is_near_that_of_a_paired_t_test():
    generator = np.random.default_rng(0)
    baseline = generator.normal(size=400)
    other = baseline + generator.normal(0.1, 0.2, size=(2, 400))
    found = paired_intervals(lambda _, x: x.mean(), baseline, {"a": [baseline], "b": list(other)}, "a")
    assert found["a"] == (0, 0)
    assert found["b"] == pytest.approx(tuple(stats.ttest_rel(other.mean(0), baseline).confidence_interval()), abs=2e-3)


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
    assert "&lt;img src=x&gt;" in page and page.count("<img") == page.count('<img src="data:') == 3


def test_one_pass_of_the_backbone_and_no_run_twice(backbone, monkeypatch, store):
    def train_until_interrupted(trials, model, folder):
        trained.append(folder)
        if len(trained) == 6:
            raise KeyboardInterrupt
        return train(trials, model, folder)

    def counted(network, sequences, *layers):
        extracted.extend(sequences)
        return extract(network, sequences, *layers)

    train, extract, trained, extracted = Trials._train, corpus.extract, [], []
    monkeypatch.setattr(Trials, "_train", train_until_interrupted)
    monkeypatch.setattr(corpus, "extract", counted)
    with pytest.raises(KeyboardInterrupt):
        gj.compare(backbone, TEXTS, LABELS, **BRIEF)
    resumed = gj.compare(backbone, TEXTS, LABELS, **BRIEF)
    # Three layers; then two rates and one more seed for each of three poolers, of which one run is a layer's.
    assert (len(set(trained)), len(trained), len(extracted)) == (11, 12, len(set(TEXTS)))
    assert resumed.rows == {"train": 86, "held_out": 10, "reported": 24}
    assert not list((store / "comparisons").iterdir())
    table = datasets.Dataset.from_dict({"Text": TEXTS, "Label": LABELS})
    assert figures(gj.compare(backbone, table, **BRIEF)) == figures(resumed)


@pytest.mark.parametrize(("objective", "metric"), [("similarity", "spearman"), ("contrastive", "ndcg@10")])
def test_sentence_encoders(backbone, objective, metric):
    (pairs, scores), (others, their_scores) = tiny.scored_pairs(96), tiny.scored_pairs(20, seed=1)
    scores, their_scores = (scores, their_scores) if objective == "similarity" else (None, None)
    options = BRIEF | {"poolers": [], "seeds": 1, "rates": 1, "objective": objective}
    found = gj.compare(backbone, pairs, scores, evaluation=(others, their_scores), **options)
    assert found.entries[0].score == pytest.approx(found.model.evaluate(others, their_scores)[metric])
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


def test_the_default_is_every_pooler():
    ours = {getattr(gj.poolers, name).name for name in gj.poolers.__all__ if hasattr(getattr(gj.poolers, name), "name")}
    assert set(POOLERS) == ours | {"glot-no-edges"}
