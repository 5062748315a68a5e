"""The rows that `glot train` and `glot compare` are given, checked before any long work."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from glot_jax.cli.runtime import find_backbone, show_columns
from glot_jax.cli.sheets.piles import read_files, rows_of, without_spent_rows
from glot_jax.errors import GlotError, GlotWarning
from glot_jax.tables.benchmarks import Benchmark, find_benchmark
from glot_jax.tables.cells import label_key
from glot_jax.tables.sheet import Columns
from glot_jax.tables.table import Table

if TYPE_CHECKING:
    from glot_jax.tasks.base import Rows, Task


class Inputs(NamedTuple):
    kind: "type[Task]"
    train: "Rows"
    validation: "Rows | None"
    reported: "Rows | None"
    # A benchmark's usual metric.
    metric: str | None
    weights: list[Any] | None
    tables: list[Table]

    def show_columns(self) -> None:
        for table in self.tables:
            show_columns(table)

    def apart_from_reported(self) -> "Inputs":
        """Without the training and validation rows that the reported ones repeat."""
        from glot_jax.search.overlap import rows_apart

        if self.reported is None:
            return self
        scored, weights, validation = self.reported.inputs, self.weights, self.validation
        kept = rows_apart(self.kind, self.train, scored, ("training", "evaluation"))
        if weights is not None:
            weights = [weights[row] for row in kept]
        if validation is not None:
            validation = validation.take(rows_apart(self.kind, validation, scored, ("validation", "evaluation")))
        return self._replace(train=self.train.take(kept), weights=weights, validation=validation)

    def task_options(self, **settings: Any) -> dict[str, Any]:
        """Those that were given, of the options that only some tasks have."""
        from glot_jax.tasks.kinds import check_options

        settings = {name: value for name, value in settings.items() if value is not None}
        check_options(self.kind, {name: f"--{name.replace('_', '-')}" for name in settings})
        if "pairs" in settings and isinstance(self.train[0][0], str):
            raise GlotError("--pairs does not apply, since the rows are single texts; see --pair-column")
        if settings.get("class_weight") not in (None, "balanced"):
            settings["class_weight"] = _class_weight(settings["class_weight"], settings.get("classes", self.train[1]))
        return settings


def chosen_task(file: str | None, task: str | None, data_dir: Path | None, kinds: tuple[str, ...]) -> Benchmark | None:
    if (file is None) == (task is None):
        raise GlotError("give either a file of rows or --task")
    if task is None and data_dir is not None:
        raise GlotError("--data-dir needs --task")
    return None if task is None else find_benchmark(task, kinds)


def read_inputs(
    files: tuple[list[str] | None, str | None, str | None],
    task: str | None,
    data_dir: Path | None,
    columns: Columns,
    backbone: tuple[str, str | None],
    classes: list[Any] | None = None,
) -> Inputs:
    """`files` are those of --train, --validation and --eval. `backbone` is a name and a revision."""
    benchmark = chosen_task(files[0][0] if files[0] else None, task, data_dir, ("head",))
    tables = [benchmark.table("train", data_dir)] if benchmark else read_files(files[0] or (), columns)
    validation_table, reported_table = (
        read_files([file], columns, split)[0].labelled() if file else None
        for file, split in zip(files[1:], ("validation", "test"), strict=True)
    )
    if benchmark and not reported_table:
        reported_table = _reported_table(benchmark, data_dir)
    find_backbone(*backbone)

    # Late, so that a missing file or backbone is reported before JAX is imported.
    from glot_jax.tasks.base import Rows, TaskSettings
    from glot_jax.tasks.classification import Classification
    from glot_jax.tasks.kinds import kind_named, kind_of_table

    objective = columns.objective or (benchmark.objective if benchmark else None)
    # A pile that has no labels does not tell the kind.
    telling = [own for own in tables if len(tables) == 1 or own.holds_labels or own.holds_pairs]
    kind = kind_named(objective) if objective else Classification
    if telling and not objective and classes is None:
        kind = kind_of_table(max(telling, key=lambda own: (own.is_own_sheet, own.holds_labels)))
    if kind.has_one_label:
        tables, inputs, labels = without_spent_rows(tables, *rows_of(tables, classes))
        train = Rows(inputs, labels)
    elif len(tables) > 1 and any(table.is_audit_sheet for table in tables):
        raise GlotError("an audit's sheet of tags holds every row, so give it to --train alone")
    elif len(tables) > 1:
        raise GlotError(f"--train may be repeated only for classes; for {kind.name} training, join the files")
    else:
        tables = [tables[0].labelled()]
        train = kind.rows_to_train(tables[0])
    by_table = [replace(table, named=replace(table.named, weight=columns.weight)).weights() for table in tables]
    weights = [weight for own in by_table for weight in own or ()] or None
    with warnings.catch_warnings(action="ignore"):  # Training will give them.
        posed = kind.from_rows(train, TaskSettings(classes=classes))
    _warn_of_empty_texts(tables, train.inputs)
    validation, reported = (
        None if more is None else posed.rows_to_score(more) for more in (validation_table, reported_table)
    )
    if validation and (validation.targets is None) != (train.targets is None):
        scores = "scores" if train.targets is None else "no scores"
        raise GlotError(f"{files[1]} has {scores}, so it cannot validate {kind.name} training")
    metric = benchmark.metric if benchmark and benchmark.objective == kind.name else None
    tables += filter(None, (validation_table, reported_table))
    return Inputs(kind, train, validation, reported, metric, weights, tables)


def _reported_table(benchmark: Benchmark, data_dir: Path | None) -> Table | None:
    if benchmark.split is None:
        return None
    if data_dir is not None and benchmark.hub and not (file := benchmark.file(benchmark.split, data_dir)).exists():
        warnings.warn(f"there is no {file} to report on", GlotWarning, stacklevel=2)
        return None
    return benchmark.table(benchmark.split, data_dir)


def _warn_of_empty_texts(tables: list[Table], texts: Sequence[Any]) -> None:
    places = (table.sheet.where(number) for table in tables for number in table.rows)
    if empty := [place for place, row in zip(places, texts, strict=True) if not "".join(row).strip()]:
        message = f"{len(empty)} training rows have no text; the first is {empty[0]}"
        warnings.warn(message, GlotWarning, stacklevel=2)


def _class_weight(setting: str, labels: list[Any]) -> dict[Any, Any]:
    try:
        weights = json.loads(setting).items()
    except (AttributeError, ValueError) as error:
        raise GlotError(
            f"""--class-weight must be balanced, or JSON such as '{{"spam": 3}}'; got {setting}"""
        ) from error
    # JSON's keys are strings, whatever the labels are.
    known = set(labels) - {None}
    by_key = {label_key(label): label for label in known}
    return {name if name in known else by_key.get(label_key(name), name): weight for name, weight in weights}
