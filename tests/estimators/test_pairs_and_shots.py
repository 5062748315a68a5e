import numpy as np
import pandas
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import glot_jax as gj
from glot_jax.search.splits import few_shot
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

ONCE = gj.Training(max_epochs=1)
PAIRS, SCORES = tiny.scored_pairs(96)
LABELS = [score > 2 for score in SCORES]
NAMES = [
    "glot",
    "adapool",
    "mean",
    "max",
    "cls",
    "cayley",
    "fc",
    "set",
    "weighted",
    "dwatt",
    "mlp",
    "best-layer",
    "all-layers",
    "fusion",
]
TASKS = {
    "pairs": lambda *model, **options: gj.TextClassifier(*model, pairs="compare", **options).fit(PAIRS, LABELS),
    "scores": lambda *model, **options: gj.SentenceEncoder(*model, **options).fit(PAIRS, SCORES),
    "contrastive": lambda *model, **options: gj.SentenceEncoder(*model, **options).fit(PAIRS),
}


def combinations():
    """Each pooler on one task by default, and on the others with `make test-large`."""
    for number, pooler in enumerate(NAMES):
        for place, task in enumerate(TASKS):
            yield pytest.param(pooler, task, marks=() if number % len(TASKS) == place else pytest.mark.large)


@pytest.mark.parametrize(("pooler", "task"), list(combinations()))
def test_every_pooler_learns_every_task(backbone, pooler, task):
    history = TASKS[task](backbone, pooler, training=gj.Training(max_epochs=8, held_out=0)).history_
    assert history[-1]["train_loss"] < history[0]["train_loss"]


@pytest.mark.hub
def test_a_joint_pair_is_read_as_transformers_reads_it():
    name, pairs = "sentence-transformers/all-MiniLM-L6-v2", [("It rains.", "The street is wet."), ("", "No " * 40)]
    with pytest.warns(gj.GlotWarning, match="1 of 2 texts were cut"):
        found = (
            gj.TextClassifier(name, "mean", training=ONCE, max_length=20, long_texts="cut")
            .fit(pairs, [0, 1])
            .encode(pairs)
        )
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    for vector, pair in zip(found, pairs, strict=True):
        with torch.no_grad():
            states = model(**tokenizer([pair], truncation=True, max_length=20, return_tensors="pt")).last_hidden_state
        assert tiny.relative_error(vector, states[0].mean(0)) < 1e-4


@pytest.mark.hub
def test_a_decoder_keeps_the_line_break_in_a_pair_that_is_cut():
    backbone = gj.Backbone.from_pretrained("EleutherAI/pythia-14m")
    (ids,) = backbone.token_sequences([("one two three four five six", "yes no")], 7).sequences
    assert backbone.tokenizer.decode(ids) == "one two three four\nyes no"


def test_only_compare_can_tell_whether_two_texts_match(backbone):
    train, test = ((pairs, [score > 2 for score in scores]) for pairs, scores in map(tiny.scored_pairs, (600, 900)))
    training = gj.Training(max_epochs=20)
    models = [gj.TextClassifier(backbone, "mean", training=training, pairs=way) for way in ("concat", "compare")]
    concat, compare = (model.fit(*train).score(test[0][600:], test[1][600:]) for model in models)
    assert concat < 0.65 and compare > 0.75


@pytest.mark.parametrize(("way", "width"), [("joint", 32), ("compare", 64)])
def test_pairs_come_in_any_container_and_survive_saving(llama, way, width, tmp_path):
    model = gj.TextClassifier(llama, "mean", training=ONCE, pairs=way).fit(PAIRS, LABELS)
    model.save(tmp_path / "run")
    loaded = gj.load(tmp_path / "run")
    for pairs in (np.array(PAIRS), pandas.DataFrame(PAIRS), list(map(list, PAIRS))):
        np.testing.assert_array_equal(loaded.predict_proba(pairs), model.predict_proba(PAIRS))
    assert (loaded.pairs, loaded.encode(PAIRS[:3]).shape, loaded.predict([]).shape) == (way, (3, width), (0,))
    with pytest.raises(gj.GlotError, match="trained on pairs of texts, but these are single texts"):
        loaded.predict(["w1"])


def test_best_layer_is_the_best_of_each_layer_trained_alone(backbone):
    def fit(layer):
        config = gj.poolers.BestLayerConfig(layer=layer)
        return gj.TextClassifier(backbone, config, training=gj.Training(max_epochs=5)).fit(*tiny.reviews(96))

    losses = [min(epoch["loss"] for epoch in fit(layer).history_) for layer in range(3)]
    assert len(set(losses)) == 3
    assert fit(None).report_["pooler"] == {"layer": np.argmin(losses)}
    with pytest.raises(gj.GlotError, match="layer must be from -3 to 2"):
        fit(3)


def test_shots_are_seeded_nested_and_per_class():
    labels = np.array([0] * 50 + [1] * 30 + [2])
    assert labels[few_shot(labels, 2, seed=0)].tolist() == [0, 0, 1, 1, 2]
    assert set(few_shot(labels, 2, seed=0)) < set(few_shot(labels, 8, seed=0)) != set(few_shot(labels, 8, seed=1))


def test_one_shot_trains_with_nothing_held_out(backbone):
    texts, labels = tiny.reviews(96)
    model = gj.TextClassifier(backbone, "cayley", shots=1, training=gj.Training(floor=False)).fit(texts, labels)
    assert (model.report_["train_rows"], model.report_["held_out_rows"], model.report_["stopped"]) == (
        2,
        0,
        "converged",
    )
    assert model.history_[-1]["train_loss"] < 0.01
    assert model.report_["tokens_extracted"] <= 2 * 9
