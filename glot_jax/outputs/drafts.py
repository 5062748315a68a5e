"""Drafts: what is written beside an output until it is whole, and the removal of those that a killed process left."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_DRAFT_OR_LOCK = re.compile(r"(\.draft-[0-9a-f]{16})(\.lock)?")


@contextmanager
def draft_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder within it, for its owner alone, and removes that at the end."""
    remove_abandoned_drafts(folder)
    draft = folder / f".draft-{os.urandom(8).hex()}"
    with _holding(draft, timeout=-1):
        draft.mkdir(0o700)
        yield draft


def remove_abandoned_drafts(folder: Path) -> None:
    """The system frees a lock when its process dies, so a draft whose lock can be taken has no writer."""
    matches = (_DRAFT_OR_LOCK.fullmatch(path.name) for path in folder.glob(".draft-*"))
    for name in {match[1] for match in matches if match}:
        # It may be in use, or another user's.
        with suppress(OSError), _holding(folder / name, timeout=0):
            pass


@contextmanager
def _holding(draft: Path, timeout: float) -> Iterator[None]:
    """Takes the draft's lock, and at the end removes both."""
    lock = draft.with_name(f"{draft.name}.lock")
    with FileLock(lock, timeout=timeout):
        try:
            yield
        finally:
            if draft.exists():
                shutil.rmtree(draft)
            with suppress(OSError):  # Windows deletes no file that is open, and filelock does it there.
                lock.unlink()
