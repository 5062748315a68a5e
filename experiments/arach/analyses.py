"""Where attention goes, whether offsets help other decoders, and whether the last hub is a good vector for a text."""

from dataclasses import asdict
from typing import Any

import glot_jax as gj
from experiments import scoring
from experiments.arach.tasks import BOOKS, PLUGINS, read_books
from experiments.estimates import SCORING, Cost, Model, heads_cost
from experiments.options import Setup
from experiments.tasks import TASKS

# For a decoder, the pooler "cls" takes the last position.
_VECTORS: scoring.Variants = {
    "last token": {"pooler": "cls"},
    "last token, under ARACH": {"pooler": "cls", "plugin": gj.Arach(-0.5)},
    "last hub": {"pooler": "cls", "plugin": gj.Arach(-0.5, pooled="hubs")},
    "mean of tokens": {"pooler": "mean"},
    "mean of hubs": {"pooler": "mean", "plugin": gj.Arach(-0.5, pooled="hubs")},
}


def attention(setup: Setup, book_tokens: int) -> None:
    books = read_books(setup)

    def cell(plugin: gj.arach.Plugin | None) -> dict[str, Any]:
        mass = asdict(gj.LanguageModel(setup.backbone, plugin).attention(books, max_tokens=book_tokens))
        return {stream: {key: x.tolist() for key, x in shares.items()} for stream, shares in mass.items() if shares}

    record = setup.record("sink/books", books, book_tokens=book_tokens)
    for name, plugin in PLUGINS.items():
        record.cell(name, cell, plugin)


def attention_cost(model: Model, book_tokens: int) -> Cost:
    return Cost(len(PLUGINS), 0, 0, 2 * model.forward(BOOKS * book_tokens), has_seeds=False, designs=(SCORING,))


def decoders(setup: Setup, offsets: list[float], book_tokens: int) -> None:
    books, window = read_books(setup), min(1023, setup.backbone.max_length - 1)

    def cell(plugin: gj.arach.Plugin | None) -> dict[str, Any]:
        model = gj.LanguageModel(setup.backbone, plugin)
        return asdict(model.sweep(books, offsets, window=window, max_tokens=book_tokens))

    record = setup.record("offsets/books", books, offsets=offsets, window=window, book_tokens=book_tokens)
    for name in ("arach", "sink"):
        record.cell(name, cell, PLUGINS[name])


def decoders_cost(model: Model, offsets: list[float], book_tokens: int) -> Cost:
    return Cost(2, 0, 0, 2 * len(offsets) * model.forward(BOOKS * book_tokens), has_seeds=False, designs=(SCORING,))


def vectors(setup: Setup, task: str, train_rows: int | None = None) -> None:
    train, test, samples = scoring.read_splits(setup, task, train_rows)
    record = setup.record(f"hub-vectors/{task}", (train, test), **samples)
    scoring.score(setup, record, TASKS[task], _VECTORS, train, test)


def vectors_cost(model: Model, task: str, train_rows: int | None = None) -> Cost:
    plain = heads_cost(model, task, list(_VECTORS), train_rows)
    # A plain pass, and one of both streams for each of the two that is pooled.
    return plain._replace(shared_operations=5 * plain.shared_operations)
