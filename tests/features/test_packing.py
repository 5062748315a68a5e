import numpy as np
import pytest

from glot_jax.features.batches import Batcher, Features, deal
from glot_jax.features.packing import pack, round_up


@pytest.mark.parametrize("seed", range(20))
def test_every_text_is_packed_once_and_no_row_overflows(seed):
    lengths = np.random.default_rng(seed).integers(0, 65, 50).tolist()
    rows = pack(lengths, 64)
    assert sorted(text for row in rows for text in row) == list(range(50))
    assert all(sum(lengths[text] for text in row) <= 64 for row in rows)


def test_sizes_come_from_a_ladder():
    assert sorted({round_up(count, steps=2) for count in np.arange(25)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24]


@pytest.mark.parametrize("seed", range(10))
def test_a_batch_holds_each_texts_states_and_keeps_long_texts_apart(seed):
    generator = np.random.default_rng(seed)
    lengths = generator.integers(0, 130, 8)
    texts = [generator.normal(size=(length, 3)) for length in lengths]
    blocks = Batcher(lengths, slots=8, long_after=100)(list(map(Features, texts))).blocks
    for slot, text in enumerate(texts):
        np.testing.assert_array_equal(np.concatenate([states[segments == slot] for states, segments in blocks]), text)
        assert all((segments.shape[1] > 100) == (len(text) > 100) for _, segments in blocks if slot in segments)


@pytest.mark.parametrize(("items", "batches"), [(1, 1), (33, 2), (1000, 32)])
def test_dealt_batches_hold_every_item_once_and_nearly_equal_tokens(items, batches):
    generator = np.random.default_rng(0)
    lengths = generator.integers(1, 100, items)
    dealt = deal(lengths, batches, generator)
    assert sorted(np.concatenate(dealt)) == list(range(items))
    assert np.ptp([len(batch) for batch in dealt]) <= 1
    assert np.ptp([lengths[batch].sum() for batch in dealt]) < 100


def test_batches_of_a_long_tailed_corpus_come_in_few_shapes():
    generator = np.random.default_rng(0)
    lengths = generator.lognormal(3, 0.7, 5000).astype(int).clip(1, 512)
    batcher = Batcher(lengths, slots=32, long_after=512, tight=False)
    batches = ([Features(np.zeros((length, 1))) for length in generator.choice(lengths, 32)] for _ in range(1000))
    assert len({batcher(texts).blocks[0].segments.shape for texts in batches}) <= 8
