"""How ONNX Runtime is set up: its threads, its memory and its telemetry."""

import os
import subprocess
import sys
from unittest.mock import Mock, patch

import joblib
import pytest

from glot_jax import runtime
from tests.runtime.heads import SHIPPED
from tests.runtime.serving import CHECKOUT

ON_ONE_CORE = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from glot_jax import runtime
print(runtime.load(sys.argv[1])._graph._session._session.get_session_options().intra_op_num_threads)
"""


def options_of(model):
    return model._graph._session._session.get_session_options()


def test_threads_do_not_spin_and_are_as_many_as_the_usable_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda **_: 3)
    options = options_of(runtime.load(SHIPPED))
    assert options.intra_op_num_threads == 3
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert options_of(runtime.load(SHIPPED, threads=2)).intra_op_num_threads == 2


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_a_process_that_is_pinned_to_one_core_has_one_thread():
    runtime.load(SHIPPED)  # Skips the test where the extra is absent.
    assert subprocess.check_output([sys.executable, "-c", ON_ONE_CORE, SHIPPED], cwd=CHECKOUT, text=True) == "1\n"


def test_only_a_large_call_gives_its_memory_back():
    model = runtime.load(SHIPPED, threads=1)
    session = model._graph._session._session
    with patch.object(session, "run", wraps=session.run) as run:
        for text in ("w1 " * 2000, "w1"):
            model.predict([text])
    large, small = (call.args[2] for call in run.call_args_list)
    assert large.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    with pytest.raises(RuntimeError):
        small.get_run_config_entry("memory.enable_memory_arena_shrinkage")


@pytest.mark.parametrize(("variable", "is_turned_off"), [(None, True), ("1", True), ("0", False)])
def test_telemetry_is_turned_off_though_onnxruntime_was_imported_first(variable, is_turned_off, monkeypatch):
    runtime.load(SHIPPED)
    monkeypatch.setattr("onnxruntime.disable_telemetry_events", turn_off := Mock())
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if variable is not None:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", variable)
    runtime.load(SHIPPED)
    assert turn_off.called == is_turned_off
