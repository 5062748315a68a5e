"""Files of results. All cells of a file come from the same data, settings, backbone and code, and each says so."""

import hashlib
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

import glot_jax as gj
from experiments.files import CHECKOUT, check_replaceable, check_unpublished, write_whole
from glot_jax.checking.report import processor
from glot_jax.tracking import Log, Run

_WRITER = "experiments.records"
_PACKAGES = ("jax", "flax", "optax", "numpy", "scikit-learn", "transformers", "tokenizers")
# These choose sizes and draw tables, and so move no figure.
_NOT_CODE = {"pages", "page.py", "__main__.py"}
NO_LOG = Log(None)
_WATCHER: ContextVar[Run] = ContextVar("watcher")


class Part(NamedTuple):
    """An experiment at one size."""

    name: str = ""
    task: str | None = None


NO_PART = Part()


def parts_of(origin: Mapping[str, Any]) -> list[str]:
    """Those that asked for the cell with this provenance."""
    return [origin.get("part", ""), *origin.get("reused_by", [])]


def on_epoch(figures: Mapping[str, Any]) -> None:
    """The callback for every `fit`. It sends the curves to the log of the cell that is running."""
    _WATCHER.get(Run())(figures)


def digest(contents: Any) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:16]


def files_digest(files: Iterable[Path]) -> str:
    return digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(files)])


def library_digest(folder: Path) -> str:
    return files_digest(folder.rglob("*.py"))


def _commit() -> str | None:
    """Marked if files have changed since. None outside a Git checkout."""
    if not (CHECKOUT / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip() or None


COMMIT = _commit()
# Taken at the start, so that an edit in the middle of a long run is not taken for the code that ran.
CODE = {
    "library": library_digest(Path(gj.__file__).parent),
    "scripts": files_digest(
        file for file in CHECKOUT.glob("experiments/**/*.py") if not _NOT_CODE & {file.parent.name, file.name}
    ),
    "versions": {"glot-jax": gj.__version__} | {name: version(name) for name in _PACKAGES},
}


def read_record(file: Path) -> dict[str, Any]:
    check_replaceable(file, f'"written_by": "{_WRITER}"')
    return json.loads(file.read_bytes())


def write_record(file: Path, saved: dict[str, Any]) -> None:
    """JSON with a line for each cell."""

    def lines(table: dict[str, Any], indent: str, write: Callable[[Any], str]) -> str:
        return "{\n" + ",\n".join(f"{indent}{json.dumps(key)}: {write(table[key])}" for key in table) + "}"

    def part(value: Any) -> str:
        return lines(value, "  ", json.dumps) if isinstance(value, dict) else json.dumps(value)

    write_whole(file, lines(saved, " ", part) + "\n")


def finished_cells(out: Path, dtype: str) -> Counter[tuple[str, str]]:
    """How many this code has run, by model and part. Their data and weights are not looked at."""
    records = (json.loads(text) for file in out.glob("*/*.json") if _WRITER.encode() in (text := file.read_bytes()))
    return Counter(
        (saved["settings"]["model"], part)
        for saved in records
        for origin in saved["provenance"].values()
        if saved["settings"].get("dtype") == dtype and CODE.items() <= origin.items()
        for part in parts_of(origin)
    )


class Record:
    """The cells of OUT/NAME.json. A file from other inputs is moved to a folder `earlier`, until those come back.

    `data` is all that the cells read, as anything that JSON can hold. `backbone` is a hash of the weights.
    """

    def __init__(
        self,
        out: Path,
        name: str,
        settings: dict[str, Any],
        data: Any,
        backbone: str | None,
        part: Part = NO_PART,
        log: Log = NO_LOG,
    ) -> None:
        self._part, self._log = part, log
        self._file = out / f"{name}.json"
        check_unpublished(self._file)
        precision = jax.config.values["jax_default_matmul_precision"]
        self._inputs = {"data": digest(data), "backbone": backbone, "precision": precision, **CODE}
        self._saved: dict[str, Any] = {
            "written_by": _WRITER,
            "name": name,
            "key": digest([settings, self._inputs]),
            "settings": settings,
            "cells": {},
            "provenance": {},
        }
        self._seen: set[str] = set()
        self._read()

    @property
    def name(self) -> str:
        return self._file.stem

    def cell(self, name: str, compute: Callable[..., Any], *arguments: Any) -> Any:
        if name not in self._saved["cells"]:
            self.write(name, self._watched(name, compute, arguments))
        elif name not in self._seen:
            origin = self._saved["provenance"][name]
            print(f"{self.name}: reusing {name}, run on {origin['date']} on {origin['hardware']}", file=sys.stderr)
            if self._part.name not in parts_of(origin):
                self._save(
                    name, self._saved["cells"][name], origin | {"reused_by": [*parts_of(origin)[1:], self._part.name]}
                )
        self._seen.add(name)
        return self._saved["cells"][name]

    def write(self, name: str, figures: Any) -> None:
        hardware = f"{jax.device_count()} × {jax.devices()[0].device_kind}; {processor()}"
        origin = {"commit": COMMIT, "part": self._part.name, "hardware": hardware, "date": date.today().isoformat()}
        self._save(name, figures, self._inputs | origin)

    def _save(self, name: str, figures: Any, origin: dict[str, Any]) -> None:
        self._read()  # Another command may have added cells since.
        self._saved["cells"][name], self._saved["provenance"][name] = figures, origin
        if not jax.process_index():  # Every host has the same results.
            write_record(self._file, self._saved)

    def _watched(self, name: str, compute: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Any dictionary among the arguments holds the cell's own settings."""
        own = {key: value for given in arguments if isinstance(given, dict) for key, value in given.items()}
        variant, _, seed = name.partition(", seed ")
        cell = {"task": self._part.task, "variant": variant, "seed": int(seed) if seed else None}
        with self._log.run(f"{self._saved['name']}/{name}", self._saved["settings"] | cell | own) as run:
            earlier = _WATCHER.set(run)
            try:
                figures = compute(*arguments)
            finally:
                _WATCHER.reset(earlier)
            run.report(figures)
        return figures

    def _read(self) -> None:
        if not jax.process_index():
            self._make_way()
        for file in filter(Path.exists, (self._file, self._earlier(self._saved))):
            if (found := read_record(file))["key"] == self._saved["key"]:
                self._saved["cells"] |= found["cells"]
                self._saved["provenance"] |= found["provenance"]

    def _make_way(self) -> None:
        if self._file.exists() and (found := read_record(self._file))["key"] != self._saved["key"]:
            theirs = {"settings": found["settings"], **next(iter(found["provenance"].values()))}
            ours = {"settings": self._saved["settings"], **self._inputs}
            changed = ", ".join(name for name in ours if digest(ours[name]) != digest(theirs.get(name)))
            aside = self._earlier(found)
            aside.parent.mkdir(exist_ok=True)
            self._file.replace(aside)
            print(f"{self.name}: changed since its last run: {changed}. Those results are in {aside}", file=sys.stderr)
        if not self._file.exists() and self._earlier(self._saved).exists():
            self._earlier(self._saved).replace(self._file)

    def _earlier(self, saved: dict[str, Any]) -> Path:
        return self._file.parent / "earlier" / f"{self.name}-{saved['key']}.json"
