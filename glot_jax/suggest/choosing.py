"""Finds the rows of a pile that are most worth labelling next."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from glot_jax.errors import GlotWarning
from glot_jax.pipeline import Pipeline, Vectors, storing_states
from glot_jax.search.copies import row_groups
from glot_jax.search.floors import floor_reader
from glot_jax.states.given import open_corpus
from glot_jax.suggest.herding import doubts, herd
from glot_jax.suggest.pile import MOST_ROWS, Labelled, fingerprint, sample_of_pile
from glot_jax.text.inputs import Text, backbone_inputs
from glot_jax.text.vectors import normalised


def suggest(
    pipeline: Pipeline, inputs: Sequence[Text], count: int, labelled: Labelled, seed: int, progress: bool | None
) -> list[int]:
    rows = sample_of_pile(inputs, labelled.fingerprints, max(MOST_ROWS, 2 * count))
    by_fingerprint = {fingerprint(row): row for row in (*inputs, *labelled.inputs)}
    done = [by_fingerprint[own] for own in sorted(labelled.fingerprints & by_fingerprint.keys())]
    candidates = _most_useful_first(pipeline, [inputs[row] for row in rows], done, labelled, seed, progress)
    chosen = [rows[place] for place in islice(candidates, count)]
    if len(chosen) < count:
        message = f"there are only {len(chosen)} rows to suggest; the others are labelled, empty or near-copies"
        warnings.warn(message, GlotWarning, stacklevel=3)
    return chosen


def _most_useful_first(
    pipeline: Pipeline, pile: list[Text], done: list[Text], labelled: Labelled, seed: int, progress: bool | None
) -> Iterator[int]:
    """Places in the pile. None is a near-copy of an earlier one, or of a row that is `done`."""
    if not pile:
        return
    groups, groups_done = np.split(row_groups(pipeline.task, pile + done), [len(pile)])
    free = np.flatnonzero(~np.isin(groups, groups_done))
    if not len(free):
        return

    read = pile + done[:MOST_ROWS]
    features = _features(pipeline, backbone_inputs(read, pipeline.task.pairs), progress)
    vectors = pipeline.head.plain_vectors(features).reshape(len(read), -1)
    weights = np.ones(len(read))
    if labelled.fingerprints:
        weights = doubts(pipeline.task.answers(pipeline.outputs_of(features)))

    taken = set()
    for row in herd(vectors[free], weights[free], vectors[len(pile) :], seed):
        if groups[free[row]] not in taken:
            taken.add(groups[free[row]])
            yield int(free[row])


def _features(pipeline: Pipeline, texts: Sequence[Text], progress: bool | None) -> Vectors:
    """The states are kept for the next round. Where the floor answers alone, they are only those that `fit` kept."""
    floor = pipeline.head.floor
    if floor is None or not pipeline.head.skips_pooler:
        with storing_states():
            return pipeline.features(texts, progress)
    corpus = open_corpus(floor_reader(pipeline.reader), texts, progress)
    corpus.store()
    means = corpus.mean_vectors(corpus.entries)
    return np.pad(normalised(means) if floor.normalises else means, ((0, 0), (pipeline.head.pooler.output_width, 0)))
