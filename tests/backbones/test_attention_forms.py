"""Which form attention takes. The devices are stand-ins."""

import jax
import jax.numpy as jnp
import pytest

import glot_jax as gj
from glot_jax.backbones.row_attention import AttentionMask, attention_form, chosen_form
from tests.attention_cases import Case
from tests.devices.stand_ins import pretend


@pytest.fixture
def form_on(monkeypatch):
    def find(device, dtype=jnp.bfloat16, length=512, size=64, window=None, causal=True, precision=None, **others):
        pretend(device, monkeypatch)
        query = jax.ShapeDtypeStruct((1, 2, length, 4, size), dtype)
        mask = AttentionMask(jax.ShapeDtypeStruct((2, length), jnp.int32), causal, window)
        with jax.default_matmul_precision(precision):
            return chosen_form(query, mask, **others)

    return find


@pytest.mark.parametrize(
    ("device", "case", "form"),
    [
        ("cpu", {}, "plain"),
        ("cpu", {"length": 3072}, "blockwise"),
        ("h100", {}, "gpu"),
        ("b200", {"length": 32768}, "gpu"),
        ("t4", {}, "plain"),
        ("amd", {}, "plain"),
        ("h100", {"length": 16}, "plain"),
        ("h100", {"size": 256}, "gpu"),
        ("a100", {"size": 256}, "plain"),
        ("a100", {"size": 128}, "gpu"),
        ("a100", {"size": 128, "has_extra_key": True}, "plain"),
        ("h100", {"size": 128, "has_extra_key": True}, "gpu"),
        ("h100", {"cap": 50.0}, "plain"),
        ("h100", {"length": 4096, "window": 9}, "gpu"),
        ("h100", {"window": 9, "causal": False}, "gpu"),
        ("h100", {"length": 4096, "window": 9, "causal": False}, "blockwise"),
        ("h100", {"dtype": jnp.float32}, "plain"),
        ("h100", {"dtype": jnp.float32, "precision": "tensorfloat32"}, "plain"),
        ("h100", {"values": jax.ShapeDtypeStruct((1, 2, 512, 4, 3), jnp.bfloat16)}, "plain"),
        ("h100", {"values": jax.ShapeDtypeStruct((1, 2, 512, 4, 64), jnp.float32)}, "plain"),
        ("v5e", {"size": 256, "cap": 50.0, "window": 9}, "tpu"),
        ("v3", {}, "plain"),
        ("v5e", {"length": 96}, "plain"),
        ("v5e", {"dtype": jnp.float32}, "plain"),
        ("v5e", {"dtype": jnp.float32, "precision": "tensorfloat32"}, "plain"),
        ("v5e", {"dtype": jnp.float32, "precision": "bfloat16"}, "tpu"),
    ],
)
def test_a_kernel_is_chosen_only_where_it_suits(device, case, form, form_on):
    assert form_on(device, **case) == form


def test_the_switch_turns_kernels_off_unless_one_is_forced(form_on, monkeypatch):
    monkeypatch.setenv("GLOT_ATTENTION", "plain")
    assert [form_on("h100"), form_on("v5e")] == ["plain", "plain"]
    with attention_form("gpu"):
        assert form_on("h100") == "gpu"
        assert form_on("h100", jnp.float32) == "plain"


def test_a_gpu_host_that_computes_on_its_cpu_takes_the_plain_form(form_on):
    with jax.default_device("cpu"):
        assert form_on("h100") == "plain"


def test_an_unknown_name_is_refused(form_on, monkeypatch):
    with pytest.raises(gj.GlotError, match="auto, plain, blockwise, gpu, tpu; got 'flash'"):
        attention_form("flash")
    monkeypatch.setenv("GLOT_ATTENTION", "0")
    with pytest.raises(gj.GlotError, match="GLOT_ATTENTION must be one of auto, plain"):
        form_on("cpu")


def test_the_form_is_part_of_jits_cache_key():
    case = Case(16)
    inputs, _ = case.inputs()
    traced_as = []

    @jax.jit
    def shared(query):
        traced_as.append(chosen_form(query, case.mask))

    for form in ("plain", "gpu", "tpu", "plain", "gpu"):
        with attention_form(form, interpret=True):
            shared(inputs[0])
    assert traced_as == ["plain", "gpu", "tpu"]
