import json

import pytest

from glot_jax.backbones import row_attention
from glot_jax.backbones.row_attention import attention_form
from glot_jax.checking import attention, report, speed

CASE = attention.Case(128, 2, 1, 32, causal=True, hubs=True)
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 256}


@pytest.fixture
def toy_sizes(monkeypatch):
    monkeypatch.setattr(report, "real_sizes", lambda: report.Sizes({"toy": CASE}, TINY, 64, 2))
    monkeypatch.setattr(speed, "_SECONDS_OF_WORK", 0)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def test_it_checks_and_times_everything(glot, toy_sizes, store):
    found = glot("check").json
    assert (found["passed"], found["failures"]) == (True, []) and found["device"]
    assert found["attention"]["toy"][0]["form"] == "blockwise"
    encoding, scoring = (found["metrics"][work]["float32"] for work in ("encoding", "scoring"))
    assert encoding["sentence_transformers"]["largest_difference"] < 1e-5
    assert all(x["share_of_product"] > 0 for x in (encoding, scoring["arach"], found["metrics"]["head_step"]))
    assert scoring["transformers"]["tokens_a_second"] > 0
    assert not list(store.glob("states-*"))


@pytest.mark.parametrize("form", ["gpu", "tpu"])
def test_a_kernel_is_held_to_the_plain_form(form):
    with attention_form(form, interpret=True):
        _, fused = attention.check_case(CASE)
    assert (fused["form"], fused["passed"]) == (form, True) and fused["error"] > 0


def test_a_wrong_form_and_a_crash_are_reported_and_the_rest_goes_on(glot, toy_sizes, monkeypatch):
    by_blocks = row_attention.attend_by_blocks
    monkeypatch.setattr(row_attention, "attend_by_blocks", lambda *inputs: 1.01 * by_blocks(*inputs))
    monkeypatch.setattr(speed, "time_scoring", lambda *_: 1 / 0)
    monkeypatch.setattr(report.peers, "are_installed", lambda: False)
    status, out, _ = glot("check", "--json")
    found = json.loads(out)
    assert (status, found["passed"]) == (1, False) and found["metrics"]["encoding"]["float32"]["tokens"] > 0
    assert "blockwise form differs" in found["failures"][0] and "ZeroDivisionError" in found["failures"][1]
