"""Estimators with random heads, and how their answers are compared with the runtime's."""

from pathlib import Path

import jax
import numpy as np
from flax import nnx

import glot_jax as gj
from glot_jax.pipeline import Pipeline
from glot_jax.saving.fitted import Fitted
from glot_jax.saving.training_summary import Familiar
from glot_jax.tasks.base import slots_per_output
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.regression import Regression
from glot_jax.tasks.tags import Tags
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
BACKBONE = FIXTURES / "format-1/backbone"
SHIPPED = FIXTURES / "export-1"


def with_random_head(backbone, task, pooler="mean", **reading):
    """As if it had been fitted, which would take far longer."""
    config, generator = tiny.model_config(pooler, **reading), np.random.default_rng(0)
    model = config.build(backbone, task, seed=0)
    weights = nnx.state(model, nnx.Param)
    nnx.update(model, jax.tree.map(lambda x: jax.device_put(generator.normal(size=x.shape).astype(x.dtype)), weights))
    topics = generator.normal(size=(4, backbone.width * slots_per_output(task.pairs)))
    familiar = Familiar.of_vectors(topics.repeat(20, axis=0) + generator.normal(size=(80, topics.shape[1])))
    if task.has_one_label:
        familiar = familiar.with_doubt()
    fitted = Fitted(Pipeline(backbone, config, task, model), gj.Training(), 0, {}, [], familiar=familiar)
    return getattr(gj, task.estimator).from_fitted(fitted)


def one_of_each_kind(backbone, **reading):
    tags = {"classes": np.array(["late", "lost", "rude"]), "thresholds": np.array([0.02, 0.5, 0.98])}
    tasks = {
        "intent": Classification(classes=np.array(["délai", "other", "refund"])),
        "is_spam": Classification(classes=np.array([False, True])),
        "topics": Tags(**tags),
        "flags": Tags(**tags, form="matrix"),
        "stars": Regression(target_mean=3.0, target_spread=1.5),
    }
    heads = {name: with_random_head(backbone, task, **reading) for name, task in tasks.items()}
    return heads | {"vectors": gj.SentenceEncoder(backbone, "mean", **reading)}


def calls_of(estimator):
    return [call for call in ("predict", "predict_proba", "unfamiliarity", "encode") if hasattr(estimator, call)]


def assert_same(found, expected):
    """Labels and tags exactly, with their types; numbers as far as float32 goes."""
    assert type(found) is type(expected)
    if isinstance(expected, list):
        assert found == expected
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, atol=2e-5, rtol=1e-4, strict=True)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)
