"""Special tokens, chat templates and generation_config.json, beside transformers."""

import shutil
import warnings

import pytest
import torch

import glot_jax as gj
from glot_jax.integrations.lm_eval import HarnessModel
from tests import oracles, tiny

TEMPLATE = (
    "{% for message in messages %}{{ {'system': 'w5', 'user': 'w6', 'assistant': 'w7'}[message.role] }} "
    "{{ message.content }} </s> {% endfor %}{% if add_generation_prompt %}w7{% endif %}"
)
MESSAGES = [{"role": "system", "content": "w1"}, {"role": "user", "content": "w2 w3"}]


@pytest.fixture
def folder(llama, tmp_path):
    shutil.copytree(llama.name, tmp_path / "model")
    (tmp_path / "model/chat_template.jinja").write_text(TEMPLATE)
    return tmp_path / "model"


def their_text(model, tokenizer, ids, **options):
    whole = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, do_sample=False, **options)
    return tokenizer.decode(whole[0, ids.shape[1] :], skip_special_tokens=True)


def test_a_prompt_gets_no_end_token_and_no_second_start_token(llama, folder):
    tiny.save_tokenizer(folder, template="<s> $A </s>")
    plain, appending = gj.LanguageModel(llama), gj.LanguageModel(folder)
    for prompt in ("w1 w2", "<s> w1 w2", ""):
        bare = prompt.removeprefix("<s> ")
        assert appending.likelihood(prompt, " w3") == plain.likelihood(bare, " w3")
        assert appending.generate(prompt, 8) == plain.generate(bare, 8)
        assert HarnessModel(appending.backbone).tok_encode(prompt) == llama.tokenizer(bare).input_ids
    assert plain.perplexity("<s> w1 w2") == plain.perplexity("w1 w2")


@pytest.mark.parametrize("begun", [[], [{"role": "assistant", "content": "w4"}]])
def test_messages_go_through_the_chat_template(begun, folder):
    model, tokenizer = oracles.open_decoder(folder)
    messages, ours = MESSAGES + begun, gj.LanguageModel(folder)
    ending = {"add_generation_prompt": not begun, "continue_final_message": bool(begun)}
    ids = tokenizer.apply_chat_template(messages, return_tensors="pt", **ending).input_ids
    text = ours.generate(messages, 12)
    assert text.strip() == their_text(model, tokenizer, ids)
    assert ours.generate([messages, "w1"], 12) == [text, ours.generate("w1", 12)]
    expected = model(ids).logits[0, -1].log_softmax(-1)[tokenizer.convert_tokens_to_ids("w9")]
    assert ours.likelihood(messages, " w9").logprob == pytest.approx(float(expected), abs=1e-4)
    harness = HarnessModel(ours.backbone)
    assert harness.chat_template(True) == TEMPLATE
    assert harness.apply_chat_template(messages, not begun) == tokenizer.apply_chat_template(
        messages, tokenize=False, **ending
    )


def test_the_chat_template_gets_the_users_variables(folder):
    (folder / "chat_template.jinja").write_text(TEMPLATE + "{% if enable_thinking is false %} w8 {{ tone }}{% endif %}")
    args = {"enable_thinking": False, "tone": "good"}
    model, tokenizer = oracles.open_decoder(folder)
    ids = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt", **args).input_ids
    assert tokenizer.decode(ids[0]).endswith("w7 w8 good")
    ours = gj.LanguageModel(folder, chat_template_args=args)
    assert ours.generate(MESSAGES, 12).strip() == their_text(model, tokenizer, ids)
    expected = model(ids).logits[0, -1].log_softmax(-1)[tokenizer.convert_tokens_to_ids("w9")]
    assert ours.likelihood(MESSAGES, " w9").logprob == pytest.approx(float(expected), abs=1e-4)


def test_messages_that_cannot_be_used(llama, folder):
    with pytest.raises(gj.GlotError, match="has no chat template"):
        gj.LanguageModel(llama).generate(MESSAGES)
    with pytest.raises(gj.GlotError, match='message 1 needs a "role" and a "content"'):
        gj.LanguageModel(folder).generate([MESSAGES[0], {"content": "w1"}])
    (folder / "chat_template.jinja").write_text("{{ raise_exception('No system role') }}")
    with pytest.raises(gj.GlotError, match="refuses these messages: No system role"):
        gj.LanguageModel(folder).generate(MESSAGES)


def test_the_repetition_penalty_matches_transformers(llama):
    model, tokenizer = oracles.open_decoder(llama.name)
    ours, prompts = gj.LanguageModel(llama), tiny.random_texts(3)
    found = ours.generate(prompts, 12, repetition_penalty=1.7)
    rows = [torch.tensor([tokenizer(prompt).input_ids]) for prompt in prompts]
    assert [text.strip() for text in found] == [
        their_text(model, tokenizer, ids, repetition_penalty=1.7) for ids in rows
    ]
    assert found != ours.generate(prompts, 12)


@pytest.mark.parametrize(
    ("settings", "given", "named"),
    [
        ({"repetition_penalty": 1.1}, {}, "has repetition_penalty=1.1, which"),
        ({"repetition_penalty": 1.1}, {"repetition_penalty": 1}, None),
        ({"do_sample": True, "top_p": 0.9}, {}, "has do_sample=True, top_p=0.9, which"),
        ({"do_sample": True, "top_p": 0.9}, {"temperature": 0.5}, "has top_p=0.9, which"),
        ({"do_sample": True, "top_p": 0.9}, {"temperature": 0}, None),
        ({"forced_bos_token_id": 0}, {}, "forced_bos_token_id=0"),
        ({"top_p": 0.9, "num_beams": 1, "no_repeat_ngram_size": 0, "max_length": 20}, {}, None),
    ],
)
def test_a_generation_setting_that_would_change_the_text_is_named(settings, given, named, folder):
    tiny.edit_json(folder / "generation_config.json", **settings)
    with pytest.warns(gj.GlotWarning, match=named) if named else warnings.catch_warnings(action="error"):
        assert gj.LanguageModel(folder).generate("w1", 0, **given) == ""
