"""Reads users' files: rows of texts and labels in JSON Lines, or one plain text."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from glot_jax.data.labels import label_fault
from glot_jax.errors import GlotError

_TEXT_COLUMNS = ("text", "sentence", "question", "content", "review", "verse_text")
_LABEL_COLUMNS = ("label", "class", "category", "target")


@dataclass(frozen=True)
class Table:
    path: Path
    # Each row by its line in the file.
    rows: dict[int, dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    def texts(self, column: str | None = None) -> list[str]:
        values = self._values("text", column, _TEXT_COLUMNS)
        for line, value in values.items():
            if not isinstance(value, str):
                raise GlotError(f"{self.path}, line {line}: the text is {_shown(value)}, not a string")
        return list(values.values())

    def labels(self, column: str | None = None) -> list[Any]:
        values = self._values("label", column, _LABEL_COLUMNS)
        first = next(iter(values.values()), None)
        for line, value in values.items():
            if isinstance(value, str) and not value.strip():
                raise GlotError(f"{self.path}, line {line}: the label is missing")
            if fault := label_fault(value, first):
                raise GlotError(f"{self.path}, line {line}: the label {_shown(value)} {fault}")
        return list(values.values())

    def _values(self, role: str, column: str | None, usual_names: Sequence[str]) -> dict[int, Any]:
        if not self.rows:
            return {}
        column = self._find_column(role, column, usual_names)
        for line, row in self.rows.items():
            if row.get(column) is None:
                raise GlotError(f"{self.path}, line {line}: the {role} is missing (column {column!r})")
        return {line: row[column] for line, row in self.rows.items()}

    def _find_column(self, role: str, named: str | None, usual_names: Sequence[str]) -> str:
        columns = self.columns
        if named in columns:
            return named
        wanted = usual_names if named is None else [named.strip().lower()]
        matches = [column for column in columns if column.strip().lower() in wanted]
        # A column named for the role itself settles it: "label" beside "category".
        matches = [column for column in matches if column.strip().lower() == role] or matches
        if len(matches) == 1:
            return matches[0]
        fault = (
            f"several possible {role} columns" if matches else f"no column {named!r}" if named else f"no {role} column"
        )
        raise GlotError(
            f"{self.path} has {fault}; name one of {', '.join(matches or columns):.200} with --{role}-column"
        )


def read_table(path: Path) -> Table:
    """One JSON object on each line, in UTF-8. Blank lines are passed over."""
    with _open_text(path) as file:
        rows = {line: _parse_row(text, f"{path}, line {line}") for line, text in enumerate(file, 1) if text.strip()}
    return Table(path, rows)


def read_labelled(path: Path, text_column: str | None, label_column: str | None) -> tuple[list[str], list[Any]]:
    table = read_table(path)
    if not table.rows:
        raise GlotError(f"{path} has no rows")
    return table.texts(text_column), table.labels(label_column)


def read_documents(path: Path, text_column: str | None) -> list[str]:
    """A table's texts; or all of any other file, as one text."""
    if text_column is not None or path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return read_table(path).texts(text_column)
    with _open_text(path) as file:
        return [file.read()]


@contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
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


def _shown(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False):.60}"
