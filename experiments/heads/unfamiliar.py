"""Calibration, and how well a classifier tells texts of classes that it never saw, beside logistic regression."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.heads import floor
from experiments.options import Setup
from experiments.records import on_epoch
from glot_jax.evaluation.confidence import Confidence

FIGURES = {
    "accuracy": "accuracy",
    "calibration_error": "calibration error",
    "confident_strangers": "unseen above 0.5",
    "probability_auroc": "AUROC, top probability",
    "unfamiliarity_auroc": "AUROC, `unfamiliarity`",
}
_VARIANTS: scoring.Variants = {
    floor.REFERENCE: {},
    "glot, not calibrated": {"pooler": "glot", "training": gj.Training(calibrate=False)},
    "glot": {"pooler": "glot"},
}


def run(setup: Setup, task: str, shots: int, classes: int = 20) -> None:
    """Each seed draws its own classes to train on. All the others are unseen."""
    train, (texts, labels) = setup.read(task, "train"), setup.read(task, "test")

    def score(settings: dict[str, Any], seed: int) -> dict[str, float]:
        known = np.random.default_rng(seed).permutation(np.unique(train[1]))[:classes]
        drawn = floor.draw(scoring.of_classes(train, known), shots, seed)
        if not settings:
            return _figures(floor.fit_reference(setup, drawn, texts), texts, np.array(labels))
        classifier = gj.TextClassifier(setup.backbone, random_state=seed, long_texts="cut", **settings)
        classifier.fit(*drawn, callback=on_epoch).keep_states(texts)
        auroc = roc_auc_score(~np.isin(labels, known), classifier.unfamiliarity(texts))
        return _figures(classifier, texts, np.array(labels)) | {"unfamiliarity_auroc": auroc}

    record = setup.record(f"unfamiliar/{task}-{shots}", (train, texts, labels), shots=shots, classes=classes)
    scoring.fill(record, _VARIANTS, setup.seeds, score, list(FIGURES)[:-1])


def cost(model: Model, task: str, shots: int, classes: int = 20) -> Cost:
    return heads_cost(model, task, list(_VARIANTS), shots * classes)


def _figures(model: Any, texts: list[str], labels: np.ndarray) -> dict[str, float]:
    probabilities = model.predict_proba(texts)
    top, is_known = probabilities.max(1), np.isin(labels, model.classes_)
    is_right = (model.classes_[probabilities.argmax(1)] == labels)[is_known]
    return {
        "accuracy": float(is_right.mean()),
        "calibration_error": Confidence(top[is_known], is_right).calibration_error,
        "confident_strangers": float(np.mean(top[~is_known] > 0.5)),
        "probability_auroc": roc_auc_score(is_known, top),
    }
