"""The kinds of task, which of them some rows imply, and how each reads a table."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from glot_jax.data.benchmarks import DataDir, find_benchmark
from glot_jax.data.labels import are_tags
from glot_jax.data.reading import every_row
from glot_jax.data.sheet import Columns
from glot_jax.data.tables import Table
from glot_jax.errors import GlotError, check_choice
from glot_jax.tasks.base import Rows, Task
from glot_jax.tasks.classification import Classification, Tags
from glot_jax.tasks.embedding import Contrastive, Embedding, Similarity
from glot_jax.tasks.regression import Regression

KINDS: dict[str, type[Task]] = {kind.name: kind for kind in (Classification, Tags, Regression, Similarity, Contrastive)}


def kind_named(objective: str) -> type[Task]:
    check_choice("objective", objective, KINDS)
    return KINDS[objective]


def kind_of_table(table: Table) -> type[Task]:
    if table.named.objective is not None:
        return kind_named(table.named.objective)
    if table.holds_tags:
        return Tags
    if not table.holds_pairs:
        return Classification
    if table.holds_positives:
        return Contrastive
    return Similarity if table.labels_are_scores else Classification


def kind_of_rows(inputs: Sequence[Any], targets: Sequence[Any] | None) -> type[Task]:
    if targets is not None and are_tags(targets):
        return Tags
    if not inputs or isinstance(inputs[0], str):
        return Classification
    if targets is None:
        return Contrastive
    has_fractions = any(isinstance(target, Real) and target % 1 for target in targets)
    return Similarity if has_fractions else Classification


def rows_to_train(kind: type[Task], table: Table) -> Rows:
    if kind is Contrastive:
        return Rows(table.pairs_with_negatives(), None)
    if kind is Similarity:
        return Rows(table.pairs(), table.scores())
    inputs = table.inputs(table.holds_pairs)
    return Rows(inputs, table.labels() if kind is Classification else table.tags() if kind is Tags else table.scores())


def rows_to_score(task: Task, table: Table) -> Rows:
    """An encoder can be scored on pairs with or without scores, whichever it was trained on."""
    if isinstance(task, Embedding):
        return Rows(*table.encoder_rows())
    inputs = table.inputs(takes_pairs(task))
    if isinstance(task, Tags):
        return Rows(inputs, replace(table, named=replace(table.named, objective=task.name)).tags(task.classes.tolist()))
    return Rows(inputs, table.labels(task.classes.tolist()) if isinstance(task, Classification) else table.scores())


def takes_pairs(task: Task) -> bool:
    """Whether it gives an answer for a pair of texts, and not for one."""
    return isinstance(task, Embedding) or task.pairs is not None


def check_options(kind: type[Task], given: dict[str, str]) -> None:
    """`given` has, for each option that the user set, their spelling of it."""
    for option in sorted(given.keys() - set(kind.options)):
        raise GlotError(f"{given[option]} does not apply to {kind.name} training")


def read_examples(
    source: Any,
    *,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    header: bool = True,
    sheet: str | None = None,
    encoding: str | None = None,
    exact_labels: bool = False,
    objective: str | None = None,
    decimal: str | None = None,
    tag_separator: str | None = None,
) -> tuple[list[Any], list[Any] | None]:
    """Reads the two arguments of `fit`.

    Args:
        source: A file, a hub data set as `hf:OWNER/NAME[/CONFIG][:SPLIT]`, a `datasets.Dataset` or a `DataFrame`.
        text_column: The column of the texts. By default it is found by its name, as are the next two.
        pair_column: The column of each pair's second text.
        label_column: The column of the labels, tags or scores.
        header: Whether the first row names the columns. If not, they are called "1", "2" and so on.
        sheet: The sheet to read in a workbook; by default the one that holds a table.
        encoding: A text file's encoding, as Python names it; by default UTF-8.
        exact_labels: Keep labels apart that differ only in letter case, or as 1 and 1.0 do.
        objective: "classification", "tags", "regression", "similarity" or "contrastive"; by default what the columns
            imply.
        decimal: The decimal mark of a spreadsheet's numbers, "." or ",". The other then marks thousands.
        tag_separator: The mark between the tags in a cell; by default the only likely one that the column has.

    Returns:
        The texts or pairs; and their labels, tags or scores, or None for contrastive pairs. A row that has no
        class has the label None.
    """
    text, pair, label = (None if name is None else str(name) for name in (text_column, pair_column, label_column))
    named = Columns(text, pair, label, None, header, sheet, encoding, exact_labels, objective)
    named = replace(named, decimal=decimal, tag_separator=tag_separator)
    table = every_row(source, named, may_be_empty=False)
    kind = kind_of_table(table)
    inputs, targets = rows_to_train(kind, table if kind is Classification else table.labelled())
    return list(inputs), targets


def read_task(name: str, split: str = "train", *, data_dir: DataDir = None) -> tuple[list[Any], list[Any] | None]:
    """Reads one split of a public benchmark.

    Args:
        name: Such as "cola", "banking77" or "go_emotions". An unknown one is refused with the list of all.
        split: Such as "train", "validation" or "test".
        data_dir: Read DATA_DIR/NAME/SPLIT.jsonl in place of the hub's data set.

    Returns:
        The texts or pairs, and their labels, as `read_examples` gives them.
    """
    benchmark = find_benchmark(name, ("head",))
    inputs, targets = rows_to_train(kind_named(benchmark.objective), benchmark.table(split, data_dir))
    return list(inputs), targets
