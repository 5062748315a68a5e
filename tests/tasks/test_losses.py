import jax
import numpy as np
import pytest
import pytrec_eval
import torch
from flax import nnx
from scipy.special import logsumexp

from glot_jax.tasks.base import LinearOutput
from glot_jax.tasks.embedding import Contrastive, Similarity
from glot_jax.tasks.metrics import nearest, retrieval_metrics

VECTORS = np.random.default_rng(0).normal(size=(12, 6)).astype(np.float32)
UNITS = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)


def test_the_similarity_losses_are_the_two_papers():
    scores, cosines = np.linspace(0, 5, 6), (UNITS[::2] * UNITS[1::2]).sum(1)
    np.testing.assert_allclose(
        Similarity(projection=True).losses(VECTORS, scores / 5), 25 * (cosines - scores / 5) ** 2, atol=1e-4
    )
    np.testing.assert_allclose(
        Similarity(projection=True, lowest_cosine=-1).losses(VECTORS, scores / 5),
        (2.5 * (cosines + 1) - scores) ** 2,
        atol=1e-4,
    )


def test_distinct_pairs_get_symmetric_infonce():
    logits, right = torch.tensor(UNITS[::2] @ UNITS[1::2].T / 0.07), torch.arange(6)
    expected = sum(torch.nn.functional.cross_entropy(x, right, reduction="none") for x in (logits, logits.T)) / 2
    np.testing.assert_allclose(
        Contrastive(projection=True).losses(VECTORS, np.arange(1, 13).reshape(6, 2)), expected, atol=1e-4
    )


@pytest.mark.parametrize("seed", range(10))
def test_repeated_texts_and_empty_slots_are_not_negatives(seed):
    ids = np.random.default_rng(seed).integers(1, 9, (4, 3))
    ids[3], ids[0, 2] = 0, 0
    units, related = UNITS.reshape(4, 3, 6), {frozenset(row[:2]) for row in ids.tolist()}

    def loss(query, answer, candidates):
        kept = [c for c in candidates if ids[c] not in (0, ids[query]) and {ids[c], ids[query]} not in related]
        logits = np.array([units[query] @ units[c] for c in (answer, *kept)]) / 0.07
        return logsumexp(logits) - logits[0]

    anchors, others = [(row, 0) for row in range(4)], [(row, text) for row in range(4) for text in (1, 2)]
    expected = [(loss((row, 0), (row, 1), others) + loss((row, 1), (row, 0), anchors)) / 2 for row in range(3)]
    np.testing.assert_allclose(jax.jit(Contrastive(projection=True).losses)(VECTORS, ids)[:3], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("objective", "targets"),
    [(Similarity(projection=True), np.zeros(6)), (Contrastive(projection=True), np.zeros((6, 2), int))],
)
def test_empty_slots_have_finite_gradients(objective, targets):
    assert np.isfinite(jax.jit(jax.grad(lambda x: objective.losses(x, targets).sum()))(0 * VECTORS)).all()


@pytest.mark.parametrize(("pairs", "parts"), [("concat", 2), ("compare", 4)])
def test_what_a_classifier_of_pairs_reads(pairs, parts):
    top, a, b = LinearOutput(6, 6 * parts, pairs, rngs=nnx.Rngs(0)), VECTORS[::2], VECTORS[1::2]
    top.linear.kernel[...] = np.eye(6 * parts, dtype=np.float32)
    np.testing.assert_allclose(top(VECTORS), np.hstack([a, b, abs(a - b), a * b][:parts]), rtol=1e-6)


@pytest.mark.parametrize("documents", [7, 300])
def test_retrieval_scores_are_trec_evals(documents):
    generator = np.random.default_rng(0)
    queries, corpus = generator.normal(size=(9, 4)), generator.normal(size=(documents, 4))
    grades = [{str(d): int(generator.integers(0, 3)) for d in generator.integers(documents, size=40)} for _ in queries]
    run = {str(q): {str(d): float(score) for d, score in enumerate(row)} for q, row in enumerate(queries @ corpus.T)}
    judge = pytrec_eval.RelevanceEvaluator(
        {str(q): g for q, g in enumerate(grades)}, {"ndcg_cut.10", "recall.1,10,100"}
    )
    rankings = nearest(queries, np.array_split(corpus, 4), 100).astype(str)
    for name, value in retrieval_metrics(rankings, grades).items():
        theirs = name.replace("ndcg@", "ndcg_cut_").replace("@", "_")
        assert value == pytest.approx(np.mean([query[theirs] for query in judge.evaluate(run).values()]))
