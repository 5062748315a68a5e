import jax
import numpy as np
from flax import nnx
from scipy.special import softmax

import glot_jax as gj
from glot_jax.states.store import stored_layers
from tests import tiny


def test_fusion_is_glot_on_the_mix_beside_cayley():
    generator, segments = np.random.default_rng(0), np.array([[0, 0, 0, 1, 1, -1]])
    states, means = (generator.normal(size=shape).astype(np.float32) for shape in ((1, 6, 2, 4), (2, 7, 4)))
    pooler = gj.poolers.Fusion(4, 7, gj.poolers.FusionConfig(layers=(2, -1)), rngs=nnx.Rngs(0))
    pooler.tokens.logits[...] = np.float32([0.1, 0])
    pooler.tokens.glot.tau[...] = np.float32(-1)

    @jax.jit
    def both(pooler):
        glot = pooler.tokens.glot(softmax(np.float32([1, 0])) @ states, segments, 2)
        return pooler(states.reshape(1, 6, 8), segments, means), (glot, pooler.layers(means))

    found, halves = both(pooler)
    assert tiny.relative_error(found, np.hstack(halves)) < 1e-5


def test_the_store_holds_the_mixed_layers_and_the_means(backbone):
    config = gj.poolers.FusionConfig(layers=(1, 2))
    model = gj.TextClassifier(backbone, config, training=gj.Training(max_epochs=1)).fit(*tiny.reviews(96))
    assert [stored.layer for stored in stored_layers()] == [1, 2, "means"]
    assert abs(model.report_["pooler"]["density"] - 0.1) < 0.02
