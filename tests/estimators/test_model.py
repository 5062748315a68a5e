"""`model_` under a user's own transformations, and `warm_up`."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy.special import softmax
from sklearn.exceptions import NotFittedError

import glot_jax as gj
from glot_jax.backbones.packing import Shape
from glot_jax.pipeline import Pipeline
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

TEXTS = tiny.random_texts(9, shortest=0, longest=40)
BRIEF = gj.Training(max_epochs=2, learning_rate=0.02)
PAIRS, SCORES = tiny.scored_pairs(40)


def test_the_model_gives_the_classifiers_logits_under_jit_and_vmap(classifier):
    expected = classifier.predict_proba(TEXTS)
    logits = jax.jit(lambda model, rows: model(rows))(classifier.model_, classifier.tokenize(TEXTS))
    np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=1e-5)
    batches = [classifier.tokenize(TEXTS[first : first + 3], shape=(3, 48)) for first in (0, 3, 6)]
    mapped = jax.jit(jax.vmap(classifier.model_))(jax.tree.map(lambda *arrays: np.stack(arrays), *batches))
    np.testing.assert_allclose(softmax(mapped, axis=2).reshape(9, 2), expected, atol=1e-5)


def test_a_user_can_train_the_whole_model_and_the_classifier_stays_as_it_was(classifier):
    texts, _ = tiny.reviews(8)
    before, rows, wrong = classifier.predict_proba(texts), classifier.tokenize(texts), jnp.arange(8) % 2
    model = classifier.model_
    optimizer = nnx.Optimizer(model, optax.sgd(0.01), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        def loss_of(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(rows), wrong).mean()

        loss, gradients = nnx.value_and_grad(loss_of)(model)
        optimizer.update(model, gradients)
        return loss

    assert step(model, optimizer) > step(model, optimizer)
    trained, frozen = (network.blocks[0].query.kernel[...] for network in (model.network, classifier.backbone.network))
    assert not np.array_equal(trained, frozen)
    np.testing.assert_array_equal(classifier.predict_proba(texts), before)


def test_a_short_text_beside_a_long_one_keeps_its_whole_graph(tmp_path):
    checkpoint = tiny.save_checkpoint(tmp_path, max_position_embeddings=600)
    config = gj.poolers.GlotConfig(density=1.0, max_neighbours=4, gnn_width=8)
    classifier = gj.TextClassifier(checkpoint, config, training=BRIEF, max_length=600, long_texts="cut")
    classifier.fit(*tiny.reviews(20))
    texts = [TEXTS[0], " ".join(tiny.WORDS * 13), TEXTS[1]]
    expected = classifier.encode(texts)
    assert tiny.relative_error(classifier.model_.pool(classifier.tokenize(texts)), expected) < 1e-5


def test_rows_of_unequal_shapes_and_an_unfitted_model_are_refused(classifier, backbone):
    with pytest.raises(AssertionError, match="shape"):
        classifier.model_(gj.TokenRows(np.zeros((1, 4), int), np.zeros((1, 4), int), np.zeros((1, 5), int)))
    with pytest.raises(NotFittedError):
        gj.TextClassifier(backbone).model_  # noqa: B018


def test_a_pickle_holds_no_network(classifier):
    classifier.predict(TEXTS)
    pickled = pickle.dumps(classifier)
    assert b"EncoderBlock" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict_proba(TEXTS), classifier.predict_proba(TEXTS))


@pytest.mark.large
def test_no_request_compiles_after_warm_up(tmp_path, compilations):
    encoder = gj.SentenceEncoder(tiny.save_checkpoint(tmp_path, hidden_size=8), max_length=64).warm_up()
    encoder.keep_states(tiny.random_texts(100, longest=60, seed=1))
    with compilations() as compiled:
        for count in (1, 2, 5, 30, 100, 700):
            for longest in (1, 12, 60):
                encoder.encode(tiny.random_texts(count, longest=longest, seed=1))
    assert compiled == []


@pytest.mark.parametrize("pairs", ["joint", "compare"])
def test_a_warm_model_answers_small_requests_as_a_cold_one(backbone, pairs, monkeypatch):
    monkeypatch.setattr("glot_jax.pipeline.call_shapes", lambda *_: [Shape(1, 16), Shape(1, 32)])
    model = gj.TextClassifier(backbone, "mean", pairs=pairs, training=BRIEF).fit(PAIRS, np.greater(SCORES, 2))
    request = [("w1", "w2 w3 w4"), ("w5 w6 w7 w8 w9", "w1")]
    cold = model.predict_proba(request)
    model.warm_up()
    monkeypatch.delattr(Pipeline, "_run")
    np.testing.assert_allclose(model.predict_proba(request), cold, atol=1e-6)
