import jax
import numpy as np
import pytest

from glot_jax.backbones.packing import first_fit, round_up
from glot_jax.states.dataset import StateTable, gather_batch
from glot_jax.states.plans import ENTRY, EXAMPLE, Planner, shuffle_into_batches


@pytest.mark.parametrize("seed", range(20))
def test_packed_texts_neither_overlap_nor_cross_a_rows_end(seed):
    lengths = np.random.default_rng(seed).integers(0, 65, (3, 50))
    for sizes, starts, rows in zip(lengths, *first_fit(lengths, 64), strict=True):
        places = np.concatenate([np.arange(start, start + size) for start, size in zip(starts, sizes, strict=True)])
        assert len(set(places)) == len(places) and places.max() // 64 == rows - 1
        assert (starts // 64 == (starts + sizes - 1) // 64)[sizes > 0].all()


def test_sizes_come_from_a_ladder():
    assert sorted({round_up(count, steps=2) for count in np.arange(25)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24]


@pytest.mark.parametrize(("items", "batches"), [(1, 1), (33, 2), (1000, 32)])
def test_shuffled_batches_hold_every_item_once_and_nearly_equal_tokens(items, batches):
    generator = np.random.default_rng(0)
    lengths = generator.integers(1, 100, items)
    drawn = [batch[batch >= 0] for batch in shuffle_into_batches(lengths, batches, generator)]
    assert sorted(np.concatenate(drawn)) == list(range(items))
    assert np.ptp([len(batch) for batch in drawn]) <= 1
    assert np.ptp([lengths[batch].sum() for batch in drawn]) < 100


@pytest.mark.parametrize("seed", range(3))
def test_a_step_gathers_each_texts_states_and_keeps_long_texts_apart(seed):
    generator = np.random.default_rng(seed)
    lengths = np.r_[generator.integers(0, 90, 37), 500, 513, 700]
    starts, tokens = np.cumsum(lengths) - lengths, generator.normal(size=(lengths.sum(), 2)).astype(np.float32)
    table = jax.device_put(StateTable((tokens,), (0,), starts, lengths))
    texts = generator.permutation(40).reshape(20, 2)
    texts[0, 1] = -1
    seen = []
    for layout, indices in Planner(texts, lengths, batch_size=6).epoch([seed], 1, most_steps=50):
        for (step,) in indices:
            blocks = jax.device_get(jax.jit(gather_batch, static_argnums=(1, 3))(table, layout, step, None).blocks)
            assert all(not states[segments < 0].any() for states, segments, _ in blocks)
            for slot, entry in enumerate(step[ENTRY]):
                expected = tokens[starts[entry] :][: lengths[entry] * (entry >= 0)]
                np.testing.assert_array_equal(np.concatenate([x[owners == slot] for x, owners, _ in blocks]), expected)
                assert all((x.shape[1] > 512) == (len(expected) > 512) for x, owners, _ in blocks if slot in owners)
            seen += [example for example in step[EXAMPLE, ::2] if example >= 0]
    assert sorted(seen) == list(range(20))


def test_a_long_tailed_corpus_takes_few_layouts_and_little_padding():
    lengths = np.random.default_rng(0).lognormal(3, 0.7, 5000).astype(int).clip(1, 512)
    planner = Planner(np.arange(5000)[:, None], lengths, batch_size=32)
    plans = [plan for number in range(5) for plan in planner.epoch([0], number, most_steps=100)]
    assert len({(plan.layout, len(plan.indices)) for plan in plans}) <= 4
    room = sum(
        (plan.indices[:, 0, EXAMPLE] >= 0).any(1).sum() * shape.rows * shape.length
        for plan in plans
        for shape in plan.layout
    )
    assert room < 1.3 * 5 * lengths.sum()


@pytest.mark.parametrize("share_of_short", [0, 0.8])
def test_long_documents_take_one_layout_and_little_padding(share_of_short):
    generator = np.random.default_rng(0)
    lengths = np.where(generator.random(320) < share_of_short, 100, generator.integers(900, 1100, 320))
    planner = Planner(np.arange(320)[:, None], lengths, batch_size=32)
    assert {plan.layout for number in range(5) for plan in planner.epoch([0], number, 100)} == {planner.usual}
    assert 10 * sum(shape.rows * shape.length for shape in planner.usual) < 1.4 * lengths.sum()
