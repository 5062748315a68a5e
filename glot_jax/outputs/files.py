"""Writes our files whole, and never over one of the user's."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from glot_jax.cache import cache_root
from glot_jax.errors import GlotError, writing_to
from glot_jax.outputs.buckets import Address, Place, staging_folder
from glot_jax.outputs.drafts import draft_folder

_LEFT_BY_SYSTEMS = ("desktop.ini", "lost+found", "Thumbs.db", "__MACOSX", "Icon\r")


def users_files(folder: Place) -> list[str]:
    """The names in a folder, less the hidden ones and those that a system leaves in a folder that looks empty."""
    names = sorted(path.name for path in folder.iterdir())
    return [name for name in names if not name.startswith(".") and name not in _LEFT_BY_SYSTEMS]


@contextmanager
def replacing(file: Place, private: bool = False) -> Iterator[Path]:
    """Yields a draft to write, which takes the file's place only once it is whole.

    A `private` file is for its owner alone, and no file is open to more people than its earlier version was.
    In a bucket, the bucket's own rules say who can read it.
    """
    if isinstance(file, Address):
        with staging_folder() as staging, writing_to(staging):
            yield staging / "draft"
            file.upload(staging / "draft")
        return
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


def write_whole(file: Place, data: bytes, private: bool = False) -> None:
    with replacing(file, private) as draft:
        draft.write_bytes(data)


@dataclass(frozen=True)
class Output:
    """Keeps an output from replacing a user's file.

    A receipt in the cache holds the checksum of what was last written to each path. A file that has no receipt, or has
    changed since, is the user's.
    """

    file: Place
    # Such as "picture". An output of one kind does not replace one of another.
    kind: str
    overwrite: bool = False

    def check(self, source: str | None = None) -> None:
        """`source` is the file that is being read, which is the user's whoever wrote it."""
        if self.file.exists() and not self.file.is_file():
            raise GlotError(f"cannot write {self.file}: it is not a plain file")
        if self.overwrite or not self.file.exists() or not _size(self.file):
            return
        is_input = source is not None and _is_same(Path(source).expanduser(), self.file)
        if not is_input and self.is_unchanged():
            return
        cause = "is the input" if is_input else f"exists, and is not an unchanged {self.kind} that glot wrote there"
        raise GlotError(f"{self.file} {cause}; name another, or pass --overwrite, or overwrite=True in Python")

    def is_unchanged(self) -> bool:
        """Whether the file is the one that was last written to this path."""
        try:
            return self._receipt.read_bytes() == self._checksum(self.file)
        except OSError:
            return False

    @contextmanager
    def writing(self, private: bool = False) -> Iterator[Path]:
        """Yields a draft to write."""
        with replacing(self.file.resolve(), private) as draft:
            yield draft
            self.check()  # Only now, since the user may have saved the file during the work.
            checksum = self._checksum(draft)
        self.keep_receipt(checksum)

    def keep_receipt(self, checksum: bytes | None = None) -> None:
        with suppress(OSError):  # Without one, the next run asks for --overwrite.
            cache_root().mkdir(0o700, parents=True, exist_ok=True)
            self._receipt.parent.mkdir(0o700, exist_ok=True)
            self._receipt.write_bytes(checksum or self._checksum(self.file))

    @property
    def _receipt(self) -> Path:
        return cache_root() / "receipts" / hashlib.sha256(bytes(self.file.resolve())).hexdigest()

    def _checksum(self, file: Place) -> bytes:
        with file.open("rb") as stream:
            return self.kind.encode() + hashlib.file_digest(stream, "sha256").digest()


def _size(file: Place) -> int:
    return file.size() if isinstance(file, Address) else file.stat().st_size


def _is_same(source: Path, file: Place) -> bool:
    return isinstance(file, Path) and source.exists() and source.samefile(file)


def has_folder(file: Place) -> bool:
    """Whether there is a folder to write it in. A bucket needs none, and raises an error if it takes no file."""
    if isinstance(file, Path):
        return file.parent.is_dir()
    file.parent.check_writable()
    return True


def check_writable(folder: Place, action: str) -> None:
    """It need not exist yet. `action` is such as "save to"."""
    if isinstance(folder, Path):
        nearest_folder(folder, action)
        return
    folder.check_writable()
    if folder.is_file():
        raise GlotError(f"cannot {action} {folder}: it is a file; name a folder")


def remove_work_folder(folder: Place) -> None:
    """As much of it as can be, since what is left only takes room."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with suppress(GlotError):
        folder.remove_folder()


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
