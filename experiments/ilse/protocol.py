"""Classification by the ILSE paper's own protocol, on layer means that are not standardised.

Each method gets two scores: its trained classifier's, and the paper's, which is that of MTEB's probe on its vectors.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.ilse.methods import BEST_LAYER, MLP_ON_BEST, Setting, authors_settings, choosing_figure
from experiments.ilse.probe import probe_accuracies, rows_a_class
from experiments.ilse.search import Axes, fill, settings_of, with_trials
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import TASKS

BY_LAYER = "by layer"


def run(
    setup: Setup,
    task: str,
    poolers: list[str],
    train_rows: int = 0,
    test_rows: int = 0,
    shots: int | None = None,
    search: Axes | None = None,
) -> None:
    """With `shots`, the heads train on that many rows of each class. The probe still draws its own from all."""
    tried = {method: settings_of(method, search) for method in poolers}
    whole = {"train_rows": setup.read(task, "train"), "test_rows": setup.read(task, TASKS[task].split)}
    train, test = sample(whole["train_rows"], train_rows), sample(whole["test_rows"], test_rows)
    samples = {size: len(rows[0]) for size, rows in zip(whole, (train, test), strict=True) if rows[0] != whole[size][0]}
    samples |= scoring.partial_copy(task, whole["train_rows"])
    # The authors hold training rows out only for a task with no such split.
    validation = None
    if scoring.has_split(setup, task, "validation"):
        validation = scoring.of_classes(sample(setup.read(task, "validation"), test_rows // 2), train[1])
    name, few = (f"few-shot-protocol/{task}-{shots}", {"shots": shots}) if shots else (f"protocol/{task}", {})
    record = setup.record(name, (train, validation, test), **samples, **few)

    def probe(encode: Callable[[list[str]], np.ndarray]) -> list[float]:
        return probe_accuracies(encode, train, test, rows_a_class(task))

    def score(method: str, setting: Setting, seed: int) -> dict[str, Any]:
        settings = authors_settings(method, setting, best)
        classifier = gj.TextClassifier(setup.backbone, random_state=seed, long_texts="cut", shots=shots, **settings)
        report = classifier.fit(*train, validation=validation, callback=on_epoch).report_

        def encode(texts: list[str]) -> np.ndarray:
            classifier.keep_states(texts)
            return classifier.encode(texts)[:, None]

        (probed,) = probe(encode)
        # A sample to train on may lack a rare class, whose test rows then count as wrong.
        accuracy = float(np.mean(classifier.predict(test[0]) == np.array(test[1])))
        scores = {"accuracy": accuracy, "probe": probed} | choosing_figure(classifier, "accuracy")
        return scores | {name: report[name] for name in ("best_epoch", "parameters")}

    best = None
    if {BEST_LAYER, MLP_ON_BEST} & {*poolers}:  # As in the paper, this is chosen on the split that is reported.
        by_layer = record.cell(BY_LAYER, lambda: {"probes": probe(lambda texts: layer_means(setup, texts))})
        best = int(np.argmax(by_layer["probes"]))
    fill(record, tried, setup.seeds, score, ["accuracy", "probe"])


def cost(
    model: Model,
    task: str,
    poolers: list[str],
    train_rows: int = 0,
    test_rows: int = 0,
    shots: int | None = None,
    search: Axes | None = None,
) -> Cost:
    trained, reported = TASKS[task].rows
    sized = TASKS[task]._replace(rows=(shots * TASKS[task].classes if shots else trained, test_rows or reported))
    found = heads_cost(model, sized, poolers, min(trained, train_rows or trained), epochs=50)
    found = found._replace(other_cells=bool({BEST_LAYER, MLP_ON_BEST} & {*poolers}))
    return with_trials(found, {method: settings_of(method, search) for method in poolers})


def layer_means(setup: Setup, texts: list[str]) -> Float[np.ndarray, "texts layers width"]:
    pooler = gj.poolers.AllLayersConfig(standardise=False, skip_first_token=False)
    encoder = gj.SentenceEncoder(setup.backbone, pooler, long_texts="cut")
    encoder.keep_states(texts)
    return encoder.encode(texts).reshape(len(texts), -1, setup.backbone.width)


def sample(rows: scoring.Rows, most: int) -> scoring.Rows:
    """By the texts' hashes, so that two tasks on the same texts share their stored states. 0 takes all."""
    hashes = [hashlib.sha256(str(text).encode()).digest() for text in rows[0]]
    return scoring.take(rows, sorted(range(len(hashes)), key=hashes.__getitem__)[: most or None])
