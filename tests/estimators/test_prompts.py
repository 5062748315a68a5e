"""A prompt gives what the same words in each text would give."""

import numpy as np
import pytest

import glot_jax as gj
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

TEMPLATE = "w7 {text} w8 w9"
BRIEF = gj.Training(max_epochs=2)


def filled(texts):
    return [TEMPLATE.format(text=text) for text in texts]


@pytest.mark.parametrize("pooler", ["mean", pytest.param("auto", marks=pytest.mark.large)])
def test_it_is_trained_with_and_saved(pooler, backbone, tmp_path):
    texts, names = tiny.reviews(32)
    labels = np.unique(names, return_inverse=True)[1]  # `auto` would read names as texts, with the prompt.
    prompted = gj.TextClassifier(backbone, pooler, training=BRIEF, prompt=TEMPLATE).fit(texts, labels)
    by_hand = gj.TextClassifier(backbone, pooler, training=BRIEF).fit(filled(texts), labels)
    prompted.save(tmp_path / "run")
    loaded = gj.load(tmp_path / "run")
    assert loaded.prompt == TEMPLATE
    np.testing.assert_allclose(loaded.predict_proba(texts), by_hand.predict_proba(filled(texts)), atol=1e-5)


def test_each_prompt_has_its_own_states_in_the_store(backbone):
    tokens = [gj.SentenceEncoder(backbone, prompt=prompt).keep_states(["w1"]) for prompt in (None, "w7 ", "w8 ", "w7 ")]
    assert tokens == [3, 4, 4, 0]


def test_a_cut_text_keeps_the_end_of_its_template(backbone, llama):
    for model, kept in ((backbone, "w1 w2 w3"), (llama, "w1 w2 w3 w4")):
        with pytest.warns(gj.GlotWarning, match="1 of 1 texts were cut"):
            encoder = gj.SentenceEncoder(model, prompt=TEMPLATE, max_length=8, long_texts="cut")
            rows = encoder.tokenize(["w1 w2 w3 w4 w5 w6"])
        assert rows.ids[rows.segments == 0].tolist() == model.tokenizer(filled([kept])[0]).input_ids


def test_it_goes_around_a_pair_that_is_one_input(backbone):
    model = gj.TextRegressor(backbone, "mean", training=BRIEF, prompt=TEMPLATE).fit(*tiny.scored_pairs(24))
    rows = model.tokenize([("w1", "w2")])
    assert rows.ids[rows.segments == 0].tolist() == backbone.tokenizer("w7 w1", "w2 w8 w9").input_ids


def test_a_comparison_takes_it(backbone):
    texts, labels = tiny.reviews(60)
    settings = {"poolers": ["best-layer"], "seeds": 1, "rates": 1, "training": BRIEF}
    prompted = gj.compare(backbone, texts, labels, prompt=TEMPLATE, **settings).model
    by_hand = gj.compare(backbone, filled(texts), labels, **settings).model
    np.testing.assert_allclose(prompted.predict_proba(texts), by_hand.predict_proba(filled(texts)), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": "{text} {text}"}, "once at most"),
        ({"prompt": 3}, "not a string"),
        ({"prompt": "w1 " * 100}, "leaves no room"),
        ({"prompt_name": "query"}, "no named prompts"),
        ({"prompt_name": "query", "prompt": "w1"}, "not both"),
        ({"truncate_dim": 0}, "truncate_dim"),
    ],
)
def test_a_bad_one_is_refused(options, cause, backbone):
    with pytest.raises(gj.GlotError, match=cause):
        gj.SentenceEncoder(backbone).encode("w1", **options)
