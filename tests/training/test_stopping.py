from dataclasses import replace

import numpy as np
import pytest
import torch

import glot_jax as gj
from glot_jax.training.stopping import Stopping


def after(losses, steps_per_epoch=500, **settings):
    return Stopping(gj.Training(**settings), steps_per_epoch, history=[{"loss": loss} for loss in losses])


def test_training_stops_after_its_patience_and_keeps_the_best_epoch():
    assert after([3, 2, 2.5], patience=2).reason is None
    stopped = after([3, 2, 2.5, 2.1], patience=2)
    assert (stopped.reason, stopped.best_epoch) == ("converged", 2)


def test_short_epochs_get_more_patience():
    assert [after([1] * epochs, 10, patience=2).reason for epochs in (20, 21)] == [None, "converged"]


def test_another_metric_chooses_the_epoch_and_the_loss_breaks_its_ties():
    epochs = [{"loss": 0.1, "f1": 0.5}, {"loss": 0.3, "f1": 0.9}, {"loss": 0.2, "f1": 0.9}]
    assert Stopping(gj.Training(metric="f1"), 500, history=epochs).best_epoch == 3


@pytest.mark.parametrize(
    "settings",
    [{"learning_rate": 0}, {"batch_size": 0}, {"held_out": 1}, {"max_epochs": 1.5}, {"optimizer": "lion"}],
    ids=str,
)
def test_an_impossible_setting_is_named(settings):
    with pytest.raises(gj.GlotError, match=next(iter(settings))):
        gj.Training(**settings)


def test_the_rate_is_halved_on_each_plateau():
    losses = [3, 2, 2, 2, 1, 1, 1, 1, 1]
    factors = [after(losses[:done], halve_after=2).rate_factor for done in range(10)]
    assert factors == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125]


@pytest.mark.parametrize("seed", range(5))
def test_ilses_preset_halves_as_pytorch_does_on_the_loss_and_keeps_the_best_score(seed):
    losses, accuracies = np.random.default_rng(seed).random((2, 50))
    losses -= np.linspace(0, 1, 50)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=3, threshold=0)
    stopping = Stopping(replace(gj.Training.ilse_paper(), metric="accuracy"), 100)
    for loss, accuracy in zip(losses, accuracies, strict=True):
        scheduler.step(loss)
        stopping.add({"loss": loss, "accuracy": accuracy})
        assert stopping.rate_factor == optimizer.param_groups[0]["lr"]
    assert stopping.rate_factor < 1 and stopping.best_epoch == 1 + accuracies.argmax()
