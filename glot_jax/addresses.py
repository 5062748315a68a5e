"""Tells an address, such as gs://bucket/run, from a path. It needs no library, so that the runtime can ask too."""

import re

from glot_jax.errors import GlotError

# A `Path` keeps only one of the two slashes. One letter before the colon is a drive.
_PROTOCOL = re.compile(r"([A-Za-z][\w+.-]+(?:::[\w+.-]+)*)://?")


def is_address(place: object) -> bool:
    """Whether a string or a path starts with a protocol.

    Examples:
        >>> [is_address(place) for place in ("gs://bucket/run", "gs:/bucket/run", "C:/run", "owner/name")]
        [True, True, False, False]
    """
    return _PROTOCOL.match(str(place)) is not None


def full_address(place: object) -> str:
    """With both slashes after its protocol, even if it has been through a `Path`."""
    return _PROTOCOL.sub(r"\1://", str(place), count=1)


def refuse_address(place: object, what: str) -> None:
    """For what works only on a disk. `what` is such as "an export"."""
    if is_address(place):
        raise GlotError(f"{full_address(place)} is an address, but {what} must be on a disk; name a local path")
