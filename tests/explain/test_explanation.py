from pathlib import Path

import matplotlib
import numpy as np
import pytest
from rich.console import Console
from scipy.special import softmax

import glot_jax as gj
from glot_jax.pictures import drawable
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

DATA, TEXT = tiny.reviews(96), "w1 w2 w1 w7 w2 good"
BRIEF = gj.Training(max_epochs=2, floor=False)


def test_glots_edges_are_the_pairs_above_tau(backbone):
    classifier = gj.TextClassifier(backbone, "glot", training=gj.Training(max_epochs=20, floor=False)).fit(*DATA)
    found, states = classifier.explain(TEXT), backbone.hidden_states([TEXT])[0][-1]
    units = states / np.linalg.norm(states, axis=1, keepdims=True)
    expected = np.argwhere(np.triu(units @ units.T > classifier.report_["pooler"]["tau"], 1))
    assert len(expected) and found.edges.tolist() == expected.tolist()
    assert (found.tokens, found.layer_contributions) == (["<s>", *TEXT.split(), "</s>"], None)
    assert (found.prediction, found.probability) == ("good", pytest.approx(classifier.predict_proba([TEXT]).max()))
    # The vector begins with the weighted sum of the standardised states.
    weighted = found.weights @ classifier.pipeline_.head.pooler.standardiser(states)
    assert tiny.relative_error(weighted, classifier.encode([TEXT])[0, :32]) < 1e-4


@pytest.mark.parametrize("pooler", ["mean", "cls", "max"])
def test_the_weights_of_fixed_poolers(backbone, pooler):
    states = backbone.hidden_states([TEXT])[0][-1]
    expected = {"mean": np.full(8, 1 / 8), "cls": np.eye(8)[0], "max": np.bincount(states.argmax(0), minlength=8) / 32}
    np.testing.assert_allclose(gj.SentenceEncoder(backbone, pooler).explain(TEXT).weights, expected[pooler], atol=1e-6)


def test_under_a_linear_head_a_layer_contributes_its_own_term(backbone):
    model = gj.TextClassifier(backbone, "all-layers", training=BRIEF).fit(*DATA)
    found, linear = model.explain(TEXT), model.pipeline_.head.output.linear
    terms = np.einsum("ld,ldc->lc", model.encode([TEXT]).reshape(3, 32), np.reshape(linear.kernel[...], (3, 32, 2)))
    best = softmax(terms.sum(0) + linear.bias[...]).argmax()
    np.testing.assert_allclose(found.layer_contributions, terms[:, best] - terms[:, 1 - best], atol=1e-5)
    assert found.weights is None and found.edges is None


@pytest.mark.large
def test_a_pair_that_is_read_apart_shows_both_texts_and_the_layers(backbone):
    pairs, scores = tiny.scored_pairs(32)
    model = gj.TextClassifier(backbone, "fusion", training=gj.Training(max_epochs=1, floor=False), pairs="compare")
    found = model.fit(pairs, np.greater(scores, 2)).explain(("w1 w1", "w2 w3 w2"))
    assert (len(found.tokens), found.layer_contributions.shape) == (9, (3,))
    assert (found.weights[:4].sum(), found.weights.sum()) == pytest.approx((0.5, 1))
    assert all((first < 4) == (second < 4) for first, second in found.edges)
    assert len(found.plot().axes) == 3


def test_characters_that_no_font_has_are_warned_of_once(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    found = classifier.explain(TEXT)
    found.tokens[1:3] = ["日本", "語"]
    with pytest.warns() as caught:
        found.plot(tmp_path / "why.png")
    assert [warning.category for warning in caught] == [gj.GlotWarning]


def test_a_font_that_has_them_is_used(monkeypatch):
    """Of matplotlib's own fonts, the usual one lacks this letter and STIX has it."""
    stix = str(Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf"))
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: [stix])
    assert drawable(["a", "\u1d81"]) == (["a", "\u1d81"], ["DejaVu Sans", "STIXGeneral"])


def test_tokens_stay_text_in_every_view(classifier):
    found = classifier.explain(TEXT)
    found.tokens[1:4] = ["<script>", "$\\bad{$", "[/bold]"]
    assert "<script>" not in found._repr_html_() and "&lt;script&gt;" in found._repr_html_()
    with (console := Console(force_terminal=True)).capture() as shown:
        console.print(found)
    assert "[/bold]" in shown.get()


@pytest.mark.parametrize(("pooler", "pairs"), [("glot", None), ("cayley", None), ("max", "compare")])
def test_where_the_floor_answers_each_token_gets_its_exact_share_of_that_answer(backbone, pooler, pairs):
    texts, text = (
        (DATA[0], TEXT) if pairs is None else (list(zip(DATA[0], DATA[0][::-1], strict=True)), (TEXT, "w3 bad"))
    )
    still = gj.Training(max_epochs=1, learning_rate=1e-9)
    model = gj.TextClassifier(backbone, pooler, training=still, pairs=pairs or "joint").fit(texts, DATA[1])
    found, bias = model.explain(text), model.model_.head.floor.baseline.linear.bias[...]
    assert model.report_["floor"]["head_share"] == 0 and found.edges is None and found.layer_contributions is None
    log_odds = np.log(found.probability / (1 - found.probability))
    assert found.prediction == "good" and found.contributions.sum() + bias[1] - bias[0] == pytest.approx(log_odds, 1e-3)
    assert found.tokens[found.contributions.argmax()] in ("good", "bad")[: 1 + bool(pairs)] and "adds" in str(found)
    np.testing.assert_allclose(found.weights, abs(found.contributions) / abs(found.contributions).sum())
