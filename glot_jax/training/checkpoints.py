"""Orbax checkpoints of runs in progress."""

import json
import logging
import re
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from filelock import FileLock

from glot_jax.cache import make_private_folder
from glot_jax.devices import is_first_host, json_from_first_host, on_first_host
from glot_jax.errors import GlotError, GlotWarning
from glot_jax.outputs.files import write_whole
from glot_jax.training.stopping import History

# A small data set runs many epochs a second, and a checkpoint takes longer than that.
_SECONDS_BETWEEN_CHECKPOINTS = 15.0
_FINISHED = "finished.safetensors"
_DAMAGED = "the checkpoint in {} is damaged, so training starts afresh"


class DivergedError(GlotError):
    """The same run would fail alike, so its checkpoints are of no use."""


class Checkpoints:
    """The newest checkpoint of runs that train side by side. Orbax gives a checkpoint its name only once it is whole.

    Every host takes part in saving and restoring, so they must share the folder. With no folder, nothing is kept.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder and folder / "epochs"
        self._last_saved = time.monotonic()

    def finish(self, weights: Any, histories: list[History], seconds: float) -> None:
        """Finished runs need no optimizer, and one plain file spares a short job the seconds of importing Orbax."""
        if self._folder is not None:
            arrays = {
                str(number): np.asarray(array, np.float32, "C") for number, array in enumerate(jax.tree.leaves(weights))
            }
            notes = np.frombuffer(json.dumps([histories, seconds]).encode(), np.uint8)
            on_first_host(
                write_whole, self._folder.with_name(_FINISHED), safetensors.numpy.save(arrays | {"notes": notes})
            )

    def finished(self, like: Any) -> tuple[Any, list[History], float] | None:
        if self._folder is None or not json_from_first_host((file := self._folder.with_name(_FINISHED)).exists()):
            return None
        leaves, tree = jax.tree.flatten(like)
        try:
            arrays = safetensors.numpy.load(file.read_bytes())
            weights = [arrays[str(number)].astype(leaf.dtype).reshape(leaf.shape) for number, leaf in enumerate(leaves)]
            return jax.tree.unflatten(tree, weights), *json.loads(arrays["notes"].tobytes())
        except (KeyError, ValueError, safetensors.SafetensorError):
            warnings.warn(_DAMAGED.format(file.parent), GlotWarning, stacklevel=1)
            return None

    def is_due(self) -> bool:
        waited = time.monotonic() - self._last_saved
        return self._folder is not None and json_from_first_host(waited >= _SECONDS_BETWEEN_CHECKPOINTS)

    def restore(self, like: Any) -> tuple[Any, list[History]] | None:
        if self._folder is None or not json_from_first_host(self._folder.exists()):
            return None
        leaves, tree = jax.tree.flatten(jax.device_get(like))
        try:
            with _checkpointer(self._folder) as checkpointer:
                if checkpointer.latest is None:
                    return None
                leaves = checkpointer.load_checkpointables(None, {"arrays": leaves})["arrays"]
                histories = checkpointer.checkpointables_metadata().custom_metadata["histories"]
                return jax.tree.unflatten(tree, leaves), histories
        except Exception:  # Orbax and TensorStore each have errors of their own.
            warnings.warn(_DAMAGED.format(self._folder), GlotWarning, stacklevel=1)
            on_first_host(shutil.rmtree, self._folder, ignore_errors=True)
            return None

    def save(self, arrays: Any, histories: list[History]) -> None:
        if self._folder is None:
            return
        contents = {"arrays": jax.tree.leaves(jax.device_get(arrays))}
        epoch, metadata = max(map(len, histories)), {"histories": histories}
        try:
            with _checkpointer(self._folder) as checkpointer:
                checkpointer.save_checkpointables(epoch, contents, force=True, overwrite=True, custom_metadata=metadata)
        except Exception as error:
            cause = re.search(r"No space left on device|File too large|Disk quota exceeded", str(error))
            reason = cause[0] if cause else f"{error!s:.200}"
            raise GlotError(f"cannot write a checkpoint to {self._folder}: {reason}") from error
        self._last_saved = time.monotonic()


@contextmanager
def open_checkpoints(root: Path | None, fingerprint: Callable[[], str]) -> Iterator[Checkpoints]:
    """Each run has a folder of its own under `root`. A second process with the same run waits, then finds it done."""
    if root is None:
        yield Checkpoints(None)
        return
    folder = root.expanduser().resolve() / fingerprint()
    make_private_folder(folder)
    try:
        with FileLock(folder / "lock") if is_first_host() else nullcontext():
            yield Checkpoints(folder)
    except DivergedError:
        on_first_host(shutil.rmtree, folder, ignore_errors=True)
        raise


@contextmanager
def _checkpointer(folder: Path) -> Iterator[Any]:
    from orbax.checkpoint import v1 as orbax

    def is_silent(record: logging.LogRecord) -> bool:
        return False

    # Orbax logs each failure with its traceback, as well as raising it.
    logs = [logging.getLogger(name) for name in ("absl", "asyncio")]
    for log in logs:
        log.addFilter(is_silent)
    try:
        newest_only = orbax.training.preservation_policies.LatestN(1)
        with orbax.training.Checkpointer(folder, preservation_policy=newest_only) as opened:
            yield opened
    finally:
        for log in logs:
            log.removeFilter(is_silent)
