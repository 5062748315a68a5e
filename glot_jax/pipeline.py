"""Texts → a trained model's outputs, in packed calls, from the store where it holds their states."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.packing import (
    Shape,
    call_shapes,
    consecutive,
    one_call,
    packed_calls,
    places_by_slot,
    request_length,
    token_rows,
    tokens_per_call,
)
from glot_jax.backbones.recipe import Recipe
from glot_jax.devices import copies, divide_rows, one_ahead
from glot_jax.model import Head, Inputs, Model, RowStates
from glot_jax.model_config import ModelConfig
from glot_jax.progress import progress_bar
from glot_jax.states.corpus import Corpus, Entries, Reader
from glot_jax.states.dataset import stored_layers
from glot_jax.states.given import NoBackbone, open_corpus
from glot_jax.tasks.base import Outputs, Task, slots_per_output
from glot_jax.text.answers import SpanAnswers
from glot_jax.text.inputs import Text
from glot_jax.text.tagged import TaggedTexts

Vectors = Float[np.ndarray, "texts width"]

# This many texts' vectors are held at a time, and the output layer takes these numbers. All are even, for pairs.
_TEXTS_AT_ONCE, _VECTORS_PER_CALL = 8192, (2, 32, 512)
# Up to this size, launching each block by itself is a fair share of a request's time.
_WHOLE_PROGRAM_TOKENS = 64
_PROMPTS_KEPT = 8

_storing: ContextVar[tuple[list[int], Sequence[Reader]] | None] = ContextVar("storing", default=None)


@contextmanager
def storing_states(also_for: Sequence[Reader] = ()) -> Iterator[list[int]]:
    """Within it, a `Pipeline` keeps its texts' states, with those that these readers of its backbone would take.

    The list gets each call's number of newly computed tokens.
    """
    counts: list[int] = []
    earlier = _storing.set((counts, also_for))
    try:
        yield counts
    finally:
        _storing.reset(earlier)


@dataclass(frozen=True)
class Pipeline:
    """Its methods take the backbone's inputs: a pair that is read apart is two texts."""

    backbone: Backbone
    config: ModelConfig
    task: Task
    # As it was trained and is saved, with no network.
    trained: Model

    @cached_property
    def reader(self) -> Reader:
        return self.config.reader(self.backbone)

    @cached_property
    def model(self) -> Model:
        """On the backbone's own network, so it is not for users to change."""
        if not self.reads_texts:
            return self.trained
        with jax.core.eval_context():  # Its first use may be under a user's `jit`.
            return self.trained.on(self.backbone.frozen_network, self.reader.forward).merged()

    @property
    def head(self) -> Head:
        return self.trained.head

    @property
    def recipe(self) -> Recipe:
        return self.config.pooler.recipe(self.backbone)

    @property
    def reads_texts(self) -> bool:
        return not isinstance(self.backbone, NoBackbone)

    def inputs(self, corpus: Corpus, shape: Shape | None = None) -> Inputs:
        """All of the corpus at once, for `model`."""
        rows = one_call(*corpus.sequences(corpus.entries), shape)
        return rows if self.reads_texts else _stored_states(corpus, corpus.entries, rows)

    def outputs(self, texts: Sequence[Text], progress: bool | None, at_once: int | None = None) -> Outputs:
        corpus = self._open(texts, progress)
        shape = Shape(1, request_length(corpus.lengths[corpus.entries].tolist()))
        if shape in self._whole_programs:
            rows = replace(one_call(*corpus.sequences(corpus.entries), shape), slots=shape.slots)
            found = np.array(self._whole_programs[shape](rows))
            if self.task.answers_tokens:
                return found[places_by_slot(rows.segments)]
            return found[: len(texts) // slots_per_output(self.task.pairs)]
        if self.task.answers_tokens:  # The tokens' features would take far more memory than their outputs.
            return self._all(_token_outputs, self.head.output_width, corpus, progress)
        runs = self._run(Model.features, self.head.feature_width, corpus, progress, at_once)
        return np.concatenate([np.zeros((0, self.head.output_width), np.float32), *map(self.outputs_of, runs)])

    def spans(self, texts: Sequence[str], progress: bool | None) -> TaggedTexts:
        """A tagger's, for some thousands of texts at a time."""
        answers, found = cast(SpanAnswers, self.task), TaggedTexts()
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            some = texts[first : first + _TEXTS_AT_ONCE]
            words = answers.words(self.reader.text.locate(some))
            found += answers.spans(self.outputs(some, progress), words)
        return found

    def features(self, texts: Sequence[Text], progress: bool | None) -> Vectors:
        return self._all(Model.features, self.head.feature_width, self._open(texts, progress), progress)

    def vectors(self, texts: Sequence[Text], progress: bool | None) -> Vectors:
        return self._all(Model.pool, self.head.pooler.output_width, self._open(texts, progress), progress)

    def outputs_of(self, features: Vectors) -> Outputs:
        size = next((size for size in _VECTORS_PER_CALL if size >= len(features)), _VECTORS_PER_CALL[-1])
        calls = max(math.ceil(len(features) / size), 1)
        padded = np.pad(features, ((0, calls * size - len(features)), (0, 0)))
        found = [_head_outputs(self.head, padded[first : first + size]) for first in range(0, len(padded), size)]
        return np.concatenate(found)[: len(features) // slots_per_output(self.task.pairs)]

    def store(self, texts: Sequence[Text], progress: bool | None) -> int:
        """Keeps the states of texts that will be read again. Returns how many tokens went through the backbone."""
        return self._store(open_corpus(self.reader, texts, progress))

    def with_prompt(self, prompt: str) -> "Pipeline":
        """The same head, on texts under another prompt."""
        return self if prompt == self.config.prompt else self._by_prompt(prompt)

    def warm_up(self) -> None:
        mesh = self.model.network.mesh
        one_window = self.reader.max_length if self.reader.reads_whole else _WHOLE_PROGRAM_TOKENS
        for shape in call_shapes(self.reader.max_length, copies(mesh)):
            rows = divide_rows(token_rows([], [], {}, shape, shape.slots), mesh)
            run = _token_outputs if self.task.answers_tokens else Model.features
            jax.block_until_ready(run(self.model, rows))
            if mesh is None and shape.rows * shape.length <= min(_WHOLE_PROGRAM_TOKENS, one_window):
                self._whole_programs[shape] = _whole_program(self.model, rows)
        for count in _VECTORS_PER_CALL:
            self.outputs_of(np.zeros((count, self.head.feature_width), np.float32))

    def calls(self, corpus: Corpus, entries: Entries) -> Iterator[tuple[Entries, Model, TokenRows | RowStates]]:
        """Call by call: the entries in its slots, and the model to call on their stored states or their token rows."""
        # Searching the store's index takes longer than one call of a backbone that is loaded already.
        is_small = self.backbone.is_loaded and corpus.lengths.sum() <= tokens_per_call()
        # The store holds the frozen backbone's states, which an adapted network does not give.
        computes_all = is_small or self.config.adapt is not None
        is_stored = np.zeros(len(entries), bool) if computes_all else corpus.is_stored(entries)
        for in_slots, rows in _packed(corpus, entries[is_stored], None):
            yield in_slots, self.trained, _stored_states(corpus, in_slots, rows)
        if not is_stored.all():
            for in_slots, rows in _packed(corpus, entries[~is_stored], self.model.network.mesh):
                yield in_slots, self.model, rows

    @cached_property
    def _whole_programs(self) -> dict[Shape, Callable[[TokenRows], Array]]:
        """Filled by `warm_up`. They take longer to compile than one block does, so no request waits for that."""
        return {}

    @cached_property
    def _by_prompt(self) -> Callable[[str], "Pipeline"]:
        @lru_cache(_PROMPTS_KEPT)
        def build(prompt: str) -> Pipeline:
            config, model = replace(self.config, prompt=prompt), nnx.clone(self.trained)
            config.tell_of_prompt(model.head.pooler, self.backbone)
            return Pipeline(backbone=self.backbone, config=config, task=self.task, trained=model)

        return build

    def _open(self, texts: Sequence[Text], progress: bool | None) -> Corpus:
        """The store is read, and written only within `storing_states`."""
        corpus = open_corpus(self.reader, texts, progress)
        if (storing := _storing.get()) is not None:
            counts, others = storing
            counts.append(self._store(corpus.read_by(corpus.reader.with_states_of(others))))
        return corpus

    def _store(self, corpus: Corpus) -> int:
        if self.config.adapt is None:
            corpus.store()
        return corpus.tokens_computed

    def _all(self, method: Callable[..., Array], width: int, corpus: Corpus, progress: bool | None) -> Vectors:
        runs = self._run(method, width, corpus, progress)
        return np.concatenate([np.zeros((0, width), np.float32), *runs])

    def _run(
        self,
        method: Callable[..., Array],
        width: int,
        corpus: Corpus,
        progress: bool | None,
        at_once: int | None = None,
    ) -> Iterator[Vectors]:
        """One of the model's methods on each text, some thousands at a time. Equal texts are read once."""
        at_once = at_once or _TEXTS_AT_ONCE
        is_worth_a_bar = int(corpus.lengths.sum()) > tokens_per_call()
        with progress_bar("Reading texts", len(corpus.entries), is_worth_a_bar and progress) as advance:
            for first in range(0, len(corpus.entries), at_once):
                wanted = corpus.entries[first : first + at_once]
                entries, entry_of_text = np.unique(wanted, return_inverse=True)
                # Each entry has one row, or one for each of its tokens.
                sizes = corpus.lengths[entries] if self.task.answers_tokens else np.ones(len(entries), int)
                starts = np.cumsum(sizes) - sizes
                vectors = np.empty((sizes.sum(), width), np.float32)
                calls = self.calls(corpus, entries)
                launches = ((in_slots, rows.segments, method(model, rows)) for in_slots, model, rows in calls)
                for in_slots, segments, found in one_ahead(launches):
                    own = np.searchsorted(entries, in_slots)
                    filled = places_by_slot(segments) if self.task.answers_tokens else slice(len(in_slots))
                    vectors[consecutive(starts[own], sizes[own])] = np.asarray(found)[filled]
                    advance(len(in_slots))
                advance(len(wanted) - len(entries))
                yield vectors[consecutive(starts[entry_of_text], sizes[entry_of_text])]

    def __getstate__(self) -> dict[str, Any]:
        # scikit-learn's worker processes must not be sent the model's network.
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _stored_states(corpus: Corpus, entries: Entries, rows: TokenRows) -> RowStates:
    """What the network would compute for these rows, whose slot i holds entry i."""
    means = None
    if corpus.reader.means:
        means = np.stack(corpus.stored_states(corpus.reader.means_name, entries))
        means = np.pad(means, ((0, rows.slots - len(means)), (0, 0), (0, 0)))
    return RowStates(
        layers=stored_layers(corpus, entries, rows.segments),
        layer_means=means,
        segments=rows.segments,
        slots=rows.slots,
    )


def _packed(corpus: Corpus, entries: Entries, mesh: Any) -> Iterator[tuple[Entries, TokenRows]]:
    for chunk in corpus.chunks(entries):
        for rows, places in packed_calls(*corpus.sequences(chunk), mesh):
            yield chunk[list(places)], rows


def _whole_program(model: Model, rows: TokenRows) -> Callable[[TokenRows], Array]:
    """The model as one compiled call, with its arrays in a plain list, which passes into `jit` far quicker."""
    arrays, structure = jax.tree.flatten(model)
    program = partial(jax.jit(lambda arrays, rows: jax.tree.unflatten(structure, arrays)(rows)), arrays)
    jax.block_until_ready(program(rows))
    return program


def _token_outputs(model: Model, rows: Inputs) -> Array:
    return _head_outputs(model.head, model.features(rows))


@jax.jit
def _head_outputs(head: Head, features: Array) -> Array:
    return head(features)
