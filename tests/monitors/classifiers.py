"""Classifiers with random weights, on which every part of a monitor moves the answer."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import glot_jax as gj
from glot_jax.pipeline import Pipeline
from glot_jax.poolers.parts import Standardiser
from glot_jax.saving.fitted import Fitted
from glot_jax.tasks.classification import Classification
from tests import tiny

CLASSES = Classification(classes=np.array(["a", "b", "c"]))


def random_monitor(backbone, pooler="rolling-max", *, task=CLASSES, share=None, **settings):
    """`share` is the head's, on a floor."""
    config = tiny.model_config(pooler, **settings).variants(backbone)[-1]
    model, random = config.build(backbone, task, seed=0), np.random.default_rng(0)

    def moved(array):
        return jnp.asarray(np.float32(array + random.normal(0, 0.1, array.shape)))

    if share is not None:
        model.head.floor = config.floor(backbone, task, model.head, share)
        model.head.floor.share.set_value(jnp.float32(share))
        model.head.floor.centre.set_value(moved(model.head.floor.centre[...]))
    nnx.update(model, jax.tree.map(moved, nnx.state(model, nnx.Param)))
    for _, part in nnx.iter_modules(model):
        if isinstance(part, Standardiser):
            nnx.update(part, jax.tree.map(moved, nnx.state(part)))
    return gj.TextClassifier.from_fitted(Fitted(Pipeline(backbone, config, task, model), gj.Training(), 0, {}, []))


def word_prefixes(text):
    """Under the tiny tokenizer, one for each token: the first is the start token alone."""
    words = text.split()
    return [" ".join(words[:count]) for count in range(len(words) + 1)]
