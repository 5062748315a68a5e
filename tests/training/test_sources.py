"""Resident and streamed states, graphs built once, and runs side by side: none of them may change a result."""

from contextlib import ExitStack
from unittest.mock import patch

import jax
import numpy as np
import optax
import pytest

import glot_jax as gj
from glot_jax.model_config import ModelConfig
from glot_jax.saving.fitted import named_arrays
from glot_jax.search.splits import split_dataset
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.classification import Classification
from glot_jax.training import loop
from glot_jax.training.initialise import Candidate, initialise
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

SMALL_GLOT = gj.poolers.GlotConfig(gnn_width=8, density=0.3)


def candidate(pooler, seed=0, rate_factor=1.0):
    return Candidate(pooler.name, ModelConfig(pooler, reads_whole=False), seed, rate_factor)


def stored(backbone, pooler, rows, training):
    rows, reader = Rows(*rows), ModelConfig(pooler, max_length=backbone.max_length, reads_whole=False).reader(backbone)
    task = Classification.from_rows(rows, TaskSettings())
    dataset, _ = split_dataset(reader, task, rows, np.ones(len(rows.inputs)), None, training, 0)
    dataset.corpus.store()
    return dataset


def assert_same_run(found, expected):
    assert found[4:-1] == expected[4:-1]
    for epoch, expected_epoch in zip(found.history, expected.history, strict=True):
        assert epoch == pytest.approx(expected_epoch, abs=1e-5)
    for name, array in named_arrays(expected.model).items():
        np.testing.assert_allclose(named_arrays(found.model)[name], array, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "pooler",
    [pytest.param(SMALL_GLOT, marks=pytest.mark.large), gj.poolers.FusionConfig()],
    ids=lambda pooler: pooler.name,
)
def test_streaming_gives_the_weights_of_resident_states(pooler, tmp_path, monkeypatch):
    """Only resident states get graphs that were built once. SGD shows rounding as it is; Adam magnifies it."""
    backbone = gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path, max_position_embeddings=600))
    texts, labels = tiny.reviews(60)
    if pooler is SMALL_GLOT:
        texts[0] = "w1 w2 w3 " * 180
    training = gj.Training(
        max_epochs=2, batch_size=8, optimizer=optax.sgd, learning_rate=0.05, calibrate=False, held_out=0.1
    )
    monkeypatch.setattr("glot_jax.training.runs._SHORTEST_ROW_TO_KEEP_GRAPHS", 1)
    resident, streamed = (stored(backbone, pooler, (texts, labels), training) for _ in range(2))
    assert resident.is_resident
    monkeypatch.setenv("GLOT_RESIDENT_MB", "0")
    monkeypatch.setattr("glot_jax.states.dataset._CHUNK_BYTES", 80_000)
    assert not streamed.is_resident and 1 < streamed.steps_per_call(1) < 7

    start = initialise(candidate(pooler), resident, resident.folds[0], training)
    kept, not_kept = (
        loop.Runs([start], dataset, dataset.folds[0], training, False).neighbours for dataset in (resident, streamed)
    )
    assert kept.any() and not_kept is None
    assert_same_run(
        *(next(loop.train([candidate(pooler)], dataset, dataset.folds, training)) for dataset in (streamed, resident))
    )


def test_fifty_resident_steps_take_at_most_one_transfer_and_one_wait(backbone):
    training = gj.Training(batch_size=2, max_epochs=3, patience=None, held_out=0.1)
    dataset = stored(backbone, SMALL_GLOT, tiny.reviews(450), training)
    array_type, counts = type(jax.numpy.zeros(())), []
    fetch, read = jax.device_get, array_type.__array__

    def fetch_all(arrays):
        fetching.append(True)
        found = fetch(arrays)
        fetching.pop()
        return found

    def read_one(array, *arguments, **options):
        strays.extend([] if fetching else [array.shape])
        return read(array, *arguments, **options)

    def after_epoch(figures):
        counts.append((sent.call_count, fetched.call_count + waited.call_count + len(strays)))
        # From here on, a transfer that was not asked for by name raises.
        if figures["epoch"] == 1:
            guards.enter_context(jax.transfer_guard("disallow"))
        if figures["epoch"] == 3:
            guards.close()

    fetching, strays = [], []
    with (
        ExitStack() as guards,
        patch.object(jax, "device_put", wraps=jax.device_put) as sent,
        patch.object(jax, "device_get", wraps=fetch_all) as fetched,
        patch.object(jax, "block_until_ready", wraps=jax.block_until_ready) as waited,
        patch.object(array_type, "__array__", read_one),
    ):
        list(loop.train([candidate(SMALL_GLOT)], dataset, dataset.folds, training, callback=after_epoch))
    transfers, waits = np.subtract(counts[2], counts[0])
    steps = 2 * dataset.planner.steps_per_epoch
    assert steps > 400 and 0 < transfers <= steps / 50 and 0 < waits <= steps / 50


def test_runs_side_by_side_share_one_program_and_end_as_they_would_alone(backbone, monkeypatch, compilations):
    settings = {"max_epochs": 5, "patience": 2, "halve_after": 1, "optimizer": optax.sgd, "learning_rate": 0.05}
    training = gj.Training(**settings, calibrate=False)
    dataset = stored(backbone, SMALL_GLOT, tiny.reviews(70), training)
    runs = [candidate(SMALL_GLOT), candidate(SMALL_GLOT, rate_factor=1e-6), candidate(SMALL_GLOT, seed=1)]
    with compilations() as one_by_one:
        alone = list(loop.train(runs, dataset, dataset.folds, training))
    assert len({len(trained.history) for trained in alone}) > 1
    monkeypatch.setattr(loop, "runs_at_once", lambda: 3)
    with compilations() as side_by_side:
        together = list(loop.train(runs, dataset, dataset.folds, training))
    assert one_by_one.count("train_steps") == side_by_side.count("train_steps") == 1
    for found, expected in zip(together, alone, strict=True):
        assert_same_run(found, expected)
