"""Orbax checkpoints of runs in progress."""

import json
import logging
import re
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from filelock import FileLock

from glot_jax.cache import make_private_folder
from glot_jax.errors import GlotError, GlotWarning
from glot_jax.hosts import from_first_host, is_first_host, json_from_first_host, on_first_host, to_host
from glot_jax.outputs.buckets import Address, BucketError, Place
from glot_jax.outputs.files import remove_work_folder, write_whole
from glot_jax.training.bucket_checkpoints import downloaded_epoch, uploading_epoch
from glot_jax.training.stopping import History

# A small data set runs many epochs a second, and a checkpoint takes longer than that.
_SECONDS_BETWEEN_CHECKPOINTS = 15.0
_EPOCHS, _FINISHED = "epochs", "finished.safetensors"
_DAMAGED = "the checkpoint in {} is damaged, so training starts afresh"

Leaves = list[np.ndarray]
# What JSON can hold.
Notes = list[Any]


class DivergedError(GlotError):
    """The same run would fail alike, so its checkpoints are of no use."""


class Checkpoints:
    """The newest checkpoint of runs that train side by side. Orbax gives a checkpoint its name only once it is whole.

    The first host alone writes and reads, so the hosts need not share the folder. With no folder, nothing is kept.
    """

    def __init__(self, folder: Place | None) -> None:
        self._folder = folder
        self._last_saved = time.monotonic()

    def finish(self, weights: Any, histories: list[History], seconds: float) -> None:
        """Finished runs need no optimizer, and one plain file spares a short job the seconds of importing Orbax."""
        if self._folder is not None:
            on_first_host(_write_finished, self._folder / _FINISHED, jax.tree.leaves(weights), [histories, seconds])

    def finished(self, like: Any) -> tuple[Any, list[History], float] | None:
        return self._read(_read_finished, _FINISHED, like)

    def is_due(self) -> bool:
        waited = time.monotonic() - self._last_saved
        return self._folder is not None and json_from_first_host(waited >= _SECONDS_BETWEEN_CHECKPOINTS)

    def save(self, arrays: Any, histories: list[History]) -> None:
        if self._folder is not None:
            on_first_host(_write_epoch, self._folder / _EPOCHS, to_host(jax.tree.leaves(arrays)), histories)
            self._last_saved = time.monotonic()

    def restore(self, like: Any) -> tuple[Any, list[History]] | None:
        return self._read(_read_epoch, _EPOCHS, like)

    def _read(self, read: Callable[[Place, Leaves], tuple[Leaves, Notes] | None], name: str, like: Any) -> Any:
        """The first host's arrays, and then its notes; or None."""
        if self._folder is None:
            return None
        shapes, tree = jax.tree.flatten(like)
        place, zeros = self._folder / name, [np.zeros(leaf.shape, leaf.dtype) for leaf in shapes]
        found = on_first_host(lambda: read(place, zeros) if place.exists() else None)
        leaves, notes = found or (zeros, None)
        notes = json_from_first_host(notes)
        if notes is None:
            return None
        # One by one, since each passes through every device whole.
        return jax.tree.unflatten(tree, map(from_first_host, leaves)), *notes


def _write_finished(file: Place, leaves: Leaves, notes: Notes) -> None:
    arrays = {str(number): np.asarray(array, np.float32, "C") for number, array in enumerate(leaves)}
    arrays["notes"] = np.frombuffer(json.dumps(notes).encode(), np.uint8)
    write_whole(file, safetensors.numpy.save(arrays))


def _read_finished(file: Place, like: Leaves) -> tuple[Leaves, Notes] | None:
    data = file.read_bytes()
    try:
        arrays = safetensors.numpy.load(data)
        leaves = [arrays[str(number)].astype(leaf.dtype).reshape(leaf.shape) for number, leaf in enumerate(like)]
        return leaves, json.loads(arrays["notes"].tobytes())
    except (KeyError, ValueError, safetensors.SafetensorError):
        warnings.warn(_DAMAGED.format(file.parent), GlotWarning, stacklevel=1)
        return None


def _write_epoch(folder: Place, leaves: Leaves, histories: list[History]) -> None:
    epoch = max(map(len, histories))
    writing = uploading_epoch(folder, epoch) if isinstance(folder, Address) else _replacing_epoch(folder, epoch)
    try:
        with writing as newest, _checkpointer() as checkpointer:
            checkpointer.save(newest, {"arrays": leaves}, force=True, custom_metadata={"histories": histories})
    except BucketError:
        raise
    except Exception as error:
        cause = re.search(r"No space left on device|File too large|Disk quota exceeded", str(error))
        reason = cause[0] if cause else f"{error!s:.200}"
        raise GlotError(f"cannot write a checkpoint to {folder}: {reason}") from error


@contextmanager
def _replacing_epoch(folder: Path, epoch: int) -> Iterator[Path]:
    newest = folder / str(epoch)
    folder.mkdir(exist_ok=True)
    yield newest
    for older in set(folder.iterdir()) - {newest}:
        shutil.rmtree(older)


def _read_epoch(folder: Place, like: Leaves) -> tuple[Leaves, Notes] | None:
    """A download that fails raises its error, and is not taken for damage."""
    reading = downloaded_epoch(folder) if isinstance(folder, Address) else nullcontext(_newest_epoch(folder))
    with reading as newest:
        if newest is None:
            return None
        try:
            with _checkpointer() as checkpointer:
                leaves = checkpointer.restore(newest, {"arrays": like})["arrays"]
                return leaves, [checkpointer.metadata(newest).custom_metadata["histories"]]
        except Exception:  # Orbax and TensorStore each have errors of their own.
            warnings.warn(_DAMAGED.format(folder), GlotWarning, stacklevel=1)
            remove_work_folder(folder)
            return None


def _newest_epoch(folder: Path) -> Path | None:
    epochs = [int(path.name) for path in folder.iterdir() if path.name.isdecimal()]
    return folder / str(max(epochs)) if epochs else None


@contextmanager
def open_checkpoints(root: Place | None, fingerprint: Callable[[], str]) -> Iterator[Checkpoints]:
    """Each run has a folder of its own under `root`.

    On a disk, a second process with the same run waits, then finds it done. A bucket has no locks, so there both train.
    """
    if root is None:
        yield Checkpoints(None)
        return
    folder = root.resolve() / fingerprint()
    if isinstance(folder, Path):
        on_first_host(make_private_folder, folder)
    try:
        with _turn_to_train(folder):
            yield Checkpoints(folder)
    except DivergedError:
        on_first_host(remove_work_folder, folder)
        raise


def _turn_to_train(folder: Place) -> AbstractContextManager[object]:
    if isinstance(folder, Address) or not is_first_host():
        return nullcontext()
    return FileLock(folder / "lock")


@contextmanager
def _checkpointer() -> Iterator[Any]:
    """It works on this host alone, which Orbax's v1 interface cannot: that always calls on the other hosts."""
    import orbax.checkpoint as orbax

    def is_silent(record: logging.LogRecord) -> bool:
        return False

    # Orbax logs each failure with its traceback, as well as raising it.
    logs = [logging.getLogger(name) for name in ("absl", "asyncio")]
    for log in logs:
        log.addFilter(is_silent)
    try:
        alone = orbax.options.MultiprocessingOptions(active_processes={0})
        handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
        with orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        for log in logs:
            log.removeFilter(is_silent)
