"""The sums and the maxima over legal sequences, against listing every one of them."""

from itertools import pairwise, product

import numpy as np
import pytest
from scipy.special import log_softmax

from glot_jax.text.tag_sequences import TagSequences, iob_tags, runs_of

TAGS = iob_tags(["a", "b"])
COUNTS = np.array([3, 0, 1, 4, 0, 2])


def legal_sequences(length):
    for tags in product(range(len(TAGS)), repeat=length):
        names = ["O", *(TAGS[tag] for tag in tags)]
        if all(now[0] != "I" or before[1:] == now[1:] for before, now in pairwise(names)):
            yield tags


def spans_in(tags):
    spans = []
    for place, name in enumerate(TAGS[tag] for tag in tags):
        if name[0] == "B":
            spans.append((place, place, name[2]))
        elif name[0] == "I":
            spans[-1] = (spans[-1][0], place, name[2])
    return spans


@pytest.mark.parametrize("seed", range(8))
def test_the_likeliest_sequence_its_loss_and_its_spans_probabilities_are_exact(seed):
    logs = log_softmax(2 * np.random.default_rng(seed).normal(size=(COUNTS.sum(), len(TAGS))), axis=1)
    best_tags, losses, spans = [], [], []
    for own in np.split(logs, np.cumsum(COUNTS)[:-1]):
        weights = {tags: np.exp(own[range(len(own)), list(tags)].sum()) for tags in legal_sequences(len(own))}
        best, total = max(weights, key=weights.get), sum(weights.values())
        losses.append(-np.log(weights[best] / total))
        for span in spans_in(best):
            share = sum(weight for tags, weight in weights.items() if span in spans_in(tags)) / total
            spans.append((len(best_tags) + span[0], len(best_tags) + span[1], share))
        best_tags += best

    sequences = TagSequences(logs, COUNTS)
    tags = sequences.likeliest()
    assert tags.tolist() == best_tags
    assert sequences.losses(tags) == pytest.approx(losses)
    firsts, lasts = runs_of(np.array([-1, 0, 1, 0, 1])[tags], np.isin(tags, [1, 2]))
    found = np.stack([firsts, lasts, sequences.span_probabilities(tags, firsts, lasts)], axis=1)
    np.testing.assert_allclose(found, spans)


def test_a_tag_that_is_certain_but_illegal_is_not_given():
    sequences = TagSequences(log_softmax(np.array([[0.0, 1, 0, 5000, 0]] * 2), axis=1), np.array([2]))
    tags = sequences.likeliest()
    assert [TAGS[tag] for tag in tags] == ["B-a", "I-a"]
    assert np.isfinite(sequences.losses(tags)).all()
