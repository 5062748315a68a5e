"""Work in a child process, which never joins its parent's hosts and never outlives it."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest.mock import patch


def in_child(work: Callable[..., Any], *arguments: Any, **variables: str) -> Any:
    """`variables` are added to its environment."""
    # It would join under its parent's own number, which aborts the whole job.
    variables["GLOT_COORDINATOR"] = ""
    context = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, variables), ProcessPoolExecutor(1, context, initializer=_end_with_parent) as pool:
        return pool.submit(work, *arguments).result()


def _end_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
