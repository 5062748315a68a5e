"""Every benchmark at a toy size. They must give their figures; how fast anything is, is no test's business."""

import json
import math
from functools import partial
from pathlib import Path

import jax
import pytest

import glot_jax as gj
from experiments import benchmark, records
from experiments.benchmarks import encoding, inputs, serving, small_job, small_jobs
from glot_jax import cache, cli
from glot_jax.checking import random_models, timing
from tests import tiny
from tests.experiments.rows import MARKED, write_data

TEXTS, LABELS = tiny.reviews(64)
ROWS = [
    {"text": text, "sentence": text, "sentence1": text, "label": int(label == "good")}
    for text, label in zip(TEXTS, LABELS, strict=True)
]
FILES = dict.fromkeys(["cola/train", "rte/train", "imdb/train", "banking77/train"], ROWS)
FILES["books/test"] = [{"text": " ".join(tiny.random_texts(400))}]
FILES |= dict.fromkeys(["snips_slots/train", "snips_slots/test"], MARKED)
SPLITS = ("train", "test")
TOY = {"vocab_size": 400, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SMALLER = {
    "adapting._STEPS": 2,
    "audit._ROWS": (100, 200),
    "decoding._BATCHES": (2,),
    "decoding._MONITORED_ROUNDS": 1,
    "decoding._MONITORED_TOKENS": 2,
    "decoding._NEW_TOKENS": 2,
    "decoding._ROUNDS": 1,
    "drift._ROWS": (40, 80),
    "encoding._BULK_ROUNDS": 1,
    "encoding._IN_BULK": {"mixed": {"queries": 40, "reviews": 2}},
    "encoding._MAX_LENGTH": 16,
    "encoding._ONE_TEXT_ROUNDS": 1,
    "encoding._SIDE": 8,
    "glot_step._ROUNDS": 1,
    "glot_step._STEPS": {12: 1},
    "tagging._ROUNDS": 1,
    "timing.in_own_process": lambda work, *arguments: work(*arguments),
    "glot_step.save_random_model": lambda *where, **_: random_models.save_random_model(
        *where, **TOY | {"vocab_size": 1024}
    ),
    "glot_step.matrix_products": partial(timing.matrix_products, side=8),
}
# A figure that each must give.
FIGURES = {
    "encoding": "sentence_transformers_over_ours",
    "one-text": "sentence_transformers_over_exported",
    "glot-step": "dense_over_ours",
    "adapting": "peft_run_over_ours",
    "scoring": "arach_over_plain",
    "generation": "transformers_over_plain",
    "audit": "audit_over_fit",
    "audit-growth": "seconds_ratio",
    "drift": "seconds_ratio",
    "tagging": "speed_over_batched_pipeline",
    "monitor": "monitor_over_plain",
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
    for variable, value in {
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }.items():
        monkeypatch.setenv(variable, value)  # So that the command's own setting of them ends with the test.


@pytest.mark.parametrize(
    "name",
    [
        name if name == "glot-step" else pytest.param(name, marks=pytest.mark.large)
        for name in benchmark.BENCHMARKS
        if name not in ("small-jobs", "serving")
    ],
)
def test_a_benchmark_gives_its_figures(name, toy_sizes, tmp_path):
    benchmark.main([name], write_data(tmp_path / "data", FILES), random_weights=True, out=tmp_path)
    figures = json.loads((tmp_path / f"speed/{name}.json").read_bytes())["cells"][name]
    numbers = {
        jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(figures) if not isinstance(x, str)
    }
    assert all(map(math.isfinite, numbers.values()))
    assert any(f"'{FIGURES[name]}'" in path for path in numbers)


def test_a_time_is_taken_anew_and_names_no_path(toy_sizes, checkpoint, tmp_path, monkeypatch):
    times = iter([1.0, 2.0])
    monkeypatch.setattr(encoding, "measure_bulk", lambda given: {given.encoder: next(times), "model": given.encoder})
    for _ in range(2):
        benchmark.main(["encoding"], tmp_path, str(checkpoint), random_weights=False, out=tmp_path)
    text = (tmp_path / "speed/encoding.json").read_text()
    assert json.loads(text)["cells"] == {"encoding": {checkpoint.name: 2.0, "model": checkpoint.name}}
    assert str(checkpoint.parent) not in text


def test_each_benchmark_keeps_its_programs_in_its_own_store(request):
    shared = jax.config.values["jax_compilation_cache_dir"]
    request.addfinalizer(partial(jax.config.update, "jax_compilation_cache_dir", shared))
    jax.config.update("jax_compilation_cache_dir", None)

    def work():
        cache.keep_compiled_programs()
        return {"is_there": Path(jax.config.values["jax_compilation_cache_dir"]).is_dir()}

    assert benchmark._measured(work) == benchmark._measured(work) == {"is_there": True}


@pytest.mark.large
def test_the_small_jobs_give_their_figures(toy_sizes, checkpoint, tmp_path, monkeypatch, capsys):
    def here(*command):
        if "predict" in command:
            cli.main(list(map(str, command[1:])))
        else:
            small_job.main(*command[-2:])
        return 1e6

    monkeypatch.setattr(cli, "app", partial(cli.app, standalone_mode=False))
    monkeypatch.setattr(small_jobs, "_seconds", here)
    monkeypatch.setattr(small_jobs, "find_spec", lambda name: None)
    # Which heads train is all that differs between the jobs, and each would have to compile.
    classifier = gj.TextClassifier
    monkeypatch.setattr(gj, "TextClassifier", lambda model, pooler=None, **rest: classifier(model, "mean", **rest))
    monkeypatch.setattr(gj, "compare", partial(gj.compare, poolers=["mean"], seeds=1, rates=1))
    for name, size in {"_DOCUMENTS": 20, "_WORDS": 8, "_FIRST_INTENTS": 1, "_SECOND_INTENTS": 2}.items():
        monkeypatch.setattr(small_jobs, name, size)
    intents = [row | {"label": row["label"] * (1 + (number < 32))} for number, row in enumerate(ROWS)]
    files = {f"{task}/{split}": rows for task, rows in {"imdb": ROWS, "banking77": intents}.items() for split in SPLITS}
    models = {"small_encoder": str(checkpoint), "layered": str(checkpoint)}
    benchmark.main(["small-jobs"], write_data(tmp_path / "data", files), **models, random_weights=False, out=tmp_path)
    cells = json.loads((tmp_path / "speed/small-jobs.json").read_bytes())["cells"]
    assert list(cells) == list(small_jobs.JOBS)
    assert all(0 <= cell["accuracy"] <= 1 and cell["library"] == records.CODE["library"] for cell in cells.values())
    assert "fit_over_encoding" in cells["documents"] and "without_floor" in cells["classes"]
    assert "pip install --no-deps ilge" in capsys.readouterr().err


@pytest.mark.large
def test_serving_gives_its_figures(toy_sizes, tmp_path, monkeypatch):
    sizes = {
        "_HEADS": 1,
        "_EPOCHS": 1,
        "_MAX_LENGTH": 16,
        "_ROUNDS": 1,
        "_SLOW_ROUNDS": 1,
        "_CLIENTS": 3,
        "_PERIODS": 2,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(serving, name, size)
    # A GLOT head would take most of the test's time to compile.
    classifier = gj.TextClassifier
    monkeypatch.setattr(gj, "TextClassifier", lambda model, _, **rest: classifier(model, "max", **rest))
    data = write_data(tmp_path / "data", FILES | {"banking77/test": ROWS})
    benchmark.main(["serving"], data, random_weights=True, load_seconds=0.2, out=tmp_path)
    cells = json.loads((tmp_path / "speed/serving.json").read_bytes())["cells"]
    assert all(math.isfinite(x) for x in jax.tree.leaves(cells) if not isinstance(x, str))
    assert "ours" in cells["start"]["seconds"]
    assert "separate_over_joined" in cells["heads"]["in_bulk"]
    assert all(0.5 < accuracy <= 1 for accuracy in cells["int8"]["accuracy"].values())
    assert list(cells["load"]["outcomes"]) == ["200"] and cells["load"]["errors"] == 0
    assert len(cells["load"]["gigabytes_after_each_period"]) == 2


def test_a_small_job_runs_the_library_that_pythonpath_names_with_an_empty_store(tmp_path, store, monkeypatch):
    (other := tmp_path / "glot_jax").mkdir()
    (other / "__init__.py").write_text(
        "import os\n"
        "class TextClassifier:\n"
        "    def __init__(self, model, **settings): assert not os.listdir(os.environ['GLOT_CACHE'])\n"
        "    def fit(self, texts, labels): return self\n"
        "    def score(self, texts, labels): return len(texts) / 8\n"
    )
    (store / "states").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    found = small_jobs._run("fit", "model", (TEXTS, LABELS), (TEXTS[:2], LABELS[:2]))
    assert found["accuracy"] == 0.25
    assert found["library"] == records.library_digest(other) != records.CODE["library"]


def test_the_many_classes_follow_from_their_texts(tmp_path):
    rows = [{"text": f"{intent}-{number}", "label": intent} for intent in range(77) for number in range(9)]
    given = inputs.Inputs(*[""] * 4, write_data(tmp_path, {"banking77/train": rows}), False, tmp_path)
    texts, labels = small_jobs._paired_intents(given, "train", 2)
    intents = [tuple(word.partition("-")[0] for word in text.split()) for text in texts]
    assert len(set(intents)) == len(set(labels)) == len(set(zip(intents, labels, strict=True))) == 1000
