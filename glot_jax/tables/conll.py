"""CoNLL columns: a line for each word and its tag, and an empty line after each text."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from statistics import mode
from typing import NamedTuple

from glot_jax.errors import GlotError
from glot_jax.tables.opening import File
from glot_jax.tables.sheet import Record, Sheet
from glot_jax.tables.spans import is_iob_tag, joined_words

CONLL_SUFFIXES = (".conll", ".iob", ".iob2", ".bio", ".bmes")
_LINES_TO_TELL = 200
# Even among plain tags, more than this share are O. Among words, few are.
_IOB_SHARE = 0.1
# A word may be a no-break space, at which `str.split` would cut.
_FIELD = re.compile(r"[^ \t\r\n]+")
# The start of a document, and comments such as "# text = It rained" and "# id 7 domain=en".
_NOT_A_WORD = re.compile(r"-DOCSTART-|# (.+ = |id |newdoc|newpar)")


class _Layout(NamedTuple):
    """The number of columns, and the places of two of them."""

    width: int
    word: int
    tag: int


def starts_as_conll(file: File) -> bool:
    """Under another suffix, such as .txt, it is known by its equal columns, of which the last has IOB tags."""
    tags, widths = set(), set()
    for line in _first_lines(file):
        fields = _FIELD.findall(line)
        if not is_iob_tag(fields[-1]):
            return False
        tags.add(fields[-1])
        widths.add(line.count("\t") + 1 if "\t" in line else len(fields))
    return len(widths) == 1 and widths != {1} and "O" in tags


def conll_sheet(file: File) -> Sheet:
    return Sheet(file.name, partial(_sentences, file), header=("text", "tokens", "ner_tags"))


def _sentences(file: File) -> Iterator[Record]:
    if not any(_first_lines(file)):
        return
    layout = _layout(file)
    for has_words, run in groupby(_lines(file), lambda line: bool(line[1])):
        if not has_words:
            continue
        lines, words, tags = list(run), [], []
        for number, line in lines:
            fields = _fields(line, layout.width, f"{file.name}, line {number}")
            words.append(fields[layout.word])
            tags.append(fields[layout.tag])
        first = lines[0][0]
        yield first, {"text": joined_words(words, f"{file.name}, line {first}"), "tokens": words, "ner_tags": tags}


def _layout(file: File) -> _Layout:
    """The last column of tags; and the first other one that does not just number the words."""
    lines = [_FIELD.findall(line) for line in _first_lines(file)]
    width = mode(map(len, lines))
    columns = list(zip(*(fields for fields in lines if len(fields) == width), strict=True))
    of_tags = [place for place, column in enumerate(columns) if _holds_tags(column)]
    if width < 2 or not of_tags:
        raise GlotError(f"{file.name} needs a line for each word, with the word and a tag such as O or B-city")
    others = [place for place in range(width) if place != of_tags[-1]]
    of_words = [place for place in others if not all(map(str.isdecimal, columns[place]))] or others
    return _Layout(width=width, word=of_words[0], tag=of_tags[-1])


def _holds_tags(column: Sequence[str]) -> bool:
    return sum(map(is_iob_tag, column)) > _IOB_SHARE * len(column)


def _fields(line: str, width: int, where: str) -> list[str]:
    """Between tabs, a word may hold spaces, as in Vietnamese, or be one, as in Thai."""
    for fields in (_FIELD.findall(line), line.split("\t")):
        if len(fields) == width:
            return fields
    raise GlotError(f"{where}: each line needs the same columns, with a word and its tag; got {line!r:.60}")


def _first_lines(file: File) -> Iterator[str]:
    return islice((line for _, line in _lines(file) if line), _LINES_TO_TELL)


def _lines(file: File) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), 1):
        if not _NOT_A_WORD.match(line):
            yield number, line.rstrip(" \t\r\n")
