import json

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import cosine_similarity

import glot_jax as gj
from glot_jax.rounding import rounded_statistics
from tests import tiny

TEXTS = tiny.random_texts(7)
PAIRS, SCORES = tiny.scored_pairs(96)


def synonyms(count, seed):
    """Each positive has its anchor's words, 20 numbers on: which only a trained head can know."""
    rows = np.random.default_rng(seed).integers(0, 8, (count, 3))
    return [tuple(" ".join(f"w{word + shift}" for word in row) for shift in (0, 20)) for row in rows]


def test_a_pooler_without_weights_needs_no_fit(backbone):
    encoder, expected = gj.SentenceEncoder(backbone), [layers[-1].mean(0) for layers in backbone.hidden_states(TEXTS)]
    assert tiny.relative_error(encoder.encode(TEXTS, batch_size=3), expected) < 1e-5
    assert tiny.relative_error(encoder.encode(TEXTS[0]), expected[0]) < 1e-5
    assert encoder.encode([]).shape == (0, 32)
    np.testing.assert_allclose(np.linalg.norm(encoder.encode(TEXTS, normalise=True), axis=1), 1, rtol=1e-5)
    assert encoder.set_params(pooler="all-layers").encode(TEXTS).shape == (7, 96)


@pytest.mark.parametrize("pooler", ["glot", "best-layer"])
def test_any_other_pooler_asks_for_fit(backbone, pooler):
    with pytest.raises(NotFittedError, match="needs fit"):
        gj.SentenceEncoder(backbone, pooler).encode("w1")


def test_similarity_is_the_cosine():
    a, b = np.split(np.random.default_rng(0).normal(size=(5, 4)) * [[0], [1], [1], [1], [1]], [2])
    np.testing.assert_allclose(gj.SentenceEncoder.similarity(a, b), cosine_similarity(a, b))
    np.testing.assert_allclose(gj.SentenceEncoder.similarity(a[1], b), cosine_similarity(a, b)[1])
    with pytest.raises(gj.GlotError, match="vectors of one width"):
        gj.SentenceEncoder.similarity(["w1"], ["w2"])


def test_training_on_scores_beats_no_training_and_is_saved(backbone, tmp_path):
    encoder = gj.SentenceEncoder(backbone, training=gj.Training(max_epochs=30, learning_rate=0.01, floor=False))
    pairs, scores = tiny.scored_pairs(200, seed=1)
    before, after = encoder.score(pairs, scores), encoder.fit(*tiny.scored_pairs(400)).score(pairs, scores)
    assert after > max(before, 0.8)
    first, second = (encoder.encode(side) for side in zip(*pairs, strict=True))
    # Rounded last, so that pairs of identical texts tie.
    cosines = cosine_similarity(np.float64(first), np.float64(second)).diagonal().astype(np.float32)
    assert after == pytest.approx(spearmanr(scores, cosines)[0], abs=1e-3)
    encoder.save(tmp_path / "run")
    np.testing.assert_array_equal(gj.load(tmp_path / "run").encode(TEXTS), encoder.encode(TEXTS))


def test_the_scores_range_does_not_matter(backbone):
    encoder = gj.SentenceEncoder(backbone, training=gj.Training(max_epochs=2, floor=False))
    found = [clone(encoder).fit(PAIRS, scores).encode(TEXTS) for scores in (SCORES, jnp.array(SCORES) * 20 - 7)]
    assert tiny.relative_error(*found) < 1e-5


def test_contrastive_training_with_some_hard_negatives_learns_to_retrieve(backbone):
    rows = synonyms(400, seed=0)
    rows = [row + (rows[number - 1][1],) * (number % 3) for number, row in enumerate(rows)]
    encoder, unseen = (
        gj.SentenceEncoder(backbone, training=gj.Training(max_epochs=30, learning_rate=0.01)),
        synonyms(40, 1),
    )
    assert encoder.score(unseen) < 0.4
    assert encoder.fit(rows).score(unseen) > 0.7


def test_a_row_with_many_negatives_changes_no_statistic_of_the_others(backbone):
    rows = [PAIRS[0] + tuple(TEXTS), *PAIRS[1:8]]
    encoder = gj.SentenceEncoder(backbone, "all-layers", projection=False).fit(rows)
    texts = [text for row in rows for text in row]
    plain = gj.SentenceEncoder(backbone, gj.poolers.AllLayersConfig(standardise=False)).encode(texts)
    mean, _ = rounded_statistics(plain.reshape(len(texts), 3, 32))
    np.testing.assert_allclose(encoder.pipeline_.head.pooler.standardiser.mean[...], mean, atol=1e-4)
    assert (encoder.report_["parameters"], encoder.report_["epochs"]) == (0, 1)


def test_contrastive_training_without_negatives_is_refused(backbone):
    with pytest.raises(gj.GlotError, match="needs negatives"):
        gj.SentenceEncoder(backbone, training=gj.Training(batch_size=1)).fit(PAIRS)


def test_a_layer_pooler_that_is_told_not_to_standardise_does_not(backbone):
    encoder = gj.SentenceEncoder(backbone, gj.poolers.AllLayersConfig(standardise=False), projection=False)
    before = encoder.encode(TEXTS)
    np.testing.assert_allclose(encoder.fit(PAIRS, SCORES).encode(TEXTS), before, atol=1e-6)


def test_the_ilse_protocol_trains_no_projection_and_keeps_the_best_correlation(backbone):
    encoder = gj.SentenceEncoder(backbone, "set", training=gj.Training.ilse_paper(), projection=False).fit(
        PAIRS, SCORES
    )
    correlations = [epoch["spearman"] for epoch in encoder.history_]
    assert (len(correlations), correlations[encoder.report_["best_epoch"] - 1]) == (50, max(correlations))
    assert encoder.report_["parameters"] == 33 * 256 + 257 * 256


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((["w1", ("w1", "w2")],), r"pairs\[0\] is 'w1', not a pair"),
        (([("w1", "w2", "w3")] * 2, [1, 2]), "not a pair"),
        (([("w1", None)] * 2,), r"pairs\[0\]\[1\] is None"),
        ((PAIRS[:1],), "at least two pairs"),
        ((PAIRS, SCORES[1:]), "96 pairs but 95 scores"),
        ((PAIRS[:2], [1, float("nan")]), r"scores\[1\] is nan"),
        ((PAIRS[:2], [3, 3]), "two different scores"),
    ],
)
def test_bad_input_is_named_before_any_work(backbone, store, arguments, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.SentenceEncoder(backbone).fit(*arguments)
    assert not store.exists()


@pytest.fixture
def collection(tmp_path):
    """Query q0 repeats its document. Query d2 is itself in the corpus, and looks for that text's twin."""
    documents = [{"_id": f"d{n}", "title": "w9", "text": text} for n, text in enumerate([*TEXTS, TEXTS[2]])]
    queries = [{"_id": "q0", "text": f"w9 {TEXTS[0]}"}, {"_id": "d2", "text": f"w9 {TEXTS[2]}"}, {"_id": 5, "text": ""}]
    judged = [{"query-id": "q0", "corpus-id": "d0", "score": 1}, {"query-id": "q0", "corpus-id": "lost", "score": 1}]
    for name, rows in {"corpus": documents, "queries": queries, "dev": judged}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text("Query-ID\tcorpus-id\tscore\r\nq0\td0\t1\r\n\r\nd2\td7\t2\r\n")
    return tmp_path


def test_retrieval_on_beirs_layout(backbone, collection):
    encoder = gj.SentenceEncoder(backbone)
    assert encoder.evaluate_retrieval(collection) == {"ndcg@10": 1, "recall@1": 1, "recall@10": 1, "recall@100": 1}
    found = encoder.evaluate_retrieval(collection, "dev")
    assert (found["ndcg@10"], found["recall@100"]) == pytest.approx((1 / (1 + 1 / np.log2(3)), 0.5))


@pytest.mark.parametrize(
    ("judgements", "cause"),
    [
        ("q0\td0\t1\nq0\td1\t1", "line 2: the column 'query-id' is missing"),
        ("query-id\tcorpus-id\tscore\nq9\td0\t1", "the query 'q9' is not in"),
        ("query-id\tcorpus-id\tscore\nq0\td0\thigh", "not a number"),
        ("query-id\tcorpus-id\tscore\n", "judges no document"),
    ],
)
def test_a_faulty_collection_is_refused(backbone, collection, judgements, cause):
    (collection / "qrels/test.tsv").write_text(judgements)
    with pytest.raises(gj.GlotError, match=cause):
        gj.SentenceEncoder(backbone).evaluate_retrieval(collection)
