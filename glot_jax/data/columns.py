"""The names by which columns are found."""

import re
from dataclasses import dataclass
from functools import cached_property

# Each role has first names, and further ones that are too weak to tell what kind of rows a file holds.
TEXT_NAMES = (
    ("text", "sentence", "question", "content", "review", "verse_text"),
    ("texts", "sentences", "message", "comment", "tweet", "utterance", "document", "review_text", "comment_text"),
)
LABEL_NAMES = (
    ("label", "class", "category", "target", "score"),
    ("labels", "gold_label", "label_text", "sentiment", "intent", "topic", "emotion", "rating", "quality", "tags"),
)
PAIR_NAMES = (
    (
        ("sentence1", "sentence2"),
        ("question1", "question2"),
        ("text1", "text2"),
        ("text_a", "text_b"),
        ("text", "text_pair"),
        ("premise", "hypothesis"),
        ("question", "sentence"),
        ("anchor", "positive"),
        ("query", "positive"),
    ),
    (("sentence_1", "sentence_2"), ("sentence_a", "sentence_b"), ("text_1", "text_2"), ("#1_string", "#2_string")),
)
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

    def recognises(self, cell: object) -> bool:
        """Whether this cell could be the name of a column that has a role."""
        return isinstance(cell, str) and bool(cell) and plain(cell) in self._names

    @cached_property
    def _names(self) -> set[str]:
        return _USUAL_NAMES | {plain(name) for name in (self.text, self.pair, self.label, self.negative) if name}


def plain(column: str) -> str:
    """Without its letter case and spacing, and without the number that tells a repeated name from the first."""
    return "_".join(re.sub(r" \(\d+\)$", "", column).lower().split())
