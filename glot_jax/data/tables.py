"""Reads the texts, pairs, labels, tags and scores in a sheet's columns."""

import json
from collections.abc import Iterable
from typing import Any

from glot_jax.data import cells
from glot_jax.data.columns import TEXT_NAMES, plain
from glot_jax.data.label_cells import as_typed_labels, class_finder, warn_of_joined_tags, warn_of_lookalikes
from glot_jax.data.labels import is_score, label_fault
from glot_jax.data.roles import Names, Roles
from glot_jax.data.texts import checked_text
from glot_jax.errors import GlotError


class Table(Roles):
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
        if self.named.objective is None:
            warn_of_joined_tags(given.values(), self.sheet.name)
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
        known = None if classes is None else list(classes)
        columns = self._tag_columns
        if known is not None and self.named.label is None:
            own = [column for column in self.columns if cells.label_key(column) in map(cells.label_key, known)]
            columns = own if len(own) == len(known) > 1 else columns
        if columns:
            from pandas import DataFrame

            self.columns_read["tags"] = ", ".join(columns)
            flags = [[self._flag(number, column) for column in columns] for number in self.rows]
            return DataFrame(flags, columns=columns if known is None else self._among(known, ((1, x) for x in columns)))
        column = self._label_column
        lists = cells.split_tags([self._tag_cell(number, column) for number in self.rows])
        each = [(number, tag) for number, tags in zip(self.rows, lists, strict=True) for tag in tags]
        found = iter(self._classes(each) if known is None else self._among(known, each))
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

    def _tag_cell(self, number: int, column: str) -> Any:
        """It may be empty, but a line that ends before it may be a piece of another row."""
        if self.sheet.separator and self.rows[number][column] is None:
            raise self._missing(number, "cell of tags", column)
        return self.rows[number].get(column)

    def _flag(self, number: int, column: str) -> bool:
        cell = self._tag_cell(number, column)
        flag = cells.as_flag(cell)
        if flag is None:
            raise GlotError(f"{self.sheet.where(number)}: the tag {column!r} is {_shown(cell)}, not 0 or 1")
        return flag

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


def _shown(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False, default=str):.60}"
