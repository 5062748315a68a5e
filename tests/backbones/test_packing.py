import numpy as np
import pytest

from glot_jax.backbones import packing


@pytest.mark.parametrize("tokens_per_call", [512, 16384])
@pytest.mark.parametrize("seed", range(12))
def test_every_text_is_read_once_in_a_shape_that_was_foreseen(seed, tokens_per_call, monkeypatch):
    monkeypatch.setattr(packing, "tokens_per_call", lambda: tokens_per_call)
    generator = np.random.default_rng(seed)
    longest = [3, 40, 512, 1500][seed % 4]
    lengths = generator.integers(0, longest + 1, [1, 7, 400][seed % 3])
    sequences = [generator.integers(1, 99, length) for length in lengths]
    foreseen, seen = packing.call_shapes(longest, devices=1), []
    for rows, places in packing.packed_calls(sequences):
        assert rows.ids.shape in foreseen and len(places) <= rows.slots
        for slot, text in enumerate(places):
            np.testing.assert_array_equal(rows.ids[rows.segments == slot], sequences[text])
            np.testing.assert_array_equal(rows.positions[rows.segments == slot], np.arange(lengths[text]))
            assert (rows.segments == slot).any(1).sum() <= 1
            assert (rows.ids.shape[1] > 512) == (lengths[text] > 512)
        seen += places
    assert sorted(seen) == list(range(len(lengths)))


def test_mixed_lengths_leave_little_padding_and_short_texts_keep_short_rows():
    lengths = np.random.default_rng(0).lognormal(3, 1, 2000).astype(int).clip(3, 256)
    shapes = np.array([rows.ids.shape for rows, _ in packing.packed_calls([np.ones(length) for length in lengths])])
    assert shapes.prod(1).sum() < 1.1 * lengths.sum()
    assert np.median(shapes[:, 1]) <= 128


@pytest.mark.parametrize(
    ("backend", "memory", "tokens"),
    [("cpu", np.inf, 512), ("gpu", 1e9, 512), ("tpu", 16e9, 4096), ("gpu", 60e9, 16384), ("gpu", np.inf, 4096)],
)
def test_a_call_is_sized_from_the_devices_memory(backend, memory, tokens, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: backend)
    monkeypatch.setattr("glot_jax.devices.device_memory", lambda: memory)
    assert max(rows.ids.size for rows, _ in packing.packed_calls([np.ones(64)] * 600)) == tokens
