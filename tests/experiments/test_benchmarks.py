"""Every benchmark at a toy size. They must give their figures; how fast anything is, is no test's business."""

import json
import math
import subprocess
from functools import partial

import jax
import pytest

import glot_jax as gj
from experiments import benchmark
from experiments.benchmarks import beside_release, either_release, inputs, whole_run
from glot_jax.adapting.design import Design
from glot_jax.checking import random_models, timing
from glot_jax.reports import comparing
from tests import tiny
from tests.experiments.rows import write_data

TEXTS, LABELS = tiny.reviews(64)
ROWS = [
    {"text": text, "sentence": text, "sentence1": text, "label": int(label == "good")}
    for text, label in zip(TEXTS, LABELS, strict=True)
]
FILES = dict.fromkeys(["cola/train", "cola/validation", "rte/train", "imdb/train", "banking77/train"], ROWS)
FILES["books/test"] = [{"text": " ".join(tiny.random_texts(400))}]
TOY = {"vocab_size": 400, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SMALLER = {
    "adapting._STEPS": 2,
    "authors_way._SAMPLED_BATCHES": 1,
    "decoding._BATCHES": (2,),
    "decoding._NEW_TOKENS": 2,
    "decoding._ROUNDS": 1,
    "either_release._MORE_EPOCHS": 2,
    "either_release._ROUNDS": 1,
    "fine_tuning._OUR_STEPS": 2,
    "fine_tuning._PEER_STEPS": 1,
    "glot_step._ROUNDS": 1,
    "glot_step._STEPS": {12: 1},
    "layer_epoch._ROUNDS": 1,
    "long_text._LENGTHS": (600,),
    "one_text._MAX_LENGTH": 16,
    "one_text._ROUNDS": 1,
    "whole_run._COPIES": 2,
    "beside_release._NAMED": ["mean"],
    "timing.in_own_process": lambda work, *arguments: work(*arguments),
    "glot_step.save_random_model": lambda *where, **_: random_models.save_random_model(
        *where, **TOY | {"vocab_size": 1024}
    ),
    **{f"{module}.matrix_products": partial(timing.matrix_products, side=8) for module in ("encoding", "glot_step")},
}
# A figure that each must give.
FIGURES = {
    "encoding": "sentence_transformers_over_ours",
    "one-text": "sentence_transformers_over_ours",
    "host-time": "share",
    "compare": "speed_up",
    "compare-named": "speed_up",
    "auto": "glot_fits",
    "glot-step": "dense_over_ours",
    "authors-way": "speed_up",
    "fine-tuning": "run_over_ours",
    "adapting": "peft_run_over_ours",
    "layer-epoch": "geometric_over_dense",
    "scoring": "arach_over_plain",
    "generation": "transformers_over_plain",
    "long-text": "graph_share",
    "rerun": "second_over_first",
    "growth": "growth",
}


@pytest.fixture
def toy_sizes(monkeypatch, short_default_budget):
    for name, value in SMALLER.items():
        monkeypatch.setattr(f"experiments.benchmarks.{name}", value)
    for name, sizes in inputs.SIZES.items():
        heads = {"num_key_value_heads": 2} if "num_key_value_heads" in sizes else {}
        positions = {"max_position_embeddings": 64} if sizes["model_type"] == "gpt2" else {}
        monkeypatch.setitem(inputs.SIZES, name, sizes | TOY | heads | positions)
    monkeypatch.setattr(gj, "TopBlocks", partial(gj.TopBlocks, 1))
    train = whole_run._train
    monkeypatch.setattr(whole_run, "_train", lambda *arguments: train(*arguments, "--max-epochs", 1))
    designs = comparing._designs(["mean"], (), Design(gj.poolers.MeanConfig()))
    monkeypatch.setattr(comparing, "_designs", lambda *_: designs)
    for variable, value in {
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }.items():
        monkeypatch.setenv(variable, value)  # So that the command's own setting of them ends with the test.


def on_both_sides_here(_, name, *arguments):
    return dict.fromkeys(["ours", "release"], getattr(either_release, name)(*arguments))


@pytest.mark.parametrize("name", benchmark.BENCHMARKS)
def test_a_benchmark_gives_its_figures(name, toy_sizes, tmp_path, monkeypatch):
    monkeypatch.setattr(beside_release, "_both_sides", on_both_sides_here)
    benchmark.main([name], write_data(tmp_path / "data", FILES), random_weights=True, out=tmp_path)
    figures = json.loads((tmp_path / f"{name}.json").read_bytes())["figures"]
    numbers = {
        jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(figures) if not isinstance(x, str)
    }
    assert all(map(math.isfinite, numbers.values()))
    assert any(f"'{FIGURES[name]}'" in path for path in numbers)


def test_the_release_and_this_checkout_each_run_their_own_code(checkpoint, tmp_path):
    if subprocess.run(["git", "cat-file", "-e", beside_release._RELEASE], cwd=beside_release._CHECKOUT).returncode:
        pytest.skip("this copy of the repository has no history, and so no release to run")
    given = inputs.Inputs(*[""] * 5, tmp_path, False, tmp_path)
    sides = beside_release._both_sides(given, "fit", str(checkpoint), TEXTS[:8], LABELS[:8])
    assert (sides["ours"]["pooler"], sides["release"]["pooler"]) == ("auto", "glot")
