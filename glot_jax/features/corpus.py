"""The states of a list of texts: from the store where it has them, else from the backbone."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from glot_jax.data.texts import Text
from glot_jax.devices.hosts import is_ours, wait_for_hosts
from glot_jax.errors import GlotError
from glot_jax.features.backbone import Backbone
from glot_jax.features.batches import Features
from glot_jax.features.calls import tokens_per_call
from glot_jax.features.extraction import States, extract
from glot_jax.features.shelf import KEY, Shelf
from glot_jax.features.store import MEANS, ShelfLabel, check_room
from glot_jax.features.tokenizing import TokenIds, warn_of_cut_texts
from glot_jax.progress import progress_bar

_TEXTS_PER_TOKENIZER_CALL = 512
# At least this much is packed together; and, for prediction, has its states in memory at once.
_TOKENS_PER_CHUNK, _CALLS_PER_CHUNK = 32768, 4


@dataclass(frozen=True)
class Reader:
    """What to take from a backbone. Where there are several layers, a token's states are joined end to end."""

    backbone: Backbone
    layers: tuple[int, ...]
    max_length: int
    # Whether to take the mean of every layer as well.
    means: bool = False


class Corpus:
    """Texts by their token ids, which is all that their states depend on besides the weights, dtype and layer.

    Texts with the same ids, whatever the tokenizer or length limit that made them so, share one entry.
    """

    def __init__(self, reader: Reader, texts: Sequence[Text], progress: bool | None = None) -> None:
        self.reader, self._texts, self._progress = reader, texts, progress
        keys, self.lengths, self._cut = self._fingerprint_texts()
        self.keys, self._first_text, self.entries = np.unique(keys, return_index=True, return_inverse=True)
        backbone = reader.backbone
        kept: list[int | str] = [*reader.layers, *[MEANS] * reader.means]
        self._labels = [ShelfLabel(backbone.name, backbone.digest, backbone.dtype, layer) for layer in kept]
        self._shelves = [
            Shelf(label.folder, backbone.width, jnp.dtype(backbone.dtype), self.keys) for label in self._labels
        ]
        self.tokens_computed = 0

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, text: int) -> Features:
        """A stored text's states."""
        return self._join([shelf[self.entries[text]] for shelf in self._shelves])

    def warn_of_cut_texts(self) -> None:
        warn_of_cut_texts(self._cut, len(self), self.reader.max_length)

    def store(self) -> None:
        """Computes the states that the store lacks, and writes them as they come. Each host takes a share."""
        if len(waiting := self._missing(np.sort(self._first_text))):
            check_room(self._bytes_lacking())
            self._write(waiting[is_ours(self.entries[waiting])])
        wait_for_hosts()
        for shelf in self._shelves:
            shelf.refresh()
        if len(self._missing(waiting)):
            raise GlotError(
                "the state store was cleared during the extraction, or the hosts do not share GLOT_CACHE; run it again"
            )

    def stream(self) -> Iterator[Features]:
        """Every text's states in order, leaving the store as it is."""
        with progress_bar("Reading texts", len(self), self._progress) as advance:
            for chunk in self._chunks(np.arange(len(self))):
                computed: dict[int, Features] = {}
                for finished in self._compute(self._missing(np.unique(self._first_text[self.entries[chunk]]))):
                    computed |= {self.entries[text]: self._join(layers) for text, layers in finished.items()}
                for text, entry in zip(chunk, self.entries[chunk], strict=True):
                    yield computed[entry] if entry in computed else self[text]
                advance(len(chunk))

    def _write(self, waiting: Int[np.ndarray, " texts"]) -> None:
        for label in self._labels:
            label.write()
        with progress_bar("Extracting states", len(waiting), self._progress) as advance:
            for chunk in self._chunks(waiting):
                for shelf in self._shelves:
                    shelf.refresh()
                missing = self._missing(chunk)
                advance(len(chunk) - len(missing))
                for finished in self._compute(missing):
                    for number, shelf in enumerate(self._shelves):
                        shelf.add({self.entries[text]: layers[number] for text, layers in finished.items()})
                    advance(len(finished))

    def _fingerprint_texts(self) -> tuple[np.ndarray, Int[np.ndarray, " texts"], int]:
        keys, lengths, cut = np.empty(len(self), KEY), np.empty(len(self), np.int32), 0
        for first in range(0, len(self), _TEXTS_PER_TOKENIZER_CALL):
            span = slice(first, first + _TEXTS_PER_TOKENIZER_CALL)
            sequences, second_lengths, newly_cut = self.reader.backbone.token_sequences(
                self._texts[span], self.reader.max_length
            )
            keys[span] = list(map(_key, sequences, second_lengths))
            lengths[span] = [len(ids) for ids in sequences]
            cut += newly_cut
        return keys, lengths, cut

    def _bytes_lacking(self) -> int:
        backbone, lengths = self.reader.backbone, self.lengths[self._first_text]
        rows = (
            np.where(shelf.present, 0, backbone.depth + 1 if label.layer == MEANS else lengths).sum(dtype=np.int64)
            for label, shelf in zip(self._labels, self._shelves, strict=True)
        )
        return int(sum(rows)) * backbone.width * jnp.dtype(backbone.dtype).itemsize

    def _missing(self, texts: Int[np.ndarray, " texts"]) -> Int[np.ndarray, " missing"]:
        return texts[~np.all([shelf.present[self.entries[texts]] for shelf in self._shelves], axis=0)]

    def _chunks(self, texts: Int[np.ndarray, " texts"]) -> list[Int[np.ndarray, " chunk"]]:
        size = max(_TOKENS_PER_CHUNK, _CALLS_PER_CHUNK * tokens_per_call() * jax.local_device_count())
        chunk_numbers = np.cumsum(self.lengths[texts].clip(min=1), dtype=np.int64) // size
        return np.split(texts, np.flatnonzero(np.diff(chunk_numbers)) + 1) if len(texts) else []

    def _compute(self, texts: Int[np.ndarray, " texts"]) -> Iterator[dict[int, list[States]]]:
        if not len(texts):
            return
        backbone = self.reader.backbone
        sequences, second_lengths, _ = backbone.token_sequences(
            [self._texts[text] for text in texts], self.reader.max_length
        )
        self.tokens_computed += sum(map(len, sequences))
        averaged = range(backbone.depth + 1) if self.reader.means else ()
        for finished in extract(backbone.frozen_network, sequences, self.reader.layers, averaged, second_lengths):
            yield {texts[index]: layers for index, layers in finished.items()}

    def _join(self, arrays: list[States]) -> Features:
        """From one array for each shelf."""
        layers, means = arrays[: len(self.reader.layers)], arrays[-1] if self.reader.means else None
        return Features(np.concatenate(layers, axis=1) if len(layers) > 1 else next(iter(layers), None), means)


def _key(ids: TokenIds, second_length: int) -> bytes:
    # No token has a negative id, so a pair never has the key of a single text.
    marked = np.append(ids, np.int32(-second_length)) if second_length else ids
    return hashlib.blake2b(marked.tobytes(), digest_size=KEY.itemsize).digest()
