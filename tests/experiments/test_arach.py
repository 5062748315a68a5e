"""ARACH's experiments on a tiny decoder, and the parts of them that decide what a figure means."""

import numpy as np
import pytest
from scipy import stats

import glot_jax as gj
from experiments.arach import page, tasks
from experiments.arach.__main__ import PAPER
from experiments.options import Setup
from experiments.pages.results import Run
from tests.experiments.commands import check_experiment
from tests.experiments.rows import write_data

# The options that make each experiment brief.
BRIEF = {
    "tasks": "--task books",
    "offsets": "--task books --set offsets=[-0.8]",
    "decoders": "--set offsets=[-1]",
    "rotary": "--set offsets=[-1] --set tuning_tokens=60 --set book_tokens=60",
    "vectors": "--task cola",
}


@pytest.fixture
def check(llama, tmp_path, short_default_budget):
    write_data(tmp_path / "data")
    return lambda name, options, **more: check_experiment(
        PAPER, name, f"--model {llama.name} {options}", tmp_path, **more
    )


@pytest.mark.parametrize("name", BRIEF)
def test_an_experiment_keeps_the_commands_promises(name, check):
    assert check(name, BRIEF[name]).cells


def test_each_hub_gets_the_perplexity_of_its_own_plugin(check, llama, tmp_path):
    found = check("hub", f"--small --task {tasks.MIDDLES} --set draws=2", reads_data=False)
    books = tasks.read_books(Setup(model="", data_dir=tmp_path / "data"))
    plugins = [None, gj.Arach(-0.5), gj.Arach(0), gj.Arach(-0.5, "gaussian", 0), gj.Arach(-0.5, "gaussian", 1)]
    expected = [gj.LanguageModel(llama, plugin).perplexity(books) for plugin in plugins]
    assert [cell["metrics"]["perplexity"] for cell in found.cells.values()] == pytest.approx(expected, rel=1e-6)
    assert len({*expected}) == len(plugins)


@pytest.mark.large
def test_only_arach_has_hubs_whose_attention_is_shown(check):
    found = check("attention", "--small")
    assert [[*cell] for cell in found.cells.values()] == [["tokens"], ["tokens", "hubs"], ["tokens"]]
    (row,) = (line for line in found.section.splitlines() if line.startswith("| arach, hubs"))
    assert sum(map(float, row.split("|")[2:-1])) == pytest.approx(1, abs=2e-3)


def test_a_paired_change_has_the_t_tests_interval():
    a, b = np.random.default_rng(0).random((2, 30))
    cells = {name: {"values": {"f1": " ".join(map(str, values))}} for name, values in {"a": a, "b": b}.items()}
    low, high = np.multiply(100, stats.ttest_rel(a, b).confidence_interval())
    expected = f"{100 * np.mean(a - b):+.1f} ({low:+.1f} to {high:+.1f})"
    assert page.paired_change(Run({}, cells), "f1", "a", "b") == expected
