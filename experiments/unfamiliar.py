"""Calibration, and how well a classifier tells texts of classes that it never saw, beside logistic regression."""

from typing import Any

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

import glot_jax as gj
from experiments import floor, heads
from experiments.options import MINILM, Setup, command
from glot_jax.reports.diagnosis import Confidence

FIGURES = {
    "accuracy": "accuracy",
    "calibration_error": "calibration error",
    "confident_strangers": "unseen above 0.5",
    "probability_auroc": "AUROC, top probability",
    "unfamiliarity_auroc": "AUROC, `unfamiliarity`",
}
_VARIANTS: heads.Variants = {
    floor.REFERENCE: {},
    "glot, not calibrated": {"training": gj.Training(calibrate=False)},
    "glot": {"pooler": "glot"},
}


def main(
    setup: Setup,
    task: str = "banking77",
    shots: list[int] = [8, 32],
    classes: int = typer.Option(20, help="Each seed draws this many to train on; all the others are unseen."),
) -> None:
    train, (texts, labels) = setup.read(task, "train"), setup.read(task, "test")
    for count in shots:

        def run(settings: dict[str, Any], seed: int, count: int = count) -> dict[str, float]:
            known = np.random.default_rng(seed).permutation(np.unique(train[1]))[:classes]
            rows = np.flatnonzero(np.isin(train[1], known))
            drawn = floor.draw(([train[0][row] for row in rows], [train[1][row] for row in rows]), count, seed)
            if not settings:
                return _figures(floor.fit_reference(setup, drawn, texts), texts, np.array(labels))
            classifier = gj.TextClassifier(setup.backbone, random_state=seed, long_texts="cut", **settings).fit(*drawn)
            classifier.keep_states(texts)
            auroc = roc_auc_score(~np.isin(labels, known), classifier.unfamiliarity(texts))
            return _figures(classifier, texts, np.array(labels)) | {"unfamiliarity_auroc": auroc}

        record = setup.record(f"unfamiliar/{task}-{count}", (train, texts, labels), shots=count, classes=classes)
        heads.fill(record, _VARIANTS, setup.seeds, run, list(FIGURES)[:-1])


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


app = command(main, MINILM)
if __name__ == "__main__":
    app()
