import json
import os
import signal
from importlib import import_module

import numpy as np
import pytest

from glot_jax.backbones import row_attention
from glot_jax.backbones.row_attention import attention_form
from glot_jax.checking import attention, report, speed

command = import_module("glot_jax.cli.check")
CASE = attention.Case(128, 2, 1, 32, causal=True, hubs=True)
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 256}
SIZES = report.Sizes({"toy": CASE}, TINY, 64, 2)


@pytest.fixture
def run_checks(tmp_path, monkeypatch):
    monkeypatch.setattr(speed, "_SECONDS_OF_WORK", 0)
    return lambda: report.run_checks(tmp_path, SIZES, print)


def test_it_checks_and_times_everything(run_checks):
    pytest.importorskip("sentence_transformers")
    found = run_checks()
    assert (found["passed"], found["failures"]) == (True, []) and found["device"]
    assert [result["form"] for result in found["attention"]["toy"]] == ["blockwise", "plain"]
    encoding, scoring = (found["metrics"][work]["float32"] for work in ("encoding", "scoring"))
    assert encoding["sentence_transformers"]["largest_difference"] < 1e-5
    assert all(x["share_of_product"] > 0 for x in (encoding, scoring["arach"], found["metrics"]["head_step"]))
    assert encoding["attention"] == scoring["arach"]["attention"] == "plain"
    assert scoring["transformers"]["tokens_a_second"] > 0


@pytest.mark.parametrize(
    ("asked", "case", "forms"),
    [
        ("gpu", CASE._replace(hubs=False), ("gpu", "gpu")),
        ("gpu", CASE._replace(hubs=False, cap=2.0), ("plain", "plain")),
        ("tpu", CASE, ("tpu", "plain")),
    ],
)
def test_the_form_that_ran_is_named_and_held_to_the_plain_one(asked, case, forms):
    with attention_form(asked, interpret=True):
        _, found = attention.check_case(case)
    assert (found["form"], found["gradient_form"]) == forms
    assert found["passed"] and found["error"] > 0


def test_a_wrong_form_and_errors_are_reported_and_the_rest_goes_on(run_checks, monkeypatch):
    by_blocks, save = row_attention.attend_by_blocks, report.save_random_model
    monkeypatch.setattr(row_attention, "attend_by_blocks", lambda *inputs: 1.01 * by_blocks(*inputs))
    monkeypatch.setattr(report, "save_random_model", lambda *at, **sizes: 1 / 0 if "gpt2" in at else save(*at, **sizes))
    monkeypatch.setattr(speed, "product_rate", lambda dtype, precision, side: 1e9 if precision else 1 / 0)
    monkeypatch.setattr(report.peers, "are_installed", lambda: False)
    found = run_checks()
    assert not found["passed"] and found["metrics"]["encoding"]["float32"]["tokens"] > 0
    wrong, *errors = found["failures"]
    assert "blockwise form differs" in wrong
    assert [error.partition(": ZeroDivisionError")[0] for error in errors] == [
        "A random gpt2",
        "A matrix product: heads",
    ]


def die_after_a_nan(file):
    report.real_sizes = lambda: SIZES
    report.check_case = lambda case: [{"form": "gpu", "error": np.nan, "passed": False}]
    report.save_random_model = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
    command._run(file)


def pass_at_once(file):
    report.run_checks = lambda *_: {"passed": True}
    command._run(file)


def test_the_command_prints_its_json_though_the_process_dies(glot, monkeypatch):
    monkeypatch.setattr(command, "_run", die_after_a_nan)
    status, out, _ = glot("check", "--json")
    found = json.loads(out)
    assert (status, found["passed"], found["attention"]["toy"][0]["error"]) == (1, False, None)
    assert found["failures"][-1].startswith("A random bert: the process died")


@pytest.mark.large
def test_the_command_succeeds_when_the_checks_pass(glot, monkeypatch):
    monkeypatch.setattr(command, "_run", pass_at_once)
    assert glot("check").json == {"passed": True}
