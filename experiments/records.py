"""Files of results. All cells of a file come from the same data, settings, backbone and code, and each says so."""

import hashlib
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

import glot_jax as gj
from experiments.files import CHECKOUT, check_replaceable, check_unpublished, entries, json_files, move, write_whole
from experiments.locks import locked, try_lock
from glot_jax.checking.report import processor
from glot_jax.hosts import is_first_host, json_from_first_host
from glot_jax.outputs.buckets import Place
from glot_jax.tracking import Log, Run

_WRITER = "experiments.records"
_PACKAGES = ("jax", "flax", "optax", "numpy", "scikit-learn", "transformers", "tokenizers")
# These choose sizes and draw tables, and so move no figure.
_NOT_CODE = {"pages", "page.py", "__main__.py"}
_SECONDS_BETWEEN_LOOKS = 5.0
NO_LOG = Log(None)
_WATCHER: ContextVar[Run] = ContextVar("watcher")


class Part(NamedTuple):
    """An experiment at one size."""

    name: str = ""
    task: str | None = None
    # By the name of each design: why its cells do not fit this machine, or None.
    shortages: Mapping[str, str | None] = {}
    # Whether to wait for a cell that another process is running, and to take it over if that one ends without it.
    waits: bool = True

    def shortage(self, cell: str) -> str | None:
        """That of the design whose name says most about the cell."""
        names = [name for name in self.shortages if not name or f"{cell},".startswith((f"{name},", f"{name} "))]
        return self.shortages[max(names, key=len)] if names else None


class CellsTakenError(Exception):
    """Other processes are running the cells that this one needs to go on."""


class NoFitError(gj.GlotError):
    """Cells that would run out of memory."""

    def __init__(self, shortages: Mapping[str, str | None]) -> None:
        cell, shortage = next(iter(shortages.items()))
        super().__init__(f"{cell or 'a cell'} does not fit, since {shortage}. --no-memory-check tries it all the same")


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


def read_record(file: Place) -> dict[str, Any]:
    check_replaceable(file, f'"written_by": "{_WRITER}"')
    return json.loads(file.read_bytes())


def write_record(file: Place, saved: dict[str, Any]) -> None:
    """JSON with a line for each cell."""

    def lines(table: dict[str, Any], indent: str, write: Callable[[Any], str]) -> str:
        return "{\n" + ",\n".join(f"{indent}{json.dumps(key)}: {write(table[key])}" for key in table) + "}"

    def part(value: Any) -> str:
        return lines(value, "  ", json.dumps) if isinstance(value, dict) else json.dumps(value)

    write_whole(file, lines(saved, " ", part) + "\n")


def finished_cells(out: Place, dtype: str) -> Counter[tuple[str, str]]:
    """How many this code has run, by model and part. Their data and weights are not looked at."""
    texts = (text for folder in entries(out) for _, text in json_files(folder))
    records = (json.loads(text) for text in texts if _WRITER.encode() in text)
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

    Independent processes may share the file. A cell is run under a lock of its own, and the file is changed under
    another. Of the hosts of one job only the first takes locks, reads and writes, and it tells the others.
    """

    def __init__(
        self,
        out: Place,
        name: str,
        settings: dict[str, Any],
        data: Any,
        backbone: str | None,
        part: Part = NO_PART,
        log: Log = NO_LOG,
    ) -> None:
        self._part, self._log = part, log
        self._out = out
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
        if is_first_host():
            with self._changing():
                self._read()

    @property
    def name(self) -> str:
        return self._file.name.removesuffix(".json")

    def cell(self, name: str, compute: Callable[..., Any], *arguments: Any) -> Any:
        return self.cells(compute, {name: arguments})[name]

    def cells(self, compute: Callable[..., Any], arguments: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
        """The figures of cells that do not depend on one another, by their names. Processes share these out."""
        shortages = {name: self._part.shortage(name) for name in arguments}
        refused = {name: why for name, why in shortages.items() if why and not self._is_finished(name)}
        left = [name for name in arguments if name not in refused]
        while left := [name for name in left if not self._try(name, compute, arguments[name])]:
            if not self._part.waits:
                raise CellsTakenError
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        if refused:
            raise NoFitError(refused)
        return {name: self._saved["cells"][name] for name in arguments}

    def write(self, name: str, figures: Any) -> None:
        hardware = f"{jax.device_count()} × {jax.devices()[0].device_kind}; {processor()}"
        origin = {"commit": COMMIT, "part": self._part.name, "hardware": hardware, "date": date.today().isoformat()}
        self._save(name, figures, self._inputs | origin)

    def _try(self, name: str, compute: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
        """Whether the cell is finished. It is not if another process is running it."""
        if self._is_finished(name):
            self._reuse(name)
            return True
        lock = digest([self._saved["name"], self._saved["key"], name])
        with try_lock(self._out, lock) if is_first_host() else nullcontext(False) as is_ours:
            if not json_from_first_host(is_ours):
                return False
            if is_first_host():
                with self._changing():
                    self._read()  # Another process may have finished it since.
            if self._is_finished(name):
                self._reuse(name)
            else:
                self.write(name, self._watched(name, compute, arguments))
                self._seen.add(name)
                print(f"{self.name}: finished {name}", flush=True)
        return True

    def _is_finished(self, name: str) -> bool:
        """As of the first host's last reading. The other hosts get the cell from it."""
        own = {part: self._saved[part][name] for part in ("cells", "provenance") if name in self._saved[part]}
        found = json_from_first_host(own)
        for part, value in found.items():
            self._saved[part][name] = value
        return bool(found)

    def _reuse(self, name: str) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        origin = self._saved["provenance"][name]
        print(f"{self.name}: reusing {name}, run on {origin['date']} on {origin['hardware']}", file=sys.stderr)
        if is_first_host() and self._part.name not in parts_of(origin):
            with self._changing():
                self._read()
                origin = self._saved["provenance"][name]
                origin["reused_by"] = list(dict.fromkeys([*parts_of(origin)[1:], self._part.name]))
                write_record(self._file, self._saved)

    def _save(self, name: str, figures: Any, origin: dict[str, Any]) -> None:
        if not is_first_host():
            self._saved["cells"][name], self._saved["provenance"][name] = figures, origin
            return
        with self._changing():
            self._read()  # Another process may have added cells since.
            self._saved["cells"][name], self._saved["provenance"][name] = figures, origin
            write_record(self._file, self._saved)

    def _changing(self) -> AbstractContextManager[None]:
        return locked(self._out, digest(self._saved["name"]))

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
        """Under the file's lock."""
        self._make_way()
        if self._file.exists():
            found = read_record(self._file)
            self._saved["cells"] |= found["cells"]
            self._saved["provenance"] |= found["provenance"]

    def _make_way(self) -> None:
        if self._file.exists() and (found := read_record(self._file))["key"] != self._saved["key"]:
            theirs = {"settings": found["settings"], **next(iter(found["provenance"].values()))}
            ours = {"settings": self._saved["settings"], **self._inputs}
            changed = ", ".join(name for name in ours if digest(ours[name]) != digest(theirs.get(name)))
            aside = self._earlier(found)
            move(self._file, aside)
            print(f"{self.name}: changed since its last run: {changed}. Those results are in {aside}", file=sys.stderr)
        if not self._file.exists() and self._earlier(self._saved).exists():
            move(self._earlier(self._saved), self._file)

    def _earlier(self, saved: dict[str, Any]) -> Place:
        return self._file.parent / "earlier" / f"{self.name}-{saved['key']}.json"
