import pytest

import glot_jax as gj
from glot_jax.training.stopping import Stopping


def history(*losses):
    return [{"loss": loss} for loss in losses]


def test_training_stops_after_its_patience_and_keeps_the_best_epoch():
    stopping = Stopping(gj.Training(patience=2), steps_per_epoch=500)
    assert stopping.reason(history(3, 2, 2.5)) is None
    assert stopping.reason(history(3, 2, 2.5, 2.1)) == "converged"
    assert stopping.best_epoch(history(3, 2, 2.5, 2.1)) == 2


def test_short_epochs_get_more_patience():
    stopping = Stopping(gj.Training(patience=2), steps_per_epoch=10)
    assert [stopping.reason(history(*[1] * epochs)) for epochs in (20, 21)] == [None, "converged"]


def test_another_metric_chooses_the_epoch_and_the_loss_breaks_its_ties():
    epochs = [{"loss": 0.1, "f1": 0.5}, {"loss": 0.3, "f1": 0.9}, {"loss": 0.2, "f1": 0.9}]
    assert Stopping(gj.Training(metric="f1"), 500).best_epoch(epochs) == 3


@pytest.mark.parametrize(
    "settings", [{"learning_rate": 0}, {"batch_size": 0}, {"held_out": 1}, {"max_epochs": 1.5}], ids=str
)
def test_an_impossible_setting_is_named(settings):
    with pytest.raises(gj.GlotError, match=next(iter(settings))):
        gj.Training(**settings)


def test_the_rate_is_halved_on_each_plateau():
    stopping, losses = Stopping(gj.Training(halve_after=2), 1), [3, 2, 2, 2, 1, 1, 1, 1, 1]
    factors = [stopping.rate_factor([{"loss": loss} for loss in losses[:done]]) for done in range(10)]
    assert factors == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125]
