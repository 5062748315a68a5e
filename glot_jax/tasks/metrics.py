"""The figures that are reported, all as fractions; and the rankings behind some."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from glot_jax.tables.beir import Collection


def classification_metrics(
    truth: Int[np.ndarray, " rows"], predicted: Int[np.ndarray, " rows"], classes: int, is_binary: bool
) -> dict[str, float]:
    """With `is_binary` F1 is that of the second class, as in GLUE; otherwise the mean over the classes that occur.

    These are scikit-learn's figures, taken from three counts because a bootstrap asks for them thousands of times.
    """
    counted = (truth, predicted, truth[truth == predicted])
    (actual, called, hits), rows = (np.bincount(x, minlength=classes).astype(float) for x in counted), len(truth)
    f1 = 2 * hits / np.maximum(actual + called, 1)
    spread = np.sqrt((rows**2 - actual @ actual) * (rows**2 - called @ called))
    return {
        "accuracy": float(hits.sum() / rows),
        "f1": float(f1[1] if is_binary else f1[actual + called > 0].mean()),
        "mcc": float((rows * hits.sum() - actual @ called) / spread) if spread else 0.0,
    }


def tag_metrics(truth: Bool[np.ndarray, "rows tags"], predicted: Bool[np.ndarray, "rows tags"]) -> dict[str, float]:
    """Micro F1 counts all tags together. Macro F1 is the mean over the tags that occur or are predicted."""
    hits, counts = (truth & predicted).sum(0), truth.sum(0) + predicted.sum(0)
    if not counts.any():
        return {"micro_f1": 0.0, "macro_f1": 0.0}
    occurs = counts > 0
    return {
        "micro_f1": float(2 * hits.sum() / counts.sum()),
        "macro_f1": float(np.mean(2 * hits[occurs] / counts[occurs])),
    }


def span_metrics(hits: int, predicted: int, actual: int) -> dict[str, float]:
    """Over the spans of all labels together. A hit has exactly the right start, end and label."""
    return {
        "f1": float(2 * hits / max(predicted + actual, 1)),
        "precision": float(hits / max(predicted, 1)),
        "recall": float(hits / max(actual, 1)),
    }


def similarity_metrics(truth: Float[np.ndarray, " pairs"], cosines: Float[np.ndarray, " pairs"]) -> dict[str, float]:
    """Where either side is constant there is no correlation, which counts as 0."""
    from scipy.stats import rankdata

    if not (np.ptp(truth) and np.ptp(cosines)):
        return {"spearman": 0.0, "pearson": 0.0}
    return {
        "spearman": float(np.corrcoef(rankdata(truth), rankdata(cosines))[0, 1]),
        "pearson": float(np.corrcoef(truth, cosines)[0, 1]),
    }


_NDCG_DEPTH, _RECALL_DEPTHS = 10, (1, 10, 100)
_QUERIES_AT_ONCE, _DOCUMENTS_AT_ONCE = 1024, 8192

Vectors = Float[np.ndarray, "texts width"]
Encode = Callable[[list[str]], Vectors]
Similarity = Callable[[Vectors, Vectors], Float[np.ndarray, "queries documents"]]


def search(collection: Collection, encode_queries: Encode, encode: Encode, similarity: Similarity) -> dict[str, float]:
    return retrieval_metrics(rankings(collection, encode_queries, encode, similarity), list(collection.grades.values()))


def rankings(
    collection: Collection, encode_queries: Encode, encode: Encode, similarity: Similarity = np.inner
) -> list[list[str]]:
    """For each judged query, the ids of its nearest documents."""
    ids = list(collection.documents)
    texts = list(collection.documents.values())
    chunks = (encode(texts[first : first + _DOCUMENTS_AT_ONCE]) for first in range(0, len(texts), _DOCUMENTS_AT_ONCE))
    queries = encode_queries([collection.queries[query] for query in collection.grades])
    # One more than is scored, since a query may find itself.
    found = nearest(queries, chunks, max(_RECALL_DEPTHS) + 1, similarity)
    ranked = ([ids[number] for number in row] for row in found)
    return list(map(collection.without_itself, collection.grades, ranked))


def nearest(
    queries: Vectors, document_chunks: Iterable[Vectors], count: int, similarity: Similarity = np.inner
) -> Int[np.ndarray, "queries count"]:
    """For each query, the numbers of its nearest documents in order. One chunk of them is in memory at a time."""
    scores, numbers, seen = np.full((len(queries), count), -np.inf), np.zeros((len(queries), count), int), 0
    for documents in document_chunks:
        for first in range(0, len(queries), _QUERIES_AT_ONCE):
            rows = slice(first, first + _QUERIES_AT_ONCE)
            merged = np.hstack([scores[rows], similarity(queries[rows], documents)])
            best = np.argpartition(-merged, count - 1, axis=1)[:, :count]
            earlier = np.take_along_axis(numbers[rows], best.clip(max=count - 1), axis=1)
            numbers[rows] = np.where(best < count, earlier, seen + best - count)
            scores[rows] = np.take_along_axis(merged, best, axis=1)
        seen += len(documents)
    return np.take_along_axis(numbers, np.lexsort((numbers, -scores)), axis=1)[:, :seen]


def retrieval_metrics(rankings: Sequence[Sequence[str]], grades: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Means over the queries. A document's gain is its grade, and it is relevant if that is above 0."""
    return mean_metrics(list(map(query_metrics, rankings, grades)))


def mean_metrics(by_query: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([query[name] for query in by_query])) for name in by_query[0]}


def query_metrics(ranking: Sequence[str], grades: Mapping[str, float]) -> dict[str, float]:
    relevant = {document: grade for document, grade in grades.items() if grade > 0}
    gains, ideal = [relevant.get(document, 0) for document in ranking], sorted(relevant.values(), reverse=True)
    recalls = {f"recall@{k}": np.count_nonzero(gains[:k]) / max(len(relevant), 1) for k in _RECALL_DEPTHS}
    return {f"ndcg@{_NDCG_DEPTH}": _discounted(gains) / (_discounted(ideal) or 1), **recalls}


def _discounted(gains: Sequence[float]) -> float:
    return sum(gain / np.log2(rank + 1) for rank, gain in enumerate(gains[:_NDCG_DEPTH], 1))
