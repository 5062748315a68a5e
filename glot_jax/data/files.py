"""Opens users' files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

from glot_jax.data.limits import LONGEST_ROW, row_too_long
from glot_jax.errors import GlotError


class File(NamedTuple):
    path: Path
    # What messages call it, which differs from the path for the copy of a pipe.
    name: str

    @classmethod
    def at(cls, path: Path) -> "File":
        return cls(path, str(path))

    @contextmanager
    def text(self, newline: str | None = None) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding="utf-8-sig", newline=newline) as stream:
                yield stream
        except OSError as error:
            raise GlotError(f"cannot read {self.name}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise GlotError(f"{self.name} is not UTF-8 text; save it as UTF-8 (in Excel, as CSV UTF-8)") from error

    def lines(self) -> Iterator[str]:
        """With their line ends as they are. An over-long line is refused before it is read whole."""
        with self.text(newline="") as stream:
            for number, line in enumerate(iter(partial(stream.readline, LONGEST_ROW + 1), ""), 1):
                if len(line) > LONGEST_ROW:
                    raise row_too_long(f"{self.name}, line {number},")
                if number == 1 and "\0" in line:
                    raise GlotError(f"{self.name} is not UTF-8 text: it holds zero bytes; save it as UTF-8")
                yield line


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yields a draft to write, which takes the file's place only once it is whole."""
    draft = file.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        yield draft
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(file: Path, data: bytes) -> None:
    with replacing(file) as draft:
        draft.write_bytes(data)
