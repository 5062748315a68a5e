"""What keeps its own types: Parquet, the `datasets` library and its hub, and pandas."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from glot_jax.data.files import File
from glot_jax.data.sheet import Record, Sheet
from glot_jax.errors import GlotError

_ROWS_AT_ONCE = 1024


def parquet_sheet(file: File) -> Sheet:
    import pyarrow.parquet

    def records() -> Iterator[Record]:
        with _reading_parquet(file):
            batches = pyarrow.parquet.ParquetFile(file.path).iter_batches(_ROWS_AT_ONCE)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)

    with _reading_parquet(file):
        schema = pyarrow.parquet.read_schema(file.path)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return Sheet(file.name, records, tuple(schema.names), "row", schema=schema, class_names=_class_names(features))


def dataset_sheet(dataset: Any, name: str = "the data set") -> Sheet:
    if isinstance(dataset, dict):
        raise GlotError(f"{name} has the splits {', '.join(dataset)}; pass one of them")
    rows, columns = dataset.with_format(None), tuple(dataset.column_names or ())
    names = _class_names(dataset.features.to_dict() if dataset.features else {})
    return Sheet(name, lambda: enumerate(rows, 1), columns, "row", class_names=names)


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


def _class_names(features: dict[str, Any]) -> dict[str, Sequence[str]]:
    """Of the columns that hold a `ClassLabel`, or a list of them."""
    kinds = {name: kind[0] if isinstance(kind, list) else kind.get("feature", kind) for name, kind in features.items()}
    return {name: kind["names"] for name, kind in kinds.items() if kind.get("_type") == "ClassLabel"}


@contextmanager
def _reading_parquet(file: File) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Arrow has many kinds.
        raise GlotError(f"{file.name} is not a readable Parquet file: {error}") from error
