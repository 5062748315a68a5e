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
from experiments import heads
from experiments.options import MINILM, Setup, command
from experiments.tasks import TASKS
from glot_jax.training.splits import few_shot

REFERENCE = "logistic regression"
POOLERS = ["mean", "adapool", "glot", "cayley", "fusion", "auto"]
INVERSE_PENALTIES = [1e-3, 1e-2, 1e-1, 1.0, 10.0]


def main(
    setup: Setup,
    task: list[str] = ["banking77", "emotion", "mtop_intent"],
    shots: list[int] = [8, 32, 0],
    pooler: list[str] = POOLERS,
) -> None:
    """0 shots stands for all rows."""
    for name in task:
        train, test = setup.read(name, "train"), setup.read(name, TASKS[name].split)
        for count in shots:

            def run(settings: dict[str, Any], seed: int, rows: Any = (train, test), count: int = count) -> Any:
                drawn = draw(rows[0], count, seed)
                return _head(setup, drawn, rows[1], seed, **settings) if settings else _reference(setup, drawn, rows[1])

            variants: dict[str, Any] = {REFERENCE: {}} | {choice: {"pooler": choice} for choice in pooler}
            record = setup.record(f"floor/{name}-{count or 'all'}", (train, test), shots=count)
            heads.fill(record, variants, setup.seeds, run, TASKS[name].metrics)


def draw(rows: heads.Rows, shots: int, seed: int) -> heads.Rows:
    chosen = few_shot(np.array(rows[1]), shots or len(rows[1]), seed)
    return [rows[0][row] for row in chosen], [rows[1][row] for row in chosen]


def _head(setup: Setup, train: heads.Rows, test: heads.Rows, seed: int, pooler: str) -> dict[str, Any]:
    started = time.perf_counter()
    classifier = gj.TextClassifier(setup.backbone, pooler, random_state=seed, long_texts="cut").fit(*train)
    report = classifier.report_
    outcome = {"seconds": time.perf_counter() - started, "head_share": report["floor"]["head_share"]}
    return heads.evaluate(classifier, test) | outcome | report.get("auto", {})


def fit_reference(setup: Setup, train: heads.Rows, test_texts: list[str]) -> Any:
    """A scikit-learn pipeline from texts to labels."""
    encoder = gj.SentenceEncoder(setup.backbone, "mean", long_texts="cut")
    encoder.keep_states(train[0] + test_texts)
    search = GridSearchCV(LogisticRegression(max_iter=2000), {"C": INVERSE_PENALTIES}, cv=3)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Some intents have fewer rows than folds.
        return make_pipeline(encoder, StandardScaler(), search).fit(*train)


def _reference(setup: Setup, train: heads.Rows, test: heads.Rows) -> dict[str, float]:
    predicted = fit_reference(setup, train, test[0]).predict(test[0])
    return {"accuracy": float(np.mean(predicted == test[1])), "mcc": matthews_corrcoef(test[1], predicted)}


app = command(main, MINILM)
if __name__ == "__main__":
    app()
