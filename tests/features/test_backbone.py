import copy

import numpy as np
import pytest

import glot_jax as gj
from tests import tiny


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_texts_states_are_the_same_alone_and_packed(family, tmp_path):
    backbone = gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path, family))
    texts = tiny.random_texts(60, shortest=0, longest=80)
    for text, packed in zip(texts, backbone.hidden_states(texts), strict=True):
        assert tiny.relative_error(packed, backbone.hidden_states([text])[0]) < 1e-5


def test_an_empty_list_an_empty_text_and_one_token(backbone):
    assert backbone.hidden_states([]) == []
    states = backbone.hidden_states(["", "w1"])
    assert [layers.shape for layers in states] == [(3, 2, 32), (3, 3, 32)]
    assert all(np.isfinite(layers).all() for layers in states)


def test_over_long_texts_are_cut_and_counted(backbone):
    fits = " ".join(["w1"] * 94)
    with pytest.warns(gj.GlotWarning, match="2 of 3 texts were cut to the length limit of 96"):
        whole, *cut = backbone.hidden_states([fits, f"{fits} w2", f"{fits} {fits}"])
    assert all(tiny.relative_error(states, whole) < 1e-5 for states in cut)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [("one text", "must be a list"), (["a", None], r"texts\[1\] is None"), (["\ud800"], "not valid Unicode")],
    ids=["string", "none", "surrogate"],
)
def test_what_is_not_a_list_of_texts_is_refused(backbone, texts, cause):
    with pytest.raises(gj.GlotError, match=cause):
        backbone.hidden_states(texts)


@pytest.mark.parametrize("limit", [2, 97, 1.5])
def test_an_impossible_length_limit_is_refused(backbone, limit):
    with pytest.raises(gj.GlotError, match="max_length"):
        backbone.hidden_states(["w1"], max_length=limit)


def test_copies_share_the_handle(backbone):
    assert copy.deepcopy(backbone) is backbone
