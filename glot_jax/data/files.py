"""Opens users' files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from glot_jax.errors import GlotError


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """One JSON object on each line, in UTF-8, with that line's number. Blank lines are passed over."""
    with open_text(path) as file:
        yield from (
            (line, _parse_row(text, f"{path}, line {line}")) for line, text in enumerate(file, 1) if text.strip()
        )


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise GlotError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise GlotError(f"{path} is not UTF-8 text; save it in that encoding") from error


def _parse_row(text: str, where: str) -> dict[str, Any]:
    expected = 'each line must be one JSON object, like {"text": "Fine.", "label": "good"}'
    try:
        row = json.loads(text)
    except json.JSONDecodeError as error:
        raise GlotError(f"{where}: {error.msg.removesuffix(' at')} at character {error.colno}; {expected}") from error
    if not isinstance(row, dict):
        raise GlotError(f"{where}: {expected}")
    return row
