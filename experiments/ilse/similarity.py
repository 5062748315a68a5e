"""The layer poolers, trained on STS-B alone, then scored on its test split and zero-shot on seven other sets."""

from typing import Any

import numpy as np
from scipy.stats import spearmanr

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.ilse.protocol import BEST_LAYER, BY_LAYER, authors_settings, layer_means, sample
from experiments.options import Setup
from experiments.records import Record, on_epoch
from experiments.tasks import Task
from glot_jax.text.vectors import normalised

SIMILARITY = ["stsb", "sts12", "sts13", "sts14", "sts15", "sts16", "biosses", "sickr"]
_PAIRS, _TEST_PAIRS = 5_749, 23_950


def with_defaults(setup: Setup, poolers: list[str], sets: list[str] = SIMILARITY) -> None:
    train, tests = setup.read("stsb", "train"), {name: setup.read(name, "test") for name in sets}
    # As in the paper, no linear map follows a pooler. So that a trained baseline is there too, one follows the last.
    variants = {**scoring.with_poolers(poolers, projection=False), "best-layer, projected": {"pooler": BEST_LAYER}}
    _fill(setup, setup.record("similarity/stsb", (train, tests), tasks=sets), variants, train, None, tests)


def by_protocol(
    setup: Setup, poolers: list[str], sets: list[str] = SIMILARITY, train_rows: int = 0, test_rows: int = 0
) -> None:
    """As in the paper, the best layer is chosen on each set's own test pairs."""
    train, validation = (
        sample(setup.read("stsb", "train"), train_rows),
        sample(setup.read("stsb", "validation"), test_rows),
    )
    tests = {name: sample(setup.read(name, "test"), test_rows) for name in sets}
    samples = {size: rows for size, rows in {"train_rows": train_rows, "test_rows": test_rows}.items() if rows}
    record = setup.record("similarity/protocol", (train, validation, tests), tasks=sets, **samples)
    if BEST_LAYER in poolers:
        record.cell(BEST_LAYER, _best_layers, setup, tests)
    variants = {name: authors_settings(name) | {"projection": False} for name in poolers if name != BEST_LAYER}
    _fill(setup, record, variants, train, validation, tests)


def _fill(
    setup: Setup,
    record: Record,
    variants: scoring.Variants,
    train: scoring.Rows,
    validation: Any,
    tests: dict[str, Any],
) -> None:
    def run(settings: dict[str, Any], seed: int) -> dict[str, float]:
        settings = {"training": scoring.NO_FLOOR} | settings
        encoder = gj.SentenceEncoder(setup.backbone, random_state=seed, long_texts="cut", **settings)
        encoder.fit(*train, validation=validation, callback=on_epoch)
        return {name: scoring.evaluate(encoder, rows)["spearman"] for name, rows in tests.items()}

    scoring.fill(record, variants, setup.seeds, run, tests)


def _best_layers(setup: Setup, tests: dict[str, scoring.Rows]) -> dict[str, Any]:
    by_layer = {}
    for name, (pairs, scores) in tests.items():
        first, second = (layer_means(setup, list(texts)).swapaxes(0, 1) for texts in zip(*pairs, strict=True))
        cosines = [np.sum(normalised(a) * normalised(b), axis=1) for a, b in zip(first, second, strict=True)]
        by_layer[name] = [float(spearmanr(own, scores).statistic) for own in cosines]
    return {name: max(found) for name, found in by_layer.items()} | {BY_LAYER: by_layer}


def defaults_cost(model: Model, poolers: list[str], **_: Any) -> Cost:
    return heads_cost(
        model, Task("stsb", "test", rows=(2 * _PAIRS, 2 * _TEST_PAIRS), tokens=13), [*poolers, BEST_LAYER]
    )


def protocol_cost(model: Model, poolers: list[str], train_rows: int = 0, test_rows: int = 0, **_: Any) -> Cost:
    texts = 2 * (train_rows or _PAIRS), 2 * (len(SIMILARITY) * test_rows or _TEST_PAIRS)
    found = heads_cost(model, Task("stsb", "test", rows=texts, tokens=13), poolers, epochs=50)
    return found._replace(variants=len({*poolers} - {BEST_LAYER}), other_cells=BEST_LAYER in poolers)
