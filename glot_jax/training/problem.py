"""What a head is trained on: a task's rows, as entries of a corpus and their targets."""

import hashlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from glot_jax.features.corpus import Corpus, Entries
from glot_jax.features.reader import Reader
from glot_jax.tasks.base import Rows, Task
from glot_jax.tasks.split import RowNumbers


@dataclass(frozen=True)
class Examples:
    # Entries of the corpus, or −1 where an example has fewer texts than the others.
    texts: Int[np.ndarray, "examples texts_each"]
    targets: np.ndarray
    weights: Float[np.ndarray, " examples"]

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def entries(self) -> Entries:
        """Of all their texts, in order."""
        return self.texts[self.texts >= 0]

    def weighted(self, weights: Float[np.ndarray, " examples"] | None) -> "Examples":
        return self if weights is None else replace(self, weights=self.weights * weights)

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(*(np.concatenate(column) for column in zip(astuple(self), astuple(other), strict=True)))

    def __getitem__(self, rows: RowNumbers) -> "Examples":
        return Examples(self.texts[rows], self.targets[rows], self.weights[rows])


@dataclass(frozen=True)
class Problem:
    corpus: Corpus
    task: Task
    train: Examples
    # With none, the epoch is chosen on the training examples.
    held_out: Examples
    # The user's own validation rows are never trained on, but rows that we hold out may be in the end.
    is_validation_given: bool = False

    @property
    def usable(self) -> Examples:
        """All that may be trained on, with the training examples first."""
        return self.train if self.is_validation_given else self.train + self.held_out

    @classmethod
    def from_rows(
        cls,
        reader: Reader,
        task: Task,
        rows: Rows,
        validation: Rows | None,
        share: float,
        seed: int,
        progress: bool | None,
        weights: Float[np.ndarray, " rows"] | None = None,
    ) -> "Problem":
        """Holds `share` of the checked rows out, unless there are validation rows."""
        if validation is not None:
            corpus, (train, held_out) = tokenize_parts(reader, task, [rows, validation], progress)
            return cls(corpus, task, train.weighted(weights), held_out, is_validation_given=True)
        corpus, (examples,) = tokenize_parts(reader, task, [rows], progress)
        examples = examples.weighted(weights)
        # Pairs are told apart by their texts, so that every way of reading them holds out the same rows.
        groups = task.groups(rows) if task.predicts_pairs else corpus.entries
        kept, held = task.split(rows, groups, share, seed)
        return cls(corpus, task, examples[kept], examples[held])

    def fingerprint(self, *settings: object) -> str:
        """Of all that decides a result, so that a run never resumes from another's."""
        backbone = self.corpus.reader.backbone
        digest = hashlib.sha256(
            repr((backbone.digest, backbone.numerics, self.task, len(self.train), settings)).encode()
        )
        for examples in (self.train, self.held_out):
            for array in (self.corpus.keys[examples.texts], examples.texts < 0, examples.targets, examples.weights):
                digest.update(array.tobytes())
        return digest.hexdigest()[:32]


def tokenize_parts(
    reader: Reader, task: Task, parts: Sequence[Rows], progress: bool | None
) -> tuple[Corpus, list[Examples]]:
    """One corpus of all the parts' texts, and each part's examples."""
    by_row = [task.backbone_inputs([row]) for part in parts for row in part.inputs]
    corpus = Corpus(reader, [text for texts in by_row for text in texts], progress)
    sizes = np.array([len(texts) for texts in by_row])
    entries = np.full((len(sizes), sizes.max()), -1)
    entries[np.arange(sizes.max())[None] < sizes[:, None]] = corpus.entries
    ends = np.cumsum([len(part.inputs) for part in parts])
    examples = []
    for part, texts in zip(parts, np.split(entries, ends[:-1]), strict=True):
        targets = task.targets(part, texts)
        examples.append(Examples(texts, targets, task.weights(targets)))
    return corpus, examples
