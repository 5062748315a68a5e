"""The rows that `glot train` and `glot compare` are given, checked before any long work."""

import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from glot_jax.data.benchmarks import HEAD_KINDS, Benchmark, find_benchmark
from glot_jax.data.cells import label_key
from glot_jax.data.columns import Columns
from glot_jax.data.labels import find_classes
from glot_jax.data.reading import read_table
from glot_jax.data.tables import Table
from glot_jax.errors import GlotError, GlotWarning, check_choice

Rows = tuple[list[Any], Any]


class Inputs(NamedTuple):
    objective: str
    train: Rows
    validation: Rows | None
    reported: Rows | None
    # A benchmark's usual metric.
    metric: str | None

    def classifier_settings(self, **settings: Any) -> dict[str, Any]:
        """Those that were given, of the options that only a classifier has."""
        settings = {name: value for name, value in settings.items() if value is not None}
        if settings and self.objective != "classification":
            raise GlotError(f"--{min(settings).replace('_', '-')} does not apply to {self.objective} training")
        if "pairs" in settings and isinstance(self.train[0][0], str):
            raise GlotError("--pairs does not apply, since the rows are single texts; see --pair-column")
        if settings.get("class_weight") not in (None, "balanced"):
            settings["class_weight"] = _class_weight(settings["class_weight"], self.train[1])
        return settings


def chosen_task(file: str | None, task: str | None, data_dir: Path | None, kinds: tuple[str, ...]) -> Benchmark | None:
    if (file is None) == (task is None):
        raise GlotError("give either a file of rows or --task")
    if task is None and data_dir is not None:
        raise GlotError("--data-dir needs --task")
    return None if task is None else find_benchmark(task, kinds)


def read_inputs(
    files: tuple[str | None, str | None, str | None],
    task: str | None,
    data_dir: Path | None,
    columns: Columns,
    objective: str | None,
) -> Inputs:
    """`files` are those of --train, --validation and --eval."""
    benchmark = chosen_task(files[0], task, data_dir, HEAD_KINDS)
    train = benchmark.table("train", data_dir) if benchmark else read_table(files[0], columns, may_be_empty=False)
    objective = objective or (benchmark.kind if benchmark else train.objective)
    check_choice("objective", objective, HEAD_KINDS)
    texts, targets = train.examples(objective, train.holds_pairs)
    classes = find_classes(targets).tolist() if objective == "classification" else None
    _warn_of_empty_texts(train, texts)

    def rows(table: Table | None) -> Rows | None:
        if table is None:
            return None
        # A sentence encoder can be scored on pairs with or without scores, whichever it was trained on.
        return table.examples(objective if classes else table.encoder_objective, train.holds_pairs, classes)

    validation, reported = (
        rows(read_table(file, columns, may_be_empty=False, split=split)) if file else None
        for file, split in zip(files[1:], ("validation", "test"), strict=True)
    )
    if validation and (validation[1] is None) != (targets is None):
        raise GlotError(
            f"{files[1]} has {'no ' * (targets is not None)}scores, so it cannot validate {objective} training"
        )
    if benchmark and not reported:
        reported = rows(_reported_table(benchmark, data_dir))
    metric = benchmark.metric if benchmark and benchmark.kind == objective else None
    return Inputs(objective, (texts, targets), validation, reported, metric)


def _reported_table(benchmark: Benchmark, data_dir: Path | None) -> Table | None:
    if benchmark.split is None:
        return None
    if data_dir is not None and benchmark.hub and not (file := benchmark.file(benchmark.split, data_dir)).exists():
        warnings.warn(f"there is no {file} to report on", GlotWarning, stacklevel=2)
        return None
    return benchmark.table(benchmark.split, data_dir)


def _warn_of_empty_texts(table: Table, texts: list[Any]) -> None:
    if empty := [number for number, row in zip(table.rows, texts, strict=True) if not "".join(row).strip()]:
        message = f"{len(empty)} training rows have no text; the first is {table.sheet.where(empty[0])}"
        warnings.warn(message, GlotWarning, stacklevel=2)


def _class_weight(setting: str, labels: list[Any]) -> dict[Any, Any]:
    try:
        weights = json.loads(setting).items()
    except (AttributeError, ValueError) as error:
        raise GlotError(
            f"""--class-weight must be balanced, or JSON such as '{{"spam": 3}}'; got {setting}"""
        ) from error
    # JSON's keys are strings, whatever the labels are.
    known = set(labels)
    by_key = {label_key(label): label for label in known}
    return {name if name in known else by_key.get(label_key(name), name): weight for name, weight in weights}
