import json
from pathlib import Path

import numpy as np
import pytest

import glot_jax as gj
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

ALL_PAIRS, ALL_SCORES = tiny.scored_pairs(112)
PAIRS, SCORES = ALL_PAIRS[96:], ALL_SCORES[96:]
BRIEF = gj.Training(max_epochs=2)


@pytest.fixture
def train(glot, checkpoint):
    def run(columns, *options):
        """The last rows are for evaluation."""
        rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        Path("train.jsonl").write_text("\n".join(map(json.dumps, rows[:96])))
        Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows[96:])))
        files = ["--train", "train.jsonl", "--eval", "rows.jsonl", "--out", "run"]
        return glot("train", "--model", checkpoint, *files, "--pooler", "mean", "--max-epochs", 2, "--json", *options)

    return run


def pair_columns(*names):
    return dict(zip(names, zip(*ALL_PAIRS, strict=True), strict=True))


def test_scored_pairs(glot, train, backbone):
    expected = gj.SentenceEncoder(backbone, training=BRIEF).fit(ALL_PAIRS[:96], ALL_SCORES[:96])
    trained = train(pair_columns("sentence1", "sentence2") | {"score": ALL_SCORES}).json
    assert (trained["objective"], trained["metrics"]) == ("similarity", pytest.approx(expected.evaluate(PAIRS, SCORES)))
    assert glot("evaluate", "run", "rows.jsonl", "--json").json["metrics"] == trained["metrics"]
    first = glot("predict", "run", "rows.jsonl", "--json").json["predictions"][0]
    assert first["similarity"] == pytest.approx(expected.similarity(*expected.encode(PAIRS[0])), abs=1e-5)
    glot("embed", "run", "rows.jsonl", "--text-column", "sentence2", "--out", "vectors.npy")
    assert tiny.relative_error(np.load("vectors.npy"), expected.encode([second for _, second in PAIRS])) < 1e-5


def test_contrastive_pairs_then_retrieval(glot, train):
    assert train(pair_columns("anchor", "positive")).json["objective"] == "contrastive"
    Path("corpus.jsonl").write_text('{"_id": 1, "text": "w1"}\n{"_id": 2, "text": "w2"}')
    Path("queries.jsonl").write_text('{"_id": "q", "text": "w2"}')
    Path("dev.jsonl").write_text('{"query-id": "q", "corpus-id": 1, "score": 1}')
    metrics = glot("evaluate", "run", ".", "--split", "dev", "--json").json["metrics"]
    assert (metrics["recall@1"], metrics["ndcg@10"]) == (0, pytest.approx(1 / np.log2(3)))


def test_scored_pairs_evaluate_contrastive_training_but_cannot_validate_it(train):
    rows = ({"text1": a, "text2": b, "score": score} for (a, b), score in zip(PAIRS, SCORES, strict=True))
    Path("scored.jsonl").write_text("\n".join(map(json.dumps, rows)))
    metrics = train(pair_columns("anchor", "positive"), "--eval", "scored.jsonl").json["metrics"]
    assert metrics == pytest.approx(gj.load("run").evaluate(PAIRS, SCORES))
    assert (
        "cannot validate contrastive" in train(pair_columns("anchor", "positive"), "--validation", "scored.jsonl").err
    )


def test_labelled_pairs_with_few_shots(glot, train, backbone):
    labels = [score > 2 for score in ALL_SCORES]
    expected = gj.TextClassifier(backbone, "mean", training=BRIEF, pairs="compare", shots=20)
    expected.fit(ALL_PAIRS[:96], labels[:96])
    columns = ["--text-column", "a", "--pair-column", "b"]
    trained = train(pair_columns("a", "b") | {"label": labels}, *columns, "--pairs", "compare", "--shots", 20).json
    assert trained["metrics"] == expected.evaluate(PAIRS, labels[96:])
    rows = glot("predict", "run", "rows.jsonl", *columns, "--json").json["predictions"]
    assert [row["prediction"] for row in rows] == expected.predict(PAIRS).tolist()


def test_a_classifiers_option_is_refused_for_an_encoder(train):
    status, _, err = train(pair_columns("anchor", "positive"), "--shots", 2)
    assert (status, err) == (1, "error: --shots does not apply to contrastive training\n")
