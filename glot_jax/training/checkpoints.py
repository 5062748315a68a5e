"""Orbax checkpoints of a run in progress."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from filelock import FileLock

from glot_jax.devices.hosts import is_first_host, json_from_first_host, on_first_host

History = list[dict[str, float]]


class Checkpoints:
    """The newest checkpoint of one run. Orbax gives a checkpoint its name only once it is whole.

    Every host takes part in saving and restoring, so they must share the folder.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def restore(self, like: Any) -> tuple[Any, History] | None:
        if not (epochs := json_from_first_host(self._saved_epochs())):
            return None
        from orbax.checkpoint import v1 as orbax

        (leaves, tree), newest = jax.tree.flatten(jax.device_get(like)), self._folder / str(max(epochs))
        leaves = orbax.load_checkpointables(newest, {"arrays": leaves})["arrays"]
        history = orbax.checkpointables_metadata(newest).custom_metadata["history"]
        return jax.tree.unflatten(tree, map(jnp.asarray, leaves)), history

    def save(self, arrays: Any, history: History) -> None:
        from orbax.checkpoint import v1 as orbax

        folder, contents = self._folder / str(len(history)), {"arrays": jax.tree.leaves(jax.device_get(arrays))}
        orbax.save_checkpointables(folder, contents, overwrite=True, custom_metadata={"history": history})
        on_first_host(self._remove_all_but, len(history))

    def _remove_all_but(self, kept: int) -> None:
        for epoch in set(self._saved_epochs()) - {kept}:
            shutil.rmtree(self._folder / str(epoch))

    def _saved_epochs(self) -> list[int]:
        return [int(path.name) for path in self._folder.iterdir() if path.name.isdigit()]


@contextmanager
def open_checkpoints(root: Path | None, run: str) -> Iterator[Checkpoints | None]:
    """Each run has a folder of its own under `root`. A second process with the same run waits, then finds it done."""
    if root is None:
        yield None
        return
    folder = root.expanduser().resolve() / run
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock") if is_first_host() else nullcontext():
        yield Checkpoints(folder)
