import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import glot_jax as gj
from glot_jax.cli import app
from glot_jax.states.corpus import Reader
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

    def run(*more):
        rows = () if "--train" in more else ("--train", "train.jsonl")
        return glot("train", "--model", checkpoint, *rows, "--out", "run", *more)

    return run


def test_train_then_evaluate_predict_and_embed(glot, train, classifier, store):
    trained = train("--eval", "eval.jsonl", "--max-epochs", 20, "--json").json
    assert trained["metrics"] == classifier.evaluate(TEXTS, LABELS)
    assert trained["pooler"] == {"name": "fusion", **classifier.report_["pooler"]}
    assert not list((store / "checkpoints").iterdir())
    assert glot("evaluate", "run", "eval.jsonl", "--json").json["metrics"] == trained["metrics"]

    rows = [json.loads(line) for line in glot("predict", "run", "eval.jsonl").out.splitlines()]
    assert [(row["id"], row["prediction"]) for row in rows] == list(enumerate(classifier.predict(TEXTS)))
    np.testing.assert_allclose([row["probability"] for row in rows], classifier.predict_proba(TEXTS).max(1), rtol=1e-5)

    assert glot("embed", "run", "eval.jsonl", "--out", "vectors.npy").status == 0
    assert tiny.relative_error(np.load("vectors.npy"), classifier.encode(TEXTS)) < 1e-5


def test_options_reach_the_saved_model(train):
    options = ["--pooler", "mean", "--layer", 1, "--metric", "f1", "--max-length", 5, "--class-weight", '{"bad": 2}']
    outcome = train(*options, "--long-texts", "cut", "--validation", "eval.jsonl", "--max-epochs", 1, "--seed", 3)
    assert "warning: " in outcome.err and "cut to the length limit of 5" in outcome.err
    model = gj.load("run")
    assert (model.pooler, model.training.metric) == (gj.poolers.MeanConfig(layer=1), "f1")
    assert (model.max_length, model.class_weight, model.random_state) == (5, {"bad": 2}, 3)
    assert (model.report_["train_rows"], model.report_["held_out_rows"]) == (96, 20)


def test_each_training_and_eval_text_is_tokenized_once(train, monkeypatch):
    tokenized, tokenize = [], Reader.tokenize
    monkeypatch.setattr(Reader, "tokenize", lambda reader, texts: tokenized.extend(texts) or tokenize(reader, texts))
    result = train("--eval", "eval.jsonl", "--pooler", "mean", "--max-epochs", 1, "--json").json["training"]
    reported, _ = gj.read_examples("eval.jsonl")
    assert len(tokenized) == result["train_rows"] + len(reported)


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
        (["--eval", "unseen.jsonl"], "'ugly' is not among the classes"),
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


def test_with_too_little_disk_the_states_are_computed_in_each_epoch(train, store, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1000))
    status, _, err = train("--eval", "eval.jsonl")
    assert status == 0 and not list(store.glob("states*"))
    assert "run again whenever these texts are read" in err and "has 1.0 kB free; set GLOT_CACHE" in err


def test_a_loss_that_turns_nan_leaves_the_old_model(train, classifier):
    classifier.save("run")
    saved = Path("run/model.json").read_text()
    status, _, err = train("--learning-rate", 1e30)
    _columns, error = err.splitlines()
    assert (status, "not finite" in error) == (1, True)
    assert Path("run/model.json").read_text() == saved


def test_a_task_from_a_folder_then_a_file_with_no_header(glot, checkpoint):
    Path("data/imdb").mkdir(parents=True)
    numbers = [int(label == "good") for label in LABELS]
    write_rows("data/imdb/train.jsonl", tiny.reviews(len(TEXTS), seed=5)[0], numbers)
    write_rows("data/imdb/test.jsonl", TEXTS, numbers)
    task, brief = ["--task", "IMDB", "--data-dir", "data", "--json"], ["--pooler", "mean", "--max-epochs", 2]
    metrics = glot("train", "--model", checkpoint, "--out", "run", *task, *brief).json["metrics"]
    assert glot("evaluate", "run", *task).json["metrics"] == metrics
    Path("rows.tsv").write_text("".join(f"{label}\t{text}\n" for text, label in zip(TEXTS, numbers, strict=True)))
    columns = ["--no-header", "--text-column", 2, "--label-column", 1]
    assert glot("evaluate", "run", "rows.tsv", *columns, "--json").json["metrics"] == metrics


def test_compare_prints_a_table_and_saves_the_winner(glot, train, checkpoint):
    files = ["--train", "train.jsonl", "--eval", "eval.jsonl"]
    command = ["compare", "--model", checkpoint, *files, "--poolers", "cls,max", "--seeds", 1, "--max-epochs", 2]
    result = glot(*command, "--rates", 1, "--json").json
    assert {entry["pooler"] for entry in result["poolers"]} == {"mean", "cls", "max"}
    assert glot("evaluate", "glot-compare", "eval.jsonl", "--json").json["metrics"] == result["metrics"]
    assert result["verdict"] in Path(result["report"]).read_text()


def test_explain_prints_and_draws(glot, classifier):
    classifier.save("run")
    assert glot("explain", "run", "w1 good", "--out", "why.png").out == f"{classifier.explain('w1 good')}\n"
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")
    assert glot("explain", "run", "w1 good", "--json").json["tokens"] == ["<s>", "w1", "good", "</s>"]
    assert "put quotes" in glot("explain", "run", "w1", "good").err


@pytest.mark.parametrize("command", [command.callback.__name__ for command in app.registered_commands])
def test_every_command_has_help(glot, command):
    status, out, _ = glot(command, "--help")
    assert status == 0 and "Usage" in out and "--help" in out
