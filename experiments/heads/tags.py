"""Several tags to a text: GoEmotions, beside one logistic regression for each tag with thresholds chosen alike."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.heads.floor import INVERSE_PENALTIES, REFERENCE
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import Task
from glot_jax.tasks.calibration import best_thresholds
from glot_jax.tasks.metrics import tag_metrics

METRICS = ("micro_f1", "macro_f1")


def run(setup: Setup, poolers: list[str]) -> None:
    train, test = setup.read("go_emotions", "train"), setup.read("go_emotions", "test")

    def score(settings: dict[str, Any], seed: int) -> dict[str, float]:
        if not settings:
            return _reference(setup, train, test, seed)
        classifier = gj.TextClassifier(setup.backbone, random_state=seed, long_texts="cut", **settings)
        return scoring.evaluate(classifier.fit(*train, callback=on_epoch), test)

    record = setup.record("tags/go_emotions", (train, test), train_rows=len(train[0]))
    scoring.fill(record, {REFERENCE: {}, **scoring.with_poolers(poolers)}, setup.seeds, score, METRICS)


def cost(model: Model, poolers: list[str]) -> Cost:
    return heads_cost(model, Task("go_emotions", "test", rows=(43_410, 5_427), tokens=19), [REFERENCE, *poolers])


def _reference(setup: Setup, train: scoring.Rows, test: scoring.Rows, seed: int) -> dict[str, float]:
    """A held-out tenth chooses the penalty and, by the heads' own rule, the thresholds. Then all rows are fitted."""
    encoder = gj.SentenceEncoder(setup.backbone, "mean", long_texts="cut")
    encoder.keep_states(train[0] + test[0])
    scaler, binarizer = StandardScaler(), MultiLabelBinarizer()
    vectors = scaler.fit_transform(encoder.encode(train[0]))
    flags = binarizer.fit_transform(train[1]).astype(bool)
    fitted, held_out = train_test_split(np.arange(len(flags)), test_size=0.1, random_state=seed)

    def fit(inverse_penalty: float, rows: Any) -> Any:
        return OneVsRestClassifier(LogisticRegression(C=inverse_penalty, max_iter=2000)).fit(vectors[rows], flags[rows])

    def logits(model: Any, vectors: np.ndarray) -> np.ndarray:
        return np.column_stack([one.decision_function(vectors) for one in model.estimators_])

    models = {value: fit(value, fitted) for value in INVERSE_PENALTIES}
    truth = flags[held_out]
    best = min(
        models, key=lambda value: log_loss(truth.ravel(), expit(logits(models[value], vectors[held_out])).ravel())
    )
    thresholds, _ = best_thresholds(logits(models[best], vectors[held_out]), truth)
    found = logits(fit(best, slice(None)), scaler.transform(encoder.encode(test[0])))
    return tag_metrics(binarizer.transform(test[1]).astype(bool), found > thresholds)
