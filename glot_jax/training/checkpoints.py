"""Orbax checkpoints of a run in progress."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock

History = list[dict[str, float]]


class Checkpoints:
    """The newest checkpoint of one run. Orbax gives a checkpoint its name only once it is whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def restore(self, like: Any) -> tuple[Any, History] | None:
        if not (saved := self._saved()):
            return None
        from orbax.checkpoint import v1 as orbax

        leaves, tree = jax.tree.flatten(like)
        found = orbax.load_checkpointables(saved[-1], {"arrays": leaves})
        history = orbax.checkpointables_metadata(saved[-1]).custom_metadata["history"]
        return jax.tree.unflatten(tree, found["arrays"]), history

    def save(self, arrays: Any, history: History) -> None:
        from orbax.checkpoint import v1 as orbax

        older = self._saved()
        folder, contents = self._folder / str(len(history)), {"arrays": jax.tree.leaves(arrays)}
        orbax.save_checkpointables(folder, contents, overwrite=True, custom_metadata={"history": history})
        for checkpoint in older:
            shutil.rmtree(checkpoint)

    def _saved(self) -> list[Path]:
        return sorted((path for path in self._folder.iterdir() if path.name.isdigit()), key=lambda path: int(path.name))


@contextmanager
def open_checkpoints(root: Path | None, run: str) -> Iterator[Checkpoints | None]:
    """Each run has a folder of its own under `root`. A second process with the same run waits, then finds it done."""
    if root is None:
        yield None
        return
    folder = root.expanduser().resolve() / run
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        yield Checkpoints(folder)
