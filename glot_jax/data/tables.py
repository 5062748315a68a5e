"""Finds the texts, pairs, labels and scores among a sheet's columns."""

import json
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from glot_jax.data import cells
from glot_jax.data.columns import LABEL_NAMES, NEGATIVE_NAME, PAIR_NAMES, TEXT_NAMES, Columns, plain
from glot_jax.data.label_cells import as_typed_labels, class_finder, warn_of_lookalikes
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
    # By their roles, as they are found.
    columns_read: dict[str, str] = field(default_factory=dict)

    @property
    def holds_texts(self) -> bool:
        return bool(self._matching(TEXT_NAMES))

    @property
    def holds_labels(self) -> bool:
        return self.named.label is not None or bool(self._matching(LABEL_NAMES))

    @property
    def holds_negatives(self) -> bool:
        return bool(self._negative_columns)

    @property
    def holds_tags(self) -> bool:
        if self._tag_columns or not self.holds_labels:
            return bool(self._tag_columns) and not self.holds_positives
        columns = [self.named.label] if self.named.label in self.columns else self._matching(LABEL_NAMES)
        values = (row.get(column) for row in self.rows.values() for column in columns[:1])
        return all(isinstance(cells.written_list(value), list) for value in values) and bool(columns and self.rows)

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
            return self._among(list(classes), given.items())
        numbers = self._numbers(given)
        fractions = [number for number, value in numbers.items() if isinstance(value, float) and value % 1 > 0]
        if not fractions or not all(map(is_score, numbers.values())):
            return self._classes(given.items())
        if self.named.objective is None:
            raise GlotError(
                f"{self.sheet.where(fractions[0])}: the label {_shown(given[fractions[0]])} is not a class unless "
                "you say so with --objective classification; for a number to predict, say --objective regression"
            )
        return self._classes((number, cells.spelled(label)) for number, label in given.items())

    def tags(self, classes: Iterable[Any] | None = None) -> Any:
        """A list for each row; or, from a 0/1 column for each tag, a `DataFrame`."""
        if self._tag_columns:
            from pandas import DataFrame

            self.columns_read["tags"] = ", ".join(self._tag_columns)
            flags = [[cells.as_flag(row.get(name)) for name in self._tag_columns] for row in self.rows.values()]
            names = self._tag_columns
            return DataFrame(
                flags, columns=names if classes is None else self._among(list(classes), ((1, x) for x in names))
            )
        column = self._label_column
        lists = cells.split_tags([row.get(column) for row in self.rows.values()])
        each = [(number, tag) for number, tags in zip(self.rows, lists, strict=True) for tag in tags]
        found = iter(self._classes(each) if classes is None else self._among(list(classes), each))
        return [[next(found) for _ in tags] for tags in lists]

    def weights(self) -> list[Any] | None:
        if self.named.weight is None:
            return None
        column = self._find_column("weight", self.named.weight, ())
        return list(self._numbers({number: row.get(column) for number, row in self.rows.items()}).values())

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

    def _classes(self, numbered: Iterable[tuple[int, Any]]) -> list[Any]:
        given = list(numbered)
        labels = [label for _, label in given]
        if self.sheet.typed_by_hand:
            labels = as_typed_labels(labels, self.sheet.name, self.named.exact_labels)
        for (number, cell), label in zip(given, labels, strict=True):
            if fault := label_fault(label, labels[0]):
                raise GlotError(f"{self.sheet.where(number)}: the label {_shown(cell)} {fault}")
        if not self.named.exact_labels:
            warn_of_lookalikes(labels, self.sheet.name)
        return labels

    def _among(self, classes: list[Any], numbered: Iterable[tuple[int, Any]]) -> list[Any]:
        find, found = class_finder(classes), []
        for number, label in numbered:
            found.append(find(label))
            if found[-1] is None:
                raise GlotError(
                    f"{self.sheet.where(number)}: the label {label!r:.60} is not among the training labels "
                    f"{classes!r:.200}; correct it, or train on rows that have it"
                )
        return found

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
    def _tag_columns(self) -> list[str]:
        """Those that are named with commas between them; or else all of 0s and 1s, unless one column holds the tags."""
        if self.named.label is not None:
            names = [] if self.named.label in self.columns else self.named.label.split(",")
            return [self._find_column("label", name.strip(), ()) for name in names] if len(names) > 1 else []
        labels = self._matching(LABEL_NAMES)
        if labels and self.named.objective != "tags":
            return []
        found = []
        for column in self.columns:
            values = [row.get(column) for row in self.rows.values()]
            if not all(map(cells.is_blank, values)) and all(cells.as_flag(value) is not None for value in values):
                found.append(column)
        return found if len(found) > 1 and set(labels) <= set(found) else []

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
            if row.get(column) is None and (self.sheet.separator or not self.sheet.typed_by_hand):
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
        if self.sheet.separator and self.rows[number][column] is None:
            cure = "the line has too few cells; if it belongs to the text above, put quotes around all of that text"
        return GlotError(f"{self.sheet.where(number)}: the {role} is missing (column {column!r}); {cure}")

    def _has(self, *names: str) -> bool:
        return set(names) <= set(map(plain, self.columns))

    def _matching(self, usual: Names) -> list[str]:
        return next(filter(None, ([name for name in self.columns if plain(name) in group] for group in usual)), [])

    def _find_column(self, role: str, named: str | None, usual: Names) -> str:
        column = named if named in self.columns else self._column_like(role, named, usual)
        self.columns_read[role] = column
        # MTEB's files spell each label out beside its number.
        others = [name for group in usual for name in self._matching([group]) if name != column]
        others = [name for name in others if (plain(column), plain(name)) != ("label", "label_text")]
        if others and named is None:
            message = (
                f"{self.sheet.name}: the {role} is read from the column {column!r}, and not from "
                f"{' or '.join(map(repr, others)):.200}; --{role}-column chooses"
            )
            warnings.warn(message, GlotWarning, stacklevel=1)
        return column

    def _column_like(self, role: str, named: str | None, usual: Names) -> str:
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
