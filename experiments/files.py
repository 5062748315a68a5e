"""Where the scripts read and write, and what they may replace."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from glot_jax.outputs.buckets import Address, Place

CHECKOUT = Path(__file__).resolve().parents[1]
DEFAULT_OUT = Path("results")
# Our own results, and the pages that are made of them.
PUBLISHED, PAGES = CHECKOUT / "published", CHECKOUT / "docs" / "results"


def read_columns(file: Path, *names: str, rows: int | None = None) -> list[list[Any]]:
    with file.open(encoding="utf-8") as lines:
        table = [json.loads(line) for line in lines][:rows]
    return [[row[name] for row in table] for name in names]


def public_name(model: str) -> str:
    """A hub name as it is, and a folder without the path to it."""
    folder = Path(model).expanduser()
    return folder.resolve().name if folder.is_dir() else model


def check_unpublished(out: Place) -> None:
    if isinstance(out, Path) and any(map(out.resolve().is_relative_to, (PUBLISHED, PAGES))):
        raise SystemExit(f"only `python -m experiments.publish` writes to {out}; choose another --out")


def check_replaceable(file: Place, mark: str) -> None:
    """Each of our files has a mark near its start."""
    if file.exists() and mark.encode() not in file.read_bytes()[:256]:
        raise SystemExit(f"{file} is in the way, and is not these scripts' own; move it, or choose another --out")


def write_whole(file: Place, contents: str | bytes) -> None:
    """An interruption leaves the earlier file as it was."""
    data = contents.encode() if isinstance(contents, str) else contents
    if isinstance(file, Address):
        with tempfile.TemporaryDirectory() as folder:
            (draft := Path(folder, "draft")).write_bytes(data)
            file.upload(draft)
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{os.urandom(8).hex()}.draft")
    draft.write_bytes(data)
    draft.replace(file)


def move(file: Place, target: Place) -> None:
    """A bucket has no renaming."""
    write_whole(target, file.read_bytes())
    file.unlink()


def entries(folder: Place) -> list[Place]:
    """By name. What is absent, or is no folder, has none."""
    found: list[Place] = [*folder.iterdir()] if folder.is_dir() else []
    return sorted(found, key=lambda entry: entry.name)


def json_files(folder: Place) -> Iterator[tuple[str, bytes]]:
    """Each one's name without its suffix, and its contents."""
    for file in entries(folder):
        if file.suffix == ".json":
            with suppress(FileNotFoundError):  # Another process has just moved it aside.
                yield file.name.removesuffix(".json"), file.read_bytes()
