"""A graph, a convolution and states of the user's own: in fit, predict, compare and explain, and saved."""

import json
import pickle
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from sklearn.model_selection import cross_val_score

import glot_jax as gj
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

DATA = tiny.reviews(60)
BRIEF = gj.Training(max_epochs=2, floor=False, held_out=0.1)


def previous_token(states, segments):
    return jnp.broadcast_to(jnp.eye(segments.shape[1], k=-1, dtype=bool), (*segments.shape, segments.shape[1]))


def chain(layers):
    return np.eye(layers, k=-1, dtype=bool)


class Summing(nnx.Module):
    def __init__(self, inputs, outputs, *, rngs):
        self.linear = nnx.Linear(inputs, outputs, rngs=rngs)

    def __call__(self, nodes, mask):
        return self.linear(mask @ nodes)


TOKENS = gj.poolers.GlotConfig(graph=previous_token, convolution=Summing, gnn_width=4, gnn_layers=1)
LAYERS = gj.poolers.CayleyConfig(graph=chain, convolution=Summing, hidden_width=4)


def summed_with_previous(linear, x):
    return linear(x + np.vstack([0 * x[:1], x[:-1]]))


@pytest.mark.parametrize("tokens", [5, 700])
def test_a_token_graph_and_convolution_follow_their_formula_in_short_and_long_texts(tokens):
    pooler = gj.poolers.Glot(3, TOKENS, rngs=nnx.Rngs(0))
    states = np.random.default_rng(0).normal(size=(1, tokens + 2, 3)).astype(np.float32)
    segments = np.r_[np.zeros(tokens, int), -1, -1][None]
    _, hidden = pooler.refine(jnp.asarray(states), pooler.token_graph(states, segments, 1))
    expected = jax.nn.relu(summed_with_previous(pooler.convolutions[0].linear, states[0, :tokens]))
    np.testing.assert_allclose(hidden[0, :tokens], expected, atol=1e-5)


def test_a_layer_graph_and_convolution_follow_their_formula():
    pooler, means = gj.poolers.Cayley(3, 5, LAYERS, rngs=nnx.Rngs(0)), np.random.default_rng(0).normal(size=(1, 5, 3))
    nodes = summed_with_previous(pooler.convolutions[0].linear, pooler.projection(jnp.asarray(means[0]), None))
    np.testing.assert_allclose(pooler(means)[0], jax.nn.relu(pooler.norms[0](nodes)).mean(0), atol=1e-5)


def by_distance(states, segments):
    """Its gradient is NaN on the diagonal, where it gives a self loop of weight 2."""
    return 2 * jnp.exp(-jnp.linalg.norm(states[:, :, None] - states[:, None], axis=-1))


def test_a_token_graphs_weights_reach_the_convolution_within_each_text():
    config = gj.poolers.GlotConfig(graph=by_distance, convolution="gcn", gnn_width=4, gnn_layers=1)
    pooler, segments = gj.poolers.Glot(3, config, rngs=nnx.Rngs(0)), np.array([[0, 0, 0, 1, 1, 1, 1, -1]])
    states = np.random.default_rng(0).normal(size=(1, 8, 3)).astype(np.float32)

    @jax.jit
    def results(states):
        hidden, pull_back = jax.vjp(lambda x: pooler.refine(x, pooler.token_graph(x, segments, 2))[1], states)
        return hidden, *pull_back(hidden), pooler.token_graph(states, segments, 2).counts()

    hidden, gradient, counts = results(states)
    text = states[0, 3:7]
    weights = 2 * np.exp(-np.linalg.norm(text[:, None] - text, axis=-1))
    normalised = weights / np.sqrt(np.outer(weights.sum(1), weights.sum(1)))
    expected = np.maximum(normalised @ text @ pooler.convolutions[0].kernel[...], 0)
    np.testing.assert_allclose(hidden[0, 3:7], expected, atol=1e-5)
    assert np.isfinite(gradient).all() and counts.tolist() == [18, 18, 0]


@pytest.mark.parametrize("form", ["jraph", "dense"])
def test_a_layer_graphs_weights_follow_their_formula(form):
    weights, means = np.arange(9).reshape(3, 3) / 4, np.random.default_rng(0).normal(size=(1, 3, 3))
    config = gj.poolers.FullyConnectedConfig(graph=lambda layers: weights, hidden_width=4, form=form)
    pooler = gj.poolers.FullyConnected(3, 3, config, rngs=nnx.Rngs(0))
    with_own_term = np.where(np.eye(3), 1, weights)
    nodes = with_own_term @ pooler.projection(jnp.asarray(means[0]), None) @ pooler.convolutions[0].kernel[...]
    np.testing.assert_allclose(pooler(means)[0], pooler.norms[0](jax.nn.relu(nodes)).mean(0), atol=1e-5)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_a_weight_that_is_negative_or_not_finite_is_refused(weight):
    tokens = gj.poolers.GlotConfig(graph=lambda *given: jnp.where(previous_token(*given), weight, 0))
    layers = gj.poolers.CayleyConfig(graph=lambda layers: np.where(chain(layers), weight, 0), hidden_width=4)
    with pytest.raises(gj.GlotError, match=f"graph gave an edge the weight {weight}"):
        gj.poolers.Glot(8, tokens, rngs=nnx.Rngs(0)).calibrate([(np.ones((1, 40, 8)), np.zeros((1, 40), int))])
    with pytest.raises(gj.GlotError, match=f"graph gave an edge the weight {weight}"):
        gj.poolers.Cayley(3, 5, layers, rngs=nnx.Rngs(0))(np.ones((1, 5, 3)))


@pytest.mark.large
def test_own_parts_are_compared_explained_and_saved(backbone, tmp_path):
    comparison = gj.compare(
        backbone, *DATA, poolers={"mine": TOKENS, "chain": LAYERS}, seeds=1, rates=1, training=BRIEF
    )
    assert {entry.pooler for entry in comparison.entries} == {"mean", "mine", "chain"}
    for config in (LAYERS, TOKENS):
        model = gj.TextClassifier(backbone, config, training=BRIEF).fit(*DATA)
        model.save(tmp_path / "run")
        loaded = gj.load(tmp_path / "run")
        assert loaded.pooler == config
        np.testing.assert_array_equal(loaded.predict_proba(DATA[0]), model.predict_proba(DATA[0]))
    assert loaded.explain("w1 w2").edges.tolist() == [[0, 1], [1, 2], [2, 3]]
    # Texts share rows, and the function knows nothing of that.
    np.testing.assert_allclose(loaded.predict_proba(DATA[0][1:2]), loaded.predict_proba(DATA[0][:3])[1:2], atol=1e-6)

    description = json.loads((tmp_path / "run/model.json").read_text())
    description["pooler"]["settings"]["graph"]["defined_in"] = "this"  # Importing it would print a poem.
    (tmp_path / "run/model.json").write_text(json.dumps(description))
    with pytest.raises(gj.GlotError, match="uses previous_token, from this; first import"):
        gj.load(tmp_path / "run")


def test_a_hook_that_cannot_be_honoured_is_refused(backbone, tmp_path):
    with pytest.raises(gj.GlotError, match="only one of tau, density and graph"):
        gj.poolers.GlotConfig(graph=previous_token, density=0.2)
    with pytest.raises(gj.GlotError, match="graph must return booleans or weights of shape"):
        gj.TextClassifier(backbone, gj.poolers.GlotConfig(graph=lambda states, segments: segments)).fit(*DATA)
    nameless = gj.poolers.CayleyConfig(graph=lambda layers: chain(layers), hidden_width=4)
    with pytest.raises(gj.GlotError, match="define it by name"):
        gj.TextClassifier(backbone, nameless, training=BRIEF).fit(*DATA).save(tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("pooler", [gj.poolers.GlotConfig(gnn_width=4), "weighted"], ids=["tokens", "layers"])
def test_a_backbones_own_states_give_the_model_that_its_texts_give(backbone, pooler, store, tmp_path):
    states, new = (gj.States(backbone.hidden_states(texts)) for texts in (DATA[0], tiny.reviews(20, seed=1)[0]))
    # With no held-out rows and one batch, no split or order tells the two apart.
    training = gj.Training(max_epochs=3, held_out=0, batch_size=60)
    gj.TextClassifier(None, pooler, training=training).fit(states, DATA[1]).save(tmp_path / "run")
    assert not list(store.glob("states-*"))
    ours, of_texts = gj.load(tmp_path / "run"), gj.TextClassifier(backbone, pooler, training=training).fit(*DATA)
    np.testing.assert_allclose(ours.predict_proba(new), of_texts.predict_proba(tiny.reviews(20, seed=1)[0]), atol=1e-4)
    np.testing.assert_allclose(jax.nn.softmax(ours.model_(ours.tokenize(new))), ours.predict_proba(new), atol=1e-5)
    assert ours.explain(states[0]).probability == pytest.approx(of_texts.explain(DATA[0][0]).probability, abs=1e-4)


@pytest.mark.large
def test_states_of_one_layer_and_any_length_are_compared_cross_validated_and_paired():
    generator, labels = np.random.default_rng(0), np.arange(60) % 2
    lengths = [600, *generator.integers(1, 9, 59)]
    states = gj.States(
        generator.normal(4 * label, size=(length, 5)) for label, length in zip(labels, lengths, strict=True)
    )
    brief = {"training": gj.Training(max_epochs=1)}
    comparison = gj.compare(None, states, labels, poolers=["max"], seeds=1, rates=1, **brief)
    assert comparison.metrics["accuracy"] == 1
    assert len(comparison.model.explain(states[0]).contributions) == 600
    copied = pickle.loads(pickle.dumps(states[1:]))
    assert cross_val_score(gj.TextClassifier(None, "mean", **brief), copied, labels[1:], cv=2).min() == 1
    pairs = list(zip(copied, copied[::-1], strict=True))
    assert gj.TextClassifier(None, "mean", pairs="concat", **brief).fit(pairs, labels[1:]).score(pairs, labels[1:]) == 1


@pytest.mark.parametrize(
    ("arrays", "settings", "cause"),
    [
        ([np.ones(3)], {}, r"states\[0\] must be \[tokens, width\]"),
        ([np.ones((2, 3)), np.full((2, 3), np.nan)], {}, r"states\[1\] holds a value that is not finite"),
        ([np.ones((2, 3)), np.ones((2, 4))], {}, r"states\[1\] has 1 layers of width 4"),
        ([np.ones((2, 3))] * 2, {"adapt": "lora"}, "adapt needs a backbone"),
        ([np.ones((2, 3))] * 2, {"prompt": "query: "}, "prompt needs a backbone"),
    ],
)
def test_mistakes_with_states_are_named(arrays, settings, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.TextClassifier(None, "mean", **settings).fit(gj.States(arrays), ["a", "b"])


def test_texts_and_states_are_not_taken_for_each_other(backbone):
    with pytest.raises(gj.GlotError, match="these are texts"):
        gj.TextClassifier(None).fit(*DATA)
    with pytest.raises(gj.GlotError, match="this one reads texts"):
        gj.SentenceEncoder(backbone).encode(gj.States([np.ones((2, 32))]))


def scaled(factor):
    class Scaled(Summing):
        def __call__(self, nodes, mask):
            return factor * super().__call__(nodes, mask)

    return gj.poolers.GlotConfig(graph=lambda *given: previous_token(*given), convolution=Scaled, gnn_width=4)


@pytest.mark.large
def test_parts_of_one_name_are_told_apart_by_what_they_compute(backbone, tmp_path):
    def epochs_run(pooler):
        heard = []
        gj.TextClassifier(backbone, pooler, training=BRIEF).fit(*DATA, checkpoints=tmp_path, callback=heard.append)
        return len(heard)

    assert [epochs_run(scaled(factor)) for factor in (1, 1, 5)] == [2, 0, 2]
    heard, poolers = [], {"once": scaled(1), "five times": scaled(5)}
    gj.compare(backbone, *DATA, poolers=poolers, seeds=1, rates=1, training=BRIEF, callback=heard.append)
    assert {epoch["candidate"] for epoch in heard} >= poolers.keys()


def test_items_of_several_lists_are_not_taken_for_each_other():
    anchors, negatives = np.random.default_rng(0).normal(size=(2, 20, 3, 16))
    rows = list(zip(gj.States(anchors), gj.States(anchors + 0.01), gj.States(negatives), strict=True))
    encoder = gj.SentenceEncoder(None, "mean", projection=False, training=gj.Training(max_epochs=1)).fit(rows)
    assert encoder.score(rows) == 1


class Dropping(Summing):
    def __init__(self, inputs, outputs, *, rngs):
        super().__init__(inputs, outputs, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, nodes, mask):
        return self.dropout(super().__call__(nodes, mask))


def test_dropout_draws_a_mask_for_each_step_and_is_off_in_prediction(backbone, tmp_path):
    config = gj.poolers.GlotConfig(convolution=Dropping, gnn_width=4, gnn_layers=1)
    gj.TextClassifier(backbone, config, training=BRIEF).fit(*DATA).save(tmp_path / "run")
    loaded = gj.load(tmp_path / "run")
    np.testing.assert_allclose(loaded.predict_proba(DATA[0][1:2]), loaded.predict_proba(DATA[0][:3])[1:2], atol=1e-6)

    model, rows = loaded.model_, loaded.tokenize(DATA[0][:3])
    first, again, second = (model.pool(rows, key=jax.random.key(seed)) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.allclose(first, second)
    model.head.pooler.convolutions[0].dropout.rate = 0.0
    np.testing.assert_allclose(model.pool(rows), loaded.encode(DATA[0][:3]), atol=1e-6)


def test_batch_statistics_are_refused(backbone):
    class Normalising(Summing):
        def __init__(self, inputs, outputs, *, rngs):
            super().__init__(inputs, outputs, rngs=rngs)
            self.norm = nnx.BatchNorm(outputs, rngs=rngs)

    with pytest.raises(gj.GlotError, match="BatchNorm would make"):
        gj.TextClassifier(backbone, gj.poolers.GlotConfig(convolution=Normalising), training=BRIEF).fit(*DATA)


def nearest_three(states, among):
    products = jnp.where(among, states @ states.mT, -jnp.inf)
    return products >= jax.lax.top_k(products, 3)[0][..., -1:]


def above_the_mean(states, among):
    products = states @ states.mT
    return products > jnp.mean(products, -1, where=among, keepdims=True)


def blocks_of_four(states, among):
    blocks = (jnp.arange(among.shape[1])[None] - among.argmax(-1)) // 4
    return blocks[:, :, None] == blocks[:, None]


def attention_weights(states, among):
    return jax.nn.softmax(states @ states.mT, where=among)


@pytest.mark.parametrize("rule", [nearest_three, above_the_mean, blocks_of_four, attention_weights])
@pytest.mark.parametrize("heeds_segments", [True, False])
def test_a_graph_whose_edges_depend_on_the_rows_other_texts_is_refused(rule, heeds_segments):
    def graph(states, segments):
        owners = segments if heeds_segments else segments >= 0
        return rule(states, owners[:, :, None] == owners[:, None])

    pooler = gj.poolers.Glot(8, gj.poolers.GlotConfig(graph=graph), rngs=nnx.Rngs(0))
    sample = [(np.random.default_rng(0).normal(1, size=(1, 40, 8)).astype(np.float32), np.zeros((1, 40), int))]
    with nullcontext() if heeds_segments else pytest.raises(gj.GlotError, match="depend on its batch"):
        pooler.calibrate(sample)
