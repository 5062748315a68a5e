"""A classifier with class names, unlabelled rows and `suggest`."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import glot_jax as gj
from glot_jax.suggest import pile
from tests import tiny

TEXTS, LABELS = tiny.reviews(120)
CLASSES = ["good", "bad"]
FEW = [label if row < 6 else None for row, label in enumerate(LABELS)]


@pytest.fixture(scope="module")
def encoder(sentence_encoder):
    return gj.Backbone.from_pretrained(sentence_encoder)


@pytest.fixture(scope="module")
def named(encoder):
    return gj.TextClassifier(encoder, classes=CLASSES).fit(TEXTS)


@pytest.mark.parametrize("layout", ["old", "prompted"])
def test_names_alone_answer_by_sentence_transformers_cosine(layout, checkpoint, tmp_path):
    from sentence_transformers import SentenceTransformer

    from tests import recipes

    if layout == "old":
        folder, prompt = recipes.save_old_layout(checkpoint, tmp_path / "old"), None
    else:
        folder, prompt = recipes.save_new_layout(checkpoint, tmp_path, modes="max", prompts=recipes.PROMPTS), "query"
    theirs = SentenceTransformer(str(folder), device="cpu")
    theirs.tokenizer.pad_token = "<pad>"
    texts = [text.upper() if layout == "old" else text for text in TEXTS[:20]]
    vectors, names = (theirs.encode(own, prompt_name=prompt) for own in (texts, ["w1 w2", "w3: good", "w4"]))
    nearest = np.array(["w1_w2", "w3", "w4"])[theirs.similarity(vectors, names).argmax(1)]

    ours = gj.TextClassifier(folder, classes={"w1_w2": None, "w3": "good", "w4": ""}).fit(texts)
    assert len(set(nearest)) > 1
    np.testing.assert_array_equal(ours.predict(texts), nearest)


def test_with_no_labels_it_is_saved_and_explained_and_not_called_calibrated(named, tmp_path):
    named.save(tmp_path / "run")
    loaded = gj.load(tmp_path / "run")
    np.testing.assert_array_equal(loaded.predict_proba(TEXTS), named.predict_proba(TEXTS))
    assert loaded.classes == clone(loaded).classes == CLASSES
    assert loaded.report_["labels"].items() >= {"labelled_rows": 0, "unlabelled_rows": 120, "calibrated": False}.items()
    assert "Not calibrated" in (tmp_path / "run/README.md").read_text()

    # The tokens' parts and the text-independent rest make up the lead of the likelier class.
    leads = np.diff(np.log(loaded.predict_proba(TEXTS[:8]))).ravel()
    sums = np.array([loaded.explain(text).contributions.sum() for text in TEXTS[:8]])
    assert np.ptp(leads - np.sign(leads) * sums) < 1e-3


def test_with_no_labels_it_is_exported(named, tmp_path):
    from glot_jax import runtime

    named.export(tmp_path / "shipped")
    found = runtime.load(tmp_path / "shipped").predict_proba(TEXTS)
    np.testing.assert_allclose(found, named.predict_proba(TEXTS), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "rows", "cause"),
    [
        ({"classes": CLASSES}, (TEXTS[:2], ["good", "fine"]), "'fine' is not among the classes"),
        ({"classes": [0, 1]}, (TEXTS[:3], [0, 1, -1]), "mark a row that has no label with None"),
        ({"classes": ["good", "good"]}, (TEXTS,), "twice"),
        ({"classes": ["good"]}, (TEXTS,), "at least two"),
        ({"classes": "good,bad"}, (TEXTS,), "classes"),
        ({"classes": [0, 1]}, (TEXTS,), "describe each class"),
        ({"classes": ["unheard", "unseen"]}, (TEXTS,), "alike"),
        ({"classes": CLASSES}, ([("w1", "w2")] * 4,), "pairs"),
        ({"classes": CLASSES, "adapt": "lora"}, (TEXTS,), "unset adapt"),
        ({"classes": CLASSES}, (TEXTS[:2], [["good"], ["bad"]]), "classes"),
        ({}, (TEXTS,), "name the classes"),
        ({}, (TEXTS, [None] * 120), "no labelled rows"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(encoder, settings, rows, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.TextClassifier(encoder, **settings).fit(*rows)


def test_a_backbone_that_is_no_sentence_encoder_needs_labels_of_every_class(backbone):
    classifier = gj.TextClassifier(backbone, classes=CLASSES)
    with pytest.raises(gj.GlotError, match="all-MiniLM-L6-v2"):
        classifier.fit(TEXTS)
    assert "class names" not in classifier.fit(TEXTS, FEW).report_["labels"]["cross_validated_accuracy"]


def test_every_mark_of_no_label_gives_the_same_model(encoder):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=CLASSES)})
    numbers = [CLASSES.index(label) if label else -1 for label in FEW]
    table = datasets.Dataset.from_dict({"text": TEXTS, "label": numbers}, features)
    ways = [
        (TEXTS, FEW),
        (TEXTS, [label or " " for label in FEW]),
        (TEXTS, pd.Series(FEW, dtype="string")),
        (pd.DataFrame({"text": TEXTS, "label": [label or np.nan for label in FEW]}),),
        (table,),
        (table["text"], table["label"]),
    ]
    first, *others = (gj.TextClassifier(encoder, classes=CLASSES).fit(*rows) for rows in ways)
    assert first.report_["labels"].items() >= {"labelled_rows": 6, "unlabelled_rows": 114}.items()
    for other in others:
        np.testing.assert_array_equal(other.predict_proba(TEXTS), first.predict_proba(TEXTS))


def test_scores_leave_unlabelled_rows_out(named):
    with pytest.warns(gj.GlotWarning, match="114 of 120 rows"):
        assert named.score(TEXTS, FEW) == named.evaluate(TEXTS, FEW)["accuracy"] == named.score(TEXTS[:6], FEW[:6])


@pytest.mark.parametrize(("noise", "uses_pile"), [(0.5, True), (4.0, False)])
def test_unlabelled_rows_are_used_only_where_they_cluster(noise, uses_pile):
    random, truth = np.random.default_rng(0), np.arange(400) % 4
    vectors = random.normal(size=(4, 32))[truth] + noise * random.normal(size=(400, 32))
    states = gj.States(list(vectors[:, None].astype(np.float32)))
    report = gj.TextClassifier(None).fit(states, [*truth[:8].tolist(), *[None] * 392]).report_["labels"]
    assert report["unlabelled_rows_used"] == 392 * uses_pile


def test_labels_overrule_names_that_mislead(encoder):
    swapped = [{"good": "bad", "bad": "good"}[label] for label in LABELS]
    classifier = gj.TextClassifier(encoder, classes=CLASSES)
    assert classifier.fit(TEXTS).score(TEXTS, swapped) < 0.5
    found = classifier.fit(TEXTS, swapped[:60] + [None] * 60).score(TEXTS[60:], swapped[60:])
    vectors = gj.SentenceEncoder(encoder).encode(TEXTS)
    reference = LogisticRegression(C=100).fit(vectors[:60], swapped[:60]).score(vectors[60:], swapped[60:])
    assert found >= reference - 0.05


def test_labels_of_one_class_do_not_crowd_out_the_other(encoder, named):
    some = [label if label == "good" and row < 80 else None for row, label in enumerate(LABELS)]
    classifier = gj.TextClassifier(encoder, classes=CLASSES).fit(TEXTS, some)
    assert classifier.score(TEXTS[80:], LABELS[80:]) >= named.score(TEXTS[80:], LABELS[80:]) - 0.05
    assert classifier.report_["labels"].items() >= {"classes_without_labels": 1, "calibrated": False}.items()


def test_suggest_passes_over_labelled_rows_that_shots_left_out(encoder):
    classifier = gj.TextClassifier(encoder, classes=CLASSES, shots=2).fit(TEXTS, LABELS[:60] + [None] * 60)
    assert min(classifier.suggest(TEXTS, 20)) >= 60


def test_with_many_labels_a_head_is_tried_and_probabilities_are_calibrated(encoder, short_default_budget, tmp_path):
    texts, labels = tiny.reviews(400)
    heard = []
    classifier = gj.TextClassifier(encoder, "adapool", classes=CLASSES)
    classifier.fit(texts, labels[:360] + [None] * 40, callback=heard.append).save(tmp_path / "run")
    assert {figures["candidate"] for figures in heard} >= {"adapool, screening"}
    assert classifier.report_["labels"]["calibrated"]
    assert gj.load(tmp_path / "run").score(texts[360:], labels[360:]) > 0.9


def test_suggest_passes_over_labelled_rows_and_near_copies_also_once_saved(encoder, tmp_path, store):
    long_texts = tiny.random_texts(12, shortest=18, longest=20)
    texts = [*long_texts, *(text.upper() for text in long_texts), *(f"{text} w1" for text in long_texts), " "]
    classifier = gj.TextClassifier(encoder, classes=CLASSES).fit(texts, CLASSES + [None] * 35)
    classifier.save(tmp_path / "run")
    for model in (classifier, gj.load(tmp_path / "run"), pickle.loads(pickle.dumps(classifier))):
        with pytest.warns(gj.GlotWarning, match="only 10 rows"):
            assert sorted(row % 12 for row in model.suggest(texts, 30)) == list(range(2, 12))
    assert not any(own in pickle.dumps(classifier) for own in (texts[0].encode(), pile.fingerprint(texts[0])))

    shutil.rmtree(store / "labelled")
    with pytest.warns(gj.GlotWarning, match="give any that are labelled"):
        gj.load(tmp_path / "run").suggest(texts, 2)
    rows = gj.load(tmp_path / "run").suggest(texts, 10, labels=CLASSES + [None] * 35)
    assert sorted(row % 12 for row in rows) == list(range(2, 12))


def test_a_large_piles_sample_stays_the_same_as_it_is_shuffled_and_labelled():
    texts = [f"text {number}" for number in range(1000)]
    first = [texts[row] for row in pile.sample_of_pile(texts, (), most=50)]
    later = [texts[::-1][row] for row in pile.sample_of_pile(texts[::-1], {pile.fingerprint(first[0])}, most=50)]
    assert later[:49] == first[1:]


@pytest.mark.hub
@pytest.mark.large
def test_on_real_texts_the_pile_adds_to_the_names():
    file = Path(__file__).parents[3] / "shared/data/mtop_domain/train.jsonl"
    if not file.exists():
        pytest.skip("MTOP is not part of the repository, and is absent")
    rows = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()[::16]]
    texts, labels = ([row[name] for row in rows] for name in ("text", "label_text"))
    classifier = gj.TextClassifier("sentence-transformers/all-MiniLM-L6-v2", classes=sorted(set(labels)))
    names_alone = classifier.fit(texts[:8]).score(texts, labels)
    assert classifier.fit(texts).score(texts, labels) > names_alone + 0.03
