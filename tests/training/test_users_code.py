"""Poolers and optimizers that users write."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx

import glot_jax as gj
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

DATA = tiny.reviews(48)
BRIEF = gj.Training(max_epochs=3)


class Unusual(gj.poolers.TokenPooler):
    """It holds a random key, and weights in bfloat16."""

    def __init__(self, width, rngs):
        self.output_width = width
        self.mean = gj.poolers.Mean(width)
        self.dropout = nnx.Dropout(0.1, deterministic=True, rngs=rngs)
        self.linear = nnx.Linear(width, width, param_dtype=jnp.bfloat16, rngs=rngs)

    def __call__(self, states, segments, slots, *, key=None):
        return self.linear(self.dropout(self.mean(states, segments, slots)))


@dataclass(frozen=True, kw_only=True)
class UnusualConfig(gj.poolers.TokenPoolerConfig):
    cannot_be_hashed: list = field(default_factory=list)

    name = "unusual"

    def build(self, width, *, causal, rngs):
        return Unusual(width, rngs)


def test_an_unusual_pooler_learns(backbone):
    history = gj.TextClassifier(backbone, UnusualConfig(), training=BRIEF).fit(*DATA).history_
    assert history[-1]["train_loss"] < history[0]["train_loss"]


def test_optimizers_that_differ_only_by_the_weights_names_share_no_checkpoint(backbone, tmp_path):
    def history(decayed, checkpoints):
        mask = {"output.linear.kernel": decayed, "output.linear.bias": False}
        training = gj.Training(max_epochs=2, optimizer=lambda rate: optax.adamw(rate, weight_decay=100.0, mask=mask))
        return gj.TextClassifier(backbone, "mean", training=training).fit(*DATA, checkpoints=checkpoints).history_

    assert history(False, tmp_path) != history(True, tmp_path) == history(True, None)


def test_a_run_that_a_callback_ends_resumes_from_its_last_checkpoint(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("glot_jax.training.checkpoints._SECONDS_BETWEEN_CHECKPOINTS", 0)

    def interrupt(figures):
        if figures["epoch"] == 2:
            raise KeyboardInterrupt

    model, seen = gj.TextClassifier(backbone, "mean", training=BRIEF), []
    with pytest.raises(KeyboardInterrupt):
        model.fit(*DATA, checkpoints=tmp_path, callback=interrupt)
    model.fit(*DATA, checkpoints=tmp_path, callback=seen.append)
    assert [figures["epoch"] for figures in seen] == [2, 3]


@pytest.mark.parametrize("fitted", [True, False])
def test_the_models_first_use_may_be_under_jit(backbone, fitted):
    model = gj.SentenceEncoder(backbone, training=BRIEF, random_state=0 if fitted else None)
    if fitted:
        model.fit(*tiny.scored_pairs(20))
    traced = jax.jit(lambda rows: model.model_(rows))(backbone.tokenize(["w1 w2"]))
    assert tiny.relative_error(traced, model.encode(["w1 w2"])) < 1e-5
