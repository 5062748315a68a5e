"""Files and folders in a bucket, through fsspec. A file takes its name only once all of it has arrived."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from glot_jax.addresses import full_address, is_address
from glot_jax.cache import make_private_folder, work_folder
from glot_jax.errors import GlotError, writing_to
from glot_jax.outputs.drafts import draft_folder

_DRAFT = ".draft-"
# fsspec takes these for a pattern, and would move or delete every file that matches it.
_WILDCARDS = "*?["


class BucketError(GlotError):
    """A bucket that cannot be reached. It is no `OSError`, so that nothing takes it for a missing or damaged file."""


@dataclass(frozen=True)
class Address:
    """A file or folder in a bucket, with those of a `Path`'s methods that we need."""

    url: str

    def __post_init__(self) -> None:
        if "://" not in self.url:  # fsspec would take it for a local path.
            raise GlotError(f"an address names no bucket; give it as {self.url.rstrip('/')}//BUCKET/NAME")

    def __str__(self) -> str:
        return self.url

    def __bytes__(self) -> bytes:
        return os.fsencode(self.url)

    def __truediv__(self, name: str) -> "Address":
        return Address(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Address":
        return Address(self.url.rpartition("/")[0])

    def resolve(self) -> "Address":
        return self

    def exists(self) -> bool:
        return bool(self._details())

    def is_file(self) -> bool:
        return self._details().get("type") == "file"

    def is_dir(self) -> bool:
        return self._details().get("type") == "directory"

    def size(self) -> int:
        return self._details().get("size", 0)

    def iterdir(self) -> list["Address"]:
        """A bucket has no empty folders, so one that is absent has no files."""
        with suppress(FileNotFoundError), self._reaching("list") as (system, path):
            found = {own.rstrip("/") for own in system.ls(path, detail=False)} - {path}
            return [self / own.rpartition("/")[2] for own in sorted(found)]
        return []

    def files_within(self) -> list[str]:
        """Their paths from this folder, at any depth, without drafts."""
        with self._reaching("list") as (system, path):
            # A name that ends in a slash is a console's mark for a folder.
            found = [PurePosixPath(own) for own in system.find(path) if own != path and not own.endswith("/")]
            return [str(own.relative_to(path)) for own in found if not own.name.startswith(_DRAFT)]

    @contextmanager
    def open(self, mode: str = "rb") -> Iterator[Any]:
        assert mode == "rb", "only `upload` writes a file whole"
        with self._reaching("read") as (system, path), system.open(path, mode) as stream:
            yield stream

    def read_bytes(self) -> bytes:
        with self._reaching("read") as (system, path):
            return system.cat_file(path)

    def download(self, file: Path) -> None:
        with writing_to(file.parent):
            file.parent.mkdir(parents=True, exist_ok=True)
        with draft_folder(file.parent) as drafts:
            with self._reaching("download") as (system, path):
                system.get_file(path, str(drafts / "draft"))
            (drafts / "draft").replace(file)

    def upload(self, file: Path) -> None:
        """It goes up as a draft, since a driver that is interrupted may keep the part that it has sent."""
        with (
            self._reaching("write to", may_be_missing=False) as (system, path),
            _draft_in(system, path.rpartition("/")[0]) as draft,
        ):
            system.put_file(str(file), draft)
            system.mv(draft, path)

    def unlink(self) -> None:
        with suppress(FileNotFoundError), self._reaching("delete") as (system, path):
            system.rm_file(path)

    def remove_folder(self) -> None:
        with suppress(FileNotFoundError), self._reaching("delete") as (system, path):
            system.rm(path, recursive=True)

    def check_writable(self) -> None:
        """Of a folder. It finds a missing driver, bucket or permission before any long work."""
        with self._reaching("write to", may_be_missing=False) as (system, path), _draft_in(system, path) as draft:
            system.pipe_file(draft, b"")
            system.rm_file(draft)

    def _details(self) -> dict[str, Any]:
        """fsspec's own `exists` would take a failed request for a missing file."""
        with suppress(FileNotFoundError), self._reaching("read") as (system, path):
            return system.info(path)
        return {}

    @contextmanager
    def _reaching(self, action: str, may_be_missing: bool = True) -> Iterator[tuple[Any, str]]:
        """Yields the file system, and this address as a path within it."""
        from fsspec.core import url_to_fs

        if any(mark in self.url for mark in _WILDCARDS):
            raise GlotError(f"an address cannot hold any of {' '.join(_WILDCARDS)}; got {self}")
        try:
            system, path = url_to_fs(self.url)
            system.invalidate_cache()  # Another process may have written there.
            yield system, path.rstrip("/")
        except ImportError as error:
            raise BucketError(f"cannot {action} {self}, since its driver is missing: {error}") from error
        except FileNotFoundError as error:
            if may_be_missing:
                raise
            raise BucketError(f"cannot {action} {self}: {error} was not found; check that the bucket exists") from error
        except Exception as error:  # Each driver has errors of its own.
            raise BucketError(f"cannot {action} {self}: {str(error) or type(error).__name__:.300}") from error


Place = Path | Address


def as_place(given: str | os.PathLike[str] | Address) -> Place:
    """What a user named: an address, or else a path with its `~` expanded."""
    if isinstance(given, Address):
        return given
    name = os.fspath(given)
    if not is_address(name):
        return Path(name).expanduser()
    if name.startswith("file:"):
        return Path(name.removeprefix("file:").removeprefix("//"))
    return Address(full_address(name).rstrip("/"))


@contextmanager
def _draft_in(system: Any, folder: str) -> Iterator[str]:
    """Yields a new hidden name in the folder. After a failure, it removes whatever has that name."""
    draft = f"{folder}/{_DRAFT}{os.urandom(8).hex()}"
    try:
        yield draft
    except BaseException:
        with suppress(Exception):  # The first error says more.
            system.rm_file(draft)
        raise


class StagedFolder:
    """A local `folder` that stands for one in a bucket, for code that can only read and write a disk."""

    def __init__(self, folder: Path, address: Address) -> None:
        self.folder = folder
        self.address = address
        self._in_step: dict[Path, tuple[int, ...]] = {}

    def download(self) -> None:
        """Fetches every file of the bucket's folder."""
        for name in self.address.files_within():
            if ".." in PurePosixPath(name).parts:
                raise GlotError(f"cannot download {self.address / name}: its name leads out of its folder")
            (self.address / name).download(file := self.folder / name)
            self._in_step[file] = _stamp(file)

    def upload(self) -> None:
        """Sends the files that are new or changed, each in place of any of its name. It deletes nothing."""
        for file in sorted(filter(Path.is_file, self.folder.rglob("*"))):
            stamp = _stamp(file)
            if stamp != self._in_step.get(file):
                (self.address / file.relative_to(self.folder).as_posix()).upload(file)
                self._in_step[file] = stamp


def _stamp(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def staged(address: Address) -> Iterator[StagedFolder]:
    """Its local folder starts empty, and is removed at the end. Nothing moves until you download or upload."""
    with staging_folder() as folder:
        yield StagedFolder(folder, address)


@contextmanager
def staging_folder() -> Iterator[Path]:
    """An empty folder for its owner alone. It is in the cache, since the system's temporary folder is often small."""
    if (root := work_folder("staging")) is None:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
        return
    make_private_folder(root)
    with draft_folder(root) as draft:
        yield draft
