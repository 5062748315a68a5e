from dataclasses import replace

import numpy as np
import pytest
import torch

import glot_jax as gj
from glot_jax.training.stopping import Race, RunLimits, Stopping


def after(losses, steps_per_epoch=500, **settings):
    return Stopping(
        gj.Training(**settings), steps_per_epoch, history=[{"loss": loss, "train_loss": loss} for loss in losses]
    )


def test_training_stops_after_its_patience_and_keeps_the_best_epoch():
    assert after([3, 2, 2.5], patience=2).reason is None
    stopped = after([3, 2, 2.5, 2.1], patience=2)
    assert (stopped.reason, stopped.best_epoch) == ("converged", 2)


@pytest.mark.parametrize("patience", [2, 3])
def test_patience_means_what_it_says_however_short_the_epochs(patience):
    assert [after([1] * (patience + more), 10, patience=patience).reason for more in (0, 1)] == [None, "converged"]


@pytest.mark.parametrize(("train_loss", "epochs"), [(0.9, 21), (0.1, 4)])
def test_by_default_a_head_gets_longer_only_while_it_has_yet_to_fit_its_rows(train_loss, epochs):
    history = [{"loss": 1, "train_loss": train_loss}] * epochs
    assert [Stopping(gj.Training(), 10, history=own).reason for own in (history[1:], history)] == [None, "converged"]


@pytest.mark.parametrize(
    ("losses", "settings", "reason"),
    [
        ([1.01, 1.0], {}, "behind its floor"),
        ([1.3, 1.0], {}, None),
        ([0.41, 0.4], {}, None),
        ([1.01, 1.0], {"max_epochs": 9}, None),
        ([1.01, 1.0], {"patience": 3}, None),
    ],
    ids=["far behind", "catching up", "ahead", "a budget", "a patience"],
)
def test_a_head_that_cannot_overtake_its_floor_is_given_up(losses, settings, reason):
    history = [{"loss": loss, "train_loss": 0.01} for loss in losses]
    assert Stopping(gj.Training(**settings), 10, RunLimits(race=Race(0.5, False)), history).reason == reason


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
        stopping.add({"loss": loss, "train_loss": loss, "accuracy": accuracy})
        assert stopping.rate_factor == optimizer.param_groups[0]["lr"]
    assert stopping.rate_factor < 1 and stopping.best_epoch == 1 + accuracies.argmax()
