"""A folder of a model's files, which is the user's own or a snapshot of a hub repository."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import get_cached_repo_tree, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    EntryNotFoundError,
    HFValidationError,
    LocalEntryNotFoundError,
)

from glot_jax.addresses import refuse_address
from glot_jax.errors import GlotError

CONFIG, ADAPTER_CONFIG, MODULES = "config.json", "adapter_config.json", "modules.json"


@dataclass(frozen=True)
class ModelFolder:
    # A hub name, or an absolute path.
    name: str
    # The hub's commit; the user's own folder has none.
    revision: str | None
    root: Path
    subfolder: str = ""

    @classmethod
    def find(cls, name: str | os.PathLike[str], revision: str | None = None) -> "ModelFolder":
        refuse_address(name, "a backbone that is not on the hub")
        if Path(name).expanduser().is_dir():
            if revision is not None:
                raise GlotError(f"{name} is a folder, which has no revision {revision!r}")
            root = Path(name).expanduser().resolve()
            return cls(str(root), None, root)
        with _from_the_hub("there is no such folder, and the hub did not supply it"):
            root = _first_mark(str(name), revision).parent
        return cls(str(name), root.name, root)

    @property
    def path(self) -> Path:
        return self.root / self.subfolder

    def within(self, subfolder: str) -> "ModelFolder":
        if Path(subfolder).is_absolute() or ".." in Path(subfolder).parts:
            raise GlotError(f"{MODULES} names {subfolder!r}, which lies outside the model's folder")
        return replace(self, subfolder=subfolder)

    def has(self, file: str) -> bool:
        return (self.path / file).exists()

    def fetch(self, files: Sequence[str]) -> None:
        """Those of them that the repository holds."""
        missing = self._missing(files)
        if missing:
            with _from_the_hub("the hub did not supply it in full; run this again to go on"):
                snapshot_download(self.name, revision=self.revision, allow_patterns=missing)

    def holds(self, file: str) -> bool:
        """Fetches it. Unlike `has`, this refuses to take a gap in an offline cache for the file's absence."""
        self.fetch([file])
        missing = self._missing([file])
        if missing:
            raise GlotError(f"the hub did not say whether it has {missing[0]}, and the cache lacks it")
        return self.has(file)

    def fetch_weights(self, files: Sequence[str]) -> list[Path]:
        self.fetch(files)
        for file in files:
            if not self.has(file):
                name = Path(self.subfolder, file)
                raise GlotError(f"no {name}; weights load from safetensors only, never from a pickle")
        return [self.path / file for file in files]

    def read_json(self, file: str, kind: Any = dict) -> Any:
        try:
            return kind(json.loads((self.path / file).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise GlotError(f"cannot read {Path(self.subfolder, file)}: {error}") from error

    def settings_in(self, file: str) -> dict[str, Any]:
        """Of a file that may be absent."""
        return self.read_json(file) if self.has(file) else {}

    def listed_files(self) -> set[str] | None:
        """Those of a hub repository, if the cache knows them."""
        try:
            return {file.path for file in get_cached_repo_tree(self.name, revision=self.revision)}
        except CachedRepoTreeNotFoundError:
            return None

    def _missing(self, files: Sequence[str]) -> list[str]:
        """The paths of those that the cache lacks, and that the hub is not known to lack."""
        if self.revision is None:
            return []
        paths = [Path(self.subfolder, file).as_posix() for file in files if not self.has(file)]
        if (listed := self.listed_files()) is None:
            return [path for path in paths if try_to_load_from_cache(self.name, path, revision=self.revision) is None]
        return [path for path in paths if path in listed]


def is_checkpoint(name: str, revision: str | None = None) -> bool:
    """An exported folder has a config too, of another kind."""
    try:
        folder = ModelFolder.find(name, revision)
        return folder.has(ADAPTER_CONFIG) or folder.has(MODULES) or "model_type" in folder.settings_in(CONFIG)
    except GlotError:
        return False


def files_digest(files: Sequence[Path], *notes: str) -> str:
    """A hash of their names and contents, wherever they lie."""
    listing = [f"{file.name} {_sha256(file)}" for file in files]
    return hashlib.sha256("\n".join([*listing, *notes]).encode()).hexdigest()


def _sha256(file: Path) -> str:
    # The hub's cache names a large file by its SHA-256, which saves reading gigabytes.
    blob = file
    while blob.is_symlink():  # Link by link, since that name may lead on to a Xet file, which is named by another hash.
        blob = blob.parent / blob.readlink()
        if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
            return blob.name
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _first_mark(name: str, revision: str | None) -> Path:
    """The commit is this file's, as in transformers: a mirror's index may name a newer one than it holds."""
    try:
        return Path(hf_hub_download(name, CONFIG, revision=revision))
    except EntryNotFoundError as error:
        is_offline = isinstance(error, LocalEntryNotFoundError)
        for mark in (ADAPTER_CONFIG, MODULES):
            with suppress(EntryNotFoundError):
                return Path(hf_hub_download(name, mark, revision=revision, local_files_only=is_offline))
        raise


@contextmanager
def _from_the_hub(failure: str) -> Iterator[None]:
    try:
        yield
    except HFValidationError as error:
        raise GlotError("there is no such folder, and it is not a hub name") from error
    except Exception as error:  # The hub's client and its HTTP library each have errors of their own.
        raise GlotError(f"{failure}: {' '.join(str(error).split())}") from error
