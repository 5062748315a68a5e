"""Orbax checkpoints of runs in progress."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock

from glot_jax.devices.hosts import is_first_host, json_from_first_host, on_first_host
from glot_jax.training.stopping import History

# A small data set runs many epochs a second, and a checkpoint takes longer than that.
_SECONDS_BETWEEN_CHECKPOINTS = 15.0


class Checkpoints:
    """The newest checkpoint of runs that train side by side. Orbax gives a checkpoint its name only once it is whole.

    Every host takes part in saving and restoring, so they must share the folder. With no folder, nothing is kept.
    """

    def __init__(self, folder: Path | None, from_first_epoch: bool = False) -> None:
        self._folder = folder
        self._last_saved = -math.inf if from_first_epoch else time.monotonic()

    def is_due(self) -> bool:
        waited = time.monotonic() - self._last_saved
        return self._folder is not None and json_from_first_host(waited >= _SECONDS_BETWEEN_CHECKPOINTS)

    def restore(self, like: Any) -> tuple[Any, list[History]] | None:
        epochs = [] if self._folder is None else json_from_first_host(_saved_epochs(self._folder))
        if self._folder is None or not epochs:
            return None
        from orbax.checkpoint import v1 as orbax

        leaves, tree = jax.tree.flatten(jax.device_get(like))
        newest = self._folder / str(max(epochs))
        leaves = orbax.load_checkpointables(newest, {"arrays": leaves})["arrays"]
        histories = orbax.checkpointables_metadata(newest).custom_metadata["histories"]
        return jax.tree.unflatten(tree, leaves), histories

    def save(self, arrays: Any, histories: list[History]) -> None:
        if self._folder is None:
            return
        from orbax.checkpoint import v1 as orbax

        epoch = max(map(len, histories))
        contents = {"arrays": jax.tree.leaves(jax.device_get(arrays))}
        metadata = {"histories": histories}
        orbax.save_checkpointables(self._folder / str(epoch), contents, overwrite=True, custom_metadata=metadata)
        on_first_host(_remove_all_but, self._folder, epoch)
        self._last_saved = time.monotonic()


@contextmanager
def open_checkpoints(
    root: Path | None, fingerprint: Callable[[], str], from_first_epoch: bool
) -> Iterator[Checkpoints]:
    """Each run has a folder of its own under `root`. A second process with the same run waits, then finds it done."""
    if root is None:
        yield Checkpoints(None)
        return
    folder = root.expanduser().resolve() / fingerprint()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock") if is_first_host() else nullcontext():
        yield Checkpoints(folder, from_first_epoch)


def _remove_all_but(folder: Path, kept: int) -> None:
    for epoch in set(_saved_epochs(folder)) - {kept}:
        shutil.rmtree(folder / str(epoch))


def _saved_epochs(folder: Path) -> list[int]:
    return [int(path.name) for path in folder.iterdir() if path.name.isdigit()]
