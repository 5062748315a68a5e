"""The figures that are reported, all as fractions."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import rankdata


def classification_metrics(
    truth: Int[np.ndarray, " rows"], predicted: Int[np.ndarray, " rows"], classes: int
) -> dict[str, float]:
    """With two classes F1 is that of the second, as in GLUE; with more, the mean over the classes that occur.

    These are scikit-learn's figures, taken from three counts because a bootstrap asks for them thousands of times.
    """
    counted = (truth, predicted, truth[truth == predicted])
    (actual, called, hits), rows = (np.bincount(x, minlength=classes).astype(float) for x in counted), len(truth)
    f1 = 2 * hits / np.maximum(actual + called, 1)
    spread = np.sqrt((rows**2 - actual @ actual) * (rows**2 - called @ called))
    return {
        "accuracy": float(hits.sum() / rows),
        "f1": float(f1[1] if classes == 2 else f1[actual + called > 0].mean()),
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


def similarity_metrics(truth: Float[np.ndarray, " pairs"], cosines: Float[np.ndarray, " pairs"]) -> dict[str, float]:
    """Where either side is constant there is no correlation, which counts as 0."""
    if not (np.ptp(truth) and np.ptp(cosines)):
        return {"spearman": 0.0, "pearson": 0.0}
    return {
        "spearman": float(np.corrcoef(rankdata(truth), rankdata(cosines))[0, 1]),
        "pearson": float(np.corrcoef(truth, cosines)[0, 1]),
    }
