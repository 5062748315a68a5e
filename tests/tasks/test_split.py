import numpy as np
import pytest

from glot_jax.tasks.split import hold_out


def test_each_class_gives_its_share():
    labels = np.repeat([0, 1, 2], [200, 50, 4])
    train, held = hold_out(labels, np.arange(254), 0.1, seed=0)
    assert np.bincount(labels[held], minlength=3).tolist() == [20, 5, 0]
    assert sorted([*train, *held]) == list(range(254))


@pytest.mark.parametrize("seed", range(30))
def test_identical_texts_stay_on_one_side_and_every_class_is_trained_on(seed):
    generator = np.random.default_rng(seed)
    labels, groups = generator.zipf(2, 120).clip(max=9), generator.integers(0, 70, 120)
    train, held = hold_out(labels, groups, 0.3, seed)
    assert len(held)
    assert not set(groups[train]) & set(groups[held])
    assert set(labels[train]) == set(labels)


def test_one_class_is_never_held_out_alone():
    _, held = hold_out(np.repeat([0, 1], [100, 2]), np.arange(102), 0.1, seed=0)
    assert len(held) == 0
