"""Keeps an output from replacing a user's file.

A receipt in the cache holds the checksum of what was last written to each path. A file that has no receipt, or has
changed since, is the user's.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from glot_jax.data.files import replacing
from glot_jax.errors import GlotError


@dataclass(frozen=True)
class Output:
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
        with suppress(OSError):
            if not is_input and self._receipt.read_bytes() == self._checksum():
                return
        cause = "is the input" if is_input else f"exists, and is not an unchanged {self.kind} that glot wrote"
        raise GlotError(f"{self.file} {cause}; name another, or pass --overwrite, or overwrite=True in Python")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a draft to write."""
        with replacing(self.file.resolve()) as draft:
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


def cache_root() -> Path:
    if not (folder := os.environ.get("GLOT_CACHE")):
        from platformdirs import user_cache_dir

        folder = user_cache_dir("glot_jax")
    return Path(folder).expanduser().resolve()
