"""scikit-learn's logistic regression on few rows, tuned as far as they allow."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold

# For unit vectors. The middle one serves where there are too few rows to cross-validate.
INVERSE_PENALTIES = [3, 30, 300]


def tuned_logistic(features: Any, targets: np.ndarray) -> Callable[[Any], np.ndarray]:
    """Gives the fitted model's `predict`."""
    counts = np.sort(np.unique(targets, return_counts=True)[1])
    if len(counts) == 1:
        return lambda others: np.full(others.shape[0], targets[0])
    model = LogisticRegression(C=INVERSE_PENALTIES[1], max_iter=1000)
    if len(targets) >= 4 * len(counts) and counts[-2] > 2:
        model = GridSearchCV(model, {"C": INVERSE_PENALTIES}, cv=KFold(5, shuffle=True, random_state=0))
    with warnings.catch_warnings(action="ignore"):  # Of so few rows for each class.
        return model.fit(features, targets).predict
