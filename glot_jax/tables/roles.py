"""Finds which of a sheet's columns hold the texts, pairs, labels and tags."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from glot_jax.errors import GlotError, GlotWarning
from glot_jax.tables import cells
from glot_jax.tables.labels import class_finder
from glot_jax.tables.sheet import (
    GUESS,
    LABEL_NAMES,
    NEGATIVE_NAME,
    OWN_PAIR,
    PAIR_NAMES,
    TEXT_NAMES,
    Columns,
    Sheet,
    is_audit_sheet,
    listed_names,
    plain,
)

# Groups of usual names.
Names = Sequence[Sequence[str]]
# A column with fewer other values than this among its 0s and 1s is a tag with mistakes in it.
_STRAY_SHARE = 0.2
_SURE_LABEL_NAMES = ("label", "labels", "class", "target", "gold_label", "label_text")


@dataclass(frozen=True)
class Roles:
    sheet: Sheet
    columns: list[str]
    # All of the sheet's rows or a run of them, each by its number there.
    rows: dict[int, dict[str, Any]]
    named: Columns
    # By their roles, as they are found.
    columns_read: dict[str, str] = field(default_factory=dict)
    # Of an audit's sheet: the labels whose place a correction has taken, by row.
    replaced_labels: dict[int, Any] = field(default_factory=dict)

    def defaulting_to(self, trained_on: Mapping[str, str]) -> Self:
        """Reads the columns that a model was trained on, where it has those and the user has named no others."""
        if self.is_own_sheet or not self.sheet.has_columns:
            return self
        text = self.named.text or self._if_present("text", trained_on.get("text"))
        pair = self.named.pair or self._if_present("pair", trained_on.get("pair"))
        return replace(self, named=replace(self.named, text=text, pair=pair))

    def _if_present(self, role: str, names: str | None) -> str | None:
        if names is None or self._has(plain(names)):
            return names
        missing = [name for name in listed_names(names) if not self._has(plain(name))]
        if len(missing) == len(listed_names(names)):
            return None
        if missing:
            raise GlotError(
                f"{self.sheet.name} has no column {missing[0]!r}, and the model was trained on {names} joined; "
                f"add it, or name the columns to read with --{role}-column"
            )
        return names

    @property
    def holds_texts(self) -> bool:
        return bool(self._matching(TEXT_NAMES))

    @property
    def is_own_sheet(self) -> bool:
        """Whether `glot suggest` or `glot audit` wrote it."""
        return GUESS in self.columns or self.is_audit_sheet

    @property
    def is_audit_sheet(self) -> bool:
        return is_audit_sheet(self.columns)

    @property
    def holds_labels(self) -> bool:
        return self.named.label is not None or bool(self._matching(LABEL_NAMES))

    def holds_labels_of(self, classes: Sequence[Any]) -> bool:
        """A column with a weaker name, such as "rating", is of something else if no cell of it spells a class."""
        find = class_finder(list(classes))
        names = [column for column in self._matching(LABEL_NAMES) if plain(column) in _SURE_LABEL_NAMES]
        if self.named.label is not None or names or (self.holds_labels and self.sheet.class_names):
            return True
        others = [column for column in self._candidates if column not in (GUESS, *self._matching(TEXT_NAMES))]
        spelling = [name for name in others if any(find(cell) is not None for cell in self._filled(name).values())]
        if set(spelling) & set(self._matching(LABEL_NAMES)):
            return True
        for column in {*spelling, *self._matching(LABEL_NAMES)} - {self.named.text}:
            message = f"the column {column!r:.60} is not read as labels; to do so, name it with --label-column"
            warnings.warn(f"{self.sheet.name}: {message}", GlotWarning, stacklevel=1)
        return False

    @property
    def holds_negatives(self) -> bool:
        return bool(self._negative_columns)

    @property
    def holds_tags(self) -> bool:
        if self.holds_positives or self._tag_columns or not self.holds_labels:
            return bool(self._tag_columns) and not self.holds_positives
        values = list(self._filled(self._label_column).values())
        words = [value.strip() for value in values if isinstance(value, str)]
        has_lists = any(isinstance(cells.written_list(value), list) for value in values)
        is_separated = plain(self._label_column) == "tags" and any(map(cells.TAG_SEPARATOR.search, words))
        may_be_tags = has_lists or is_separated or any(map(cells.is_bracketed, words))
        return self.named.tag_separator is not None or (may_be_tags and not all(map(cells.is_interval, values)))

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

    @cached_property
    def _label_column(self) -> str:
        return self._find_column("label", self.named.label, LABEL_NAMES)

    @cached_property
    def _tag_columns(self) -> list[str]:
        """Those that are named with commas between them; or else all of 0s and 1s, unless one column holds the tags."""
        if self.named.label is not None:
            return self._listed_columns("label", self.named.label)
        labels = self._matching(LABEL_NAMES)
        if labels and self.named.objective != "tags":
            return []
        others = [
            column for column in self._candidates if not self.named.weight or plain(column) != plain(self.named.weight)
        ]
        found = [column for column in others if self._holds_flags(column)]
        is_tagged = len(found) > 1 and set(labels) <= set(found)
        return [column for column in others if column in found or self._may_hold_flags(column)] if is_tagged else []

    def _listed_columns(self, role: str, named: str | None) -> list[str]:
        """Those that are named with commas between them. Empty if that is one column's name."""
        if named is None or self._has(plain(named)) or len(listed_names(named)) == 1:
            return []
        return [self._find_column(role, name, ()) for name in listed_names(named)]

    @cached_property
    def _candidates(self) -> list[str]:
        ignored = set(map(plain, self.named.ignored))
        return [column for column in self.columns if plain(column) not in ignored]

    def _holds_flags(self, column: str) -> bool:
        flags = list(map(cells.as_flag, self._filled(column).values()))
        return flags.count(None) < _STRAY_SHARE * len(flags)

    def _may_hold_flags(self, column: str) -> bool:
        """With marks of its own, such as ja and nein, which are then refused and not passed over."""
        values = {cells.spelled(row.get(column)) for row in self.rows.values()}
        return 1 < len(values) < len(self.rows) and len(values - {""}) <= 2 and not self.named.recognises(column)

    def _filled(self, column: str) -> dict[int, Any]:
        return {number: row[column] for number, row in self.rows.items() if not cells.is_blank(row.get(column))}

    @cached_property
    def _negative_columns(self) -> list[str]:
        if self.named.negative is not None:
            return [self._find_column("negative", self.named.negative, ())]
        return [column for column in self._candidates if NEGATIVE_NAME.fullmatch(plain(column))]

    @property
    def _usual_pairs(self) -> list[tuple[str, str]]:
        if self.is_audit_sheet:  # Its further columns are the audited file's, from which no text was read.
            return [OWN_PAIR] if self._has(*OWN_PAIR) else []
        first, further = ([pair for pair in group if self._has(*pair)] for group in PAIR_NAMES)
        return first or ([] if self._matching(TEXT_NAMES[:1]) else further)

    def _has(self, *names: str) -> bool:
        return set(names) <= set(map(plain, self._candidates))

    def _matching(self, usual: Names) -> list[str]:
        return [name for name in self._candidates if any(plain(name) in group for group in usual)]

    def _find_column(self, role: str, named: str | None, usual: Names) -> str:
        self.columns_read[role] = named if named in self.columns else self._column_like(role, named, usual)
        return self.columns_read[role]

    def _column_like(self, role: str, named: str | None, usual: Names) -> str:
        matches = self._matching(usual if named is None else [[plain(named)]])
        # A column named for the role itself settles it: "label" beside "category".
        matches = [column for column in matches if plain(column) == role] or matches
        if len(matches) == 1:
            return matches[0]
        fault = (
            f"several possible {role} columns" if matches else f"no column {named!r}" if named else f"no {role} column"
        )
        raise GlotError(f"{self.sheet.name} has {fault}; {self._way_to_name(role, matches)}")

    def _way_to_name(self, role: str, matches: list[str]) -> str:
        taken = [column for other, column in self.columns_read.items() if other != role]
        choices = ", ".join(f"{column:.40}" for column in matches or self._candidates if column not in taken)
        if not choices:
            return "add one"
        cure = f"name one of {choices:.200} with --{role}-column"
        if self.sheet.typed_by_hand and self.named.header and not matches and not taken:
            return f"{cure}; or, if the first row is data, pass --no-header and name columns by number"
        return cure
