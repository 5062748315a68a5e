"""Reads the arguments of `fit`, from a user's table or from a public benchmark."""

from typing import Any

from glot_jax.tables.benchmarks import DataDir, find_benchmark
from glot_jax.tables.reading import every_row
from glot_jax.tables.sheet import Columns
from glot_jax.tasks.kinds import kind_named, kind_of_table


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
        objective: "classification", "tags", "spans", "regression", "similarity" or "contrastive"; by default what the
            columns imply.
        decimal: The decimal mark of a spreadsheet's numbers, "." or ",". The other then marks thousands.
        tag_separator: The mark between the tags in a cell; by default the only likely one that the column has.

    Returns:
        The texts or pairs; and their labels, tags, spans or scores, or None for contrastive pairs. A row that has no
        class has the label None.
    """
    text, pair, label = (None if name is None else str(name) for name in (text_column, pair_column, label_column))
    named = Columns(
        text=text,
        pair=pair,
        label=label,
        header=header,
        sheet=sheet,
        encoding=encoding,
        exact_labels=exact_labels,
        objective=objective,
        decimal=decimal,
        tag_separator=tag_separator,
    )
    table = every_row(source, named, may_be_empty=False)
    kind = kind_of_table(table)
    inputs, targets = kind.rows_to_train(table if kind.has_one_label else table.labelled())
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
    inputs, targets = kind_named(benchmark.objective).rows_to_train(benchmark.table(split, data_dir))
    return list(inputs), targets
