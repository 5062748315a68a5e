"""The one split of a user's rows into those to train on and those to choose on. Copies stay on one side of it."""

import re
import warnings
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from glot_jax.data.texts import backbone_inputs, texts_of
from glot_jax.states.corpus import Corpus, Reader
from glot_jax.states.dataset import Dataset, Examples
from glot_jax.states.given import ItemStates, open_corpus
from glot_jax.tasks.base import Rows, Task
from glot_jax.tasks.classification import Classification, class_weights
from glot_jax.tasks.embedding import Contrastive
from glot_jax.training.config import Training

RowNumbers = Int[np.ndarray, " rows"]
Weights = Float[np.ndarray, " rows"]

# With fewer held-out pairs, a correlation or a contrastive loss says next to nothing.
_FEWEST_HELD_OUT_GROUPS = 4
# A group with more than this share of the rows, and this many times the usual size, would swamp the held-out ones.
_SWAMPING_SHARE, _SWAMPING_SIZE = 0.1, 3
_FOLDS = 5


def split_dataset(
    reader: Reader,
    task: Task,
    rows: Rows,
    weights: Weights,
    validation: Rows | None,
    training: Training,
    seed: int,
    *,
    reported: Rows | None = None,
    progress: bool | None = None,
) -> tuple[Dataset, Examples]:
    """From checked rows. Without validation rows, a share is held out. It also gives `reported` as examples."""
    parts = [part or rows.take([]) for part in (rows, validation, reported)]
    corpus, (usable, held_out, reported_examples) = tokenize_parts(reader, task, parts, progress)
    usable = replace(usable, weights=weights, groups=row_groups(task, rows))
    if isinstance(task, Classification):
        of_class = class_weights(task, usable.targets)
        usable, held_out = (replace(part, weights=part.weights * of_class[part.targets]) for part in (usable, held_out))
    train = usable
    if validation is None and len(usable):
        kept, held = hold_out(task, rows, usable.groups, training.held_out, seed)
        train, held_out = usable[kept], usable[held]
        usable = train + held_out
    return Dataset(corpus, task, train, held_out, usable, training.batch_size), reported_examples


def tokenize_parts(
    reader: Reader, task: Task, parts: Sequence[Rows], progress: bool | None
) -> tuple[Corpus, list[Examples]]:
    """One corpus of all the parts' texts, and each part's examples."""
    inputs = [row for part in parts for row in part.inputs]
    by_row = [backbone_inputs([row], task.pairs) for row in inputs]
    corpus = open_corpus(reader, [text for texts in by_row for text in texts], progress)
    sizes = np.array([len(texts) for texts in by_row], int)
    entries = np.full((len(sizes), sizes.max(initial=1)), -1)
    entries[np.arange(entries.shape[1])[None] < sizes[:, None]] = corpus.entries

    ends = np.cumsum([len(part.inputs) for part in parts])
    examples = []
    for part, texts in zip(parts, np.split(entries, ends[:-1]), strict=True):
        own = np.fromiter(part.inputs, object)
        examples.append(Examples(texts, task.targets(part, texts), np.ones(len(own)), np.arange(len(own)), own))
    return corpus, examples


def row_groups(task: Task, rows: Rows) -> RowNumbers:
    """A pair is a copy of its reverse, and a contrastive row of any with its anchor."""
    by_row = [texts_of(row)[:1] if isinstance(task, Contrastive) else texts_of(row) for row in rows.inputs]
    if not by_row or isinstance(by_row[0][0], ItemStates):
        return _numbered(frozenset(hash(item.array.tobytes()) for item in items) for items in by_row)  # type: ignore[attr-defined]
    return copy_groups([" ".join(sorted(texts)) for texts in by_row])


def hold_out(task: Task, rows: Rows, groups: RowNumbers, share: float, seed: int) -> tuple[RowNumbers, RowNumbers]:
    """The rows that stay, and the share that is held out: whole groups, stratified by any class."""
    generator, sizes = np.random.default_rng(seed), np.bincount(groups)
    stays = sizes > max(_SWAMPING_SHARE * len(groups), _SWAMPING_SIZE * np.median(sizes[sizes > 0]))
    if isinstance(task, Classification):
        is_held = _stratified(task.targets(rows), groups, stays, share, generator)[groups]
    else:
        shuffled = generator.permutation(np.unique(groups[~stays[groups]]))
        quota = int(len(shuffled) * share + 0.5)
        is_held = np.isin(groups, shuffled[: quota if quota >= _FEWEST_HELD_OUT_GROUPS else 0])
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _stratified(
    labels: RowNumbers, groups: RowNumbers, stays: np.ndarray, share: float, generator: np.random.Generator
) -> Bool[np.ndarray, " groups"]:
    """A class whose share rounds to no group stays wholly in training, and every class keeps a group there.

    If fewer than two classes could be held out then none is, since scoring one alone would reward always predicting it.
    """
    by_class = [generator.permutation(np.unique(groups[labels == label])) for label in np.unique(labels)]
    quotas = [int(len(members) * share + 0.5) for members in by_class]
    held = np.zeros_like(stays)
    for members, quota in zip(by_class, quotas, strict=True):
        stays[members[:1] if quota else members] = True
    for members, quota in zip(by_class, quotas, strict=True):
        # A group with conflicting labels may have been held out already, for another class.
        free = members[~stays[members] & ~held[members]]
        held[free[: max(0, quota - held[members].sum())]] = True
    return held & (len(np.unique(labels[held[groups]])) > 1)


def folds(targets: np.ndarray, groups: RowNumbers) -> Iterator[Bool[np.ndarray, " rows"]]:
    """Masks of the rows to leave out. A class is spread evenly, and always keeps a row in."""
    from sklearn.model_selection import StratifiedGroupKFold

    labels: Any = targets if targets.ndim == 1 else np.zeros(len(targets), int)
    count = min(_FOLDS, np.bincount(labels).max(), len(np.unique(groups)))
    if count < 2:
        return
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of classes with few rows.
        splits = list(StratifiedGroupKFold(count, shuffle=True, random_state=0).split(labels, labels, groups))
    for kept, _ in splits:
        is_out = np.isin(labels, labels[kept])
        is_out[kept] = False
        if is_out.any():
            yield is_out


def few_shot(labels: RowNumbers, shots: int, seed: int) -> RowNumbers:
    """`shots` rows of each class, or all of a smaller one. With one seed, fewer shots are a subset of more."""
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.sort(np.concatenate([order[labels[order] == label][:shots] for label in np.unique(labels)]))


def _numbered(keys: Iterable[Hashable]) -> RowNumbers:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


_CHARACTERS_READ, _RUN, _WORDS_A_PHRASE = 2000, 5, 11
# Two texts are near-copies where the cosine of their sets of character runs reaches this.
_NEAR = 0.7
# A run that more than this share of the texts hold is a template's, and counts for less the more do.
_TEMPLATE_SHARE, _FEWEST_TEXTS_OF_A_TEMPLATE = 0.1, 8
# A text is compared with those that share one of this many of its rarest runs.
_RAREST = 12
_PAIRS_AT_ONCE = 20_000


def copy_groups(texts: Sequence[str]) -> Int[np.ndarray, " texts"]:
    """A number for each, which it shares with its near-copies and with theirs. Case and punctuation do not count."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    numbers: dict[str, int] = {}
    distinct_of_text = np.array([numbers.setdefault(text, len(numbers)) for text in map(plain_words, texts)])
    first, second = _near_pairs([f" {_excerpt(text)} ".ljust(_RUN) for text in numbers])
    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(numbers),) * 2)
    return connected_components(links, directed=False)[1][distinct_of_text]


def plain_words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold())) or text.strip()


def _excerpt(text: str) -> str:
    """Phrases from all over a long text. Their own hashes choose them, so a near-copy gives much the same ones."""
    if len(text) <= _CHARACTERS_READ:
        return text
    phrases: list[list[str]] = [[]]
    for word in text.split():
        phrases[-1].append(word)
        if _hash(word) % _WORDS_A_PHRASE == 0:
            phrases.append([])
    return " ".join(sorted(dict.fromkeys(map(" ".join, phrases)), key=_hash))[:_CHARACTERS_READ]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _near_pairs(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.preprocessing import normalize

    hashing = HashingVectorizer(analyzer="char", ngram_range=(_RUN, _RUN), n_features=2**22, binary=True, norm=None)
    runs = hashing.transform(texts)
    holders = np.bincount(runs.indices)[runs.indices]
    common = max(_TEMPLATE_SHARE * len(texts), _FEWEST_TEXTS_OF_A_TEMPLATE)
    runs.data = np.minimum(common / holders, 1) ** 2
    runs = normalize(runs)

    # Each text nominates its rarest shared runs, and is compared with the text that nominated the same one before it.
    is_shared = holders > 1
    owners = np.repeat(np.arange(len(texts)), np.diff(runs.indptr))[is_shared]
    order = np.lexsort((runs.indices[is_shared], holders[is_shared], owners))
    owners, features = owners[order], runs.indices[is_shared][order]
    is_rare = np.arange(len(owners)) - np.searchsorted(owners, owners) < _RAREST
    order = np.argsort(features[is_rare], kind="stable")
    owners, features = owners[is_rare][order], features[is_rare][order]
    pairs = np.unique(np.stack([owners[:-1], owners[1:]])[:, features[:-1] == features[1:]], axis=1)

    parts = np.array_split(pairs, 1 + pairs.shape[1] // _PAIRS_AT_ONCE, axis=1)
    cosines = np.concatenate([np.ravel(runs[first].multiply(runs[second]).sum(1)) for first, second in parts])
    first, second = pairs[:, cosines >= _NEAR]
    return first, second
