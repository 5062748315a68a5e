"""Each paper's whole table, on tiny models and data."""

import json
from dataclasses import replace

import pytest
import transformers
import typer

import glot_jax as gj
from experiments import records
from experiments.tables import arach, estimates, glot, ilse, running
from tests.experiments.rows import PAIRS, write_data

TASKS = {glot: ["cola"], ilse: ["emotion", "similarity"], arach: ["books"]}


@pytest.fixture
def run(llama, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(running, "working_rate", lambda dtype: 1e9)
    monkeypatch.setattr("jax.clear_caches", lambda: None)
    monkeypatch.setattr(glot.protocol, "BASELINES", ["mean"])
    monkeypatch.setattr(glot.protocol, "THRESHOLDS", [0.6])
    monkeypatch.setattr(ilse, "POOLERS", ["mean", "mlp"])
    monkeypatch.setattr(ilse.similarity, "SIMILARITY", ["sts12"])
    brief = replace(gj.Training.ilse_paper(), max_epochs=2)
    monkeypatch.setattr(gj.Training, "ilse_paper", lambda: brief)
    data = write_data(tmp_path / "data")
    write_data(data, {"stsb/test": PAIRS})

    def run(paper, *more):
        options = ["--model", llama.name, "--data-dir", data, "--out", tmp_path / "out", "--seeds", 1, *more]
        paper.app([*map(str, options), *(f"--task={task}" for task in TASKS[paper])], standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("paper", TASKS, ids=lambda paper: paper.__name__.rpartition(".")[2])
def test_a_table_runs_the_cells_that_it_lists_and_then_has_none_left(paper, run, tmp_path, monkeypatch):
    listed = [cell for task in TASKS[paper] for cell in paper.part_of(task).cells(seeds=1)]
    assert f"In all: {len(listed)} cells to run" in run(paper, "--dry-run")
    assert not (tmp_path / "out").exists()
    run(paper)
    done = [cell for file in (tmp_path / "out").rglob("*.json") for cell in json.loads(file.read_bytes())["cells"]]
    assert sorted(done) == sorted(listed)
    assert "| --- |" in (tmp_path / "out" / f"{paper.__name__.rpartition('.')[2]}.md").read_text(encoding="utf-8")
    for name in ("TextClassifier", "SentenceEncoder", "LanguageModel"):
        monkeypatch.setattr(gj, name, None)
    assert "In all: 0 cells to run" in run(paper, "--dry-run")
    run(paper)
    assert f"In all: {len(listed)} cells to run" in run(paper, "--dry-run", "--dtype", "bfloat16")
    monkeypatch.setitem(records.CODE, "library", "edited")
    assert f"In all: {len(listed)} cells to run" in run(paper, "--dry-run")


def test_a_model_that_cannot_be_had_does_not_hold_up_the_next(llama, tmp_path, capsys):
    tried = []
    part = running.Part("none", [], lambda setup: tried.append(setup.backbone.name), None)
    app = running.table_command("", lambda task: part, ["task"], [str(tmp_path / "absent"), llama.name])
    assert app(["--out", str(tmp_path / "out")], standalone_mode=False) == 1
    assert tried == [llama.name] and "absent is unfinished" in capsys.readouterr().err


def test_a_dry_run_names_a_model_that_it_cannot_read(run, tmp_path):
    absent = tmp_path / "absent"
    assert f"That leaves out {absent}." in run(arach, "--dry-run", "--model", absent)


def test_an_unknown_task_is_refused(run):
    with pytest.raises(typer.BadParameter, match="no task cola"):
        run(arach, "--task", "cola")


def test_the_estimate_counts_the_parameters_that_transformers_does(llama):
    blocks = transformers.AutoModel.from_pretrained(llama.name).layers
    found = estimates.Model.from_config(llama.name, "bfloat16")
    assert found.block_parameters == sum(weights.numel() for weights in blocks.parameters())
    assert found.stored(10) == 10 * llama.width * 2
