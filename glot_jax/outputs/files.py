"""Writes our files whole, and never over one of the user's."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from glot_jax.cache import cache_root
from glot_jax.errors import GlotError, writing_to
from glot_jax.outputs.drafts import draft_folder

_LEFT_BY_SYSTEMS = ("desktop.ini", "lost+found", "Thumbs.db", "__MACOSX", "Icon\r")


def users_files(folder: Path) -> list[str]:
    """The names in a folder, less the hidden ones and those that a system leaves in a folder that looks empty."""
    names = sorted(path.name for path in folder.iterdir())
    return [name for name in names if not name.startswith(".") and name not in _LEFT_BY_SYSTEMS]


@contextmanager
def replacing(file: Path, private: bool = False) -> Iterator[Path]:
    """Yields a draft to write, which takes the file's place only once it is whole.

    A `private` file is for its owner alone, and no file is open to more people than its earlier version was.
    """
    with writing_to(file.parent), draft_folder(file.parent) as drafts:
        draft = drafts / "draft"
        if private:
            draft.touch(0o600)
        yield draft
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
        close_as(draft, file)
        draft.replace(file)


def close_as(draft: Path, earlier: Path) -> None:
    """Takes from the draft each permission of the group and of others that the earlier file, if any, does not give."""
    if not earlier.exists():
        return
    mode = draft.stat().st_mode & 0o777
    # Only where it changes something, since some file systems refuse every chmod.
    if surplus := mode & ~earlier.stat().st_mode & 0o077:
        draft.chmod(mode & ~surplus)


def write_whole(file: Path, data: bytes, private: bool = False) -> None:
    with replacing(file, private) as draft:
        draft.write_bytes(data)


@dataclass(frozen=True)
class Output:
    """Keeps an output from replacing a user's file.

    A receipt in the cache holds the checksum of what was last written to each path. A file that has no receipt, or has
    changed since, is the user's.
    """

    file: Path
    # Such as "picture". An output of one kind does not replace one of another.
    kind: str
    overwrite: bool = False

    def check(self, source: str | None = None) -> None:
        """`source` is the file that is being read, which is the user's whoever wrote it."""
        if self.file.exists() and not self.file.is_file():
            raise GlotError(f"cannot write {self.file}: it is not a plain file")
        if self.overwrite or not self.file.exists() or not self.file.stat().st_size:
            return
        is_input = source is not None and (read := Path(source).expanduser()).exists() and read.samefile(self.file)
        if not is_input and self.is_unchanged():
            return
        cause = "is the input" if is_input else f"exists, and is not an unchanged {self.kind} that glot wrote there"
        raise GlotError(f"{self.file} {cause}; name another, or pass --overwrite, or overwrite=True in Python")

    def is_unchanged(self) -> bool:
        """Whether the file is the one that was last written to this path."""
        try:
            return self._receipt.read_bytes() == self._checksum()
        except OSError:
            return False

    @contextmanager
    def writing(self, private: bool = False) -> Iterator[Path]:
        """Yields a draft to write."""
        with replacing(self.file.resolve(), private) as draft:
            yield draft
            self.check()  # Only now, since the user may have saved the file during the work.
        self.keep_receipt()

    def keep_receipt(self) -> None:
        with suppress(OSError):  # Without one, the next run asks for --overwrite.
            cache_root().mkdir(0o700, parents=True, exist_ok=True)
            self._receipt.parent.mkdir(0o700, exist_ok=True)
            self._receipt.write_bytes(self._checksum())

    @property
    def _receipt(self) -> Path:
        return cache_root() / "receipts" / hashlib.sha256(bytes(self.file.resolve())).hexdigest()

    def _checksum(self) -> bytes:
        with self.file.open("rb") as stream:
            return self.kind.encode() + hashlib.file_digest(stream, "sha256").digest()


def nearest_folder(folder: Path, action: str) -> Path:
    """This folder, or the nearest above it that exists. It must take new files. `action` is such as "save to"."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise GlotError(f"cannot {action} {folder}: {existing} is a file; name a folder")
    try:
        tempfile.TemporaryFile(dir=existing, prefix=".").close()
    except OSError as error:
        raise GlotError(f"cannot {action} {folder}: {error.strerror}") from error
    return existing
