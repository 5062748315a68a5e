"""Turns the cells of a label column into classes, and says what it took for the same class."""

import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

from glot_jax.data.cells import FORMULA_STARTS, is_whole, label_key, spelled, word_key
from glot_jax.data.labels import Label, lookalikes
from glot_jax.errors import GlotWarning

EXACT_CURE = "to keep them apart, pass --exact-labels, or exact_labels=True to read_examples"


def as_typed_labels(cells: Collection[object], source: str, exact: bool) -> list[Label]:
    """Whole numbers or booleans if all cells are; else words, each in its commonest spelling. "007" is a word.

    With `exact`, different spellings stay different words.
    """
    words = [spelled(cell).strip() for cell in cells]
    counts = Counter(words)
    are_typed = all(is_whole(label_key(word)) for word in counts) or set(map(word_key, counts)) <= {"true", "false"}
    key = label_key if are_typed else word_key
    merged = lookalikes(counts, key)
    if merged and exact:
        return list(words)
    if merged:
        message = f"{source} has labels that are taken as one class: {merged}; {EXACT_CURE}"
        warnings.warn(message, GlotWarning, stacklevel=1)
    commonest = {key(word): json.loads(key(word)) if are_typed else word for word, _ in reversed(counts.most_common())}
    return [commonest[key(word)] for word in words]


def joined_label(given: Iterable[object]) -> str | None:
    """One that may be several: it is made of the others, or holds one of them and a mark that few names have."""
    labels = {label.strip(): label for label in given if isinstance(label, str)}
    for label in labels:
        parts = {part.strip() for part in re.split(r"[;|#,/+&\n]", label)} - {""}
        known = parts & labels.keys()
        if len(parts) > 1 and (known == parts or (known and re.search("[;|#]", label))):
            return labels[label]
    return None


def look(label: object) -> str:
    return unicodedata.normalize("NFKC", word_key(str(label))).rstrip(".")


def warn_of_lookalikes(labels: Iterable[Any], source: str, key: Callable[[Any], str] = str) -> None:
    if alike := lookalikes(labels, lambda label: key(label).strip().rstrip(".")):
        warnings.warn(f"{source} has labels that look alike, but are two classes: {alike}", GlotWarning, stacklevel=1)


def class_finder(classes: list[Any]) -> Callable[[object], Any]:
    """A function from a cell to the one class that it spells, or else to None."""
    exact, keys = {label: label for label in classes}, Counter(map(label_key, classes))
    alike = {label_key(label): label for label in classes if keys[label_key(label)] == 1}

    def find(cell: object) -> Any:
        if isinstance(cell, str | int | float) and cell in exact:
            return exact[cell]
        word = spelled(cell).strip()
        if word[:1] == "'" and word[1:].startswith(FORMULA_STARTS):  # As `glot predict` writes it.
            return find(word[1:])
        return exact.get(word, alike.get(label_key(cell)))

    return find
