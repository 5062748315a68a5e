"""The server's abstaining, and its counts of answers, over a graph that counts words."""

import pytest
from pytest import approx
from scipy.special import expit

import glot_jax as gj
from glot_jax import runtime
from glot_jax.runtime.server.app import build_app
from glot_jax.runtime.server.limits import Limits
from tests import tiny
from tests.runtime import counting
from tests.runtime.served import Servers

# The likelier tone has the probability 0.73, 0.88 and 0.95.
TEXTS = ["good", "bad bad", "good good good"]


@pytest.fixture
def start(tmp_path):
    with Servers() as servers:
        yield lambda *heads, **options: servers.start(counting.write_folder(tmp_path / "shipped", heads), **options)


def first_labels(answers):
    return [[prediction["label"] for prediction in answer[:1]] for answer in answers]


def test_an_unsure_input_gets_no_label_and_a_request_may_set_its_own_limit(start):
    served = start("tone", abstain=0.8)
    assert first_labels(served.answer("/predict", inputs=TEXTS)) == [[], ["bad"], ["good"]]
    assert first_labels(served.answer("/predict", inputs=TEXTS, raw_scores=True, abstain=0.9)) == [[], [], ["good"]]
    assert served.answer("/", inputs="good", abstain=0)[0] == {"label": "good", "score": approx(expit(1))}
    assert served.answer("/predict", inputs="good") == served.hub().text_classification("good") == []
    assert served.answer("/info")["abstain"] == 0.8
    assert [served.ask("/predict", {"inputs": "good", "abstain": wrong})[0] for wrong in (80, -1, "0.5")] == [422] * 3


def test_answers_are_counted_by_label_and_by_confidence(start):
    served = start("tone", "tags", "stars")
    assert 'glot_answers_total{head="tone",label="bad"} 0.0' in served.answer("/metrics")
    served.answer("/predict?head=tone", inputs=TEXTS, abstain=0.8)
    served.answer("/unfamiliarity", inputs=TEXTS)
    assert [served.metric("glot_answers_total", head="tone", label=label) for label in ("bad", "good")] == [1, 1]
    assert [served.metric("glot_abstentions_total", label=label) for label in ("bad", "good")] == [0, 1]
    bands = [served.metric("glot_confidence_bucket", head="tone", le=top) for top in ("0.7", "0.8", "0.9", "1.0")]
    assert bands == [0, 1, 2, 3]

    found = served.answer("/predict", inputs="good good late", abstain=0.8)
    assert [(tag["label"], tag["chosen"]) for tag in found["tags"]] == [("good", True), ("late", False)]
    assert found["stars"] == [{"label": "score", "score": 4}]
    assert served.metric("glot_answers_total", head="tags") == served.metric("glot_abstentions_total", head="tags") == 1
    assert served.ask("/predict?head=stars", {"inputs": "good", "abstain": 0.5})[0] == 422


@pytest.mark.parametrize(
    ("head", "abstain", "message"),
    [("stars", 0.5, "needs a classifier"), ("tone", 70, "--abstain must"), ("tone", 0.5, "calibrated probabilities")],
)
def test_a_server_that_could_not_abstain_does_not_start(tmp_path, head, abstain, message):
    folder = counting.write_folder(tmp_path / "shipped", [head])
    tiny.edit_json(folder / "config.json", uncalibrated=["tone"])
    with pytest.raises(gj.GlotError, match=message):
        build_app(runtime.load(folder), "shipped", Limits(), None, abstain)
