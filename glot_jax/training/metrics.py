"""The figures that are reported, all as fractions."""

import warnings

import numpy as np
from jaxtyping import Int
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

CLASSIFICATION_METRICS = ("accuracy", "f1", "mcc")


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
