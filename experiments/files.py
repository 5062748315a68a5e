"""Where the scripts read and write, and what they may replace."""

import json
import os
from pathlib import Path
from typing import Any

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


def check_unpublished(out: Path) -> None:
    if any(map(out.resolve().is_relative_to, (PUBLISHED, PAGES))):
        raise SystemExit(f"only `python -m experiments.publish` writes to {out}; choose another --out")


def check_replaceable(file: Path, mark: str) -> None:
    """Each of our files has a mark near its start."""
    if file.exists() and mark.encode() not in file.read_bytes()[:256]:
        raise SystemExit(f"{file} is in the way, and is not these scripts' own; move it, or choose another --out")


def write_whole(file: Path, text: str) -> None:
    """An interruption leaves the earlier file as it was."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{os.getpid()}.draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(file)
