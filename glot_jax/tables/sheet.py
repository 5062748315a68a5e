"""Rows of any format in one shape; the names of their columns; and finding them in a grid of cells."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, count, islice
from typing import Any

from glot_jax.errors import GlotError
from glot_jax.tables.cells import unguarded

# Each role has first names, and further ones that are too weak to tell what kind of rows a file holds.
TEXT_NAMES = (
    ("text", "sentence", "question", "content", "review", "verse_text"),
    ("texts", "sentences", "message", "comment", "tweet", "utterance", "document", "review_text", "comment_text"),
)
LABEL_NAMES = (
    ("label", "class", "category", "target", "score"),
    ("labels", "gold_label", "label_text", "sentiment", "intent", "topic", "emotion", "rating", "quality", "tags"),
)
# Of a tagger's rows.
SPAN_NAMES = ("spans", "ents", "entities")
WORD_NAMES = ("tokens", "words")
WORD_TAG_NAMES = ("ner_tags", "ner")
# As our own sheets have it.
OWN_PAIR = ("text", "text_pair")
PAIR_NAMES = (
    (
        ("sentence1", "sentence2"),
        ("question1", "question2"),
        ("text1", "text2"),
        ("text_a", "text_b"),
        OWN_PAIR,
        ("premise", "hypothesis"),
        ("question", "sentence"),
        ("anchor", "positive"),
        ("query", "positive"),
    ),
    (("sentence_1", "sentence_2"), ("sentence_a", "sentence_b"), ("text_1", "text_2"), ("#1_string", "#2_string")),
)
# The column in which `glot suggest` puts the model's own answer. It is never read as a label.
GUESS = "model_guess"
# A sheet of `glot audit` has these two, and a filled-in correction stands for the label. It is known by them, and by
# most of the columns that follow, since a user may delete one.
LABEL, CORRECTION = "label", "correction"
AUDIT_COLUMNS = ("row", "suggestion", "probability")
# The columns that `glot predict` and `glot suggest` add, by which their files are known.
_OWN_NAME = re.compile(rf"(new_)*(prediction|probability|similarity|predicted_.+|{GUESS})(_\d+)?")
NEGATIVE_NAME = re.compile(r"negatives?(_?\d+)?")

_USUAL_NAMES = {name for names in (*TEXT_NAMES, *LABEL_NAMES, *PAIR_NAMES[0], *PAIR_NAMES[1]) for name in names}


@dataclass(frozen=True)
class Columns:
    """What a user has said of a file. The columns that are not named are found by their usual names."""

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    negative: str | None = None
    # Without a header, the columns are called 1, 2, 3 and so on.
    header: bool = True
    # Of a workbook.
    sheet: str | None = None
    encoding: str | None = None
    # Labels that are spelled differently are different classes.
    exact_labels: bool = False
    # What is to be trained, where the user has said.
    objective: str | None = None
    weight: str | None = None
    # A blank line of a file with one column is a row, so that results line up with the file.
    keeps_blanks: bool = False
    decimal: str | None = None
    tag_separator: str | None = None
    # Columns that have no role, whatever they are called.
    ignored: tuple[str, ...] = ()
    # A formula's error in place of a text is not refused, since the caller will pass over that row.
    keeps_failed_texts: bool = False
    # A label that a model lacks is not refused, since it will count as that model's error.
    keeps_unknown_labels: bool = False
    # A text that two files label differently is not refused, since an audit will name it.
    keeps_conflicts: bool = False

    def recognises(self, cell: object) -> bool:
        """Whether this cell could be the name of a column that has a role."""
        return isinstance(cell, str) and bool(cell) and plain(cell) in self._names

    def recognises_as_text(self, cell: object) -> bool:
        """Whether that role could be to hold texts."""
        labels = (*LABEL_NAMES[0], *LABEL_NAMES[1], *map(plain, listed_names(self.label or "")))
        return self.recognises(cell) and plain(str(cell)) not in labels

    @cached_property
    def _names(self) -> set[str]:
        given = [name for name in (self.text, self.pair, self.label, self.negative) if name]
        return _USUAL_NAMES | {plain(part) for name in given for part in (name, *listed_names(name))}


def listed_names(names: str) -> list[str]:
    """Of the columns in `title,body`."""
    return [name.strip() for name in re.split("[,，、]", names)]


def plain(column: str) -> str:
    """Without its letter case and spacing, and without the number that tells a repeated name from the first."""
    return "_".join(re.sub(r" \(\d+\)$", "", column).lower().split())


# A row's number in its source, and its values by column.
Record = tuple[int, dict[str, Any]]


@dataclass(frozen=True)
class Sheet:
    name: str
    # Reads from the start at each call, one row at a time.
    records: Callable[[], Iterator[Record]]
    # The columns, where the format states them.
    header: tuple[str, ...] = ()
    # What a record's number counts.
    unit: str = "line"
    # Whether people type the cells, so that "1" may mean a number, and "Spam " the same as "spam".
    typed_by_hand: bool = False
    # Of a CSV or TSV file.
    separator: str | None = None
    # Of Parquet or a data set: the Arrow schema.
    schema: Any = None
    # Whether text that is written from it should begin with a byte-order mark, by which Excel knows UTF-8.
    wants_mark: bool = False
    # Plain lines have none.
    has_columns: bool = True
    # Of each `ClassLabel` column of `datasets`: the names that its numbers stand for.
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)

    def where(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def is_audit_sheet(columns: Collection[str]) -> bool:
    return LABEL in columns and CORRECTION in columns and sum(name in columns for name in AUDIT_COLUMNS) >= 2


def without_guards(sheet: Sheet) -> Sheet:
    """Takes off the `'` that kept a text from running as a formula. In a file that is not ours, a `'` is text."""
    has_own_column = any(_OWN_NAME.fullmatch(plain(column)) for column in sheet.header)
    if not (has_own_column or is_audit_sheet(sheet.header)):
        return sheet
    header = _distinct(list(map(unguarded, sheet.header)))

    def records() -> Iterator[Record]:
        for number, row in sheet.records():
            yield number, dict(zip(header, map(unguarded, row.values()), strict=True))

    return replace(sheet, header=header, records=records)


# A row's number, and its cells.
GridRow = tuple[int, Sequence[Any]]
# The header lies within this many rows that are not empty.
SAMPLE_ROWS = 50


def grid_sheet(name: str, rows: Callable[[], Iterator[GridRow]], named: Columns, separator: str | None) -> Sheet:
    """`separator` is None for a workbook, whose rows end at their last cell."""
    unit = "line" if separator else "row"
    if not (sample := sample_of(rows())):
        return Sheet(name, lambda: iter(()))
    start, titles = find_header(sample, named) if named.header else (0, [])
    width = len(titles) if named.header and separator else max(len(cells) for _, cells in sample)
    if separator and width > 1 and not any(_filled(cells[width - 1 :]) for _, cells in sample):
        # Excel can leave thousands of empty columns.
        width = max(max(compress(count(1), cells[:width]), default=1) for _, cells in rows())
    titles = _padded(titles, width)
    header = _distinct(titles) if named.header else tuple(str(column + 1) for column in range(width))

    def records() -> Iterator[Record]:
        for number, cells in (row for row in rows() if row[0] > start):
            if _filled(cells[width:]):
                cure = f"put quotes around a text that holds {separator!r}" if separator else "give each column a name"
                raise GlotError(f"{name}, {unit} {number}, has {len(cells)} cells for {width} columns; {cure}")
            cells = _padded(cells, width)
            # Files that were joined end to end repeat their header.
            if _filled(cells) and (cells != titles or width == 1):
                yield number, dict(zip(header, cells, strict=True))
            elif width == 1 and named.keeps_blanks:
                yield number, {header[0]: cells[0] or ""}

    return Sheet(name, records, header, unit, typed_by_hand=True, separator=separator)


def sample_of(rows: Iterator[GridRow]) -> list[GridRow]:
    return list(islice((row for row in rows if _filled(row[1])), SAMPLE_ROWS))


def find_header(sample: Sequence[GridRow], named: Columns) -> GridRow:
    """The first row that names two columns; else the first that is about as wide as the table, as a title is not."""
    for row in sample:
        if sum(map(named.recognises, row[1])) > 1:
            return row
    usual = Counter(_filled(cells) for _, cells in reversed(sample)).most_common(1)[0][0]
    # pandas leaves the index beside a single column unnamed.
    indexed = [row for row in sample[:1] if len(row[1]) == 2 and named.recognises(row[1][1])]
    wide = indexed or [row for row in sample if _filled(row[1]) >= min(2, usual)]
    # In a single column only its name tells the header from a title.
    return next((row for row in wide[: 5 if usual == 1 else 1] if any(map(named.recognises, row[1]))), wide[0])


def _filled(cells: Sequence[Any]) -> int:
    return sum(str(cell).strip() != "" for cell in cells if cell != "" and cell is not None)


def _padded(cells: Sequence[Any], width: int) -> list[Any]:
    return [*cells[:width], *[None] * (width - len(cells))]


def _distinct(titles: Sequence[Any]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for title in ("" if title is None else str(title) for title in titles):
        name = title
        while name in names:
            repeats[title] += 1
            name = f"{title} ({repeats[title] + 1})"
        names[name] = None
    return tuple(names)
