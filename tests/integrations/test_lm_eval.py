import json
import subprocess
import sys

import lm_eval
import pytest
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
    # `hf` decodes a continuation apart from its prompt, and with this tokenizer loses the space between them.
    assert [text.strip() for text in ours["write"]] == [text.strip() for text in theirs["write"]]
    assert any(ours["write"])


def test_a_plug_in_by_name_or_as_an_object(tasks, llama):
    with pytest.warns(gj.GlotWarning, match="contexts lost their start"):
        named = answers(tasks, "glot", f"pretrained={llama.name},plugin=arach,offset=-1,trust_remote_code=True")
    assert named == answers(tasks, HarnessModel(llama, gj.Arach(-1)))
    row = min(range(len(ROWS)), key=lambda row: len(ROWS[row]["text"]))
    expected = gj.LanguageModel(llama, gj.Arach(-1)).likelihood(ROWS[row]["text"], " bad")
    assert named["choose"][2 * row + 1] == pytest.approx(tuple(expected), rel=1e-5)


@pytest.mark.large
def test_the_module_runs_the_harness_command(tasks, llama):
    options = ["--model", "glot", "--model_args", f"pretrained={llama.name}", "--tasks", str(tasks / "roll.yaml")]
    printed = subprocess.check_output([sys.executable, "-m", "glot_jax.integrations.lm_eval", *options], text=True)
    assert "word_perplexity" in printed
