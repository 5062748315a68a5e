"""The pile of unlabelled rows: the sample that is read, the rows that are labelled, and those to label next."""

import hashlib
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from glot_jax.cache import make_private_folder, work_folder
from glot_jax.data.files import write_whole
from glot_jax.data.texts import Text, backbone_inputs, texts_of
from glot_jax.errors import GlotError, GlotWarning
from glot_jax.estimators.herding import doubts, herd
from glot_jax.estimators.predict import Pipeline, Vectors, storing_states
from glot_jax.estimators.saving import named_arrays
from glot_jax.runtime.vectors import normalised
from glot_jax.search.copies import plain_words, row_groups
from glot_jax.search.floors import floor_reader
from glot_jax.states.given import ItemStates, open_corpus

# Of a larger pile, a sample of this many rows goes through the backbone.
MOST_ROWS = 20_000
_FINGERPRINT_BYTES = 12


def fingerprint(row: Text) -> bytes:
    """The same for rows that differ only in case, spacing or punctuation."""
    parts = [text.digest if isinstance(text, ItemStates) else plain_words(text).encode() for text in texts_of(row)]
    return hashlib.blake2b(b"\0".join(parts), digest_size=_FINGERPRINT_BYTES).digest()


def sample_of_pile(inputs: Sequence[Text], labelled: Collection[bytes], most: int = MOST_ROWS) -> list[int]:
    """Distinct rows with a text, and no label. Their fingerprints draw them, so every round reads the same ones."""
    first_rows = {fingerprint(row): number for number, row in reversed(list(enumerate(inputs))) if "".join(row).strip()}
    return [first_rows[own] for own in sorted(first_rows.keys() - set(labelled))[:most]]


class Labelled(NamedTuple):
    """The rows that a classifier was given labels for.

    A saved model must not tell its training texts, so their fingerprints go to the owner's cache, and not into it.
    """

    fingerprints: frozenset[bytes]
    # Known until the process ends.
    inputs: Sequence[Text] = ()

    @classmethod
    def of(cls, inputs: Sequence[Text]) -> "Labelled":
        return cls(frozenset(map(fingerprint, inputs)), inputs)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Nor may a pickle tell them."""
        return type(None), ()

    def keep(self, pipeline: Pipeline) -> None:
        with suppress(OSError, GlotError):  # The model is saved all the same, and `suggest` says what it lacks.
            if file := _kept_in(pipeline):
                make_private_folder(file.parent)
                write_whole(file, b"".join(sorted(self.fingerprints)))

    @classmethod
    def kept(cls, pipeline: Pipeline) -> "Labelled | None":
        if not (file := _kept_in(pipeline)) or not file.is_file():
            return None
        return cls(frozenset(own.tobytes() for own in np.fromfile(file, np.uint8).reshape(-1, _FINGERPRINT_BYTES)))


def _kept_in(pipeline: Pipeline) -> Path | None:
    digest = hashlib.sha256()
    for _, array in sorted(named_arrays(pipeline.trained).items()):
        digest.update(array.tobytes())
    folder = work_folder("labelled")
    return folder and folder / digest.hexdigest()[:32]


def suggest(
    pipeline: Pipeline, inputs: Sequence[Text], count: int, labelled: Labelled, seed: int, progress: bool | None
) -> list[int]:
    known = {fingerprint(row): row for row in (*inputs, *labelled.inputs)}
    done = [known[own] for own in sorted(labelled.fingerprints & known.keys())]
    rows = sample_of_pile(inputs, labelled.fingerprints, max(MOST_ROWS, 2 * count))
    chosen: list[int] = []
    if rows:
        read = [*(inputs[row] for row in rows), *done]
        groups = row_groups(pipeline.task, read)
        taken = set(groups[len(rows) :])
        texts = backbone_inputs(read[: len(rows) + MOST_ROWS], pipeline.task.pairs)
        features = _features(pipeline, texts, progress)
        weights = doubts(pipeline.task.answers(pipeline.outputs_of(features)))
        vectors = pipeline.head.plain_vectors(features).reshape(len(weights), -1)
        weights = weights[: len(rows)] if labelled.fingerprints else np.ones(len(rows))
        free = np.flatnonzero(~np.isin(groups[: len(rows)], list(taken)))
        for row in herd(vectors[free], weights[free], vectors[len(rows) :], seed) if len(free) else ():
            if groups[free[row]] not in taken:
                taken.add(groups[free[row]])
                chosen.append(rows[free[row]])
            if len(chosen) == count:
                break
    if len(chosen) < count:
        message = f"there are only {len(chosen)} rows to suggest; the others are labelled, empty or near-copies"
        warnings.warn(message, GlotWarning, stacklevel=3)
    return chosen


def _features(pipeline: Pipeline, texts: Sequence[Text], progress: bool | None) -> Vectors:
    """The states are kept for the next round. Where the floor answers alone, they are only those that `fit` kept."""
    floor = pipeline.head.floor
    if floor is None or not pipeline.head.skips_pooler:
        with storing_states():
            return pipeline.features(texts, progress)
    corpus = open_corpus(floor_reader(pipeline.reader), texts, progress)
    corpus.store()
    means = corpus.mean_vectors(corpus.entries)
    return np.pad(normalised(means) if floor.normalises else means, ((0, 0), (pipeline.head.pooler.output_width, 0)))
