"""Resident and streamed states, graphs built once, and runs side by side: none of them may change a result."""

from contextlib import ExitStack
from unittest.mock import patch

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import glot_jax as gj
from glot_jax.adapting.design import Design
from glot_jax.features.sources import ResidentSource, StreamedSource
from glot_jax.models.saving import named_arrays
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.classification import Classification
from glot_jax.training import trainer as training_loop
from glot_jax.training.problem import Problem
from glot_jax.training.runs import Run
from glot_jax.training.trainer import Trainer
from tests import tiny

SMALL_GLOT = gj.poolers.GlotConfig(gnn_width=8, density=0.3)


def trainer_for(backbone, pooler, rows, **settings):
    rows = Rows(*rows)
    task = Classification.for_rows(rows, TaskSettings())
    problem = Problem.from_rows(Design(pooler).reader(backbone, backbone.max_length), task, rows, None, 0.1, 0, False)
    problem.corpus.store()
    return Trainer(problem, gj.Training(**settings))


def assert_same_run(found, expected):
    assert found.report | {"tokens_extracted": 0} == expected.report | {"tokens_extracted": 0}
    for epoch, expected_epoch in zip(found.history, expected.history, strict=True):
        assert epoch == pytest.approx(expected_epoch, abs=1e-5)
    for name, array in named_arrays(expected.head).items():
        np.testing.assert_allclose(named_arrays(found.head)[name], array, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("pooler", [SMALL_GLOT, gj.poolers.FusionConfig()], ids=lambda pooler: pooler.name)
def test_streaming_gives_the_weights_of_resident_states(pooler, tmp_path, monkeypatch):
    """Only resident states get graphs that were built once. SGD shows rounding as it is; Adam magnifies it."""
    backbone = gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path, max_position_embeddings=600))
    texts, labels = tiny.reviews(60)
    if pooler is SMALL_GLOT:
        texts[0] = "w1 w2 w3 " * 180
    settings = {"max_epochs": 2, "batch_size": 8, "optimizer": optax.sgd, "learning_rate": 0.05}
    resident = trainer_for(backbone, pooler, (texts, labels), **settings)
    monkeypatch.setenv("GLOT_RESIDENT_MB", "0")
    monkeypatch.setattr("glot_jax.features.sources._CHUNK_BYTES", 80_000)
    streamed = trainer_for(backbone, pooler, (texts, labels), **settings)
    assert (type(resident.source), type(streamed.source)) == (ResidentSource, StreamedSource)
    assert 1 < streamed.source.steps_per_call(8) < 7
    start = resident.calibration.start(Run(Design(pooler), 0))
    assert resident.neighbours(start).any() and streamed.neighbours(start) is None
    assert_same_run(*streamed.fit([Run(Design(pooler), 0)]), *resident.fit([Run(Design(pooler), 0)]))


def test_fifty_resident_steps_take_at_most_one_transfer_and_one_wait(backbone):
    trainer = trainer_for(backbone, SMALL_GLOT, tiny.reviews(450), batch_size=2, max_epochs=3, patience=None)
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
        list(trainer.fit([Run(Design(SMALL_GLOT), 0)], callback=after_epoch))
    transfers, waits = np.subtract(counts[2], counts[0])
    steps = 2 * trainer.planner.steps_per_epoch
    assert steps > 400 and 0 < transfers <= steps / 50 and 0 < waits <= steps / 50


def test_runs_side_by_side_share_one_program_and_end_as_they_would_alone(backbone, monkeypatch, compilations):
    monkeypatch.setattr("glot_jax.training.stopping._PATIENCE_STEPS", 1)
    settings = {"max_epochs": 5, "patience": 2, "halve_after": 1, "optimizer": optax.sgd, "learning_rate": 0.05}
    trainer = trainer_for(backbone, SMALL_GLOT, tiny.reviews(70), **settings)
    runs = [Run(Design(SMALL_GLOT), 0), Run(Design(SMALL_GLOT), 0, rate_factor=1e-6), Run(Design(SMALL_GLOT), 1)]
    with compilations() as one_by_one:
        alone = list(trainer.fit(runs))
    assert len({len(trained.history) for trained in alone}) > 1
    monkeypatch.setattr(training_loop, "runs_at_once", lambda: 3)
    with compilations() as side_by_side:
        together = list(trainer.fit(runs))
    assert one_by_one.count("train_steps") == side_by_side.count("train_steps") == 1
    for found, expected in zip(together, alone, strict=True):
        assert_same_run(found, expected)


def test_a_subclass_of_glot_still_pools_in_its_own_way():
    class Mine(gj.poolers.Glot):
        pass

    assert gj.poolers.Glot(4, rngs=nnx.Rngs(0)).has_frozen_graph
    assert not Mine(4, rngs=nnx.Rngs(0)).has_frozen_graph
