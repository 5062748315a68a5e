import jax
import numpy as np
import pytest
from flax import nnx

from glot_jax.poolers import RollingMax, RollingMaxConfig
from tests.tiny import relative_error

STATES = np.random.default_rng(0).normal(size=(1, 24, 5)).astype(np.float32)
POOLER = RollingMax(5, RollingMaxConfig(window=4, features=6), rngs=nnx.Rngs(0))
pool = jax.jit(lambda segments: POOLER(STATES, segments[None], 2))


@pytest.mark.parametrize("first_length", [1, 3, 4, 15])
def test_it_follows_its_formula_in_each_text_of_a_row(first_length):
    segments = (np.arange(24) >= first_length).astype(np.int32)
    features = np.maximum(STATES[0] @ np.asarray(POOLER.hidden.kernel[...]) + np.asarray(POOLER.hidden.bias[...]), 0)
    features = features @ np.asarray(POOLER.projection.kernel[...]) + np.asarray(POOLER.projection.bias[...])
    for slot, found in enumerate(pool(segments)):
        expected = [
            np.convolve(feature, np.ones(4) / 4)[: len(feature)].max() for feature in features[segments == slot].T
        ]
        assert relative_error(found, expected) < 1e-5


def test_more_text_lowers_no_feature():
    by_length = np.stack([pool(np.where(np.arange(24) < length, 0, -1))[0] for length in range(1, 25)])
    assert np.diff(by_length, axis=0).min() >= 0 and (by_length[-1] > by_length[0]).any()


def test_a_tokens_weight_counts_the_highest_windows_that_hold_it():
    counts = np.zeros(24)
    for feature in np.asarray(POOLER._features(STATES[0])).T:
        end = np.convolve(feature, np.ones(4))[:24].argmax()
        counts[max(end - 3, 0) : end + 1] += 1
    found = jax.jit(lambda: POOLER.token_weights(STATES, np.zeros((1, 24), np.int32), 1))()
    assert relative_error(found[0], counts / counts.sum()) < 1e-6


def test_it_reads_the_middle_layer_unless_told():
    assert [RollingMaxConfig().reads(depth) for depth in (1, 12)] == [(1,), (6,)]
    assert RollingMaxConfig(layer=-1).reads(12) == (12,)
