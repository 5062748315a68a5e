"""`long_texts="windows"`, beside transformers on windows that are cut out one by one."""

import warnings

import jax
import numpy as np
import pytest
import torch
from flax import nnx
from transformers import AutoModel

import glot_jax as gj
from glot_jax.backbones.windows import Windows, cut_into_windows
from tests import tiny

WINDOW = 16
TEXTS = [tiny.random_texts(1, shortest=words, longest=words, seed=words)[0] for words in (3, 14, 15, 26, 130)]
WHOLE = {"long_texts": "windows", "max_length": WINDOW}


def written_out(tokens, windows):
    """Each window's places in the text, and for each token its (window, place), by trying every window."""
    if tokens <= windows.length:
        return [list(range(tokens))], [(0, place) for place in range(tokens)]
    last = tokens - windows.length
    shifts = [*range(0, last, windows.stride), last]
    opening, closing = list(range(windows.opening)), list(range(tokens - windows.closing, tokens))
    bodies = [[windows.opening + shift + place for place in range(windows.body)] for shift in shifts]

    def context(number, token):
        place = bodies[number].index(token)
        return place if windows.causal else min(place, windows.body - 1 - place)

    def best(token):
        holders = [number for number, body in enumerate(bodies) if token in body]
        if not holders:
            return 0 if token in opening else len(bodies) - 1
        return max(holders, key=lambda number: context(number, token))

    places = [opening + body + closing for body in bodies]
    return places, [(best(token), places[best(token)].index(token)) for token in range(tokens)]


def expected_mean(backbone, text, windows):
    model, ids = AutoModel.from_pretrained(backbone.name).eval(), np.array(backbone.tokenizer(text).input_ids)
    places, homes = written_out(len(ids), windows)
    with torch.no_grad():
        states = model(torch.tensor(ids[np.array(places)])).last_hidden_state.numpy()
    return np.mean([states[home] for home in homes], axis=0)


@pytest.mark.parametrize(
    "windows", [Windows(9, 2, 1, 1), Windows(8, 3, 2, 0, causal=True), Windows(7, 0), Windows(12, 5, 3, 2)]
)
def test_each_token_comes_from_the_window_where_it_has_most_context(windows):
    for tokens in range(6, 41):
        segments = np.array([[0] * 3 + [1] * tokens + [-1] * (41 - tokens)])
        cut = cut_into_windows(segments, windows, room=20)
        places, homes = written_out(tokens, windows)
        sources = [[place - 3 for place in row if place >= 0] for row in cut.sources.tolist()[1:] if row[0] >= 0]
        assert sources == places
        found = cut.homes[0, 3 : 3 + tokens].tolist()
        assert [divmod(home - windows.length, windows.length) for home in found] == homes


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_the_mean_is_that_of_transformers_on_each_window(family, backbone, llama):
    frozen, windows = (
        (backbone, Windows(WINDOW, 3, 1, 1)) if family == "bert" else (llama, Windows(WINDOW, 3, 1, 0, True))
    )
    expected = [expected_mean(frozen, text, windows) for text in TEXTS]
    encoder = gj.SentenceEncoder(frozen, **WHOLE)
    with warnings.catch_warnings(action="error", category=gj.GlotWarning):
        assert tiny.relative_error(encoder.encode(TEXTS), expected) < 1e-5
    under_jit = nnx.jit(lambda model, rows: model(rows))(encoder.model_, encoder.tokenize(TEXTS))
    assert tiny.relative_error(under_jit[: len(TEXTS)], expected) < 1e-5


def test_stored_states_of_other_windows_are_not_taken(backbone):
    narrow, wide = (gj.SentenceEncoder(backbone, long_texts="windows", max_length=length) for length in (16, 32))
    expected = wide.encode(TEXTS)
    narrow.keep_states(TEXTS)
    assert wide.keep_states(TEXTS[:2]) == 0 < wide.keep_states(TEXTS[2:])
    assert tiny.relative_error(wide.encode(TEXTS), expected) < 1e-2


def buried(count, seed):
    """The label lies past the first window."""
    texts, labels = tiny.reviews(count, seed=seed)
    around = tiny.random_texts(2 * count, shortest=16, longest=24, seed=seed + 7)
    return [f"{around[2 * row]} {text} {around[2 * row + 1]}" for row, text in enumerate(texts)], labels


def test_a_word_that_cutting_loses_is_found(backbone):
    settings = {"training": gj.Training(max_epochs=15, learning_rate=0.02), "max_length": WINDOW}
    whole = gj.TextClassifier(backbone, "adapool", long_texts="windows", **settings).fit(*buried(200, 0))
    with pytest.warns(gj.GlotWarning, match="cut to the length limit"):
        cut = gj.TextClassifier(backbone, "adapool", **settings).fit(*buried(200, 0)).score(*buried(100, 1))
    assert cut < 0.7 and whole.score(*buried(100, 1)) > 0.9


@pytest.mark.parametrize(("pooler", "adapt"), [("fusion", None), ("cls", "top:1"), ("weighted", "lora:2")])
def test_what_trained_on_windows_is_what_predicts_and_loads(backbone, pooler, adapt, tmp_path):
    training, (texts, labels) = gj.Training(max_epochs=2, floor=False, calibrate=False), buried(8, 1)
    model = gj.TextClassifier(backbone, pooler, adapt=adapt, training=training, **WHOLE)
    model.fit(*buried(32, 0), validation=(texts, labels)).save(tmp_path / "run")
    loaded = gj.load(tmp_path / "run")
    true_class = loaded.predict_proba(texts)[np.arange(8), np.searchsorted(model.classes_, labels)]
    assert -np.log(true_class).mean() == pytest.approx(model.history_[model.report_["best_epoch"] - 1]["loss"], 1e-2)
    assert loaded.long_texts == "windows"


def test_the_work_of_glot_grows_in_proportion_to_length(backbone):
    model = gj.TextClassifier(backbone, training=gj.Training(max_epochs=1), long_texts="windows").fit(*tiny.reviews(32))

    def flops(words):
        rows = model.tokenize(tiny.random_texts(1, shortest=words, longest=words))
        return jax.jit(lambda model, rows: model(rows)).lower(model.model_, rows).cost_analysis()["flops"]

    assert flops(8190) < 4.5 * flops(2046)


def test_an_unknown_way_is_refused(backbone):
    with pytest.raises(gj.GlotError, match="long_texts must be one of cut, windows"):
        gj.TextClassifier(backbone, long_texts="window").fit(*tiny.reviews(20))
