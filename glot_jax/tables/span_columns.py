"""Reads spans from a table's columns, as spaCy, Prodigy, Doccano and `datasets` write them."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from glot_jax.errors import GlotError
from glot_jax.tables.sheet import SPAN_NAMES, WORD_NAMES, WORD_TAG_NAMES, plain
from glot_jax.tables.spans import Span, checked_spans, joined_words, spans_of_tags
from glot_jax.tables.table import Table

# Other kinds of rows have these too, so they hold spans or tags only where their cells are lists.
_SHARED_NAMES = ("labels", "label", "tags")


def holds_spans(table: Table) -> bool:
    """Whether it holds nothing else to learn. Beside a column of classes, spans have to be asked for."""
    if table.holds_pairs:
        return False
    if not table.holds_labels:
        return bool(_named(table, (*SPAN_NAMES, *WORD_TAG_NAMES)))
    named = _named(table, _SHARED_NAMES if table.named.label is None else [plain(table.named.label)])
    return any(_is_a_span(item) for column in named for item in _items(table, column)[:1])


def span_rows(table: Table, labels: Collection[str] | None = None) -> tuple[list[str], list[list[Span]]]:
    """The texts and their spans. With `labels`, any other label is refused."""
    if not table.rows:
        return [], []
    column = table.columns_read["spans"] = _span_column(table)
    is_by_word = any(isinstance(item, str | int | np.integer) for item in _items(table, column)[:1])
    texts = _joined_texts(table) if is_by_word else tagger_texts(table)
    found = []
    for text, (number, row) in zip(texts, table.rows.items(), strict=True):
        where, cell = table.sheet.where(number), _cell(row, column)
        if is_by_word:
            spans = spans_of_tags(_cell(row, _word_column(table)), _tag_names(table, column, cell), where)
        else:
            spans = checked_spans(text, cell, where)
        if labels is not None:
            check_labels(spans, labels, where)
        found.append(spans)
    return texts, found


def tagger_texts(table: Table) -> list[str]:
    """Failing a column of texts, the words joined."""
    if table.named.text is None and not table.holds_texts and _named(table, WORD_NAMES):
        return _joined_texts(table)
    return table.texts()


def check_labels(spans: list[Span], labels: Collection[str], where: str) -> None:
    for span in spans:
        if span.label not in labels:
            raise GlotError(
                f"{where}: the label {span.label!r:.60} is not among the tagger's, {sorted(labels)!r:.200}; "
                "correct it, or train a tagger that has that label"
            )


def _span_column(table: Table) -> str:
    """Of several with a usual name, the one that holds anything: spaCy writes both `ents` and `spans`."""
    if table.named.label is not None:
        named = _named(table, [plain(table.named.label)])
    else:
        named = _named(table, (*SPAN_NAMES, *WORD_TAG_NAMES))
        named = named or [column for column in _named(table, _SHARED_NAMES) if _has_lists(table, column)]
    filled = [column for column in named if _items(table, column)] or named[:1]
    if len(filled) != 1:
        fault = "several possible columns" if filled else "no column"
        choices = ", ".join(filled or table.columns)
        raise GlotError(f"{table.sheet.name} has {fault} of spans; name one of {choices:.200} with --label-column")
    return filled[0]


def _word_column(table: Table) -> str:
    for name in WORD_NAMES if table.named.text is None else [plain(table.named.text), *WORD_NAMES]:
        for column in _named(table, [name]):
            if _has_lists(table, column):
                return column
    raise GlotError(f"{table.sheet.name} has tags, but no column with a list of words; name it with --text-column")


def _joined_texts(table: Table) -> list[str]:
    column = table.columns_read["text"] = _word_column(table)
    texts = []
    for number, row in table.rows.items():
        words = _cell(row, column)
        if not isinstance(words, list):
            raise GlotError(f"{table.sheet.where(number)}: {words!r:.60} is not a list of words")
        texts.append(joined_words(words, table.sheet.where(number)))
    return texts


def _tag_names(table: Table, column: str, tags: Any) -> Any:
    """A `ClassLabel`'s numbers as their names."""
    names = dict(enumerate(table.sheet.class_names.get(column, ())))
    if not names or not isinstance(tags, list):
        return tags
    return [names.get(tag, tag) for tag in tags]


def _named(table: Table, names: Collection[str]) -> list[str]:
    ignored = set(map(plain, table.named.ignored))
    return [column for column in table.columns if plain(column) in set(names) - ignored]


def _cell(row: dict[str, Any], column: str) -> Any:
    """An empty cell lists nothing, since Prodigy leaves it out. A spreadsheet holds a list as JSON."""
    cell = row.get(column)
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return [] if cell in (None, "") else cell


def _has_lists(table: Table, column: str) -> bool:
    return all(isinstance(_cell(row, column), list) for row in list(table.rows.values())[:1])


def _items(table: Table, column: str) -> list[Any]:
    """Those of the first cell that has any."""
    for row in table.rows.values():
        cell = _cell(row, column)
        if isinstance(cell, dict) and any(cell.values()):
            return [cell]
        if isinstance(cell, list) and cell:
            return cell
    return []


def _is_a_span(item: Any) -> bool:
    if isinstance(item, dict):
        return "start" in item or "start_offset" in item
    return isinstance(item, list) and list(map(type, item)) == [int, int, str]
