"""A tagger beside a classifier: exported, evaluated and served."""

import numpy as np
import pytest

import glot_jax as gj
from glot_jax import runtime
from tests import tiny
from tests.runtime.served import Servers

TEXTS, SPANS = tiny.marked(12, seed=2)
TEXTS_OF_ALL_LENGTHS = [*TEXTS, "", "w1 good w2 " * 20, "bad w3 w4 " * 180]


def without_scores(found):
    return [[span | {"score": pytest.approx(span["score"], abs=1e-3)} for span in own] for own in found]


@pytest.fixture(scope="module")
def folder(tagger, backbone, tmp_path_factory):
    training = gj.Training(max_epochs=1, held_out=0.1)
    intent = gj.TextClassifier(backbone, "mean", training=training, max_length=24).fit(*tiny.reviews(96))
    gj.export({"intent": intent, "slots": tagger}, folder := tmp_path_factory.mktemp("shipped"))
    return folder


@pytest.fixture(scope="module")
def served(folder):
    with Servers() as servers:
        yield servers.start(folder)


def test_an_export_gives_the_estimators_spans(folder, tagger):
    model = runtime.load(folder)
    found = model.predict(TEXTS_OF_ALL_LENGTHS)
    assert found["slots"] == without_scores(tagger.predict(TEXTS_OF_ALL_LENGTHS))
    assert len(found["intent"]) == len(TEXTS_OF_ALL_LENGTHS)
    assert model.predict([], head="slots") == []
    assert list(model.encode(TEXTS)) == list(model.unfamiliarity(TEXTS)) == ["intent"]
    assert gj.evaluate(model, TEXTS, SPANS, head="slots").metrics == tagger.evaluate(TEXTS, SPANS)
    with pytest.raises(gj.GlotError, match="an exported tagger gives no vector"):
        gj.drift(model, TEXTS, TEXTS, head="slots")


def test_requests_that_share_a_batch_get_their_own_spans(folder, tagger):
    model = runtime.load(folder)
    parts = [TEXTS[:5], [], TEXTS[5:]]
    results = model.run([model.tokenize(part) for part in parts])
    assert [result["slots"].predict() for result in results] == [without_scores(tagger.predict(own)) for own in parts]


def test_one_answer_has_the_intent_and_its_slots(served):
    answer = served.answer("/predict", inputs="w1 good w2")
    assert {own["label"] for own in answer["intent"]} == {"good", "bad"}
    score = pytest.approx(1, abs=0.2)
    assert answer["slots"] == [{"entity_group": "good", "word": "good w2", "start": 3, "end": 10, "score": score}]
    assert served.answer("/predict", inputs=["w1", "w1 good w2"])["slots"] == [[], answer["slots"]]


def test_hugging_faces_client_reads_the_spans(served):
    client = served.hub("/predict?head=slots")
    found = client.token_classification("bad w1 w2 good w3")
    assert [(own.entity_group, own.word, own.start, own.end) for own in found] == [
        ("bad", "bad w1", 0, 6),
        ("good", "good w3", 10, 17),
    ]
    assert (
        client.token_classification("bad w1 w2 good w3", aggregation_strategy="simple", ignore_labels=["bad"])
        == found[1:]
    )


def test_a_long_text_is_read_whole_unless_it_is_to_be_cut(served):
    text = "w1 good w2 " * 200
    assert len(served.answer("/predict?head=slots", inputs=text)) == 200
    assert len(served.answer("/predict?head=slots", inputs=text, truncate=True)) == 7


@pytest.mark.parametrize(
    ("route", "body", "fault"),
    [
        ("/predict?head=slots", {"parameters": {"top_k": 1}}, "top_k does not apply"),
        ("/predict?head=intent", {"parameters": {"ignore_labels": []}}, "ignore_labels does not apply"),
        ("/predict?head=slots", {"raw_scores": True}, "no raw score"),
        ("/embed?head=slots", {}, "a tagger gives only spans"),
        ("/unfamiliarity?head=slots", {}, "a tagger gives only spans"),
    ],
)
def test_what_a_tagger_cannot_give_is_refused(served, route, body, fault):
    status, answer = served.ask(route, {"inputs": "w1"} | body)
    assert 400 <= status < 500 and fault in str(answer)


@pytest.mark.large
def test_a_token_graph_is_exported(backbone, tmp_path):
    pooler, training = gj.poolers.ContextConfig(hidden_width=8, density=0.2), gj.Training(max_epochs=3, floor=False)
    tagger = gj.SpanTagger(backbone, pooler, training=training).fit(*tiny.marked(64), validation=0.1)
    tagger.export(tmp_path)
    model, texts = runtime.load(tmp_path), [*TEXTS, *tiny.random_texts(1, shortest=600, longest=600)]
    found = model.run([model.tokenize(texts)])[0]["default"].outputs
    np.testing.assert_allclose(found, tagger.pipeline_.outputs(texts, False), atol=1e-3)
