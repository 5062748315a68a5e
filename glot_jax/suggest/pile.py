"""The pile of unlabelled rows: the sample that is read, and the rows that are labelled."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from glot_jax.cache import make_private_folder, work_folder
from glot_jax.errors import GlotError
from glot_jax.outputs.files import write_whole
from glot_jax.pipeline import Pipeline
from glot_jax.saving.fitted import named_arrays
from glot_jax.search.copies import plain_words
from glot_jax.states.given import ItemStates
from glot_jax.text.inputs import Text, texts_of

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
