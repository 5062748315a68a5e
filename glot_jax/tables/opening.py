"""Opens users' files, within stated limits."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fsspec.implementations.local import LocalFileSystem

from glot_jax.errors import GlotError

# In characters.
LONGEST_ROW = 50_000_000
LONGEST_JSON = 500_000_000
# In bytes, once it is unpacked.
LARGEST_WORKBOOK = 500_000_000


COMPRESSED = (".gz", ".bz2", ".xz")
BYTE_ORDER_MARK = "\ufeff"
_CURE = "give its encoding with --encoding, or encoding= in Python, such as cp1252 or utf-16; or save it as UTF-8"


class File(NamedTuple):
    path: Path
    # What messages call it, which differs from the path for the copy of a pipe.
    name: str
    encoding: str = "UTF-8"

    def pieces(self, longest: int) -> Iterator[str]:
        """Its lines as they are, any long one in parts."""
        number = 1
        try:
            opener = partial(LocalFileSystem().open, compression="infer")
            with opener(self.path.absolute(), "rt", encoding=self.encoding, newline="") as stream:
                for piece in iter(partial(stream.readline, longest), ""):
                    if number == 1 and "\0" in piece:
                        raise GlotError(f"{self.name} is not {self.encoding} text: line 1 holds zero bytes; {_CURE}")
                    yield piece
                    number += piece.endswith(("\n", "\r"))
        except UnicodeDecodeError as error:
            number += error.object[: error.start].count(b"\n")
            raise GlotError(f"{self.name}, line {number}, is not {self.encoding} text; {_CURE}") from error
        except GlotError:
            raise
        except Exception as error:  # Each kind of compression has errors of its own.
            raise GlotError(f"cannot read {self.name}: {error}") from error

    def read(self, most: int) -> str:
        """All of it; or, of a longer file, a little more than this many characters."""
        text = io.StringIO(newline=None)
        for piece in self.pieces(most):
            text.write(piece)
            if text.tell() > most:
                break
        return text.getvalue().removeprefix(BYTE_ORDER_MARK)

    def lines(self) -> Iterator[str]:
        """An over-long line is refused before it is read whole."""
        for number, line in enumerate(self.pieces(LONGEST_ROW + 1), 1):
            if len(line) > LONGEST_ROW:
                raise GlotError(f"{self.name}, line {number}, is longer than the limit of {LONGEST_ROW:,} characters")
            yield line.removeprefix(BYTE_ORDER_MARK) if number == 1 else line
