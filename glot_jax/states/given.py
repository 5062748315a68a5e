"""States that the user brings, from any model at all, in place of texts and a backbone."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from glot_jax.backbones.cutting import first_averaged
from glot_jax.cache import keep_compiled_programs
from glot_jax.errors import GlotError
from glot_jax.states.corpus import Corpus, Entries, Reader
from glot_jax.states.store import KEY, LATER_MEANS, MEANS
from glot_jax.text.reader import TokenIds


class ItemStates(str):
    """One item's states. It is a string, the item's name, so that it passes wherever a text does: in pairs too."""

    array: Float[np.ndarray, "layers tokens width"]
    # Items of two lists may have one name, so they are told apart by their arrays.
    digest: bytes

    def __str__(self) -> str:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ItemStates) and self.digest == other.digest

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.digest)


class States(list[ItemStates]):
    """Your own model's states, to give an estimator in place of texts. Its backbone is then None.

    It is a list with one element for each item, so it can be sliced, cross-validated, and zipped into pairs.

    Args:
        arrays: For each item, an array [tokens, width]; or [layers, tokens, width], with the lowest layer first. Items
            may differ in their number of tokens, and hold no padding.

    Examples:
        >>> len(States([np.ones((5, 8)), np.ones((3, 8))]))
        2
    """

    def __init__(self, arrays: Iterable[ArrayLike]) -> None:
        super().__init__(_item(array, f"states[{number}]") for number, array in enumerate(arrays))


def _item(given: ArrayLike, name: str) -> ItemStates:
    try:
        array = np.asarray(given, np.float32)
    except (RuntimeError, TypeError, ValueError) as error:
        raise GlotError(f"{name} is not an array of numbers: {error}") from error
    if array.ndim not in (2, 3) or not array.size:
        raise GlotError(f"{name} must be [tokens, width] or [layers, tokens, width]; got the shape {array.shape}")
    if not np.isfinite(array).all():
        raise GlotError(f"{name} holds a value that is not finite")
    item = ItemStates(name)
    item.array = array if array.ndim == 3 else array[None]
    item.digest = hashlib.blake2b(array.tobytes(), digest_size=KEY.itemsize).digest()
    return item


@dataclass(frozen=True)
class NoBackbone:
    """Stands where a `Backbone` would, and says what shape the user's states have."""

    width: int
    depth: int

    name = digest = "your own states"
    dtype = numerics = "float32"
    max_length = math.inf
    is_loaded = False
    abstract_network = None
    config = SimpleNamespace(causal=False)

    @classmethod
    def of(cls, item: object) -> "NoBackbone":
        if not isinstance(item, ItemStates):
            raise GlotError("a model with no backbone takes gj.States(arrays), and these are texts")
        layers, _, width = item.array.shape
        return cls(width, layers - 1)

    def length_limit(self, max_length: int) -> int:
        return max_length


class GivenCorpus(Corpus):
    """A corpus whose states are all there, in memory. They never enter the store."""

    def __init__(self, reader: Reader, items: Sequence[Any]) -> None:
        super().__init__(reader, [])
        keep_compiled_programs()
        arrays = [self._checked(item) for item in items]
        keys = np.array([item.digest for item in items], KEY)
        lengths = np.array([array.shape[1] for array in arrays], np.int32)
        self.keys, first_items, self.entries = np.unique(keys, return_index=True, return_inverse=True)
        self.lengths = lengths[first_items]
        self._arrays = [arrays[item] for item in first_items]

    def sequences(self, entries: Entries) -> tuple[list[TokenIds], list[int]]:
        return [np.zeros(length, np.int32) for length in self.lengths[entries]], [0] * len(entries)

    def stored_states(
        self, layer: Any, entries: Entries, together: bool = False
    ) -> list[Float[np.ndarray, "tokens width"]]:
        arrays = [self._arrays[entry] for entry in entries]
        if layer not in (MEANS, LATER_MEANS):
            return [array[layer] for array in arrays]
        return [array[:, first_averaged(array.shape[1], layer == LATER_MEANS) :].mean(1) for array in arrays]

    def is_stored(self, entries: Entries) -> Bool[np.ndarray, " entries"]:
        return np.ones(len(entries), bool)

    def store(self) -> None:
        """There is nothing to compute."""

    def compute_live(self) -> None:
        """There is nothing to compute."""

    def _checked(self, item: Any) -> Float[np.ndarray, "layers tokens width"]:
        if isinstance(item, tuple):
            raise GlotError('a pair of States cannot be read as one input; set pairs="compare" or "concat"')
        found, wanted = NoBackbone.of(item), self.reader.backbone
        if found != wanted:
            raise GlotError(
                f"{item} has {found.depth + 1} layers of width {found.width}, "
                f"and the model takes {wanted.depth + 1} of width {wanted.width}"
            )
        return item.array


def open_corpus(reader: Reader, inputs: Sequence[Any], progress: bool | None = None) -> Corpus:
    if isinstance(reader.backbone, NoBackbone):
        return GivenCorpus(reader, inputs)
    if any(isinstance(row if isinstance(row, str) else row[0], ItemStates) for row in inputs):
        raise GlotError("States are for a model whose backbone is None; this one reads texts")
    corpus = Corpus(reader, inputs, progress)
    corpus.warn_of_cut_texts()
    return corpus
