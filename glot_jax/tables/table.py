"""Reads the texts, pairs, labels, tags and scores in a sheet's columns."""

import json
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from glot_jax.errors import GlotError, GlotWarning, check_choice
from glot_jax.tables import cells
from glot_jax.tables.corrected_labels import SheetLabels
from glot_jax.tables.labels import (
    EXACT_CURE,
    as_label_like,
    as_typed_labels,
    class_finder,
    is_score,
    joined_label,
    label_fault,
    look,
    lookalikes,
)
from glot_jax.tables.roles import Names, Roles
from glot_jax.tables.sheet import AUDIT_COLUMNS, CORRECTION, LABEL, SPAN_NAMES, TEXT_NAMES, listed_names, plain
from glot_jax.tables.word_tags import WORD_TAGS_FAULT, find_word_tags
from glot_jax.text.inputs import checked_text

# Between the parts of a text that is joined from several columns.
_JOINT = "\n"
_IN_PYTHON = " (in Python, these options are keywords of read_examples)"
_TAGS_CURE = "name the mark between tags with --tag-separator; for classes, say --objective classification" + _IN_PYTHON


class Table(Roles):
    def corrected(self) -> Self:
        """In a sheet of `glot audit`, each correction that is filled in takes the place of its row's label."""
        if not self.is_audit_sheet:
            self._warn_of_unread_corrections()
            return self
        typed = self._filled(CORRECTION)
        for number in typed:
            self._check_formula(number, CORRECTION)
        known = SheetLabels(self._filled(LABEL).values(), self.named.exact_labels)
        self._warn_of_new_labels(typed, known)
        corrections = {number: known.meaning(cell) for number, cell in typed.items()}
        replaced = {number: self.rows[number].get(LABEL) for number in corrections}
        return replace(self._relabelled(corrections), replaced_labels=replaced)

    def uncorrected(self) -> Self:
        return replace(self._relabelled(self.replaced_labels), replaced_labels={})

    def _relabelled(self, labels: dict[int, Any]) -> Self:
        changed = {number: row | {LABEL: labels[number]} for number, row in self.rows.items() if number in labels}
        return replace(self, rows=self.rows | changed)

    def _warn_of_new_labels(self, corrections: dict[int, Any], known: SheetLabels) -> None:
        """It may be a new class, or a slip of the hand."""
        new = [(number, label) for number, cell in corrections.items() for label in known.unknown(cell)]
        if new:
            labels = list(dict.fromkeys(cells.spelled(label) for _, label in new))
            fault = f"some corrections are labels that no row of it had: {labels!r:.200}"
            warnings.warn(f"{self.sheet.where(new[0][0])}: {fault}", GlotWarning, stacklevel=1)

    def _warn_of_unread_corrections(self) -> None:
        """As in an audit's sheet whose columns were renamed or deleted. Other files may correct their texts there."""
        columns = {plain(column): column for column in self.columns}
        if LABEL not in columns or CORRECTION not in columns or self.named.label == columns[CORRECTION]:
            return
        known = SheetLabels(self._filled(columns[LABEL]).values(), exact=False)
        if any(not known.unknown(cell) for cell in self._filled(columns[CORRECTION]).values()):
            names = ", ".join((LABEL, CORRECTION, *AUDIT_COLUMNS))
            message = (
                f"{self.sheet.name}: the labels in the column {columns[CORRECTION]!r} are not read; "
                f"if this is a sheet of glot audit, give it back its columns {names}"
            )
            warnings.warn(message, GlotWarning, stacklevel=1)

    def labelled(self) -> Self:
        """Without the rows that are marked as having no label."""
        marked, cause = self._marked
        if marked and len(marked) == len(self.rows):
            raise GlotError(f"{self.sheet.name} has no labelled rows: {cause}; choose another split or file")
        if marked:
            message = (
                f"{self.sheet.name}: {len(marked):,} of {len(self.rows):,} rows are not labelled, and are left out"
            )
            warnings.warn(f"{message}: {cause}", GlotWarning, stacklevel=1)
        return replace(self, rows={number: row for number, row in self.rows.items() if number not in marked})

    @property
    def places(self) -> list[int]:
        """Of its rows among the sheet's, some of which may be marked as having no label."""
        return [place for place, (number, _) in enumerate(self.sheet.records()) if number in self.rows]

    @cached_property
    def _marked(self) -> tuple[set[int], str]:
        """The rows whose `ClassLabel` is −1, or whose annotator did not accept the label; and that cause, in words."""
        answers = {str(row.get("answer")) for row in self.rows.values()}
        is_judged = answers <= {"accept", "reject", "ignore"} and self.named.label != "answer"
        is_judged &= not self.is_own_sheet  # Its "answer" is the pile's, from before the row was labelled anew.
        has_judged_spans = is_judged and bool(self._matching([SPAN_NAMES]))
        has_marked_labels = self.holds_labels and (is_judged or self.sheet.class_names) and not self._tag_columns
        if not self.rows or not (has_judged_spans or has_marked_labels):
            return set(), ""
        column = "answer" if is_judged else self._label_column
        marks: tuple[str | int, ...] = ()
        if is_judged:
            marks = ("reject", "ignore")
        elif column in self.sheet.class_names:
            marks = (-1,)
        marked = {number for number, row in self.rows.items() if row.get(column) in marks}
        return marked, f"their {column} is {' or '.join(map(str, marks))}"

    @cached_property
    def _unlabelled(self) -> set[int]:
        """An empty cell is no label either. But a line that ends before its cell may be a piece of another row."""
        if not self.rows:
            return set()
        column = self._label_column
        empty = {
            number
            for number, row in self.rows.items()
            if self._is_empty(row.get(column)) and not (self.sheet.separator and row[column] is None)
        }
        return empty | self._marked[0]

    def _is_empty(self, label: Any) -> bool:
        return cells.is_blank(label) and (self.sheet.typed_by_hand or not (label or "").strip())

    @property
    def labels_are_scores(self) -> bool:
        values = self._as_numbers(self._labels_as_given(self._unlabelled)).values()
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

    def has_failed_text(self, number: int) -> bool:
        """Whether a formula's error stands in a column from which the row's texts were read."""
        read = [self.columns_read.get(role, "") for role in ("text", "pair")]
        own = [self.rows[number].get(column) for names in read for column in (names, *listed_names(names))]
        return self.sheet.typed_by_hand and any(map(cells.is_failed_formula, own))

    def pairs_with_negatives(self) -> list[tuple[str, ...]]:
        """Each pair, followed by its hard negatives: a text, a list of them, or none."""
        found = []
        for pair, (number, row) in zip(self.pairs(), self.rows.items(), strict=True):
            for column in self._negative_columns:
                self._check_formula(number, column)
            given = (row.get(column) for column in self._negative_columns)
            texts = [text for cell in given for text in (cell if isinstance(cell, list) else [cell])]
            negatives = [self._text(number, text) for text in texts if text not in (None, "")]
            found.append((*pair, *(checked_text(text, self.sheet.where(number)) for text in negatives)))
        return found

    def labels(self, classes: Iterable[Any] | None = None) -> list[Any]:
        """None for a row that has none. With `classes`, each label is the one of those that it spells."""
        given = self._labels_as_given(self._unlabelled)
        found = dict(zip(given, self._labels(given, classes) if given else (), strict=True))
        return [found.get(number) for number in self.rows]

    def _labels(self, given: dict[int, Any], classes: Iterable[Any] | None) -> list[Any]:
        if classes is not None:
            known = list(classes)
            return self._among(known, self._by_name(given.items(), known))
        if self.named.objective is None:
            self._refuse_word_tags({number: str(label).split() for number, label in given.items()})
            self._refuse_joined(given.items())
        numbers = self._as_numbers(given)
        fractions = [number for number, value in numbers.items() if isinstance(value, float) and value % 1 > 0]
        if not fractions or not all(map(is_score, numbers.values())):
            return self._classes(self._by_name(given.items()))
        if self.named.objective is None:
            raise GlotError(
                f"{self.sheet.where(fractions[0])}: the label {_shown(given[fractions[0]])} is not a class unless "
                "you say so with --objective classification; for a number to predict, say --objective regression"
                + _IN_PYTHON
            )
        return self._classes((number, cells.spelled(label)) for number, label in given.items())

    def tags(self, classes: Iterable[Any] | None = None) -> Any:
        """A list for each row; or, from a 0/1 column for each tag, a `DataFrame`."""
        known = None if classes is None else list(classes)
        columns = self._tag_columns
        if known is not None and self.named.label is None:
            own = [column for column in self.columns if cells.label_key(column) in map(cells.label_key, known)]
            if len(own) == len(known) > 1:
                self._warn_of_other_flags([column for column in columns if column not in own])
                columns = own
        if columns:
            from pandas import DataFrame

            self.columns_read["tags"] = ", ".join(columns)
            flags = [[self._flag(number, column) for column in columns] for number in self.rows]
            return DataFrame(flags, columns=columns if known is None else self._among(known, ((1, x) for x in columns)))
        lists = self._tag_lists()
        self._refuse_word_tags(lists)
        each = self._by_name([(number, tag) for number, tags in lists.items() for tag in tags], known)
        found = iter(self._classes(each) if known is None else self._among(known, each))
        return [[next(found) for _ in tags] for tags in lists.values()]

    def _warn_of_other_flags(self, columns: list[str]) -> None:
        """They may be tags that the model lacks, or anything else."""
        if columns and self.named.keeps_unknown_labels:
            message = f"the 0/1 columns {columns!r:.200} are no tags of the model's, and are not scored"
            cure = "to count them, name all of the tags' columns with --label-column a,b,c"
            warnings.warn(f"{self.sheet.name}: {message}; {cure}", GlotWarning, stacklevel=1)

    def cells_of(self, column: str) -> list[Any]:
        """Of a column that has no role."""
        matches = [column] if column in self.columns else [own for own in self.columns if plain(own) == plain(column)]
        if len(matches) != 1:
            raise GlotError(
                f"{self.sheet.name} has no column {column!r:.60}; name one of {', '.join(self.columns):.200}"
            )
        return [row.get(matches[0]) for row in self.rows.values()]

    def weights(self) -> list[Any] | None:
        if self.named.weight is None:
            return None
        column = self._find_column("weight", self.named.weight, ())
        return self._numbers({number: row.get(column) for number, row in self.rows.items()}, "weight")

    def scores(self) -> list[Any]:
        scores = self._numbers(self._labels_as_given(), "score")
        if scores and self.sheet.typed_by_hand and cells.is_total(self.rows[last := max(self.rows)].values()):
            raise GlotError(f"{self.sheet.where(last)} looks like a total, not an example; delete it")
        return scores

    def _numbers(self, given: dict[int, Any], role: str) -> list[Any]:
        """A column has one decimal mark. Where both marks fit it and give different numbers, the user must choose."""
        check_choice("--decimal", self.named.decimal or ".", (".", ","))
        for number, value in self._as_numbers(given, self.named.decimal or ".,").items():
            if not is_score(value):
                raise GlotError(f"{self.sheet.where(number)}: the {role} {_shown(value)} is not a finite number")
        # Fixed decimals, such as 3.800 and 4.250, are no thousands unless the file is of a decimal comma's kind.
        are_fixed = self.sheet.separator != ";" and all(str(value).count(".") == 1 for value in given.values())
        marks = self.named.decimal or ("." if are_fixed and "," not in "".join(map(str, given.values())) else ".,")
        readings = [self._as_numbers(given, mark) for mark in marks]
        fitting = [reading for reading in readings if all(map(is_score, reading.values()))]
        if fitting and fitting[0] == fitting[-1]:
            return list(fitting[0].values())
        number = next(number for number in given if readings[0][number] != readings[1][number])
        fault = "may mark decimals or thousands" if fitting else "marks decimals, and other rows use the other mark"
        cure = 'say --decimal . or --decimal , (decimal="," to read_examples)' if fitting else "write them alike"
        raise GlotError(f"{self.sheet.where(number)}: the mark in {_shown(given[number])} {fault}; {cure}")

    def _tag_lists(self) -> dict[int, list[Any]]:
        """A cell is a list, or tags with the column's one separator between them. Any other is refused."""
        given = {number: cells.written_list(self._tag_cell(number, self._label_column)) for number in self.rows}
        words = {number: cell.strip() for number, cell in given.items() if isinstance(cell, str)}
        separator, is_said = self.named.tag_separator, bool(self.named.tag_separator)
        for number, word in words.items():
            if cells.is_bracketed(word) and (not is_said or '"' in word):
                cure = f"""write it as ["a", "b"], or {_TAGS_CURE}"""
                raise GlotError(f"{self.sheet.where(number)}: {word!r:.60} is not a list of quoted tags; {cure}")
            if is_said:
                continue
            for mark in cells.TAG_SEPARATOR.findall(word):
                separator = separator or mark
                if cells.narrow(mark) != cells.narrow(separator):
                    fault = f"both {separator!r} and {mark!r} may separate this column's tags"
                    raise GlotError(f"{self.sheet.where(number)}: {fault}; {_TAGS_CURE}")
        split = {}
        for number, word in words.items():
            listed = word[1:-1] if cells.is_bracketed(word) else word
            tags = listed.split(separator) if is_said else cells.TAG_SEPARATOR.split(listed)
            split[number] = [tag.strip() for tag in tags if tag.strip()]
        if not is_said:
            self._refuse_joined([(number, tag) for number, tags in split.items() for tag in tags])
        return {number: _as_tag_list(cell) for number, cell in given.items()} | split

    def _refuse_joined(self, numbered: Collection[tuple[int, Any]]) -> None:
        if joined := joined_label(label for _, label in numbered):
            number = next(number for number, label in numbered if label == joined)
            raise GlotError(f"{self.sheet.where(number)}: {joined!r:.60} may be several tags; {_TAGS_CURE}")

    def _refuse_word_tags(self, lists: dict[int, list[Any]]) -> None:
        columns = [self.columns_read["text"]] if "text" in self.columns_read else self._matching(TEXT_NAMES)
        texts = [self.rows[number].get(column) for column in columns[:1] for number in lists]
        if (place := find_word_tags(list(lists.values()), texts)) is not None:
            raise GlotError(f"{self.sheet.where(list(lists)[place])} {WORD_TAGS_FAULT}")

    def _by_name(self, numbered: Iterable[tuple[int, Any]], known: list[Any] | None = None) -> list[tuple[int, Any]]:
        """A `ClassLabel`'s numbers as their names, unless the names or the `known` classes are those numbers."""
        names = self.sheet.class_names.get(self._label_column, ()) if self.sheet.class_names else ()
        are_words = known is None or isinstance(known[0], str)
        by_number = dict(enumerate(names)) if are_words and list(names) != list(map(str, range(len(names)))) else {}
        return [(number, by_number.get(label, label) if by_number else label) for number, label in numbered]

    def _tag_cell(self, number: int, column: str) -> Any:
        """It may be empty, but a line that ends before it may be a piece of another row."""
        if self.sheet.separator and self.rows[number][column] is None:
            raise self._missing(number, "cell of tags", column)
        self._check_formula(number, column)
        return self.rows[number].get(column)

    def _flag(self, number: int, column: str) -> bool:
        cell = self._tag_cell(number, column)
        flag = None if cell is None and not self.sheet.typed_by_hand else cells.as_flag(cell)
        if flag is None:
            cure = "correct it, or name the columns of the tags with --label-column a,b,c"
            raise GlotError(f"{self.sheet.where(number)}: the tag {column!r} is {_shown(cell)}, not 0 or 1; {cure}")
        return flag

    def _classes(self, numbered: Iterable[tuple[int, Any]]) -> list[Any]:
        given = list(numbered)
        shown = cells.shown_alike([label for _, label in given])
        words = Counter(label for label in shown if isinstance(label, str))
        commonest = {cells.visible(word): word for word, _ in reversed(words.most_common())}
        spelling = {word: commonest[cells.visible(word)] for word in words}
        labels = [spelling[label] if isinstance(label, str) else label for label in shown]
        if self.sheet.typed_by_hand:
            labels = as_typed_labels(labels, self.sheet.name, self.named.exact_labels)
        for (number, cell), label in zip(given, labels, strict=True):
            if fault := label_fault(label, labels[0]):
                raise GlotError(f"{self.sheet.where(number)}: the label {_shown(cell)} {fault}")
        if not self.named.exact_labels and (alike := lookalikes(labels, look)):
            raise GlotError(f"{self.sheet.name} has labels that look alike: {alike}; spell them alike or, {EXACT_CURE}")
        return labels

    def _among(self, classes: list[Any], numbered: Iterable[tuple[int, Any]]) -> list[Any]:
        find, found = class_finder(classes), []
        unknown: dict[str, Any] = {}
        for number, label in numbered:
            found.append(find(label))
            if found[-1] is None and self.named.keeps_unknown_labels:
                found[-1] = unknown.setdefault(cells.label_key(label), as_label_like(label, classes[0]))
            if found[-1] is None:
                raise GlotError(
                    f"{self.sheet.where(number)}: the label {label!r:.60} is not among the classes "
                    f"{classes!r:.200}; correct it, or train a model that has that class"
                )
        return found

    def _labels_as_given(self, but: Collection[int] = ()) -> dict[int, Any]:
        given = {number: row.get(self._label_column) for number, row in self.rows.items() if number not in but}
        for number, label in given.items():
            if self._is_empty(label):
                raise self._missing(number, "label", self._label_column)
            self._check_formula(number, self._label_column)
        return given

    def _as_numbers(self, given: dict[int, Any], decimals: str = ".,") -> dict[int, Any]:
        return {n: cells.as_number(cell, decimals) for n, cell in given.items()} if self.sheet.typed_by_hand else given

    def _texts(self, role: str, named: str | None, usual: Names) -> list[str]:
        if not self.rows:
            return []
        columns = self._listed_columns(role, named) or [self._find_column(role, named, usual)]
        self.columns_read[role] = ",".join(columns)
        return [self._joined_text(number, role, columns) for number in self.rows]

    def _joined_text(self, number: int, role: str, columns: list[str]) -> str:
        row = self.rows[number]
        absent = [column for column in columns if row.get(column) is None]
        if absent and (self.sheet.separator or (absent == columns and not self.sheet.typed_by_hand)):
            raise self._missing(number, role, absent[0])
        parts = [self._cell_text(number, column) for column in columns if column not in absent]
        return checked_text(_JOINT.join(filter(None, parts)), self.sheet.where(number))

    def _cell_text(self, number: int, column: str) -> str:
        cell = self.rows[number][column]
        if not (self.named.keeps_failed_texts and cells.is_failed_formula(cell)):
            self._check_formula(number, column)
        return self._text(number, cell)

    def _text(self, number: int, value: object) -> str:
        text = cells.spelled(value) if self.sheet.typed_by_hand else value
        if isinstance(text, list):
            raise GlotError(
                f"{self.sheet.where(number)}: the text is the list {_shown(value)}; join it into one string"
            )
        if not isinstance(text, str):
            raise GlotError(f"{self.sheet.where(number)}: the text is {_shown(value)}, not a string; put it in quotes")
        return text

    def _check_formula(self, number: int, column: str) -> None:
        cell = self.rows[number].get(column)
        if isinstance(cell, cells.Uncalculated):
            raise GlotError(
                f"{self.sheet.where(number)}: {_shown(cell)} is a formula with no stored value; open and save the "
                "workbook in a spreadsheet or, if that is a text, write the rows as CSV"
            )
        if self.sheet.typed_by_hand and cells.is_failed_formula(cell):
            raise GlotError(
                f"{self.sheet.where(number)}: the column {column!r:.60} holds {cell}, a formula's error; fix the "
                "formula, type the cell again with a ' before it, or delete the row"
            )

    def _missing(self, number: int, role: str, column: str) -> GlotError:
        cure = "fill it in or delete the row"
        if self.sheet.separator and self.rows[number][column] is None:
            cure = "the line has too few cells; if it belongs to the text above, put quotes around all of that text"
        return GlotError(f"{self.sheet.where(number)}: the {role} is missing (column {column!r}); {cure}")


def _shown(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False, default=str):.60}"


def _as_tag_list(cell: Any) -> list[Any]:
    if cell is None:
        return []
    return cell if isinstance(cell, list) else [cell]
