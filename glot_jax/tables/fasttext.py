"""fastText's format: a text on each line, with its labels as words that begin with `__label__`."""

import re
from collections.abc import Iterator

from glot_jax.tables.opening import File
from glot_jax.tables.sheet import Record, Sheet

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def starts_as_fasttext(file: File) -> bool:
    words = next(filter(str.strip, file.lines()), "").split()
    return len(words) > 1 and any(map(_LABEL.match, (words[0], words[-1])))


def fasttext_sheet(file: File) -> Sheet:
    """If any line has several labels, they are tags."""
    has_tags = any(len(_LABEL.findall(line)) > 1 for line in file.lines())

    def records() -> Iterator[Record]:
        for number, line in enumerate(file.lines(), 1):
            if line.strip():
                labels = _LABEL.findall(line)
                label = labels if has_tags else next(iter(labels), None)
                yield number, {"text": _LABEL.sub("", line).strip(), "label": label}

    return Sheet(file.name, records, header=("text", "label"))
