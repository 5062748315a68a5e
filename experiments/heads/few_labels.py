"""Accuracy against the number of labels, from none, with class names, unlabelled rows and `suggest`."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model
from experiments.heads import beside_setfit
from experiments.heads.yardstick import tuned_logistic
from experiments.options import Setup
from experiments.tasks import TASKS
from glot_jax.search.splits import few_shot

SUGGESTED, RANDOM, NO_PILE = "suggested rows", "random rows", "random rows, no unlabelled ones"
REFERENCE, REFERENCE_SUGGESTED = "logistic regression, random rows", "logistic regression, suggested rows"


def run(setup: Setup, task: str, shots: list[int], pile_rows: int | None = None) -> None:
    """A cell is a curve, by rows a class. Random rows are that many of each class; `suggest` gets as many in all."""
    (texts, labels), test = _read(setup, task, pile_rows)
    classes = sorted({*labels, *test[1]})
    settings = {"pile_rows": len(texts), "classes": len(classes), "shots": shots}
    record = setup.record(f"few-labels/{task}", (texts, labels, test), **settings)

    @cache
    def vectors() -> list[np.ndarray]:
        encoder = gj.SentenceEncoder(setup.backbone, long_texts="cut")
        return np.split(encoder.encode(texts + test[0]), [len(texts)])

    def fit(rows: Any, seed: int, with_pile: bool = True) -> gj.TextClassifier:
        given = dict(zip(rows, np.array(labels)[rows].tolist(), strict=True))
        used = range(len(texts)) if with_pile else rows
        classifier = gj.TextClassifier(setup.backbone, classes=classes, random_state=seed, long_texts="cut")
        return classifier.fit([texts[row] for row in used], [given.get(row) for row in used])

    def drawn(seed: int) -> Iterator[tuple[int, Any]]:
        return ((count, few_shot(np.array(labels), count, seed)) for count in shots)

    def ours(with_pile: bool, seed: int) -> dict[str, float]:
        curve = {str(count): fit(rows, seed, with_pile).score(*test) for count, rows in drawn(seed)}
        return {"0": no_labels["with the pile" if with_pile else "names"]} | curve

    def suggested(seed: int) -> dict[str, Any]:
        curve, chosen = {"0": no_labels["with the pile"]}, list[int]()
        classifier = fit([], seed)
        for count, rows in drawn(seed):
            chosen += classifier.suggest(texts, len(rows) - len(chosen))
            classifier = fit(chosen, seed)
            curve[str(count)] = classifier.score(*test)
            curve[f"reference {count}"] = reference(chosen)
        return curve

    def reference(rows: Any) -> float:
        predict = tuned_logistic(vectors()[0][rows], np.array(labels)[rows])
        return float(np.mean(predict(vectors()[1]) == np.array(test[1])))

    def without_labels() -> dict[str, Any]:
        classifier = fit([], 0)
        classifier.keep_states(test[0])
        scores = {"names": fit([], 0, with_pile=False).score(*test), "with the pile": classifier.score(*test)}
        return scores | {"agreement": classifier.report_["labels"]["agreement"]}

    no_labels = record.cell("no labels", without_labels)
    curves = {
        RANDOM: lambda seed: ours(True, seed),
        NO_PILE: lambda seed: ours(False, seed),
        REFERENCE: lambda seed: {str(count): reference(rows) for count, rows in drawn(seed)},
        SUGGESTED: suggested,
    }
    variants = {name: {"way": name} for name in curves}
    scoring.fill(record, variants, setup.seeds, lambda own, seed: curves[own["way"]](seed), list(map(str, shots)))


def run_setfit(setup: Setup, task: str, pile_rows: int | None = None, shots: int = 5, most_steps: int = 200) -> None:
    """On the random rows of `run`."""
    train, test = _read(setup, task, pile_rows)

    def score(_: Any, seed: int) -> dict[str, Any]:
        rows = scoring.take(train, few_shot(np.array(train[1]), shots, seed))
        return beside_setfit.fit_setfit(setup, rows, test, seed, most_steps)[0]

    settings = {"shots": shots, "most_steps": most_steps, "setfit": version("setfit")}
    record = setup.record(f"few-labels-setfit/{task}", (train, test), **settings)
    scoring.fill(record, {"SetFit": {}}, setup.seeds, score, ["accuracy"])


def cost(model: Model, pile_rows: int | None = None, **_: Any) -> Cost:
    """Nearly all of the device's work is one pass over the pile, of about 15 tokens a text."""
    tokens = 15 * (pile_rows or 15_000)
    return Cost(4, model.forward(tokens), model.stored(tokens), 0, other_cells=1)


def setfit_cost(model: Model, **sizes: Any) -> Cost:
    return beside_setfit.cost(model, **sizes)._replace(variants=1)


def named_rows(setup: Setup, task: str) -> tuple[scoring.Rows, scoring.Rows]:
    """The training rows and the reported ones, with words for labels."""
    if task not in ("sst2", "imdb"):
        train, test = (beside_setfit.with_named_labels(setup, task, split) for split in ("train", "test"))
        return train, test
    # Their files have only the numbers.
    parts = (setup.read(task, split) for split in ("train", TASKS[task].split))
    train, test = ((texts, [("negative", "positive")[label] for label in labels]) for texts, labels in parts)
    return train, test


def _read(setup: Setup, task: str, pile_rows: int | None) -> tuple[scoring.Rows, scoring.Rows]:
    train, test = named_rows(setup, task)
    return scoring.sample(train, pile_rows), test
