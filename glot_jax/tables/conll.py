"""CoNLL columns: a line for each word, with the word first and its tag last, and an empty line after each text."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice

from glot_jax.errors import GlotError
from glot_jax.tables.opening import File
from glot_jax.tables.sheet import Record, Sheet
from glot_jax.tables.spans import is_iob_tag

CONLL_SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
_LINES_TO_TELL = 200
# A word may be a no-break space, at which `str.split` would cut.
_FIELD = re.compile(r"[^ \t\r\n]+")
# The start of a document, and comments such as "# id = 7".
_NOT_A_WORD = re.compile(r"-DOCSTART-|# \S+ = ")


def starts_as_conll(file: File) -> bool:
    """Under another suffix, such as .txt, it is known by its IOB tags and its equal columns."""
    tags, widths = set(), set()
    for _, fields in islice(_lines(file), _LINES_TO_TELL):
        if not fields:
            continue
        if len(fields) < 2 or not is_iob_tag(fields[-1]):
            return False
        tags.add(fields[-1])
        widths.add(len(fields))
    return len(widths) == 1 and "O" in tags


def conll_sheet(file: File) -> Sheet:
    return Sheet(file.name, partial(_sentences, file), header=("text", "tokens", "ner_tags"))


def _sentences(file: File) -> Iterator[Record]:
    columns = 0
    for has_words, run in groupby(_lines(file), lambda line: bool(line[1])):
        if not has_words:
            continue
        lines = list(run)
        columns = columns or len(lines[0][1])
        for number, fields in lines:
            if len(fields) != max(columns, 2):
                raise GlotError(
                    f"{file.name}, line {number}: each line needs the same columns, with a word first and its tag "
                    f"last; got {' '.join(fields)!r:.60}"
                )
        words, tags = [fields[0] for _, fields in lines], [fields[-1] for _, fields in lines]
        yield lines[0][0], {"text": " ".join(words), "tokens": words, "ner_tags": tags}


def _lines(file: File) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(file.lines(), 1):
        if not _NOT_A_WORD.match(line):
            yield number, _FIELD.findall(line)
