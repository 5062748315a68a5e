"""Turns the cells of a label column into classes, and says what it took for the same class."""

import json
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

from glot_jax.data.cells import FORMULA_STARTS, is_whole, label_key, spelled, word_key
from glot_jax.data.labels import Label
from glot_jax.errors import GlotWarning

_GROUPS_NAMED = 5
_TAG_MARK = re.compile("[;|]")


def as_typed_labels(cells: Collection[object], source: str, exact: bool) -> list[Label]:
    """Whole numbers or booleans if all cells are; else words, each in its commonest spelling. "007" is a word.

    With `exact`, different spellings stay different words.
    """
    words = [spelled(cell).strip() for cell in cells]
    counts = Counter(words)
    are_typed = all(is_whole(label_key(word)) for word in counts) or set(map(word_key, counts)) <= {"true", "false"}
    key = label_key if are_typed else word_key
    merged = _groups(counts, key)
    if merged and exact:
        return list(words)
    if merged:
        cure = "to keep them apart, pass --exact-labels, or exact_labels=True in Python"
        warnings.warn(f"{source} has labels that are taken as one class: {merged}; {cure}", GlotWarning, stacklevel=1)
    commonest = {key(word): json.loads(key(word)) if are_typed else word for word, _ in reversed(counts.most_common())}
    return [commonest[key(word)] for word in words]


def warn_of_joined_tags(cells: Iterable[object], source: str) -> None:
    labels = {cell for cell in cells if isinstance(cell, str)}
    joined = [label for label in labels if _TAG_MARK.search(label) and _TAG_MARK.split(label)[0].strip() in labels]
    if joined:
        cure = 'if those are several tags, pass --objective tags, or objective="tags" to read_examples'
        warnings.warn(
            f"{source}: the label {min(joined)!r:.60} is taken as one class; {cure}", GlotWarning, stacklevel=1
        )


def warn_of_lookalikes(labels: Iterable[Any], source: str, key: Callable[[Any], str] = label_key) -> None:
    def look(label: object) -> str:
        visible = "".join(mark for mark in key(label) if unicodedata.category(mark) not in ("Cf", "Cc"))
        return unicodedata.normalize("NFKC", visible).strip().rstrip(".")

    alike = _groups(dict.fromkeys(labels), look)
    if alike:
        message = f"{source} has labels that look alike, but are taken as two classes or more: {alike}"
        warnings.warn(message, GlotWarning, stacklevel=1)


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


def _groups(labels: Iterable[Any], key: Callable[[Any], str]) -> str:
    """Those that share a key, in words."""
    by_key = defaultdict(list)
    for label in labels:
        by_key[key(label)].append(f"{label!r:.60}")
    groups = [" and ".join(group) for group in by_key.values() if len(group) > 1]
    return "; ".join(groups[:_GROUPS_NAMED]) + "; and more" * (len(groups) > _GROUPS_NAMED)
