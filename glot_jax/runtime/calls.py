"""Token ids → the ONNX graph's outputs, in calls of bounded size with little padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glot_jax.runtime.session import Session, Stop
from glot_jax.text.reader import TokenIds
from glot_jax.text.windows import Windows
from glot_jax.text.words import Located

if TYPE_CHECKING:
    from jaxtyping import Float

# With padding. Larger calls are no quicker on a CPU.
_TOKENS_PER_CALL = 1024
# One more call costs about as much as this many tokens of padding.
_CALL_COST = 32
_NO_WINDOWS: dict[str, np.ndarray] = {"places": np.zeros((0, 0), np.int64), "shares": np.zeros((0, 0), np.float32)}


class Input(NamedTuple):
    """What the backbone reads of one text, or of a pair that is read as one."""

    ids: TokenIds
    # How many of the last tokens are a pair's second text.
    second_length: int = 0
    # How many of the first tokens a recipe does not pool.
    left_out: int = 0
    windows: Windows | None = None
    # For a tagger.
    located: Located | None = None

    @property
    def tokens_read(self) -> int:
        """By the backbone, which reads a token once for each window that holds it."""
        if self.windows is None or len(self.ids) <= self.windows.length:
            return len(self.ids)
        return self.windows.length * self.windows.count_of_text(len(self.ids), self.second_length)


# One input; or the two of a pair that is read apart.
Example = Sequence[Input]


class OnnxGraph:
    """For head number i it gives `outputs_i`; `vectors_i`, the pooler's; and `familiar_i`, for `unfamiliarity`.

    A tagger has only `outputs_i`, which is [texts, length, tags].
    """

    def __init__(self, folder: Path, max_length: int, texts_each: int, threads: int | None) -> None:
        self._session = Session(folder, threads)
        self._max_length = max_length
        self._texts_each = texts_each
        self.shapes = self._session.shapes

    def run(
        self, examples: Sequence[Example], names: list[str], stop: Stop | None = None
    ) -> list[Float[np.ndarray, "rows width"]]:
        """The outputs of these names, with a row for each example; or from a tagger, for each token."""
        if not examples:
            # Only the graph knows the widths, and it takes no empty batch.
            return [found[:0] for found in self.run([[Input(np.zeros(1, np.int32))] * self._texts_each], names)]
        by_example: dict[int, Sequence[np.ndarray]] = {}
        for numbers in self._batches(examples):
            parts = self._call([examples[number] for number in numbers], names, stop)
            for number, own in zip(numbers, zip(*parts, strict=True), strict=True):
                by_example[number] = own
        in_order = [by_example[number] for number in range(len(examples))]
        return [np.concatenate(rows) for rows in zip(*in_order, strict=True)]

    def _batches(self, examples: Sequence[Example]) -> Iterator[list[int]]:
        """From the shortest up. An example that needs windows has a call to itself."""
        lengths = [max(1, *(len(text.ids) for text in example)) for example in examples]
        batch: list[int] = []
        for number in sorted(range(len(examples)), key=lengths.__getitem__):
            length, texts = lengths[number], self._texts_each
            if batch and (
                length > self._max_length
                or texts * (len(batch) + 1) * length > _TOKENS_PER_CALL
                or texts * len(batch) * (length - lengths[batch[-1]]) > _CALL_COST
            ):
                yield batch
                batch = []
            batch.append(number)
        yield batch

    def _call(
        self, examples: Sequence[Example], names: list[str], stop: Stop | None = None
    ) -> list[Sequence[np.ndarray]]:
        texts = [text for example in examples for text in example]
        feeds = _whole_texts(texts)
        if (windows := texts[0].windows) is not None and feeds["input_ids"].shape[1] > windows.length:
            feeds |= _in_windows(texts, windows, feeds["input_ids"], feeds["token_type_ids"])
        feeds["wants_vectors"] = np.array(any(name.startswith("vectors") for name in names))
        return [_by_example(found, examples) for found in self._session.run(names, feeds, stop)]


def _by_example(found: np.ndarray, examples: Sequence[Example]) -> Sequence[Float[np.ndarray, "rows width"]]:
    if found.ndim == 2:
        return list(found.reshape(len(examples), 1, -1))
    return [tokens[: len(text.ids)] for tokens, (text,) in zip(found, examples, strict=True)]


def _whole_texts(texts: Sequence[Input]) -> dict[str, np.ndarray]:
    """A row for each."""
    ids, mask, types = np.zeros((3, len(texts), max(1, *(len(text.ids) for text in texts))), np.int64)
    for row, text in enumerate(texts):
        length = len(text.ids)
        ids[row, :length] = text.ids
        mask[row, :length] = 1
        types[row, length - text.second_length : length] = 1
    left_out = np.array([text.left_out for text in texts], np.int64)
    rows: dict[str, np.ndarray] = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
    return rows | {"text_mask": mask, "left_out": left_out} | _NO_WINDOWS


def _in_windows(texts: Sequence[Input], windows: Windows, ids: np.ndarray, types: np.ndarray) -> dict[str, np.ndarray]:
    """A row for each window. The graph sums the windows' states, by their shares, into their places in the texts."""
    all_places, all_shares = [], []
    for row, text in enumerate(texts):
        offsets, shares = windows.of_text(len(text.ids), text.second_length)
        padding = ((0, 0), (0, windows.length - offsets.shape[1]))
        all_places.append(np.pad(row * ids.shape[1] + offsets, padding, constant_values=-1))
        all_shares.append(np.pad(shares, padding))
    places = np.concatenate(all_places, dtype=np.int64)
    mask = (places >= 0).astype(np.int64)
    has_types = windows.pair is None or windows.pair.has_types
    return {
        "input_ids": ids.take(places) * mask,
        "attention_mask": mask,
        "token_type_ids": types.take(places) * mask * has_types,
        "places": places,
        "shares": np.concatenate(all_shares, dtype=np.float32),
    }
