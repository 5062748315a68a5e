"""`auto` beside the SetFit package on the same few rows. Each run has a process of its own, and an empty store."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model
from experiments.heads.adapting import isolated
from experiments.heads.floor import draw
from experiments.options import Setup
from glot_jax.tables.benchmarks import BENCHMARKS
from glot_jax.tasks.classification import Classification


def run(setup: Setup, task: str, shots: int, classes: int = 15, most_steps: int = 200) -> None:
    """A task with more classes keeps its first, by name."""
    train, test = with_named_labels(setup, task, "train"), with_named_labels(setup, task, "test")
    kept = sorted(set(train[1]))[:classes]
    train, test = scoring.of_classes(train, kept), scoring.of_classes(test, kept)

    def score(settings: dict[str, Any], seed: int) -> dict[str, Any]:
        return isolated(settings["fit"], setup, draw(train, shots, seed), test, seed, most_steps)

    settings = {"shots": shots, "classes": len(kept), "most_steps": most_steps, "setfit": version("setfit")}
    record = setup.record(f"setfit/{task}-{shots}", (train, test), **settings)
    scoring.fill(
        record, {"auto": {"fit": _auto}, "SetFit": {"fit": fit_setfit}}, setup.seeds, score, ["accuracy", "seconds"]
    )


def cost(model: Model, most_steps: int = 200, **_: Any) -> Cost:
    """Nearly all is SetFit's steps, on 16 pairs of about 20 tokens a text."""
    return Cost(2, 0, 0, 3 * model.forward(most_steps * 32 * 20) / 2)


def with_named_labels(setup: Setup, task: str, split: str) -> scoring.Rows:
    """As a user's own file has them."""
    named = BENCHMARKS[task]._replace(columns=replace(BENCHMARKS[task].columns, label="label_text"))
    texts, labels = Classification.rows_to_train(named.table(split, setup.data_dir))
    return list(texts), labels


def _auto(
    setup: Setup, train: scoring.Rows, test: scoring.Rows, seed: int, most_steps: int
) -> tuple[dict[str, Any], list[Any]]:
    epochs: list[Any] = []
    started = time.perf_counter()
    classifier = gj.TextClassifier(setup.model, "auto", random_state=seed, long_texts="cut")
    classifier.fit(*train, callback=epochs.append)
    return _outcome(time.perf_counter() - started, classifier.predict, test) | classifier.report_["auto"], epochs


def fit_setfit(
    setup: Setup, train: scoring.Rows, test: scoring.Rows, seed: int, most_steps: int
) -> tuple[dict[str, Any], list[Any]]:
    """With its defaults: one epoch over all pairs of rows, in batches of 16, and then logistic regression."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from setfit.sampler import ContrastiveDataset

    rows = Dataset.from_dict({"text": train[0], "label": train[1]})
    whole_epoch = int(np.ceil(len(ContrastiveDataset(*train, multilabel=False)) / 16))
    with tempfile.TemporaryDirectory() as folder:
        limit = most_steps if whole_epoch > most_steps else -1
        arguments = TrainingArguments(folder, seed=seed, max_steps=limit, save_strategy="no", report_to="none")
        started = time.perf_counter()
        model = SetFitModel.from_pretrained(setup.model)
        Trainer(model, arguments, train_dataset=rows).train()
        seconds = time.perf_counter() - started
    steps = {"steps": min(whole_epoch, most_steps), "steps_of_its_epoch": whole_epoch}
    return _outcome(seconds, model.predict, test) | steps, []


def _outcome(seconds: float, predict: Callable[[list[str]], Any], test: scoring.Rows) -> dict[str, Any]:
    return {"accuracy": float(np.mean(np.asarray(predict(test[0])) == test[1])), "seconds": seconds}
