"""The layer poolers, trained on STS-B alone, then scored on its test split and zero-shot on seven other sets."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import spearmanr

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.ilse.methods import BEST_LAYER, MLP_ON_BEST, Setting, authors_settings, choosing_figure
from experiments.ilse.protocol import BY_LAYER, layer_means, sample
from experiments.ilse.search import Axes, fill, settings_of, with_trials
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import Task
from glot_jax.text.vectors import normalised

SIMILARITY = ["stsb", "sts12", "sts13", "sts14", "sts15", "sts16", "biosses", "sickr"]
_PAIRS, _TEST_PAIRS = 5_749, 23_950


def with_defaults(
    setup: Setup, poolers: list[str], sets: list[str] = SIMILARITY, keep_first_token: bool = False
) -> None:
    train, tests = setup.read("stsb", "train"), {name: setup.read(name, "test") for name in sets}
    # As in the paper, no linear map follows a pooler. So that a trained baseline is there too, one follows the last.
    variants = {**scoring.with_poolers(poolers, projection=False), "best-layer, projected": {"pooler": BEST_LAYER}}
    training = replace(scoring.NO_FLOOR, keep_first_token=keep_first_token)
    # A record that does not say so has kept it.
    reading = {} if keep_first_token else {"leaves_out_first_token": True}

    def score(settings: dict[str, Any], seed: int) -> dict[str, float]:
        return _scores(_fitted(setup, {"training": training} | settings, seed, train, None), tests)

    record = setup.record("similarity/stsb", (train, tests), tasks=sets, **reading)
    scoring.fill(record, variants, setup.seeds, score, tests)


def by_protocol(
    setup: Setup,
    poolers: list[str],
    sets: list[str] = SIMILARITY,
    train_rows: int = 0,
    test_rows: int = 0,
    search: Axes | None = None,
) -> None:
    """As in the paper, the best layer is chosen on each set's own test pairs.

    All else is chosen on STS-B's validation pairs: the epoch, the setting, and the layer under the MLP.
    """
    tried = _tried(poolers, search)
    train = sample(setup.read("stsb", "train"), train_rows)
    validation = sample(setup.read("stsb", "validation"), test_rows)
    tests = {name: sample(setup.read(name, "test"), test_rows) for name in sets}
    samples = {size: rows for size, rows in {"train_rows": train_rows, "test_rows": test_rows}.items() if rows}
    record = setup.record("similarity/protocol", (train, validation, tests), tasks=sets, **samples)
    if BEST_LAYER in poolers:
        record.cell(BEST_LAYER, _best_layers, setup, tests)
    best = None
    if MLP_ON_BEST in poolers:
        by_layer = record.cell(BY_LAYER, lambda: {"on_validation": _by_layer(setup, validation)})
        best = int(np.argmax(by_layer["on_validation"]))

    def score(method: str, setting: Setting, seed: int) -> dict[str, float]:
        settings = authors_settings(method, setting, best) | {"projection": False}
        encoder = _fitted(setup, settings, seed, train, validation)
        chosen = choosing_figure(encoder, "spearman") | {"best_epoch": encoder.report_["best_epoch"]}
        return _scores(encoder, tests) | chosen

    fill(record, tried, setup.seeds, score, tests)


def _tried(poolers: list[str], search: Axes | None) -> dict[str, list[Setting]]:
    """With no classifier, the last layer and the best have nothing to train."""
    methods = [method for method in poolers if method != BEST_LAYER]
    return {method: settings_of(method, None if method == "mean" else search) for method in methods}


def _fitted(
    setup: Setup, settings: dict[str, Any], seed: int, train: scoring.Rows, validation: scoring.Rows | None
) -> gj.SentenceEncoder:
    encoder = gj.SentenceEncoder(setup.backbone, random_state=seed, long_texts="cut", **settings)
    return encoder.fit(*train, validation=validation, callback=on_epoch)


def _scores(encoder: gj.SentenceEncoder, tests: dict[str, scoring.Rows]) -> dict[str, float]:
    return {name: scoring.evaluate(encoder, rows)["spearman"] for name, rows in tests.items()}


def _best_layers(setup: Setup, tests: dict[str, scoring.Rows]) -> dict[str, Any]:
    by_layer = {name: _by_layer(setup, rows) for name, rows in tests.items()}
    return {name: max(found) for name, found in by_layer.items()} | {BY_LAYER: by_layer}


def _by_layer(setup: Setup, rows: scoring.Rows) -> list[float]:
    """The correlation of each layer's untrained cosines with the scores."""
    pairs, scores = rows
    first, second = (layer_means(setup, list(texts)).swapaxes(0, 1) for texts in zip(*pairs, strict=True))
    cosines = [np.sum(normalised(a) * normalised(b), axis=1) for a, b in zip(first, second, strict=True)]
    return [float(spearmanr(own, scores).statistic) for own in cosines]


def defaults_cost(model: Model, poolers: list[str], **_: Any) -> Cost:
    return heads_cost(
        model, Task("stsb", "test", rows=(2 * _PAIRS, 2 * _TEST_PAIRS), tokens=13), [*poolers, BEST_LAYER]
    )


def protocol_cost(
    model: Model, poolers: list[str], train_rows: int = 0, test_rows: int = 0, search: Axes | None = None, **_: Any
) -> Cost:
    texts = 2 * (train_rows or _PAIRS), 2 * (len(SIMILARITY) * test_rows or _TEST_PAIRS)
    found = heads_cost(model, Task("stsb", "test", rows=texts, tokens=13), poolers, epochs=50)
    tried = _tried(poolers, search)
    by_layer = len({BEST_LAYER, MLP_ON_BEST} & {*poolers})
    return with_trials(found._replace(variants=len(tried), other_cells=by_layer), tried)
