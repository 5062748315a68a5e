"""Finds the texts, pairs, labels and scores among a sheet's columns."""

import json
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from glot_jax.data import cells
from glot_jax.data.columns import LABEL_NAMES, NEGATIVE_NAME, PAIR_NAMES, TEXT_NAMES, Columns, plain
from glot_jax.data.labels import is_score, label_fault
from glot_jax.data.sheet import Sheet
from glot_jax.data.texts import checked_text
from glot_jax.errors import GlotError, GlotWarning

# Groups of usual names, each of which counts only if no column has a name in an earlier one.
Names = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Table:
    sheet: Sheet
    columns: list[str]
    # All of the sheet's rows or a run of them, each by its number there.
    rows: dict[int, dict[str, Any]]
    named: Columns

    @property
    def holds_pairs(self) -> bool:
        """Naming a text column alone says that the rows are single texts."""
        return self.named.pair is not None or (self.named.text is None and bool(self._usual_pairs))

    @property
    def holds_scores(self) -> bool:
        """Whether a sentence encoder would take these pairs as scored."""
        has_column = self.named.label is not None or bool(self._matching(LABEL_NAMES[:1]))
        return has_column and not self._negative_columns

    @property
    def holds_positives(self) -> bool:
        has_column = bool(self._negative_columns or self._matching([["positive"]]))
        return has_column and self.named.label is None and not self.holds_scores

    @property
    def labels_are_scores(self) -> bool:
        values = self._numbers(self._labels_as_given()).values()
        has_fractions = any(isinstance(value, float) and not value.is_integer() for value in values)
        return plain(self._label_column) == "score" or has_fractions

    def encoder_rows(self) -> tuple[list[Any], list[Any] | None]:
        """Pairs and their scores; or, where there are none, each pair with its hard negatives."""
        return (self.pairs(), self.scores()) if self.holds_scores else (self.pairs_with_negatives(), None)

    def inputs(self, pairs: bool) -> list[Any]:
        return self.pairs() if pairs else self.texts()

    def texts(self) -> list[str]:
        only_column = self.named.text is None and not self.named.header and len(self.columns) == 1
        return self._texts("text", self.columns[0] if only_column else self.named.text, TEXT_NAMES)

    def pairs(self) -> list[tuple[str, ...]]:
        firsts, seconds = ([pair[side] for pair in self._usual_pairs] for side in range(2))
        first = self._texts("text", self.named.text, [firsts] if firsts else TEXT_NAMES)
        return list(zip(first, self._texts("pair", self.named.pair, [seconds]), strict=True))

    def pairs_with_negatives(self) -> list[tuple[str, ...]]:
        """Each pair, followed by its hard negatives: a text, a list of them, or none."""
        found = []
        for pair, (number, row) in zip(self.pairs(), self.rows.items(), strict=True):
            given = (row.get(column) for column in self._negative_columns)
            texts = [text for cell in given for text in (cell if isinstance(cell, list) else [cell])]
            found.append((*pair, *(self._text(number, text) for text in texts if text not in (None, ""))))
        return found

    def labels(self, classes: Iterable[Any] | None = None) -> list[Any]:
        """With `classes`, each label is the one of those that it spells."""
        given = self._labels_as_given()
        if classes is not None:
            return self._among(list(classes), given)
        labels = cells.as_typed_labels(given.values()) if self.sheet.typed_by_hand else list(given.values())
        numbers = self._numbers(given)
        for (number, value), label in zip(numbers.items(), labels, strict=True):
            is_scored = isinstance(value, float) and not value.is_integer() and all(map(is_score, numbers.values()))
            if fault := label_fault(value if is_scored else label, labels[0]):
                raise GlotError(f"{self.sheet.where(number)}: the label {_shown(given[number])} {fault}")
        self._warn_of_lookalikes(labels)
        return labels

    def scores(self) -> list[Any]:
        scores = self._numbers(given := self._labels_as_given())
        for number, value in scores.items():
            if not is_score(value):
                raise GlotError(f"{self.sheet.where(number)}: the score {_shown(value)} is not a finite number")
        if scores and self.sheet.typed_by_hand and cells.is_total(self.rows[last := max(scores)].values()):
            raise GlotError(f"{self.sheet.where(last)} looks like a total, not an example; delete it")
        if cells.commas_may_be_thousands(given.values()):
            number, value = next((number, value) for number, value in given.items() if "," in str(value))
            raise GlotError(
                f"{self.sheet.where(number)}: the comma in {value} may mark decimals or thousands; write it without"
            )
        return list(scores.values())

    def _among(self, classes: list[Any], given: dict[int, Any]) -> list[Any]:
        exact, alike = {label: label for label in classes}, {cells.label_key(label): label for label in classes}
        found = []
        for number, label in given.items():
            known = exact.get(label) if isinstance(label, str | int | float) else None
            if known is None and (known := alike.get(cells.label_key(label))) is None:
                raise GlotError(
                    f"{self.sheet.where(number)}: the label {label!r:.60} is not among the training labels "
                    f"{classes!r:.200}; correct it, or train on rows that have it"
                )
            found.append(known)
        return found

    def _warn_of_lookalikes(self, labels: list[Any]) -> None:
        seen: dict[str, Any] = {}
        for label in dict.fromkeys(labels):
            look = unicodedata.normalize("NFKC", cells.label_key(label)).rstrip(".")
            if (twin := seen.setdefault(look, label)) != label:
                message = f"{self.sheet.name} has the labels {twin!r} and {label!r}, which are taken as two classes"
                warnings.warn(message, GlotWarning, stacklevel=3)

    def _labels_as_given(self) -> dict[int, Any]:
        if not self.rows:
            return {}
        column = self._label_column
        for number, row in self.rows.items():
            if cells.is_blank(label := row.get(column)) and (self.sheet.typed_by_hand or not (label or "").strip()):
                raise self._missing(number, "label", column)
            self._check_calculated(number, label)
        return {number: row[column] for number, row in self.rows.items()}

    def _numbers(self, values: dict[int, Any]) -> dict[int, Any]:
        return {number: cells.as_number(x) for number, x in values.items()} if self.sheet.typed_by_hand else values

    @cached_property
    def _label_column(self) -> str:
        return self._find_column("label", self.named.label, LABEL_NAMES)

    @cached_property
    def _negative_columns(self) -> list[str]:
        if self.named.negative is not None:
            return [self._find_column("negative", self.named.negative, ())]
        return [column for column in self.columns if NEGATIVE_NAME.fullmatch(plain(column))]

    @property
    def _usual_pairs(self) -> list[tuple[str, str]]:
        first, further = ([pair for pair in group if self._has(*pair)] for group in PAIR_NAMES)
        return first or ([] if self._matching(TEXT_NAMES[:1]) else further)

    def _texts(self, role: str, named: str | None, usual: Names) -> list[str]:
        if not self.rows:
            return []
        column = self._find_column(role, named, usual)
        for number, row in self.rows.items():
            if row.get(column) is None and not self.sheet.typed_by_hand:
                raise self._missing(number, role, column)
        return [self._text(number, row[column]) for number, row in self.rows.items()]

    def _text(self, number: int, value: object) -> str:
        self._check_calculated(number, value)
        if not isinstance(text := cells.spelled(value) if self.sheet.typed_by_hand else value, str):
            raise GlotError(f"{self.sheet.where(number)}: the text is {_shown(value)}, not a string; put it in quotes")
        return checked_text(text, self.sheet.where(number))

    def _check_calculated(self, number: int, cell: object) -> None:
        if isinstance(cell, cells.Uncalculated):
            raise GlotError(
                f"{self.sheet.where(number)}: {_shown(cell)} is a formula with no stored value; open and save the "
                "workbook in a spreadsheet or, if that is a text, write the rows as CSV"
            )

    def _missing(self, number: int, role: str, column: str) -> GlotError:
        cure = "fill it in or delete the row"
        return GlotError(f"{self.sheet.where(number)}: the {role} is missing (column {column!r}); {cure}")

    def _has(self, *names: str) -> bool:
        return set(names) <= set(map(plain, self.columns))

    def _matching(self, usual: Names) -> list[str]:
        return next(filter(None, ([name for name in self.columns if plain(name) in group] for group in usual)), [])

    def _find_column(self, role: str, named: str | None, usual: Names) -> str:
        if named in self.columns:
            return named
        matches = self._matching(usual if named is None else [[plain(named)]])
        # A column named for the role itself settles it: "label" beside "category".
        matches = [column for column in matches if plain(column) == role] or matches
        if len(matches) == 1:
            return matches[0]
        fault = (
            f"several possible {role} columns" if matches else f"no column {named!r}" if named else f"no {role} column"
        )
        choices = ", ".join(f"{column:.40}" for column in matches or self.columns)
        may_lack_header = self.sheet.typed_by_hand and self.named.header and not matches
        hint = "; or, if the first row is data, pass --no-header and name columns by number" * may_lack_header
        raise GlotError(f"{self.sheet.name} has {fault}; name one of {choices:.200} with --{role}-column{hint}")


def _shown(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False, default=str):.60}"
