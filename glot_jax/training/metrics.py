"""The figures that are reported, all as fractions."""

import warnings

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef


def classification_metrics(
    truth: Int[np.ndarray, " rows"], predicted: Int[np.ndarray, " rows"], classes: int
) -> dict[str, float]:
    """With two classes F1 is that of the second, as in GLUE; with more, the mean over the classes that occur."""
    with warnings.catch_warnings():
        # scikit-learn remarks on rows of one class only, and on many classes in few rows; both are well defined.
        warnings.simplefilter("ignore", UserWarning)
        return {
            "accuracy": float(accuracy_score(truth, predicted)),
            "f1": float(f1_score(truth, predicted, average="binary" if classes == 2 else "macro", zero_division=0)),
            "mcc": float(matthews_corrcoef(truth, predicted)),
        }


def similarity_metrics(truth: Float[np.ndarray, " pairs"], cosines: Float[np.ndarray, " pairs"]) -> dict[str, float]:
    """Where either side is constant there is no correlation, which counts as 0."""
    if not (np.ptp(truth) and np.ptp(cosines)):
        return {"spearman": 0.0, "pearson": 0.0}
    return {
        "spearman": float(spearmanr(truth, cosines)[0]),
        "pearson": float(pearsonr(truth, cosines.astype(float))[0]),
    }
