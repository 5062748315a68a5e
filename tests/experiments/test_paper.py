"""The command that the papers share: what it chooses to run, its estimate, its log and its page."""

import json
import shutil
from importlib import import_module
from importlib.metadata import version

import jax
import pytest
import transformers
import typer

import glot_jax as gj
from experiments import estimates, files, publish, records, scoring
from experiments.ilse.__main__ import PAPER
from experiments.paper import Experiment, Paper, sizes
from tests.cli.test_log import tensorboard_run
from tests.experiments.commands import run_command, saved_cells
from tests.experiments.rows import LABELS, TEXTS, write_data

PAPERS = [import_module(f"experiments.{name}.__main__").PAPER for name in publish.PAPERS]


@pytest.fixture
def ran(tmp_path):
    """What a command of two experiments runs with these options."""
    calls = []

    def run(setup, task=None, rows=0, shots: list[int] = ()):
        if setup.model == "gated":
            raise gj.GlotError("accept its licence")
        if setup.model == "bare":
            version("an-absent-extra")
        if setup.model == "huge":
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")
        calls.append((setup.model, task, rows))

    first = Experiment("first", "", run, lambda _: [], None, sizes("ab", "xy"), sizes("a", "x", rows=5))
    paper = Paper("Test", [first, first._replace(name="second", published=sizes("c"))])

    def ran(options):
        calls.clear()
        status = paper.command()(["--out", str(tmp_path), "--no-memory-check", *options.split()], standalone_mode=False)
        return calls + [status] * bool(status)

    return ran


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", [("a", "x", 0), ("a", "y", 0), ("b", "x", 0), ("b", "y", 0), ("c", None, 0)]),
        ("second", [("c", None, 0)]),
        ("first --small", [("a", "x", 5)]),
        ("--task y", [("a", "y", 0), ("b", "y", 0)]),
        ("first --small --model mine --set rows=7", [("mine", "x", 7)]),
        ('first --model b --set task="z"', [("b", "z", 0)]),
        ("second --model gated --model bare --model huge --model c", [("c", None, 0), 1]),
    ],
)
def test_the_options_choose_what_runs(ran, options, expected):
    assert ran(options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("third", "no experiment third; there are first, second"),
        ("--task z", "no chosen experiment has a task z"),
        ("--set row=1", "has a size row"),
        ("--set rows=many", "NAME=JSON"),
        ("--set shots=2", r"is a list, as in 'shots=\[2\]'"),
        ("--log here", "tensorboard"),
    ],
)
def test_a_wrong_option_is_refused(ran, options, message):
    with pytest.raises(typer.BadParameter, match=message):
        ran(options)


@pytest.mark.parametrize("paper", PAPERS, ids=publish.PAPERS)
def test_every_listed_size_suits_its_experiment(paper):
    model = estimates.Model(width=64, depth=2, vocabulary=100, block_parameters=1000, bytes_a_number=4)
    for experiment in paper.experiments:
        for size in experiment.published + experiment.small:
            arguments = {name: value for name, value in size.items() if name not in ("model", "seeds")}
            assert all(map(experiment.takes, arguments)) and experiment.cost(model, **arguments).seconds(1, 1e9) > 0


def test_the_dry_run_counts_only_cells_of_this_code_and_type(llama, tmp_path, monkeypatch):
    options = ["parameters", "--model", llama.name, "--set", 'poolers=["mlp"]']
    run_command(PAPER, tmp_path, *options)
    assert "In all: 0 cells" in run_command(PAPER, tmp_path, *options, "--dry-run")
    assert "In all: 1 cells" in run_command(PAPER, tmp_path, *options, "--dry-run", "--dtype", "bfloat16")
    monkeypatch.setitem(records.CODE, "library", "edited")
    assert "In all: 1 cells" in run_command(PAPER, tmp_path, *options, "--dry-run")


def test_the_estimate_counts_the_parameters_that_transformers_does(llama):
    model = transformers.AutoModel.from_pretrained(llama.name)
    found = estimates.Model.from_config(llama.name, "bfloat16")
    assert found.block_parameters == sum(weights.numel() for weights in model.layers.parameters())
    assert found.parameters == found.block_parameters + model.embed_tokens.weight.numel()
    assert found.stored(10) == 10 * llama.width * 2


def test_the_log_gets_a_cells_settings_curves_and_scores(checkpoint, short_default_budget, tmp_path):
    write_data(tmp_path / "data")
    options = ["--task", "emotion", "--model", checkpoint, "--set", 'poolers=["mean"]', "--set", "shots=20"]
    run_command(PAPER, tmp_path, "fair-few-shot", *options, "--log", f"tensorboard:{tmp_path / 'log'}")
    (cell,) = saved_cells(tmp_path).values()
    (folder,) = (tmp_path / "log").glob("few-shot/*/mean, seed 0*")
    settings, scores = tensorboard_run(folder)
    assert settings.items() >= {"model": checkpoint.name, "shots": 20, "pooler": "mean"}.items()
    assert (settings["task"], settings["seed"]) == ("emotion", 0)
    assert scores["final/accuracy"] == pytest.approx({0: cell["accuracy"]})
    losses = tensorboard_run(folder / "mean")[1]["loss"]
    assert min(losses, key=losses.get) == cell["best_epoch"] and len(losses) > 1


def test_experiments_that_share_a_cell_each_show_it_and_count_it_as_done(llama, short_default_budget, tmp_path):
    write_data(tmp_path / "data")
    options = ["protocol", "size", "--task", "emotion", "--model", llama.name, "--set", 'poolers=["cayley"]']
    options += ["--set", "search={}"]
    run_command(PAPER, tmp_path, *options)
    page = (tmp_path / "out" / "ilse.md").read_text(encoding="utf-8")
    assert "`protocol` has not been run" not in page and "`size` has not been run" not in page
    assert len(saved_cells(tmp_path)) == 1 and "In all: 0 cells" in run_command(PAPER, tmp_path, *options, "--dry-run")


def test_a_sample_keeps_texts_with_their_labels():
    texts, labels = scoring.sample((TEXTS, LABELS), 10)
    assert len(texts) == 10 and [text.split()[-1] for text in texts] == labels


@pytest.mark.parametrize("paper", PAPERS, ids=publish.PAPERS)
def test_the_committed_page_is_that_of_the_committed_json(paper, tmp_path):
    page = paper.write_page(files.PUBLISHED, shutil.copytree(files.PAGES, tmp_path / "pages"))
    assert page.read_bytes() == (files.PAGES / page.name).read_bytes()


def test_every_published_cell_names_its_commit():
    for file in files.PUBLISHED.glob("*/*.json"):
        if file.parent.name != "speed":
            saved = json.loads(file.read_bytes())
            assert all(saved["provenance"][cell]["commit"].isalnum() for cell in saved["cells"]), file
