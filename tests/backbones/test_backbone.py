import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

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


def test_over_long_texts_are_cut_and_counted_on_request(backbone):
    fits = " ".join(["w1"] * 94)
    with pytest.warns(gj.GlotWarning, match="2 of 3 texts were cut to the length limit of 96"):
        whole, *cut = backbone.hidden_states([fits, f"{fits} w2", f"{fits} {fits}"], max_length=96)
    assert all(tiny.relative_error(states, whole) < 1e-5 for states in cut)


@pytest.mark.parametrize("method", ["tokenize", "hidden_states"])
def test_no_text_is_cut_unasked(backbone, method):
    with pytest.raises(gj.GlotError, match="1 of 2 texts are longer than the backbone's 96 tokens; pass max_length=96"):
        getattr(backbone, method)(["w1 " * 94, "w1 " * 95])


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


def test_text_i_is_segment_i_of_the_networks_states(backbone):
    texts = tiny.random_texts(20, shortest=0, longest=80)
    rows, expected = backbone.tokenize(texts), backbone.hidden_states(texts)
    last, (first, again) = jax.jit(lambda network, rows: (network(rows), network(rows, (0, -1))))(
        backbone.network, rows
    )
    assert rows.slots == 20
    np.testing.assert_array_equal(last, again)
    for text, layers in enumerate(expected):
        assert tiny.relative_error(last[rows.segments == text], layers[-1]) < 1e-5
        assert tiny.relative_error(first[rows.segments == text], layers[0]) < 1e-5


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_gradients_are_those_of_transformers(family, tmp_path):
    folder = tiny.save_checkpoint(tmp_path, family)
    backbone, theirs = gj.Backbone.from_pretrained(folder), transformers.AutoModel.from_pretrained(folder)
    texts, direction = tiny.random_texts(5), np.linspace(-1, 1, 32, dtype=np.float32)
    rows = backbone.tokenize(texts)
    loss = lambda network: jnp.sum(network(rows) @ direction, where=rows.segments >= 0)  # noqa: E731
    found = jax.jit(jax.grad(loss))(backbone.network).embeddings.tokens.embedding[...]
    for text in texts:
        states = theirs(torch.tensor([backbone.tokenizer(text).input_ids])).last_hidden_state
        (states @ torch.tensor(direction)).sum().backward()
    assert tiny.relative_error(found, theirs.get_input_embeddings().weight.grad) < 1e-4


def test_the_weights_may_first_load_under_jit_and_training_leaves_them_alone(checkpoint):
    backbone = gj.Backbone.from_pretrained(checkpoint)
    rows = backbone.tokenize(["w1 w2"])
    before = jax.jit(lambda rows: backbone.network(rows))(rows)
    backbone.network.blocks[0].expand.kernel[...] *= 0
    assert tiny.relative_error(backbone.network(rows), before) < 1e-5


@pytest.mark.parametrize(
    ("shape", "cause"), [((1, 4), "does not fit"), ((1, 8), "need 2 rows"), (8, "must be"), ((0, 8), "at least 1")]
)
def test_a_shape_that_cannot_hold_the_texts_is_refused(backbone, shape, cause):
    with pytest.raises(gj.GlotError, match=cause):
        backbone.tokenize(["w1 w2 w3", "w4 w5 w6"], shape=shape)
