"""`adapt=`, as users meet it."""

import jax
import numpy as np
import optax
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import glot_jax as gj
from glot_jax.adapters import as_adaptation, spelling
from glot_jax.training.config import Adapting, Optimizer, with_adapting_defaults
from tests import tiny

DATA, HELD_OUT = tiny.reviews(48), tiny.reviews(12, seed=1)
BRIEF = gj.Training(max_epochs=2, calibrate=False)
SMALL_GLOT = gj.poolers.GlotConfig(gnn_width=8)


@pytest.mark.parametrize(
    ("family", "pooler", "adapt"),
    [
        ("bert", "fusion", gj.TopBlocks(1)),
        ("bert", SMALL_GLOT, gj.FullFineTuning()),
        ("gpt_neox", "weighted", gj.Lora(2)),
        ("gpt2", "cls", gj.TopBlocks(1, layer=0)),
    ],
    ids=["top", "full", "lora", "lower"],
)
def test_what_trained_is_what_predicts_and_loads(backbone, decoder_of, family, pooler, adapt, tmp_path):
    frozen = backbone if family == "bert" else decoder_of(family)
    (before,) = frozen.hidden_states(["w1 w2"])
    model = gj.TextClassifier(frozen, pooler, adapt=adapt, training=BRIEF).fit(*DATA, validation=HELD_OUT)
    np.testing.assert_array_equal(frozen.hidden_states(["w1 w2"])[0], before)
    rows = frozen.tokenize(["w1 w2"])
    depth = len(model.model_.network.blocks)
    assert not np.allclose(*(network(rows, [depth]) for network in (model.model_.network, frozen.network)), atol=1e-4)

    probabilities = model.predict_proba(HELD_OUT[0])
    true_class = probabilities[np.arange(12), np.searchsorted(model.classes_, HELD_OUT[1])]
    assert -np.log(true_class).mean() == pytest.approx(model.history_[model.report_["best_epoch"] - 1]["loss"], 1e-4)
    assert model.explain(HELD_OUT[0][0]).probability == pytest.approx(probabilities[0].max(), abs=1e-5)

    model.save(tmp_path / "run")
    loaded = gj.load(tmp_path / "run")
    assert loaded.adapt == adapt
    np.testing.assert_array_equal(loaded.predict_proba(HELD_OUT[0]), probabilities)


def test_blocks_learn_what_frozen_states_do_not_show(backbone):
    """Whether two words are both there or both absent is no linear function of the mean."""
    generator = np.random.default_rng(0)
    first, second = generator.integers(2, size=(2, 320))
    texts = [
        f"w{a} w{2 + b} {noise}" for a, b, noise in zip(first, second, tiny.random_texts(320, longest=1), strict=True)
    ]
    training = gj.Training(max_epochs=25, learning_rate=5e-3)
    scores = [
        gj.TextClassifier(backbone, pooler, adapt=adapt, training=training)
        .fit(texts, first ^ second)
        .score(texts, first ^ second)
        for pooler, adapt in ((gj.poolers.MeanConfig(layer=0), None), ("mean", gj.TopBlocks(1, layer=0)))
    ]
    assert scores[0] < 0.8 and scores[1] > 0.9


@pytest.mark.large
def test_pairs_in_bfloat16_train_and_export(checkpoint, tmp_path):
    backbone, (pairs, scores) = gj.Backbone.from_pretrained(checkpoint, dtype="bfloat16"), tiny.scored_pairs(40)
    model = gj.TextRegressor(backbone, "mean", adapt="lora:2", training=BRIEF, max_length=16).fit(pairs, scores)
    pytest.importorskip("onnx")
    moved = model.export(tmp_path / "model", texts=pairs[:3])["moved"]["default"]["largest_difference"]
    difference = np.abs(gj.runtime.load(tmp_path / "model").predict(pairs[:3]) - model.predict(pairs[:3])).max()
    assert difference < 0.02 and moved == pytest.approx(difference, abs=1e-5)


def test_an_encoder_adapts_by_contrast(backbone):
    encoder = gj.SentenceEncoder(backbone, adapt="top:1", training=gj.Training(max_epochs=6))
    with pytest.raises(NotFittedError):
        encoder.encode("w1")
    history = encoder.fit(tiny.scored_pairs(64)[0]).history_
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert clone(encoder).set_params(adapt__k=2).adapt == gj.TopBlocks(2)


def test_the_rate_warms_up_and_decays_and_the_head_has_its_own():
    optimizer = Optimizer(False, adapting=Adapting(steps=20, head_pace=10.0)).build(0.0)
    weights = {"adapter.w": np.zeros(1, np.float32), "output.w": np.zeros(1, np.float32)}
    state, steps = optimizer.init(weights), []
    for _ in range(20):
        updates, state = optimizer.update(jax.tree.map(np.ones_like, weights), state, weights)
        steps.append([-updates[name][0] for name in weights])
    schedule = np.array([0.5, *np.arange(19, 0, -1) / 19])
    np.testing.assert_allclose(steps, np.stack([schedule, 10 * schedule], axis=1), rtol=1e-4)


def test_defaults_give_way_to_the_users_settings():
    assert [with_adapting_defaults(gj.Training(), rows).max_epochs for rows in (10_000, 640, 16)] == [3, 10, 30]
    own = with_adapting_defaults(
        gj.Training(max_epochs=5, patience=3, average_weights=True, metric="f1", optimizer=optax.lion), 100
    )
    assert (own.max_epochs, own.patience, own.average_weights, own.metric, own.optimizer) == (
        5,
        3,
        True,
        "f1",
        optax.lion,
    )


@pytest.mark.parametrize("spelled", ["top:2", "lora:4", "full"])
def test_spellings(spelled):
    assert spelling(as_adaptation(spelled)) == spelled


@pytest.mark.parametrize(
    ("adapt", "cause"),
    [
        ("top:3", "3 blocks above layer 0, and there are 2"),
        ("top:0", "top blocks"),
        ("full:2", "adapt must be"),
        (4, "adapt must be"),
    ],
)
def test_a_mistake_is_found_before_any_work(backbone, store, adapt, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.TextClassifier(backbone, adapt=adapt).fit(*DATA)
    assert not store.exists()


def test_blocks_that_the_pooler_would_never_read_are_refused(backbone):
    model = gj.TextClassifier(backbone, gj.poolers.MeanConfig(layer=1), adapt=gj.TopBlocks(1))
    with pytest.raises(gj.GlotError, match="lie above it"):
        model.fit(*tiny.reviews(20))


def test_an_adapted_classifier_chooses_its_epoch_as_a_frozen_one_does(backbone):
    training = gj.Training(max_epochs=4, learning_rate=1e-2)
    model = gj.TextClassifier(backbone, "mean", adapt="top:1", training=training).fit(*DATA, validation=HELD_OUT)
    assert model.report_["best_epoch"] == 1 + np.argmin([epoch["loss"] for epoch in model.history_])
    assert model.report_["tokens_extracted"]  # Reading whole texts costs top blocks their store only if one is long.
