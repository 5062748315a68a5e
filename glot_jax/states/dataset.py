"""Rows with their targets, fed to the device: their states lie in a table, from which a step gathers its own batch."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from operator import add
from pprint import pformat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from glot_jax.backbones.packing import Shape, places_by_slot, round_up
from glot_jax.devices import constrain, copies, global_mesh, replicate, room_for_states
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.hosts import json_from_first_host
from glot_jax.poolers.base import Batch, Block
from glot_jax.states.corpus import Corpus, Entries, Reader
from glot_jax.states.plans import ENTRY, PLACE, STEPS_PER_CALL, Layout, Plan, Planner
from glot_jax.tasks.base import Task, slots_per_output


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StateTable:
    # The states of each of `layers`, with the entries end to end. With no layers, each token's id and type.
    states: tuple[Shaped[Array, "tokens width"], ...]
    layers: tuple[int, ...] = field(metadata={"static": True})
    starts: Int[Array, " entries"]
    lengths: Int[Array, " entries"]
    means: Float[Array, "entries layers width"] | None = None
    # Token graphs that were built once: whether a token receives from the one at each position of its text.
    neighbours: Bool[Array, "tokens positions"] | None = None


class Tokens(NamedTuple):
    """For each place in a block: its slot, its position in that text, and its row of the table. Padding has −1."""

    segments: Int[Array, "rows length"]
    positions: Int[Array, "rows length"]
    sources: Int[Array, "rows length"]


def gather_batch(table: StateTable, layout: Layout, step: Int[Array, "3 slots"], mesh: Mesh | None) -> Batch:
    """One step of a plan. Its rows are divided among the mesh's devices, with empty ones added to make that even."""
    blocks = tuple(gather_block(table, locate_tokens(table, shape, step, mesh)) for shape in layout)
    means = None if table.means is None else take_rows(table.means, step[ENTRY])
    if means is not None and len(means) % copies(mesh) == 0:
        means = constrain(means, mesh, "data")
    return Batch(blocks=blocks, layer_means=means, slots=step.shape[1], layers=table.layers)


def locate_tokens(table: StateTable, shape: Shape, step: Int[Array, "3 slots"], mesh: Mesh | None) -> Tokens:
    lengths = take_rows(table.lengths, step[ENTRY])
    in_this_block = (lengths > DENSE_LIMIT) == (shape.length > DENSE_LIMIT)
    rows = shape.rows + -shape.rows % copies(mesh)
    places = jnp.arange(rows * shape.length)
    offsets = places[:, None] - step[PLACE][None]
    owns = (offsets >= 0) & (offsets < (lengths * in_this_block)[None])
    slots = owns.argmax(1)
    positions = places - step[PLACE][slots]
    sources = table.starts[step[ENTRY]][slots] + positions
    found = (jnp.where(owns.any(1), x, -1).reshape(rows, shape.length) for x in (slots, positions, sources))
    return constrain(Tokens(*found), mesh, "data")


def gather_block(table: StateTable, tokens: Tokens) -> Block:
    states = jnp.concatenate([take_rows(layer, tokens.sources) for layer in table.states], axis=-1)
    if table.neighbours is None or states.shape[1] > DENSE_LIMIT:
        return Block(states, tokens.segments)
    return Block(states, tokens.segments, _gather_graph(table.neighbours, tokens))


def keep_graph(
    neighbours: Bool[Array, "tokens positions"], graph: Bool[Array, "rows length length"], tokens: Tokens
) -> Bool[Array, "tokens positions"]:
    """Writes a block's graph into the table. Positions past a text's end get any value, since they are never read."""
    text_starts = jnp.arange(graph.shape[1])[None] - tokens.positions
    senders = text_starts[:, :, None] + jnp.arange(neighbours.shape[1])[None, None]
    by_position = jnp.take_along_axis(graph, senders, axis=2, mode="clip")
    return neighbours.at[tokens.sources].set(by_position, mode="drop", wrap_negative_indices=False)


def take_rows(array: ArrayLike, rows: Int[ArrayLike, "*rows"]) -> Array:
    """Row −1 is zeros."""
    return jnp.asarray(array).at[rows].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def _gather_graph(neighbours: Bool[Array, "tokens positions"], tokens: Tokens) -> Bool[Array, "rows length length"]:
    # The graph is symmetric, and whole rows are far quicker to gather than columns.
    by_position = take_rows(neighbours, tokens.sources).swapaxes(1, 2)
    graph = jax.vmap(take_rows)(by_position, tokens.positions)
    same_text = tokens.segments[:, :, None] == tokens.segments[:, None, :]
    return (graph & same_text) | jnp.eye(graph.shape[1], dtype=bool)[None]


# Of a streamed chunk. Two are on the device at a time: one is read while the next arrives.
_CHUNK_BYTES = 32e6
_MOST_STEPS = 2 * STEPS_PER_CALL


@dataclass(frozen=True)
class Examples:
    # Entries of the corpus, or −1 where an example has fewer texts than the others.
    texts: Int[np.ndarray, "examples texts_each"]
    targets: np.ndarray
    weights: Float[np.ndarray, " examples"]
    # Copies and near-copies share a number, and stay on one side of any split.
    groups: Int[np.ndarray, " examples"]
    # The user's own texts or pairs.
    inputs: np.ndarray
    # No two examples of a dataset share one.
    numbers: Int[np.ndarray, " examples"]

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def distinct(self) -> int:
        """How many there are, when copies count once."""
        return len(np.unique(self.groups))

    def __getitem__(self, rows: Any) -> "Examples":
        return Examples(*(getattr(self, column.name)[rows] for column in fields(self)))

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(*(np.concatenate([getattr(part, own.name) for part in (self, other)]) for own in fields(self)))


class Fold(NamedTuple):
    train: Examples
    held_out: Examples


def held_out_rows(folds: Sequence[Fold]) -> Examples:
    """Fold by fold, which is the order of all out-of-fold outputs."""
    return reduce(add, (fold.held_out for fold in folds))


class Feed(NamedTuple):
    """One call's plan and the table that it points into, both on the device."""

    layout: Layout
    indices: Int[Array, "steps runs 3 slots"]
    table: StateTable


@dataclass(frozen=True)
class Dataset:
    corpus: Corpus
    task: Task
    # All that may be trained on in the end. Never validation rows.
    usable: Examples
    # At least one. They share the table and the layout, and so the compiled programs.
    folds: tuple[Fold, ...]
    batch_size: int

    def read_by(self, reader: Reader) -> "Dataset":
        """The same rows, for a model that reads other layers."""
        return self if reader == self.corpus.reader else replace(self, corpus=self.corpus.read_by(reader))

    @cached_property
    def held_out(self) -> Examples:
        return held_out_rows(self.folds)

    @property
    def whole(self) -> Fold:
        """For a refit."""
        return Fold(train=self.usable, held_out=self.usable[:0])

    @cached_property
    def planner(self) -> Planner:
        """Of the fold whose batches are fullest, so that its layout fits the others' too."""
        folds = (*self.folds, self.whole) if len(self.folds) > 1 else self.folds
        batch_size = min(self.batch_size, len(self.usable))
        fullest = max((fold.train for fold in folds), key=lambda own: len(own) / math.ceil(len(own) / batch_size))
        reads_tokens = self.corpus.reader.layers or self.corpus.reader.is_live
        return Planner(fullest.texts, self.corpus.lengths, batch_size, None if reads_tokens else ())

    def lengths(self, examples: Examples) -> Int[np.ndarray, " examples"]:
        """In tokens, of examples that have one text each."""
        return self.corpus.lengths[examples.texts[:, 0]]

    def output_rows(self, examples: Examples) -> int:
        if self.task.answers_tokens:
            return int(self.lengths(examples).sum())
        return examples.texts.size // slots_per_output(self.task.pairs)

    def planner_for(self, fold: Fold) -> Planner:
        return Planner(fold.train.texts, self.corpus.lengths, self.planner.batch_size, self.planner.usual)

    @cached_property
    def is_resident(self) -> bool:
        size = sum(int(self.corpus.stored_bytes(layer).sum()) for layer in self.corpus.reader.stored)
        return json_from_first_host(size <= room_for_states())

    @cached_property
    def table(self) -> StateTable:
        """Of a resident dataset. Its sizes come from a ladder, so that a cross-validation's folds share programs."""
        lengths = self.corpus.lengths
        if self.corpus.reader.is_live:
            return _token_table(self.corpus)
        room = round_up(len(lengths), steps=8), round_up(lengths.sum(), steps=8)
        return _state_table(self.corpus, np.arange(len(lengths)), *room)

    def steps_per_call(self, runs: int) -> int:
        if self.is_resident:
            return _MOST_STEPS
        text_bytes = sum(self.corpus.stored_bytes(layer).mean() for layer in self.corpus.reader.stored)
        return int(np.clip(_CHUNK_BYTES / max(runs * self.planner.slots * text_bytes, 1), 1, _MOST_STEPS))

    def feed(self, plans: Sequence[Plan]) -> Iterator[Feed]:
        """Resident states cost one transfer, of the plans. Otherwise each call gets a small table of its own."""
        if not self.is_resident:
            return map(self._streamed, plans)
        whole = replicate(np.concatenate([plan.indices for plan in plans]), global_mesh())
        ends = tuple(accumulate(len(plan.indices) for plan in plans[:-1]))
        parts = _split(whole, ends) if ends else [whole]
        return (Feed(plan.layout, part, self.table) for plan, part in zip(plans, parts, strict=True))

    def fingerprint(self, folds: Sequence[Fold], *settings: object) -> str:
        """Of all that decides a result, so that a run never resumes from another's."""
        backbone = self.corpus.reader.backbone
        parts = [examples for fold in folds for examples in fold]
        task = pformat(self.task, width=1)  # It sorts the class weights, whose order may differ between processes.
        facts = (backbone.digest, backbone.numerics, task, list(map(len, parts)), settings)
        digest = hashlib.sha256(repr(facts).encode())
        for examples in parts:
            targets = self.task.numeric_targets(examples.targets)
            for array in (self.corpus.keys[examples.texts], examples.texts < 0, targets, examples.weights):
                digest.update(array.tobytes())
        return digest.hexdigest()[:32]

    def _streamed(self, plan: Plan) -> Feed:
        planned = plan.indices[:, :, ENTRY]
        entries = np.unique(planned[planned >= 0])
        renumbered = plan.indices.copy()
        renumbered[:, :, ENTRY] = np.where(planned < 0, -1, np.searchsorted(entries, planned))
        steps, runs, slots = planned.shape
        tokens = sum(shape.rows * shape.length for shape in plan.layout)
        table = _state_table(self.corpus, entries, steps * runs * slots, steps * runs * tokens)
        return Feed(plan.layout, replicate(renumbered, global_mesh()), table)


def mean_vectors(corpus: Corpus, examples: Examples) -> Float[np.ndarray, "slots width"]:
    """Of the last layer that is read, with zeros where an example has fewer texts than the others."""
    entries = examples.texts.ravel()
    vectors = np.zeros((len(entries), corpus.reader.backbone.width), np.float32)
    if len(entries):
        vectors[entries >= 0] = corpus.mean_vectors(entries[entries >= 0])
    return vectors


def token_vectors(corpus: Corpus, examples: Examples) -> Float[np.ndarray, "tokens width"]:
    """Of the last layer that is read, with the texts end to end."""
    states = corpus.stored_states(corpus.reader.layers[-1], examples.texts.ravel())
    return np.concatenate([np.zeros((0, corpus.reader.backbone.width), np.float32), *states], dtype=np.float32)


def stored_layers(corpus: Corpus, entries: Entries, segments: Int[ArrayLike, "rows length"]) -> tuple[np.ndarray, ...]:
    """What the network would compute for rows whose slot i holds entry i."""
    by_slot = places_by_slot(segments)
    layers = []
    for layer in corpus.reader.layers:
        tokens = np.concatenate(corpus.stored_states(layer, entries))
        states = np.zeros((np.size(segments), tokens.shape[1]), tokens.dtype)
        states[by_slot] = tokens
        layers.append(states.reshape(*np.shape(segments), -1))
    return tuple(layers)


def _state_table(corpus: Corpus, entries: Entries, room_for_entries: int, room_for_tokens: int) -> StateTable:
    backbone, mesh = corpus.reader.backbone, global_mesh()

    def joined(layer: int | str, *shape: int) -> Array:
        arrays = corpus.stored_states(layer, entries, together=True)
        table = np.zeros((*shape, backbone.width), jnp.dtype(backbone.dtype))
        np.concatenate(arrays, out=table.reshape(-1, backbone.width)[: sum(map(len, arrays))])
        return replicate(table, mesh)

    lengths = np.zeros(room_for_entries, np.int32)
    lengths[: len(entries)] = corpus.lengths[entries]
    starts = np.cumsum(lengths, dtype=np.int32) - lengths
    states = tuple(joined(layer, room_for_tokens) for layer in corpus.reader.layers)
    means = joined(corpus.reader.means_name, room_for_entries, backbone.depth + 1) if corpus.reader.means else None
    return StateTable(
        states=states,
        layers=corpus.reader.layers,
        starts=replicate(starts, mesh),
        lengths=replicate(lengths, mesh),
        means=means,
    )


def _token_table(corpus: Corpus) -> StateTable:
    """For a model whose first block trains, so that nothing can be stored."""
    sequences, second_lengths = corpus.sequences(np.arange(len(corpus.keys)))
    types = [np.arange(len(ids)) >= len(ids) - second for ids, second in zip(sequences, second_lengths, strict=True)]
    tokens = np.stack([np.concatenate(sequences), np.concatenate(types)], axis=1, dtype=np.int32)
    starts = np.cumsum(corpus.lengths, dtype=np.int32) - corpus.lengths
    on_host: Any = (tokens,), (), starts, corpus.lengths
    return replicate(StateTable(*on_host), global_mesh())


@partial(jax.jit, static_argnames="ends")
def _split(whole: Array, ends: tuple[int, ...]) -> list[Array]:
    return jnp.split(whole, ends)
