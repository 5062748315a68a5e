import json
from pathlib import Path

import numpy as np
import pytest

import glot_jax as gj
from tests import tiny

TEXTS, LABELS = tiny.reviews(20, seed=1)


def write_rows(name, texts, labels):
    rows = [
        {"id": id, "text": text, "label": label} for id, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    Path(name).write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def train(glot, checkpoint):
    write_rows("train.jsonl", *tiny.reviews(96))
    write_rows("eval.jsonl", TEXTS, LABELS)
    write_rows("unseen.jsonl", ["w1"], ["ugly"])
    return lambda *more: glot("train", "--model", checkpoint, "--train", "train.jsonl", "--out", "run", *more)


def test_train_then_evaluate_predict_and_embed(glot, train, classifier, store):
    trained = train("--eval", "eval.jsonl", "--max-epochs", 20, "--json").json
    assert trained["metrics"] == classifier.evaluate(TEXTS, LABELS)
    assert trained["pooler"] == {"name": "glot", **classifier.report_["pooler"]}
    assert not list((store / "checkpoints").iterdir())
    assert glot("evaluate", "run", "eval.jsonl", "--json").json["metrics"] == trained["metrics"]

    rows = [json.loads(line) for line in glot("predict", "run", "eval.jsonl").out.splitlines()]
    assert [(row["id"], row["prediction"]) for row in rows] == list(enumerate(classifier.predict(TEXTS)))
    np.testing.assert_allclose([row["probability"] for row in rows], classifier.predict_proba(TEXTS).max(1), rtol=1e-5)

    assert glot("embed", "run", "eval.jsonl", "--out", "vectors.npy").status == 0
    assert tiny.relative_error(np.load("vectors.npy"), classifier.encode(TEXTS)) < 1e-5


def test_options_reach_the_saved_model(train):
    options = ["--pooler", "mean", "--layer", 1, "--metric", "f1", "--max-length", 5, "--class-weight", '{"bad": 2}']
    outcome = train(*options, "--validation", "eval.jsonl", "--max-epochs", 1, "--seed", 3)
    assert "warning: " in outcome.err and "cut to the length limit of 5" in outcome.err
    model = gj.load("run")
    assert (model.pooler, model.training.metric) == (gj.poolers.MeanConfig(layer=1), "f1")
    assert (model.max_length, model.class_weight, model.random_state) == (5, {"bad": 2}, 3)
    assert (model.report_["train_rows"], model.report_["held_out_rows"]) == (96, 20)


def test_the_store_serves_a_second_run_until_it_is_cleared(glot, train):
    def tokens_extracted():
        return train("--eval", "eval.jsonl", "--pooler", "mean", "--max-epochs", 1, "--json").json["training"][
            "tokens_extracted"
        ]

    tokens = tokens_extracted()
    assert tokens_extracted() == 0
    assert glot("cache", "--json").json["bytes"] == tokens * 32 * 4 > 0
    assert glot("cache", "--clear", "--model", "another", "--json").json["bytes"] == 0
    glot("cache", "--clear")
    assert tokens_extracted() == tokens


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--train", "absent.jsonl"], "cannot read absent.jsonl"),
        (["--eval", "unseen.jsonl"], "'ugly' is not among the training labels"),
        (["--train", "unseen.jsonl"], "at least two classes"),
        (["--label-column", "stars"], "no column 'stars'"),
        (["--model", "/absent/model"], "no such folder"),
        (["--pooler", "mean", "--tau", 0.5], "--tau does not apply"),
        (["--class-weight", "heavy"], "--class-weight must be"),
        (["--out", "."], "no saved model"),
        (["--out", "eval.jsonl/run"], "is a file"),
    ],
)
def test_a_mistake_ends_in_one_line_before_any_work(train, store, options, cause):
    status, out, err = train(*options)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err
    assert not store.exists() and not Path("run").exists()
