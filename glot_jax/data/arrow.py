"""What keeps its own types: Parquet, the `datasets` library and its hub, and pandas."""

from collections.abc import Iterator
from typing import Any

from glot_jax.data.files import File
from glot_jax.data.sheet import Record, Sheet
from glot_jax.errors import GlotError

_ROWS_AT_ONCE = 1024


def parquet_sheet(file: File) -> Sheet:
    import pyarrow.parquet

    def unreadable(error: Exception) -> GlotError:
        return GlotError(f"{file.name} is not a readable Parquet file: {error}")

    def records() -> Iterator[Record]:
        try:
            batches = pyarrow.parquet.ParquetFile(file.path).iter_batches(_ROWS_AT_ONCE)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
        except (pyarrow.ArrowException, OSError) as error:
            raise unreadable(error) from error

    try:
        schema = pyarrow.parquet.read_schema(file.path)
    except pyarrow.ArrowException as error:
        raise unreadable(error) from error
    return Sheet(file.name, records, tuple(schema.names), "row", schema=schema)


def dataset_sheet(dataset: Any, name: str = "the data set") -> Sheet:
    from datasets import ClassLabel

    if isinstance(dataset, dict):
        raise GlotError(f"{name} has the splits {', '.join(dataset)}; pass one of them")
    # The hub's test splits hide their labels as −1.
    classes = [column for column, kind in (dataset.features or {}).items() if isinstance(kind, ClassLabel)]

    def records() -> Iterator[Record]:
        for number, row in enumerate(dataset.with_format(None), 1):
            yield number, row | {column: None for column in classes if row[column] == -1}

    return Sheet(name, records, tuple(dataset.column_names or ()), "row")


def hub_sheet(name: str, config: str | None, split: str, **options: Any) -> Sheet:
    """`options` are those of `datasets.load_dataset`."""
    import datasets

    try:
        dataset = datasets.load_dataset(name, config, split=split, **options)
    except Exception as error:  # Each stage of a download has errors of its own.
        raise GlotError(f"cannot load the {split} split of the data set {name}: {error}") from error
    return dataset_sheet(dataset, f"{name} ({split})")


def frame_sheet(frame: Any) -> Sheet:
    rows = frame.astype(object).where(frame.notna(), None).rename(columns=str)
    return Sheet("the table", lambda: enumerate(rows.to_dict("records"), 1), tuple(rows.columns), "row")
