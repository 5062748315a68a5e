"""Reads spans from a table's columns, as spaCy, Prodigy, Doccano and `datasets` write them."""

import ast
import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from glot_jax.errors import GlotError
from glot_jax.tables.cells import written_list
from glot_jax.tables.sheet import SPAN_NAMES, TEXT_NAMES, WORD_NAMES, WORD_TAG_NAMES, plain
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
    has_lists = any(_has_lists(table, column) for column in named)
    if has_lists and _has_only_words(table):
        return True
    return any(_is_a_span(item) for column in named for item in _items(table, column)[:1])


def span_rows(table: Table, labels: Collection[str] | None = None) -> tuple[list[str], list[list[Span]]]:
    """The texts and their spans. With `labels`, any other label is refused."""
    if not table.rows:
        return [], []
    column = table.columns_read["spans"] = _span_column(table)
    is_by_word = any(isinstance(item, str | int | np.integer) for item in _items(table, column)[:1])
    texts = _joined_texts(table) if is_by_word else _texts_of_offsets(table, column)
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
    return _joined_texts(table) if _has_only_words(table) else table.texts()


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
    # Beside its tags, WikiANN has "spans" that only quote them.
    filled = [column for column in filled if not _quotes_spans(table, column)] or filled
    if len(filled) != 1:
        fault = "several possible columns" if filled else "no column"
        choices = ", ".join(filled or table.columns)
        raise GlotError(f"{table.sheet.name} has {fault} of spans; name one of {choices:.200} with --label-column")
    return filled[0]


def _quotes_spans(table: Table, column: str) -> bool:
    return plain(column) in SPAN_NAMES and any(isinstance(item, str) for item in _items(table, column))


def _texts_of_offsets(table: Table, column: str) -> list[str]:
    if _has_only_words(table) and _items(table, column):
        raise GlotError(
            f"{table.sheet.name} has spans but only lists of words, so their offsets may count words; "
            "give each word a tag, or add a column text whose characters they count"
        )
    return tagger_texts(table)


def _has_only_words(table: Table) -> bool:
    """Whether lists of words stand in place of texts."""
    if table.named.text is None and not table.holds_texts:
        return any(_has_lists(table, column) for column in _named(table, WORD_NAMES))
    columns = _named(table, TEXT_NAMES[0] if table.named.text is None else [plain(table.named.text)])
    # One text of a spreadsheet may look like a list, so all of them must.
    return len(columns) == 1 and all(_lists_words(row.get(columns[0])) for row in table.rows.values())


def _lists_words(cell: Any) -> bool:
    words = _as_written(cell)
    return isinstance(words, list) and all(isinstance(word, str) for word in words)


def _word_column(table: Table) -> str:
    names = (*WORD_NAMES, *TEXT_NAMES[0])
    for name in names if table.named.text is None else [plain(table.named.text), *WORD_NAMES]:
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
    """An empty cell lists nothing, since Prodigy leaves it out."""
    cell = _as_written(row.get(column))
    return [] if cell in (None, "") else cell


def _as_written(cell: Any) -> Any:
    """A spreadsheet holds a list as JSON, or as pandas writes one of Python's or NumPy's."""
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    if not isinstance(cell, str) or not cell.lstrip().startswith("["):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    # Python would join NumPy's words into one, since no commas part them.
    if isinstance(flat := written_list(cell), list):
        return flat
    with suppress(ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
        return ast.literal_eval(cell.strip())
    return cell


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
    return isinstance(item, list | tuple) and list(map(type, item)) == [int, int, str]
