"""What feeds the step: stored states, or token ids. The step does not know which source it is."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from glot_jax.devices.hosts import json_from_first_host
from glot_jax.devices.meshes import global_mesh, replicate, room_for_states
from glot_jax.features.corpus import Corpus, Entries
from glot_jax.features.packing import round_up
from glot_jax.features.plans import ENTRY, STEPS_PER_CALL, Layout, Plan
from glot_jax.features.store import MEANS
from glot_jax.features.tables import StateTable

# Of a streamed chunk. Two are on the device at a time: one is read while the next arrives.
_CHUNK_BYTES = 32e6
_MOST_STEPS = 2 * STEPS_PER_CALL


class Feed(NamedTuple):
    """One call's plan and the table that it points into, both on the device."""

    layout: Layout
    indices: Int[Array, "steps runs 3 slots"]
    table: StateTable


class Source(Protocol):
    def steps_per_call(self, slots: int) -> int:
        """The most that it can feed at once, for batches of this many slots in all."""

    def feed(self, plans: Sequence[Plan]) -> Iterator[Feed]: ...


def open_source(corpus: Corpus) -> Source:
    if corpus.reader.is_live:
        return LiveSource(corpus)
    size = sum(int(corpus.stored_bytes(layer).sum()) for layer in corpus.reader.stored)
    fits = json_from_first_host(size <= room_for_states())
    return ResidentSource(corpus) if fits else StreamedSource(corpus)


class ResidentSource:
    """Sends the states once. After that an epoch costs one transfer, of its plan."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    @cached_property
    def table(self) -> StateTable:
        # Sizes come from a ladder, so that the folds of a cross-validation share their compiled programs.
        lengths = self.corpus.lengths
        room = round_up(len(lengths), steps=8), round_up(lengths.sum(), steps=8)
        return _upload(self.corpus, np.arange(len(lengths)), *room)

    def steps_per_call(self, slots: int) -> int:
        return _MOST_STEPS

    def feed(self, plans: Sequence[Plan]) -> Iterator[Feed]:
        whole = replicate(np.concatenate([plan.indices for plan in plans]), global_mesh())
        parts = [whole]
        if len(plans) > 1:
            parts = _split(whole, tuple(accumulate(len(plan.indices) for plan in plans[:-1])))
        return (Feed(plan.layout, part, self.table) for plan, part in zip(plans, parts, strict=True))


class LiveSource(ResidentSource):
    """Sends the token ids once, with the frozen network, for a head that computes its own states."""

    @cached_property
    def table(self) -> StateTable:
        sequences, second_lengths = self.corpus.sequences(np.arange(len(self.corpus.keys)))
        lengths = self.corpus.lengths
        types = [
            np.arange(len(ids)) >= len(ids) - second for ids, second in zip(sequences, second_lengths, strict=True)
        ]
        tokens = np.stack([np.concatenate(sequences), np.concatenate(types)], axis=1, dtype=np.int32)
        starts = np.cumsum(lengths, dtype=np.int32) - lengths
        network = self.corpus.reader.backbone.frozen_network
        on_host: Any = ((tokens,), starts, lengths, None, None, network, self.corpus.reader.forward)
        return StateTable(*replicate(on_host, global_mesh()))


class StreamedSource:
    """Sends each call a small table of its own. The host reads the next from the store while the device works."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    def steps_per_call(self, slots: int) -> int:
        text_bytes = sum(self.corpus.stored_bytes(layer).mean() for layer in self.corpus.reader.stored)
        return int(np.clip(_CHUNK_BYTES / max(slots * text_bytes, 1), 1, _MOST_STEPS))

    def feed(self, plans: Sequence[Plan]) -> Iterator[Feed]:
        for layout, indices in plans:
            steps, runs, _, slots = indices.shape
            planned = indices[:, :, ENTRY]
            entries = np.unique(planned[planned >= 0])
            renumbered = indices.copy()
            renumbered[:, :, ENTRY] = np.where(planned < 0, -1, np.searchsorted(entries, planned))
            tokens = sum(shape.rows * shape.length for shape in layout)
            table = _upload(self.corpus, entries, steps * runs * slots, steps * runs * tokens)
            yield Feed(layout, replicate(renumbered, global_mesh()), table)


def _upload(corpus: Corpus, entries: Entries, room_for_entries: int, room_for_tokens: int) -> StateTable:
    backbone, mesh = corpus.reader.backbone, global_mesh()

    def joined(layer: int | str, *shape: int) -> Array:
        arrays = corpus.stored_states(layer, entries)
        table = np.zeros((*shape, backbone.width), jnp.dtype(backbone.dtype))
        np.concatenate(arrays, out=table.reshape(-1, backbone.width)[: sum(map(len, arrays))])
        return replicate(table, mesh)

    lengths = np.zeros(room_for_entries, np.int32)
    lengths[: len(entries)] = corpus.lengths[entries]
    starts = np.cumsum(lengths, dtype=np.int32) - lengths
    layers = tuple(joined(layer, room_for_tokens) for layer in corpus.reader.layers)
    means = joined(MEANS, room_for_entries, backbone.depth + 1) if corpus.reader.means else None
    return StateTable(layers, replicate(starts, mesh), replicate(lengths, mesh), means)


@partial(jax.jit, static_argnames="ends")
def _split(whole: Array, ends: tuple[int, ...]) -> list[Array]:
    return jnp.split(whole, ends)
