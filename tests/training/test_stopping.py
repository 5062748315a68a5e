import pytest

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
