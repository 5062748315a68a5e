"""What the scripts share: reading a benchmark's rows, and writing results with all that is needed to repeat them."""

import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from glot_jax.checking.report import processor


def read_columns(file: Path, *names: str, rows: int | None = None) -> list[list[Any]]:
    with file.open(encoding="utf-8") as lines:
        table = [json.loads(line) for line in lines][:rows]
    return [[row[name] for row in table] for name in names]


def environment() -> dict[str, Any]:
    devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    return {
        "versions": {name: version(name) for name in ("glot-jax", "jax", "flax", "transformers")},
        "hardware": f"{devices}; {processor()}",
    }


class Record:
    """A JSON file of named cells. A cell that the file holds already is not computed again."""

    def __init__(self, file: Path, settings: dict[str, Any]) -> None:
        self._file, self._settings = file, settings
        saved = json.loads(file.read_bytes()) if file.exists() else {"settings": settings, "cells": {}}
        if saved["settings"] != settings:
            raise SystemExit(f"{file} holds results for other settings, {saved['settings']}; choose another --out")
        self._cells = saved["cells"]

    @staticmethod
    def cells_in(file: Path, **settings: Any) -> list[str]:
        """Those that are done, with these among their settings."""
        saved = json.loads(file.read_bytes()) if file.exists() else {"settings": {}}
        return list(saved["cells"]) if settings.items() <= saved["settings"].items() else []

    @property
    def name(self) -> str:
        return self._file.stem

    def cell(self, name: str, compute: Callable[..., Any], *arguments: Any) -> Any:
        if name not in self._cells:
            self._cells[name] = compute(*arguments)
            write_json(self._file, {"settings": self._settings, **environment(), "cells": self._cells})
        return self._cells[name]


def write_json(file: Path, contents: dict[str, Any]) -> None:
    if jax.process_index():  # Every host has the same results.
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(contents, indent=1) + "\n")
    draft.replace(file)
