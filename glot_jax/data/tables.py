"""Finds the texts, pairs, labels and scores among a file's columns."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from glot_jax.data.files import open_text, read_rows
from glot_jax.data.labels import is_score, label_fault
from glot_jax.errors import GlotError

_TEXT_COLUMNS = ("text", "sentence", "question", "content", "review", "verse_text")
_LABEL_COLUMNS = ("label", "class", "category", "target", "score")
_PAIR_COLUMNS = (
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("anchor", "positive"),
    ("query", "positive"),
)
_NEGATIVE_COLUMN = re.compile(r"negatives?(_?\d+)?")


@dataclass(frozen=True)
class Columns:
    """The columns that a user has named. The others are found by their usual names."""

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    negative: str | None = None


@dataclass(frozen=True)
class Table:
    path: Path
    # Each row by its line in the file.
    rows: dict[int, dict[str, Any]]
    named: Columns

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    @property
    def holds_pairs(self) -> bool:
        """Naming a text column alone says that the rows are single texts."""
        return self.named.pair is not None or (self.named.text is None and bool(self._usual_pairs))

    @property
    def has_labels(self) -> bool:
        return self.named.label is not None or bool(self._matching(_LABEL_COLUMNS))

    @property
    def encoder_objective(self) -> str:
        """How a sentence encoder is scored on these pairs."""
        return "similarity" if self.has_labels and not self._negative_columns else "contrastive"

    @property
    def objective(self) -> str:
        """What these rows are for: "classification", "similarity" or "contrastive"."""
        if not self.holds_pairs:
            return "classification"
        if self.named.label is None and (
            self._negative_columns or (self._matching(["positive"]) and not self.has_labels)
        ):
            return "contrastive"
        column = self._find_column("label", self.named.label, _LABEL_COLUMNS)
        fractions = (
            isinstance(value := row.get(column), float) and not value.is_integer() for row in self.rows.values()
        )
        return "similarity" if _plain(column) == "score" or any(fractions) else "classification"

    def texts(self) -> list[str]:
        return self._texts("text", self.named.text, _TEXT_COLUMNS)

    def pairs(self) -> list[tuple[str, ...]]:
        firsts, seconds = ([pair[side] for pair in self._usual_pairs] for side in range(2))
        first = self._texts("text", self.named.text, firsts or _TEXT_COLUMNS)
        return list(zip(first, self._texts("pair", self.named.pair, seconds), strict=True))

    def pairs_with_negatives(self) -> list[tuple[str, ...]]:
        """Each pair, followed by its hard negatives: a text, a list of them, or none."""
        found = []
        for pair, (line, row) in zip(self.pairs(), self.rows.items(), strict=True):
            cells = (row.get(column) for column in self._negative_columns)
            given = [text for cell in cells for text in (cell if isinstance(cell, list) else [cell])]
            found.append((*pair, *(self._text(line, text) for text in given if text not in (None, ""))))
        return found

    def labels(self) -> list[Any]:
        values = self._values("label", self.named.label, _LABEL_COLUMNS)
        first = next(iter(values.values()), None)
        for line, value in values.items():
            if isinstance(value, str) and not value.strip():
                raise GlotError(f"{self.path}, line {line}: the label is missing")
            if fault := label_fault(value, first):
                raise GlotError(f"{self.path}, line {line}: the label {_shown(value)} {fault}")
        return list(values.values())

    def scores(self) -> list[float]:
        values = self._values("label", self.named.label, _LABEL_COLUMNS)
        for line, value in values.items():
            if not is_score(value):
                raise GlotError(f"{self.path}, line {line}: the score {_shown(value)} is not a finite number")
        return list(values.values())

    def examples(self, objective: str, pairs: bool) -> tuple[list[Any], Any]:
        """What an estimator's `fit` and `evaluate` take."""
        if objective == "contrastive":
            return self.pairs_with_negatives(), None
        if objective == "similarity":
            return self.pairs(), self.scores()
        return self.pairs() if pairs else self.texts(), self.labels()

    @cached_property
    def _negative_columns(self) -> list[str]:
        if self.named.negative is not None:
            return [self._find_column("negative", self.named.negative, ())]
        return [column for column in self.columns if _NEGATIVE_COLUMN.fullmatch(_plain(column))]

    @property
    def _usual_pairs(self) -> list[tuple[str, str]]:
        return [pair for pair in _PAIR_COLUMNS if all(self._matching([name]) for name in pair)]

    def _texts(self, role: str, column: str | None, usual_names: Sequence[str]) -> list[str]:
        return [self._text(line, value) for line, value in self._values(role, column, usual_names).items()]

    def _text(self, line: int, value: object) -> str:
        if not isinstance(value, str):
            raise GlotError(f"{self.path}, line {line}: the text is {_shown(value)}, not a string")
        return value

    def _values(self, role: str, column: str | None, usual_names: Sequence[str]) -> dict[int, Any]:
        if not self.rows:
            return {}
        column = self._find_column(role, column, usual_names)
        for line, row in self.rows.items():
            if row.get(column) is None:
                raise GlotError(f"{self.path}, line {line}: the {role} is missing (column {column!r})")
        return {line: row[column] for line, row in self.rows.items()}

    def _matching(self, names: Sequence[str]) -> list[str]:
        return [column for column in self.columns if _plain(column) in names]

    def _find_column(self, role: str, named: str | None, usual_names: Sequence[str]) -> str:
        if named in self.columns:
            return named
        matches = self._matching(usual_names if named is None else [_plain(named)])
        # A column named for the role itself settles it: "label" beside "category".
        matches = [column for column in matches if _plain(column) == role] or matches
        if len(matches) == 1:
            return matches[0]
        fault = (
            f"several possible {role} columns" if matches else f"no column {named!r}" if named else f"no {role} column"
        )
        choices = ", ".join(matches or self.columns)
        raise GlotError(f"{self.path} has {fault}; name one of {choices:.200} with --{role}-column")


def read_table(path: Path, named: Columns, *, may_be_empty: bool = True) -> Table:
    table = Table(path, dict(read_rows(path)), named)
    if not (table.rows or may_be_empty):
        raise GlotError(f"{path} has no rows")
    return table


def read_documents(path: Path, text_column: str | None) -> list[str]:
    """A table's texts; or all of any other file, as one text."""
    if text_column is not None or path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return read_table(path, Columns(text_column)).texts()
    with open_text(path) as file:
        return [file.read()]


def _plain(column: str) -> str:
    return column.strip().lower()


def _shown(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False):.60}"
