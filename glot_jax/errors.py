"""What the library raises and warns of, and the checks on settings that all its parts share."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real


class GlotError(ValueError):
    """Input, a setting or a file that cannot be used. The message names the cause."""


class AdvisedError(GlotError):
    """Its arguments are a fault and a way on. A caller that lacks that way on gives another, with `advising`."""

    def __str__(self) -> str:
        return "; ".join(self.args)


@contextmanager
def advising(advice: str) -> Iterator[None]:
    try:
        yield
    except AdvisedError as error:
        raise GlotError(f"{error.args[0]}; {advice}") from None


class GlotWarning(UserWarning):
    """The work went on, but not quite as asked: a text was cut, a neighbourhood capped, or a training set aside."""


class WriteError(GlotError, OSError):
    """A folder that cannot be written to. It keeps the system's `errno`."""


@contextmanager
def writing_to(folder: object) -> Iterator[None]:
    """The system's own error for a full disk names no path."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        named = WriteError(f"cannot write to {folder}: {error.strerror or error}")
        named.errno = error.errno
        raise named from error


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise GlotError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_integer(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise GlotError(f"{name} must be a whole number; got {value!r}")
    check_number(name, value, low, high)


def check_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> None:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise GlotError(f"{name} must be a finite number; got {value!r}")
    if not low <= float(value) <= high:
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise GlotError(f"{name} must be {bounds}; got {value!r}")


def layer_number(layer: int, depth: int) -> int:
    """Checks a layer, and counts it from the embedding output, which is 0. Negative numbers count from the end."""
    check_integer("layer", layer, -depth - 1, depth)
    return int(layer) % (depth + 1)
