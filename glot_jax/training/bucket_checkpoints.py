"""Keeps the newest epoch's checkpoint in a bucket, which can neither rename a folder nor lock one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glot_jax.outputs.buckets import Address, staged
from glot_jax.outputs.files import write_whole

# An epoch, and a part by chance, so that no upload is mixed with the remains of another.
_NAME = re.compile(r"(\d+)-[0-9a-f]{8}")
# It is written last, and a checkpoint without it is never read.
_WHOLE = "whole"
_CHECKPOINT = "orbax"


@contextmanager
def uploading_epoch(folder: Address, epoch: int) -> Iterator[Path]:
    """Yields the path of a local folder to make. Earlier epochs are deleted only once all of it has arrived."""
    newest = folder / f"{epoch}-{os.urandom(4).hex()}"
    with staged(newest) as stage:
        yield stage.folder / _CHECKPOINT
        stage.upload()
    write_whole(newest / _WHOLE, b"")
    for checkpoint, its_epoch in _epochs_in(folder).items():
        if its_epoch < epoch:
            _remove(checkpoint)


@contextmanager
def downloaded_epoch(folder: Address) -> Iterator[Path | None]:
    """Yields a local copy of the newest checkpoint that is whole, if there is one."""
    epochs = _epochs_in(folder)
    whole = [checkpoint for checkpoint in epochs if (checkpoint / _WHOLE).exists()]
    if not whole:
        yield None
        return
    with staged(max(whole, key=epochs.__getitem__)) as stage:
        stage.download()
        yield stage.folder / _CHECKPOINT


def _epochs_in(folder: Address) -> dict[Address, int]:
    return {own: int(match[1]) for own in folder.iterdir() if (match := _NAME.fullmatch(own.name))}


def _remove(checkpoint: Address) -> None:
    (checkpoint / _WHOLE).unlink()
    checkpoint.remove_folder()
