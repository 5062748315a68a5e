"""Texts → a head's values: the part of an estimator that `fit` makes, and that is saved."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.adapting.design import Design
from glot_jax.backbones.network import TokenRows
from glot_jax.data.texts import Text
from glot_jax.devices.meshes import copies, divide_rows, replicate
from glot_jax.devices.overlap import one_ahead
from glot_jax.errors import GlotWarning
from glot_jax.features.batches import RowStates, stored_states
from glot_jax.features.calls import (
    Shape,
    call_shapes,
    one_call,
    packed_calls,
    request_length,
    token_rows,
    tokens_per_call,
)
from glot_jax.features.corpus import Corpus, Entries
from glot_jax.features.reader import Reader
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.heads.head import Head
from glot_jax.heads.model import Model, pool_states
from glot_jax.poolers.base import Pooler
from glot_jax.poolers.recipe import RecipePooler
from glot_jax.progress import progress_bar
from glot_jax.tasks.base import Task

# This many texts' vectors are held at a time, and the output layer takes these numbers. All are even, for pairs.
_TEXTS_AT_ONCE, _VECTORS_PER_CALL = 8192, (2, 32, 512)
# Up to this size, launching each block by itself is a fair share of a request's time.
_WHOLE_PROGRAM_TOKENS = 64
_PROMPTS_KEPT = 8

_tokens_stored: ContextVar[list[int] | None] = ContextVar("tokens_stored", default=None)


@contextmanager
def storing_states() -> Iterator[list[int]]:
    """Within it, `outputs` keeps its texts' states. The list gets each call's number of newly computed tokens."""
    counts: list[int] = []
    earlier = _tokens_stored.set(counts)
    try:
        yield counts
    finally:
        _tokens_stored.reset(earlier)


@dataclass(frozen=True)
class Pipeline:
    reader: Reader
    design: Design
    task: Task
    head: Head

    @cached_property
    def model(self) -> Model:
        """On the backbone's own network, so it is not for users to change."""
        with jax.core.eval_context():  # Its first use may be under a user's `jit`.
            network, head = self.head.for_prediction(self.reader.backbone.frozen_network)
            return Model(
                network, replicate(head, network.mesh), self.reader.layers, self.reader.means, self.reader.forward
            )

    def token_rows(self, texts: Sequence[Text], shape: Shape | None) -> TokenRows:
        corpus = self._tokenized(texts)
        return one_call(*corpus.sequences(corpus.entries), shape)

    def outputs(self, texts: Sequence[Text], progress: bool | None) -> Float[np.ndarray, "rows outputs"]:
        """For the backbone's inputs. The store is read, and written only within `storing_states`."""
        corpus = self._tokenized(texts, progress)
        counts = _tokens_stored.get()
        if counts is not None:
            counts.append(self._store(corpus))
        shape = Shape(1, request_length(corpus.lengths[corpus.entries].tolist()))
        if shape in self._whole_programs:
            rows = replace(one_call(*corpus.sequences(corpus.entries), shape), slots=shape.slots)
            return np.array(self._whole_programs[shape](rows))[: len(texts) // self.task.inputs_per_output]
        found = [self._through_output_layer(vectors) for vectors in self._pooled(corpus, progress)]
        return np.concatenate([np.zeros((0, self.head.output_width), np.float32), *found])

    def vectors(self, texts: Sequence[Text], progress: bool | None) -> Float[np.ndarray, "texts width"]:
        width = self.head.pooler.output_width
        found = (vectors[:, :width] for vectors in self._pooled(self._tokenized(texts), progress))
        return np.concatenate([np.zeros((0, width), np.float32), *found])

    def telling_vectors(self, texts: Sequence[Text], progress: bool | None) -> Float[np.ndarray, "texts width"]:
        """The floor's mean vectors; or, with no floor, the pooler's."""
        width = self.head.pooler.output_width if self.head.floor is None else self.head.floor.width
        found = (vectors[:, -width:] for vectors in self._pooled(self._tokenized(texts), progress))
        return np.concatenate([np.zeros((0, width), np.float32), *found])

    def store(self, texts: Sequence[Text], progress: bool | None) -> int:
        """Keeps the states of texts that will be read again. Returns how many tokens went through the backbone."""
        return self._store(Corpus(self.reader, texts, progress))

    def with_prompt(self, prompt: str) -> "Pipeline":
        """The same head, on texts under another prompt."""
        return self if prompt == self.design.prompt else self._by_prompt(prompt)

    def warm_up(self) -> None:
        mesh = self.model.network.mesh
        one_window = self.reader.max_length if self.reader.reads_whole else _WHOLE_PROGRAM_TOKENS
        for shape in call_shapes(self.reader.max_length, copies(mesh)):
            rows = divide_rows(token_rows([], [], {}, shape, shape.slots), mesh)
            jax.block_until_ready(_launch(self.model.head, self.model.read(rows), rows.slots))
            if mesh is None and shape.rows * shape.length <= min(_WHOLE_PROGRAM_TOKENS, one_window):
                self._whole_programs[shape] = _whole_program(self.model, rows)
        for count in _VECTORS_PER_CALL:
            self._through_output_layer(np.zeros((count, self.head.vector_width), np.float32))

    def read(self, corpus: Corpus, entries: Entries) -> Iterator[tuple[Entries, Head, RowStates, int]]:
        """Call by call: the entries in its slots, the head where their states lie, the states, and the slots."""
        # Searching the store's index takes longer than one call of a backbone that is loaded already.
        is_small = self.reader.backbone.is_loaded and corpus.lengths.sum() <= tokens_per_call()
        # The store holds the frozen backbone's states, which an adapted network does not give.
        computes_all = is_small or self.design.adapt is not None
        is_stored = np.zeros(len(entries), bool) if computes_all else corpus.is_stored(entries)
        for in_slots, rows in _calls(corpus, entries[is_stored], None):
            yield in_slots, self.head, stored_states(corpus, in_slots, rows), rows.slots
        if not is_stored.all():
            for in_slots, rows in _calls(corpus, entries[~is_stored], self.model.network.mesh):
                yield in_slots, self.model.head, self.model.read(rows), rows.slots

    @cached_property
    def _whole_programs(self) -> dict[Shape, Callable[[TokenRows], Array]]:
        """Filled by `warm_up`. They take longer to compile than one block does, so no request waits for that."""
        return {}

    @cached_property
    def _by_prompt(self) -> Callable[[str], "Pipeline"]:
        @lru_cache(_PROMPTS_KEPT)
        def build(prompt: str) -> Pipeline:
            design = replace(self.design, prompt=prompt)
            head = nnx.clone(self.head)
            if isinstance(head.pooler, RecipePooler):
                head.pooler.left_out[...] = jnp.int32(design.tokens_left_out(self.reader.backbone))
            return Pipeline(replace(self.reader, prompt=prompt), design, self.task, head)

        return build

    def _tokenized(self, texts: Sequence[Text], progress: bool | None = None) -> Corpus:
        corpus = Corpus(self.reader, texts, progress)
        corpus.warn_of_cut_texts()
        return corpus

    def _store(self, corpus: Corpus) -> int:
        if self.design.adapt is None:
            corpus.store()
        return corpus.tokens_computed

    def _pooled(self, corpus: Corpus, progress: bool | None) -> Iterator[Float[np.ndarray, "texts width"]]:
        totals: defaultdict[str, float] = defaultdict(float)
        is_worth_a_bar = int(corpus.lengths.sum()) > tokens_per_call()
        with progress_bar("Reading texts", len(corpus.entries), is_worth_a_bar and progress) as advance:
            for first in range(0, len(corpus.entries), _TEXTS_AT_ONCE):
                wanted = corpus.entries[first : first + _TEXTS_AT_ONCE]
                entries, entry_of_text = np.unique(wanted, return_inverse=True)
                vectors = np.empty((len(entries), self.head.vector_width), np.float32)
                launches = ((call[0], _launch(*call[1:])) for call in self.read(corpus, entries))
                for in_slots, results in one_ahead(launches):
                    pooled, tallies = jax.device_get(results)
                    vectors[np.searchsorted(entries, in_slots)] = pooled[: len(in_slots)]
                    for name, count in tallies.items():
                        totals[name] += float(count)
                    advance(len(in_slots))
                advance(len(wanted) - len(entries))
                yield vectors[entry_of_text]
        if totals:
            warn_of_capped_tokens(self.head.pooler.report(totals))

    def _through_output_layer(self, vectors: Float[np.ndarray, "texts width"]) -> Float[np.ndarray, "rows outputs"]:
        size = next((size for size in _VECTORS_PER_CALL if size >= len(vectors)), _VECTORS_PER_CALL[-1])
        padded = np.zeros((len(vectors) + -len(vectors) % size, vectors.shape[1]), np.float32)
        padded[: len(vectors)] = vectors
        found = [_output_layer(self.head, padded[first : first + size]) for first in range(0, len(padded), size)]
        return np.concatenate(found)[: len(vectors) // self.task.inputs_per_output]

    def __getstate__(self) -> dict[str, Any]:
        # scikit-learn's worker processes must not be sent the model's network.
        return {field.name: getattr(self, field.name) for field in fields(self)}


def warn_of_capped_tokens(report: dict[str, float]) -> None:
    capped = report.get("capped_tokens")
    if capped:
        message = f"{capped} tokens of long texts kept only their closest neighbours; max_neighbours sets how many"
        warnings.warn(message, GlotWarning, stacklevel=3)


def _calls(corpus: Corpus, entries: Entries, mesh: Any) -> Iterator[tuple[Entries, TokenRows]]:
    for chunk in corpus.chunks(entries):
        for rows, places in packed_calls(*corpus.sequences(chunk), mesh):
            yield chunk[list(places)], rows


def _whole_program(model: Model, rows: TokenRows) -> Callable[[TokenRows], Array]:
    """The model as one compiled call, with its arrays in a plain list, which passes into `jit` far quicker."""
    arrays, structure = jax.tree.flatten(model)
    program = partial(jax.jit(lambda arrays, rows: jax.tree.unflatten(structure, arrays)(rows)), arrays)
    jax.block_until_ready(program(rows))
    return program


def _launch(head: Head, states: RowStates, slots: int) -> tuple[Array, dict[str, Array]]:
    """The vectors; and of long texts, which alone can lose neighbours, the pooler's tally."""
    is_long = states.layers and np.shape(states.segments)[1] > DENSE_LIMIT
    return pool_states(head, states, slots), _tally(head.pooler, states, slots) if is_long else {}


@partial(jax.jit, static_argnames="slots")
def _tally(pooler: Pooler, states: RowStates, slots: int) -> dict[str, Array]:
    return pooler.tally(*states.as_batch(slots).blocks[-1])


@jax.jit
def _output_layer(head: Head, vectors: Array) -> Array:
    return head(vectors)
