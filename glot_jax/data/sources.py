"""Tells what kind of source some rows come from, and opens it."""

import atexit
import codecs
import os
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from glot_jax.data.arrow import dataset_sheet, frame_sheet, hub_sheet, parquet_sheet
from glot_jax.data.columns import Columns
from glot_jax.data.delimited import delimited_sheet
from glot_jax.data.files import BYTE_ORDER_MARK, COMPRESSED, File
from glot_jax.data.json_rows import json_sheet, starts_as_json_lines
from glot_jax.data.sheet import Sheet
from glot_jax.errors import GlotError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_HUB_NAME = re.compile(r"hf:/*(?P<name>[^/:]+/[^/:]+)(?:/(?P<config>[^:]+))?(?::(?P<split>.+))?")
_OTHER_FORMATS = (".xls", ".ods", ".numbers", ".zip", ".tar", ".zst", ".pkl", ".pickle", ".docx", ".pdf")


def is_table(value: object) -> bool:
    """A `datasets.Dataset` or a pandas `DataFrame`, told without importing either."""
    return hasattr(value, "column_names") or (hasattr(value, "columns") and hasattr(value, "notna"))


def is_saved_dataset(path: Path) -> bool:
    return (path / "state.json").is_file()


def open_sheet(source: Any, named: Columns, split: str = "train") -> Sheet:
    """`split` is the one to take of a hub data set that names none."""
    if isinstance(source, Sheet):
        return source
    if is_table(source):
        return dataset_sheet(source) if hasattr(source, "column_names") else frame_sheet(source)
    if not isinstance(source, str | os.PathLike):
        raise GlotError(f"rows come from a file, a hub name, a Dataset or a DataFrame; got {source!r:.60}")
    path = Path(source).expanduser()
    if str(source).startswith("hf:") and not path.exists():
        if not (hub := _HUB_NAME.fullmatch(str(source))):
            raise GlotError(f"name a hub data set as hf:OWNER/NAME[/CONFIG][:SPLIT]; got {source}")
        return hub_sheet(hub["name"], hub["config"], hub["split"] or split)
    if is_saved_dataset(path):
        from datasets import load_from_disk

        return dataset_sheet(load_from_disk(path), str(source))
    return _file_sheet(open_file(str(source), named), format_suffix(path), named)


def format_suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def _file_sheet(file: File, suffix: str, named: Columns) -> Sheet:
    if suffix in _OTHER_FORMATS:
        raise GlotError(f"{file.name} is a {suffix} file; unpack it, or save it as CSV, xlsx, JSON Lines or Parquet")
    if suffix in (".xlsx", ".xlsm"):
        from glot_jax.data.workbooks import workbook_sheet

        return workbook_sheet(file, named)
    if named.sheet is not None:
        raise GlotError(f"--sheet does not apply, since {file.name} is not an xlsx workbook")
    if suffix in (".parquet", ".pq"):
        return parquet_sheet(file)
    read = json_sheet if suffix in JSON_SUFFIXES or starts_as_json_lines(file) else delimited_sheet
    wants_mark = next(file.pieces(1), "") == BYTE_ORDER_MARK or codecs.lookup(file.encoding).name != "utf-8"
    return replace(read(file, named, suffix), wants_mark=wants_mark)


def open_file(name: str, named: Columns) -> File:
    """A file is checked before it is used, so a pipe is first copied to disk."""
    path, encoding = Path(name).expanduser(), named.encoding or "UTF-8"
    try:
        with path.open("rb") as stream:
            if path.is_file():
                return File(path, name, encoding)
            with tempfile.NamedTemporaryFile(delete=False) as copy:
                atexit.register(os.unlink, copy.name)
                shutil.copyfileobj(stream, copy)
    except OSError as error:
        raise GlotError(f"cannot read {name}: {error.strerror}") from error
    return File(Path(copy.name), name, encoding)
