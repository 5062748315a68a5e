"""Each script on tiny models and data, and then the pages that are made of their JSON."""

import json
import re
import shutil
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import glot_jax as gj
from experiments import densities, heads
from experiments.pages import __main__ as pages
from experiments.pages.arach import paired_change
from experiments.pages.results import Run
from tests import tiny
from tests.experiments.rows import CLASSES, LABELS, TEXTS, write_data
from tests.integrations import test_mteb

ESTIMATORS = ("TextClassifier", "TextRegressor", "SentenceEncoder")
# A script's options, and the heading of the section that it fills.
SCRIPTS = {
    "glot.glue": ("--task cola --pooler mean", "GLUE, validation"),
    "glot.imdb": ("--pooler mean --train-rows 30", "IMDB"),
    "glot.retrieval": ("--pooler mean", "After contrastive training"),
    "glot.noise": ("--pooler mean --ratio 0.02 --form fair --train-rows 40", "Signal in noise"),
    "glot.ablations": ("--tau 0.5 --convolution gat", "Ablations"),
    "glot.protocol": ("--task cola --baseline mean --tau 0.5", "GLUE by the paper's protocol"),
    "glot.search": ("--cells 1", "The authors' search"),
    "ilse.classification": ("--task emotion --pooler mean", "Classification, test"),
    "ilse.size": ("--task emotion --pooler mean --beside {llama}", "Classification, test"),
    "ilse.similarity": ("--task sts12 --pooler mean", "Similarity"),
    "ilse.few_shot": ("--task emotion --pooler mean --shots 20 --shots 21", "Few-shot"),
    "ilse.parameters": ("", "Trainable parameters"),
    "ilse.protocol": ("--task emotion --pooler mlp", "Classification by the paper's protocol"),
    "floor": ("--task emotion --pooler auto --shots 8", "Beside logistic regression"),
    "beside_setfit": ("--model {padded} --shots 3 --most-steps 2", "Beside SetFit"),
    "adapting": ("--way probe --way lora", "Score against cost"),
    "prompting": ("--model {llama}", "Prompting a decoder"),
    "tags": ("--pooler mean", "Several tags"),
    "long_texts": ("--pooler mean --length 100 --train-words 2000 --test-rows 4", "Long texts"),
    "unfamiliar": ("--task mtop_domain --shots 8 --classes 2", "Calibration"),
    "arach.vectors": ("--model {llama} --task cola", "The hub as a vector"),
    "arach.rotary": ("--model {llama} --offset -1 --tuning-tokens 60 --book-tokens 60", "Other rules"),
    "arach.tasks": ("--model {llama} --task books --window 60 --stride 30", "Tasks"),
    "arach.offsets": ("--model {llama} --offset -1 --window 60", "The offset"),
    "arach.sink": ("--model {llama}", "Attention on the first token"),
}


@pytest.fixture
def run(checkpoint, llama, tmp_path):
    write_data(tmp_path / "data")
    padded = shutil.copytree(checkpoint, tmp_path / "padded")
    tiny.edit_json(padded / "tokenizer_config.json", pad_token="<pad>")

    def run(script, options):
        shared = ["--model", checkpoint, "--data-dir", tmp_path / "data", "--out", tmp_path / "out", "--seeds", 1]
        arguments = [*map(str, shared), *options.format(llama=llama.name, padded=padded).split()]
        import_module(f"experiments.{script}").app(arguments, standalone_mode=False)

    return run


def told_how_to_read(estimator, *given, long_texts, **settings):
    """A published figure must not move with the library's default."""
    return estimator(*given, long_texts=long_texts, **settings)


def test_each_script_fills_its_section_and_then_skips_its_cells(run, short_default_budget, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.benchmarks.timing.in_own_process", lambda work, *given: work(*given))
    for name in ESTIMATORS:
        monkeypatch.setattr(gj, name, partial(told_how_to_read, getattr(gj, name)))
    for script, (options, heading) in SCRIPTS.items():
        run(script, options)
        pages.main(tmp_path / "out")
        name = script.partition(".")[0] if "." in script else "heads"
        page = (tmp_path / "out" / f"{name}.md").read_text(encoding="utf-8")
        assert page.partition(f"## {heading}")[2].split("\n\n")[1].startswith(("|", "![")), script
    assert "a sample of 30 rows, scored on a sample of 40" in (tmp_path / "out/glot.md").read_text(encoding="utf-8")
    saved = {file: file.read_bytes() for file in (tmp_path / "out").rglob("*.json")}
    assert not any(str(tmp_path.parent).encode() in text for text in saved.values())
    for name in (*ESTIMATORS, "LanguageModel"):
        monkeypatch.setattr(gj, name, None)
    for script, (options, _) in SCRIPTS.items():
        run(script, options)
    assert saved == {file: file.read_bytes() for file in saved}
    # With other words in every file, each script that reads one has to build a model again.
    for file in (tmp_path / "data").rglob("*.jsonl"):
        file.write_text(re.sub(r'("(?:text|sentence1?)": "[^"]*)', r"\1 good", file.read_text()))
    for script in [script for script in SCRIPTS if script not in ("glot.noise", "ilse.parameters")]:
        with pytest.raises(TypeError, match="'NoneType' object is not callable"):
            run(script, SCRIPTS[script][0])


def test_on_an_mteb_task_the_untrained_row_is_the_backbones_own_score(run, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("mteb.get_tasks", lambda **_: [test_mteb.LocalSimilarity()])
    run("glot.retrieval", "--pooler mean --mteb-task LocalSimilarity")
    (file,) = (tmp_path / "out/retrieval").iterdir()
    found = json.loads(file.read_bytes())["cells"]["mean, untrained, seed 0"]["LocalSimilarity"]
    assert found == pytest.approx(
        gj.SentenceEncoder(backbone, "mean").score(test_mteb.PAIRS, test_mteb.SCORES), abs=1e-3
    )


def test_ilses_protocol_chooses_on_a_validation_split_where_there_is_one(run, tmp_path, monkeypatch):
    given = []

    def fit(*_, validation):
        given.append(validation)
        raise InterruptedError

    monkeypatch.setattr(gj.TextClassifier, "fit", fit)
    for _ in range(2):
        with pytest.raises(InterruptedError):
            run("ilse.protocol", "--task emotion")
        write_data(tmp_path / "data", {"emotion/validation": CLASSES[:10]})
    assert given[0] is None and given[1][0] == TEXTS[:10]


def test_the_comparisons_behind_the_defaults_run(run, checkpoint, tmp_path):
    run("designs", "fusion cola --design glot")
    (file,) = (tmp_path / "out/designs").iterdir()
    assert json.loads(file.read_bytes())["cells"]["glot, seed 0"]["loss"] < np.log(2)
    densities.main(tmp_path / "data", [str(checkpoint)], 20, tmp_path)
    found = json.loads((tmp_path / "densities.json").read_bytes())["cells"][checkpoint.name]
    assert found["calibrated_density"] == pytest.approx(0.1, abs=0.05)


def test_a_sample_keeps_texts_with_their_labels():
    texts, labels = heads.sample((TEXTS, LABELS), 10)
    assert len(texts) == 10 and [text.split()[-1] for text in texts] == labels


def test_a_paired_change_has_the_t_tests_interval():
    a, b = np.random.default_rng(0).random((2, 30))
    cells = {name: {"values": {"f1": " ".join(map(str, values))}} for name, values in {"a": a, "b": b}.items()}
    low, high = np.multiply(100, stats.ttest_rel(a, b).confidence_interval())
    assert paired_change(Run({}, cells), "f1", "a", "b") == f"{100 * np.mean(a - b):+.1f} ({low:+.1f} to {high:+.1f})"


def test_the_committed_pages_are_those_of_the_committed_json(tmp_path):
    committed = Path(__file__).parents[2] / "docs" / "results"
    pages.main(shutil.copytree(committed, tmp_path / "copy"))
    for name in ("glot.md", "ilse.md", "arach.md", "heads.md"):
        assert (tmp_path / "copy" / name).read_bytes() == (committed / name).read_bytes()
