"""What the corrections that someone has typed into an audit's sheet mean, among the labels of that sheet."""

import re
from collections.abc import Iterable
from typing import Any

from glot_jax.tables.cells import TAG_SEPARATOR, is_bracketed, written_list
from glot_jax.tables.labels import Label, class_finder

_SEMICOLON = re.compile("[;；]")


class SheetLabels:
    """From the cells of the sheet's column of labels. With `exact`, another spelling is another label."""

    def __init__(self, cells: Iterable[Any], exact: bool) -> None:
        given: list[Any] = list(map(written_list, cells))
        self._are_tags = bool(given) and all(isinstance(cell, list) for cell in given)
        labels = [tag for tags in given for tag in tags] if self._are_tags else given
        self._find = class_finder(list({label for label in labels if isinstance(label, Label)}))
        self._exact = exact

    def meaning(self, correction: Any) -> Any:
        """A label or a list of tags, each spelled as the sheet has it. What cannot be read comes back as it is."""
        if not self._are_tags:
            return self._respelled(correction)
        tags = self._tags(correction)
        return correction if tags is None else list(map(self._respelled, tags))

    def unknown(self, correction: Any) -> list[Any]:
        """Its labels that no row of the sheet has."""
        labels = self._tags(correction) if self._are_tags else [correction]
        return [label for label in labels or () if self._find(label) is None]

    def _respelled(self, label: Any) -> Any:
        found = self._find(label)
        return label if found is None or self._exact else found

    def _tags(self, correction: Any) -> list[Any] | None:
        """A known tag stays whole, though it holds a comma."""
        cell = written_list(correction)
        if isinstance(cell, list):
            return cell
        if not isinstance(cell, str) or self._find(cell) is not None:
            return [cell]
        if is_bracketed(cell.strip()):
            return None
        tags = []
        for part in _SEMICOLON.split(cell):
            tags += TAG_SEPARATOR.split(part) if self._find(part) is None else [part]
        return [tag.strip() for tag in tags if tag.strip()]
