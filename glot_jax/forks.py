"""A forked child has none of the threads that JAX started in its parent, and would wait on them for ever."""

import os
import sys

from glot_jax.errors import GlotError

_process_that_started_jax: int | None = None


def refuse_forked_child() -> None:
    """Call it before computing, and never while unpickling: a pool whose worker dies of that loses the task."""
    if _process_that_started_jax not in (None, os.getpid()):
        raise GlotError(
            "this process was forked after JAX had started, and JAX would hang in it; "
            'start workers with multiprocessing.get_context("spawn"), or use threads'
        )


def _note_whether_jax_runs() -> None:
    global _process_that_started_jax
    # No public call says this without starting JAX.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if _process_that_started_jax is None and bridge is not None and bridge.backends_are_initialized():
        _process_that_started_jax = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_whether_jax_runs)
