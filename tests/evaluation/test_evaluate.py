"""`gj.evaluate` on models of each kind, saved and exported."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glot_jax as gj
from glot_jax import runtime
from glot_jax.search import estimate
from glot_jax.states import corpus
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.tags import Tags
from tests import tiny
from tests.runtime.heads import SHIPPED, with_random_head

TEXTS, LABELS = tiny.reviews(40, seed=1)
CLASSES = Classification(classes=np.array(["bad", "good"]))


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(estimate, "_RESAMPLES", 50)


@pytest.fixture(scope="module")
def model(backbone):
    return with_random_head(backbone, CLASSES)


@pytest.fixture(scope="module")
def exported():
    pytest.importorskip("onnxruntime", reason="an export needs the extra onnx")
    return runtime.load(SHIPPED)


def test_rows_without_a_label_keep_slices_and_row_numbers_in_line(model, exported):
    labels, channels = [None] * 10 + LABELS[10:], ["none"] * 10 + ["Mail", "mail ", "mail", None, np.nan] * 6
    frame = pd.DataFrame({"text": TEXTS, "label": labels, "channel": channels})
    with pytest.warns(gj.GlotWarning, match="10 of 40 rows"):
        found = gj.evaluate(model, TEXTS, iter(labels), by=channels, against=exported, head="tone")
        assert str(gj.evaluate(model, frame, by="channel", against=exported, head="tone")) == str(found)
    assert {name: own.rows for name, own in found.slices.items()} == {"mail": 18, "(empty)": 12}
    is_right, was_right = model.predict(TEXTS) == labels, exported.predict(TEXTS, head="tone") == labels
    in_mail = [row for row in range(10, 40) if row % 5 < 3]
    assert found.slices["mail"].change.metrics["accuracy"] == pytest.approx(
        is_right[in_mail].mean() - was_right[in_mail].mean()
    )
    broken = [(row, TEXTS[row], labels[row]) for row in np.flatnonzero(was_right & ~is_right)]
    assert broken and [change[:3] for change in found.against.broken] == broken


def test_each_kind_of_head_of_an_export(exported):
    numbers = np.arange(40) % 5
    stars = gj.evaluate(exported, TEXTS, numbers, head="stars")
    assert stars.metrics["mae"] == pytest.approx(abs(exported.predict(TEXTS, head="stars") - numbers).mean())

    tags = gj.evaluate(SHIPPED, TEXTS, [[label, "new"] for label in LABELS], head="tags")
    answers = exported.predict(TEXTS, head="tags")
    hits = sum(label in own for label, own in zip(LABELS, answers, strict=True))
    assert tags.metrics["micro_f1"] == pytest.approx(2 * hits / (80 + sum(map(len, answers))))

    pairs, scores = tiny.scored_pairs(20)
    firsts, seconds = (exported.encode(side, head="vectors", normalise=True) for side in zip(*pairs, strict=True))
    similarity = gj.evaluate(exported, pairs, scores, head="vectors", against=exported)
    assert similarity.metrics["pearson"] == pytest.approx(stats.pearsonr((firsts * seconds).sum(1), scores)[0], 1e-4)
    assert (similarity.against.outcome, similarity.against.broken) == ("unclear", [])
    assert "<img" in similarity._repr_html_()


def test_anchors_search_for_their_positives_and_each_counts_once(backbone):
    encoder, (pairs, _) = gj.SentenceEncoder(backbone, "mean"), tiny.scored_pairs(12)
    pairs.insert(1, (pairs[0][0], "w1"))
    found = gj.evaluate(encoder, pairs, by=["a", "b"] + ["c"] * 11, against=encoder)
    assert found.metrics == pytest.approx(encoder.evaluate(pairs))
    assert {name: own.rows for name, own in found.slices.items()} == {"a": 1, "c": 11}
    assert "nDCG@10" in found._repr_html_()


def test_the_old_model_answers_for_the_column_of_a_tag_that_it_lacks(backbone):
    def tagger(*tags):
        return with_random_head(
            backbone, Tags(classes=np.array(tags), thresholds=np.full(len(tags), 0.5), form="frame")
        )

    frame = pd.DataFrame({"text": TEXTS[:4], "a": [1, 0, 0, 1], "b": [0, 1, 0, 0], "c": [0, 1, 1, 0]})
    assert gj.evaluate(tagger("a", "b", "c"), frame, against=tagger("a", "b")).against.unknown_labels == {"c": 2}
    with pytest.warns(gj.GlotWarning, match=r"\['c'\] are no tags of the model's"):
        gj.evaluate(tagger("a", "b"), frame)


def test_two_models_on_one_backbone_share_its_pass_though_they_read_different_layers(checkpoint, monkeypatch):
    def counted(network, sequences, *layers):
        extracted.extend(sequences)
        return extract(network, sequences, *layers)

    extract, extracted = corpus.extract, []
    new = with_random_head(gj.Backbone.from_pretrained(checkpoint), CLASSES)
    old = with_random_head(gj.Backbone.from_pretrained(checkpoint), CLASSES, gj.poolers.MeanConfig(layer=1))
    monkeypatch.setattr(corpus, "extract", counted)
    found = gj.evaluate(new, TEXTS, LABELS, against=old)
    assert len(extracted) == len(set(TEXTS)) and not old.pipeline_.backbone.is_loaded
    assert found.against.old.metrics == old.evaluate(TEXTS, LABELS)


def test_a_full_disk_only_costs_a_second_pass(model, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.warns(gj.GlotWarning, match="will run again"):
        assert gj.evaluate(model, TEXTS, LABELS, against=model).against.differences["accuracy"] == 0
    with pytest.warns(gj.GlotWarning, match="will run again"):
        assert model.keep_states(TEXTS) == 0


@pytest.mark.filterwarnings("ignore:no font")
def test_users_text_stays_text_and_the_page_loads_nothing(model, tmp_path):
    attack = '"><script>\x1b[2J $\\x{$'
    found = gj.evaluate(model, [f"{attack} {text}" for text in TEXTS], [attack, *LABELS[1:]], by=[attack] * 40)
    found.write_report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "&quot;&gt;&lt;script&gt;" in page and "<script" not in page and "\x1b" not in str(found)
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 4 and "default-src 'none'" in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"by": ["a"]}, "40 rows but 1 values in by"),
        ({"by": "channel"}, "by must be a list"),
        ({"texts": TEXTS * 3, "labels": LABELS * 3, "by": range(120)}, "120 different values .* limit is 100"),
        ({"labels": [1] * 40}, "is of another type"),
        ({"texts": [], "labels": []}, "no texts"),
        ({"head": "tone"}, "only for an exported model"),
        ({"against": SHIPPED}, "has the heads tone, tags, stars, vectors"),
        ({"against": SHIPPED, "head": "stars"}, "cannot compare a model for classification of texts against"),
        ({"against": len}, "only a fitted estimator"),
    ],
)
def test_bad_input_is_named(model, exported, arguments, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.evaluate(model, **{"texts": TEXTS, "labels": LABELS} | arguments)


def test_an_estimators_own_evaluate_counts_a_label_that_it_lacks(model):
    with pytest.warns(gj.GlotWarning, match=r"lacks the labels \['new'\]"):
        assert model.evaluate(TEXTS, ["new"] * 40)["accuracy"] == 0
