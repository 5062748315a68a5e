"""ONNX Runtime, set up to keep to the process's cores, to give memory back, and to report to nobody."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from glot_jax.errors import GlotError
from glot_jax.runtime.manifest import GRAPH, cannot_open

# ONNX Runtime keeps a call's memory for the next one. That of a call with more tokens than this is too much to keep.
_LARGE_CALL_TOKENS = 2048
_FATAL_ERRORS_ONLY = 4


class Stop:
    """Lets another thread end a run early. The run then raises."""

    def __init__(self) -> None:
        self._is_set = False
        self._call: Any = None

    def set(self) -> None:
        self._is_set = True
        if self._call is not None:
            self._call.terminate = True

    def watch(self, call: Any) -> None:
        """Takes the `RunOptions` of the call that is about to start."""
        call.log_severity_level = _FATAL_ERRORS_ONLY  # It would log each stop as an error.
        self._call = call
        if self._is_set:
            call.terminate = True


class Session:
    """Threads may share it."""

    def __init__(self, folder: Path, threads: int | None) -> None:
        self._onnxruntime = onnxruntime = _without_telemetry()
        options = onnxruntime.SessionOptions()
        # Left to choose, it counts the machine's cores, and pins a thread to each.
        options.intra_op_num_threads = threads or _usable_cores()
        # A thread that spins between calls uses more processor time than a short text does.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # With it, the second call of each shape takes one more block, as large as all of its arrays.
        options.enable_mem_pattern = False
        try:
            self._session = onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no base class of their own.
            raise cannot_open(folder / GRAPH, onnxruntime, error) from error
        self._large_calls: set[Any] = set()
        self.shapes = {output.name: output.shape for output in self._session.get_outputs()}

    def run(self, names: list[str], feeds: dict[str, np.ndarray], stop: Stop | None = None) -> list[np.ndarray]:
        call = self._onnxruntime.RunOptions()
        if stop is not None:
            stop.watch(call)
        if feeds["input_ids"].size > _LARGE_CALL_TOKENS:
            self._large_calls.add(call)
        # A small call beside a large one may be the last to use a block of the large one's memory.
        if self._large_calls:
            call.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        try:
            return self._session.run(names, feeds, call)
        finally:
            self._large_calls.discard(call)


def _without_telemetry() -> ModuleType:
    """It reads the variable only when it is first imported, which the user's program may have done already."""
    wants_telemetry = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "0"
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise GlotError("an exported model needs onnxruntime; install it, or the extra glot-jax[onnx]") from error
    if not wants_telemetry:
        onnxruntime.disable_telemetry_events()
    return onnxruntime


def _usable_cores() -> int:
    """Within the process's affinity and its container's quota."""
    import joblib

    return joblib.cpu_count(only_physical_cores=True)
