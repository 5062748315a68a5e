import json
from pathlib import Path

import pandas as pd
import pytest

import glot_jax as gj
from tests import tiny

TEXTS, SPANS = tiny.marked(40, seed=3)


@pytest.fixture
def run(glot, tagger):
    pd.DataFrame({"text": TEXTS, "spans": SPANS}).to_json("rows.jsonl", orient="records", lines=True)
    tagger.save("run")
    return glot


def test_evaluate_scores_each_label(run):
    result = run("evaluate", "run", "rows.jsonl", "--json", "--against", "run", "--report", "page.html").json
    assert result["metrics"] == {"f1": 1, "precision": 1, "recall": 1}
    assert set(result["classes"]) == {"good", "bad"}
    assert "micro F1" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv", "out.xlsx", "out.parquet"])
def test_predict_writes_spans_that_can_be_read_again(run, tagger, out):
    pd.DataFrame({"text": TEXTS}).to_csv("new.csv", index=False)
    assert run("predict", "run", "new.csv", "--out", out).status == 0
    assert gj.read_examples(out, label_column="prediction") == (TEXTS, SPANS)
    printed = [json.loads(line)["prediction"] for line in run("predict", "run", "rows.jsonl").out.splitlines()]
    assert printed == tagger.predict(TEXTS)


@pytest.mark.parametrize(
    "command",
    [
        "explain run w1",
        "embed run rows.jsonl --out a.npy",
        "predict run rows.jsonl --top 2",
        "predict run rows.jsonl --unfamiliarity",
    ],
)
def test_what_a_tagger_cannot_give_is_refused(run, command):
    outcome = run(*command.split())
    assert outcome.status != 0 and "Traceback" not in outcome.err
