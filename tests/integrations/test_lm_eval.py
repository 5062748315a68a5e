import json
import shutil
import subprocess
import sys

import lm_eval
import pytest
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import glot_jax as gj
from glot_jax.integrations.lm_eval import HarnessModel
from tests import tiny

# Some contexts are longer than the model's limit.
ROWS = [{"text": text, "answer": row % 2} for row, text in enumerate(tiny.random_texts(8, longest=130))]
TASKS = {
    "choose": {"output_type": "multiple_choice", "doc_to_choice": ["good w1", "bad"], "doc_to_target": "answer"},
    "roll": {"output_type": "loglikelihood_rolling", "doc_to_target": "text"},
    "write": {
        "output_type": "generate_until",
        "doc_to_target": "good",
        "generation_kwargs": {"until": ["w2"], "max_gen_toks": 8, "do_sample": False, "num_beams": 1},
    },
}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    data = {"data_files": {"test": str(folder / "rows.jsonl")}, "cache_dir": str(folder / "cache")}
    shared = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test", "doc_to_text": "text"}
    for name, settings in TASKS.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name, **shared, **settings}))
    return folder


def answers(tasks, model, arguments=None):
    manager = TaskManager(include_path=str(tasks), include_defaults=False)
    results = lm_eval.simple_evaluate(model, arguments, list(TASKS), task_manager=manager, device="cpu")
    return {task: [answer for row in results["samples"][task] for answer in row["filtered_resps"]] for task in TASKS}


def test_answers_equal_those_of_the_harness_own_model(tasks, llama):
    ours, theirs = (answers(tasks, model, f"pretrained={llama.name},max_length=95") for model in ("glot", "hf"))
    assert len(ours["choose"]) == 2 * len(ROWS)
    assert ours["choose"] == [pytest.approx(answer, rel=1e-4) for answer in theirs["choose"]]
    assert ours["roll"] == pytest.approx(theirs["roll"], rel=1e-4)
    assert ours["write"] == theirs["write"]
    assert any(ours["write"])


def test_a_long_context_is_read_up_to_the_models_limit_as_in_the_harness_own_model(tmp_path):
    folder = str(tiny.save_decoder(tmp_path, "llama", max_position_embeddings=2100))
    ours, theirs = HarnessModel(folder), HFLM(folder, device="cpu")
    assert ours.max_length == theirs.max_length == 2100
    (context,) = tiny.random_texts(1, shortest=2200, longest=2200)
    requests = [Instance("loglikelihood", {}, (context, " good"), 0)]
    with pytest.warns(gj.GlotWarning, match="lost their start"):
        assert ours.loglikelihood(requests) == [pytest.approx(theirs.loglikelihood(requests)[0], rel=1e-4)]


def test_a_plug_in_by_name_or_as_an_object(tasks, llama):
    with pytest.warns(gj.GlotWarning, match="contexts lost their start"):
        named = answers(tasks, "glot", f"pretrained={llama.name},plugin=arach,offset=-1,trust_remote_code=True")
    assert named == answers(tasks, HarnessModel(llama, gj.Arach(-1)))
    row = min(range(len(ROWS)), key=lambda row: len(ROWS[row]["text"]))
    expected = gj.LanguageModel(llama, gj.Arach(-1)).likelihood(ROWS[row]["text"], " bad")
    assert named["choose"][2 * row + 1] == pytest.approx(tuple(expected), rel=1e-5)


@pytest.fixture
def folder(decoder_of, tmp_path):
    """Its output head is not tied, so it does not merely repeat a prompt's last word."""
    return shutil.copytree(decoder_of("mistral").name, tmp_path / "model")


def both(folder, **options):
    options |= {"max_length": 95}
    return HarnessModel(str(folder), **options), HFLM(str(folder), device="cpu", **options)


def written(model, prompts=("w1 w2", "w3", "good w7 w9"), **settings):
    requests = [Instance("generate_until", {}, (prompt, {"max_gen_toks": 12} | settings), 0) for prompt in prompts]
    return model.generate_until(requests)


def test_generation_stops_where_the_harness_own_model_stops(folder):
    (unstopped, *_) = written(HarnessModel(str(folder)))
    words = unstopped.split()
    word = next(word for word in words[2:] if word not in words[:2])
    stopped = " ".join(words[: words.index(word)])
    generation, tokenizer = folder / "generation_config.json", folder / "tokenizer_config.json"
    cases = [
        (tokenizer, {"eos_token": word}, [], stopped),
        (tokenizer, {"pad_token": word}, [word[1:]], None),
        (generation, {"eos_token_id": 4 + tiny.WORDS.index(word)}, [], f"{stopped} {word}"),
        (generation, {"max_new_tokens": 2}, [], " ".join(words[:2])),
        (generation, {}, [" ".join(words[:3]), words[1]], f"{words[0]} "),
    ]
    for file, changes, until, expected in cases:
        before = file.read_text()
        tiny.edit_json(file, **changes)
        ours, theirs = (written(model, until=until) for model in both(folder))
        assert ours == theirs
        assert ours[0] == expected if expected else len(ours[0]) < len(unstopped)
        file.write_text(before)


def test_the_checkpoints_generation_settings_are_followed_unless_the_task_has_its_own(folder):
    plain = written(HarnessModel(str(folder)))
    tiny.edit_json(folder / "generation_config.json", repetition_penalty=3.0, do_sample=True, top_k=1, min_p=0.1)
    ours, theirs = both(folder)
    assert written(ours) == written(theirs) != plain
    sampled = {"temperature": 5.0, "min_p": 0.0, "repetition_penalty": 1.0}
    assert written(ours, **sampled) == written(theirs, **sampled) == plain


def test_sampling_draws_from_the_tokens_that_the_harness_own_model_draws_from(tmp_path):
    words = [f"w{number}" for number in range(60)]
    tiny.save_tokenizer(tiny.save_decoder(tmp_path, "mistral", vocab_size=64), words, "<s> $A")
    ours, theirs = both(tmp_path, batch_size=512)
    drawn = [set(written(model, ["w1"] * 1024, temperature=100.0, max_gen_toks=1)) for model in (ours, theirs)]
    assert drawn[0] == drawn[1]
    assert len(drawn[0]) <= 50


@pytest.mark.parametrize(
    ("in_file", "in_task"),
    [({"no_repeat_ngram_size": 2}, {}), ({}, {"num_beams": 2}), ({}, {"max_length": 20}), ({}, {"unheard_of": 0})],
)
def test_a_generation_setting_that_is_not_followed_is_refused(in_file, in_task, folder):
    tiny.edit_json(folder / "generation_config.json", **in_file)
    with pytest.raises(gj.GlotError, match=next(iter(in_file | in_task))):
        written(HarnessModel(str(folder)), **in_task)


def test_the_chat_template_and_the_end_of_thinking_are_as_in_the_harness_own_model(folder):
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }} {{ tone }} {{ enable_thinking }}")
    messages, plain = [{"role": "user", "content": "w1"}], HarnessModel(str(folder))
    word = written(plain)[0].split()[2]
    for end in (word, 4 + tiny.WORDS.index(word)):
        ours, theirs = both(folder, chat_template_args={"tone": "good"}, enable_thinking=True, think_end_token=end)
        assert ours.apply_chat_template(messages) == theirs.apply_chat_template(messages) == "w1 good True"
        assert written(ours) == written(theirs) != written(plain)
    assert ours.tokenizer_name != plain.tokenizer_name
    with pytest.raises(gj.GlotError, match="only tasks that generate"):
        ours.loglikelihood([Instance("loglikelihood", {}, ("w1", " w2"), 0)])
    with pytest.raises(gj.GlotError, match="needs think_end_token"):
        HarnessModel(str(folder), enable_thinking=True)


@pytest.mark.large
def test_the_module_runs_the_harness_command(tasks, llama):
    options = ["--model", "glot", "--model_args", f"pretrained={llama.name}", "--tasks", str(tasks / "roll.yaml")]
    printed = subprocess.check_output([sys.executable, "-m", "glot_jax.integrations.lm_eval", *options], text=True)
    assert "word_perplexity" in printed
