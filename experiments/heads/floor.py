"""Default heads and `auto` beside scikit-learn's cross-validated logistic regression, from few rows to all."""

import time
import warnings
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import TASKS
from glot_jax.search.splits import few_shot

REFERENCE = "logistic regression"
POOLERS = ["mean", "adapool", "glot", "cayley", "fusion", "auto"]
INVERSE_PENALTIES = [1e-3, 1e-2, 1e-1, 1.0, 10.0]


def run(setup: Setup, task: str, poolers: list[str], shots: int) -> None:
    """0 shots stands for all rows."""
    train, test = setup.read(task, "train"), setup.read(task, TASKS[task].split)

    def score(settings: dict[str, Any], seed: int) -> dict[str, Any]:
        drawn = draw(train, shots, seed)
        return _head(setup, drawn, test, seed, **settings) if settings else _reference(setup, drawn, test)

    record = setup.record(f"floor/{task}-{shots or 'all'}", (train, test), shots=shots)
    scoring.fill(record, {REFERENCE: {}, **scoring.with_poolers(poolers)}, setup.seeds, score, TASKS[task].metrics)


def cost(model: Model, task: str, poolers: list[str], shots: int) -> Cost:
    return heads_cost(model, task, [REFERENCE, *poolers], shots * TASKS[task].classes)


def draw(rows: scoring.Rows, shots: int, seed: int) -> scoring.Rows:
    return scoring.take(rows, few_shot(np.array(rows[1]), shots or len(rows[1]), seed))


def _head(setup: Setup, train: scoring.Rows, test: scoring.Rows, seed: int, pooler: str) -> dict[str, Any]:
    started = time.perf_counter()
    classifier = gj.TextClassifier(setup.backbone, pooler, random_state=seed, long_texts="cut")
    report = classifier.fit(*train, callback=on_epoch).report_
    outcome = {"seconds": time.perf_counter() - started, "head_share": report["floor"]["head_share"]}
    return scoring.evaluate(classifier, test) | outcome | report.get("auto", {})


def fit_reference(setup: Setup, train: scoring.Rows, test_texts: list[str]) -> Any:
    """A scikit-learn pipeline from texts to labels."""
    encoder = gj.SentenceEncoder(setup.backbone, "mean", long_texts="cut")
    encoder.keep_states(train[0] + test_texts)
    search = GridSearchCV(LogisticRegression(max_iter=2000), {"C": INVERSE_PENALTIES}, cv=3)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Some intents have fewer rows than folds.
        return make_pipeline(encoder, StandardScaler(), search).fit(*train)


def _reference(setup: Setup, train: scoring.Rows, test: scoring.Rows) -> dict[str, float]:
    predicted = fit_reference(setup, train, test[0]).predict(test[0])
    return {"accuracy": float(np.mean(predicted == test[1])), "mcc": matthews_corrcoef(test[1], predicted)}
