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
from experiments import heads
from experiments.floor import INVERSE_PENALTIES, REFERENCE
from experiments.options import MINILM, Setup, command
from glot_jax.tasks.metrics import tag_metrics
from glot_jax.training.calibration import best_thresholds

METRICS = ("micro_f1", "macro_f1")


def main(setup: Setup, pooler: list[str] = ["mean", "glot", "fusion"]) -> None:
    train, test = setup.read("go_emotions", "train"), setup.read("go_emotions", "test")

    def run(settings: dict[str, Any], seed: int) -> dict[str, float]:
        if not settings:
            return _reference(setup, train, test, seed)
        classifier = gj.TextClassifier(setup.backbone, random_state=seed, long_texts="cut", **settings).fit(*train)
        return heads.evaluate(classifier, test)

    record = setup.record("tags/go_emotions", (train, test), train_rows=len(train[0]))
    heads.fill(record, {REFERENCE: {}, **heads.with_poolers(pooler)}, setup.seeds, run, METRICS)


def _reference(setup: Setup, train: heads.Rows, test: heads.Rows, seed: int) -> dict[str, float]:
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
    thresholds = best_thresholds(logits(models[best], vectors[held_out]), truth)
    found = logits(fit(best, slice(None)), scaler.transform(encoder.encode(test[0])))
    return tag_metrics(binarizer.transform(test[1]).astype(bool), found > thresholds)


app = command(main, MINILM)
if __name__ == "__main__":
    app()
