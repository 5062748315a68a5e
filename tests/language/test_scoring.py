import numpy as np
import pytest
import torch
from transformers import LlamaTokenizer

import glot_jax as gj
from glot_jax.language import scoring
from glot_jax.language.prompts import Prompt, continued_prompt
from tests import oracles, tiny


@pytest.mark.parametrize(("window", "stride"), [(None, None), (16, 5), (16, 15), (2, 1)])
def test_each_token_is_scored_once_in_the_first_window_that_holds_it(llama, window, stride):
    text = tiny.random_texts(1, shortest=200, longest=200)[0]
    model, tokenizer = oracles.open_decoder(llama.name)
    ids, expected = tokenizer(text).input_ids, {}
    for start in range(0, len(ids), stride or 48):
        part = ids[start : start + (window or 95)]
        logprobs = oracles.token_logprobs(model(torch.tensor([part])).logits[0], part)
        expected = dict(enumerate(logprobs, start)) | expected
    expected = [expected[place] for place in range(200)]
    ours = gj.LanguageModel(llama)
    np.testing.assert_allclose(ours.token_logprobs(text, window=window, stride=stride), expected, atol=1e-5)
    assert ours.perplexity([text, ""], window=window, stride=stride) == pytest.approx(np.exp(-np.mean(expected)))


def test_max_tokens_reads_the_start_of_each_text(llama):
    model = gj.LanguageModel(llama)
    assert model.perplexity(["w1 w2 w3", "w4 w5 w6"], max_tokens=3) == pytest.approx(
        model.perplexity(["w1 w2", "w4 w5"])
    )


def test_a_likelihood_is_the_sum_over_the_continuation(llama):
    model = gj.LanguageModel(llama)
    expected = model.token_logprobs("w1 w2 w3 w4")[2:].sum()
    assert model.likelihood("w1 w2", " w3 w4").logprob == pytest.approx(expected)
    assert model.likelihood(["w1 w2 "], ["w3 w4"])[0].logprob == pytest.approx(expected)
    assert model.likelihood("w1 w2", "") == (0, True)
    assert model.likelihood([], []) == []


def test_a_continuation_within_a_word_gains_no_space(tmp_path):
    pieces = ["<s>", "</s>", "<unk>", "▁", "a", "b", "c", "\n", "▁a", "▁c", "▁ab"]
    merges = [("▁", "a"), ("▁", "c"), ("▁a", "b")]
    tiny.save_decoder(tmp_path, "llama")
    LlamaTokenizer({piece: id for id, piece in enumerate(pieces)}, merges).save_pretrained(tmp_path)
    ids, first_scored = continued_prompt(gj.Backbone.from_pretrained(tmp_path), Prompt("c a"), "b")
    assert [pieces[id] for id in ids[first_scored - 1 :]] == ["▁a", "b"]


def test_greedy_is_true_of_the_first_choice_alone(llama):
    model = gj.LanguageModel(llama)
    found = model.likelihood(["w1 w2"] * len(tiny.WORDS), [f" {word}" for word in tiny.WORDS])
    assert [choice for choice in found if choice.greedy] == [max(found)]


def test_logits_exist_for_few_tokens_at_a_time(llama, monkeypatch):
    sizes, score_chunk = [], scoring._score_chunk
    monkeypatch.setattr(scoring, "_score_chunk", lambda *inputs: sizes.append(len(inputs[-1])) or score_chunk(*inputs))
    gj.LanguageModel(llama).perplexity(tiny.random_texts(40, shortest=60, longest=60))
    assert sum(sizes) >= 2400
    assert max(sizes) <= 256


def test_a_plug_in_takes_one_of_gpt2s_positions(decoder_of):
    plain, arach = (gj.LanguageModel(decoder_of("gpt2"), plugin) for plugin in (None, gj.Arach()))
    text = " ".join(["w1"] * 95)
    assert np.isfinite([plain.likelihood("", text).logprob, arach.perplexity(text, window=95)]).all()
    with pytest.raises(gj.GlotError, match="limit of 95"):
        arach.likelihood("", text)
    with pytest.raises(gj.GlotError, match="window must be from 2 to 95"):
        arach.perplexity(text, window=96)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.perplexity([]), "nothing to score"),
        (lambda model: model.perplexity(["w1", None]), r"texts\[1\] is None"),
        (lambda model: model.perplexity("w1 w2", window=8, stride=8), "stride must be from 1 to 7"),
        (lambda model: model.likelihood(["w1"], []), "1 prompts but 0 continuations"),
        (lambda model: gj.LanguageModel(model.backbone, "arach"), "plugin must be"),
    ],
)
def test_bad_input_is_named(llama, call, message):
    with pytest.raises(gj.GlotError, match=message):
        call(gj.LanguageModel(llama))


def test_an_encoder_is_refused(backbone):
    with pytest.raises(gj.GlotError, match="is an encoder"):
        gj.LanguageModel(backbone)
