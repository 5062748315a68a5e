"""Locks by which independent processes share one folder of results. A process that is killed loses its own."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from glot_jax.errors import writing_to
from glot_jax.outputs.buckets import Address, BucketError, Place

# A lease lapses unless it is renewed within this time.
LEASE_SECONDS = 300.0
_RENEWALS_A_LEASE = 10
_SECONDS_BETWEEN_TRIES = 0.2
_HELD, _RELEASED = b"", b"released"


def try_lock(out: Place, name: str) -> AbstractContextManager[bool]:
    """A context that yields whether this process has the lock. It does not wait for one that another has."""
    lock = out / ".locks" / name
    return _try_lease(lock) if isinstance(lock, Address) else _try_file(lock)


@contextmanager
def locked(out: Place, name: str) -> Iterator[None]:
    """Waits for the lock."""
    while True:
        with try_lock(out, name) as is_ours:
            if is_ours:
                yield
                return
        time.sleep(_SECONDS_BETWEEN_TRIES)


@contextmanager
def _try_file(file: Path) -> Iterator[bool]:
    """The system frees it when its process ends."""
    with ExitStack() as held:
        lock = FileLock(file, timeout=0)
        with writing_to(file.parent), suppress(Timeout):
            file.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(lock)
        yield lock.is_locked


@contextmanager
def _try_lease(folder: Address) -> Iterator[bool]:
    """A bucket has no locks, and does not see a process end. So a thread renews the lease while it is held."""
    lease = _take_lease(folder)
    if lease is None:
        yield False
        return
    is_over = threading.Event()

    def renew() -> None:
        while not is_over.wait(LEASE_SECONDS / _RENEWALS_A_LEASE):
            with suppress(BucketError):  # The next renewal is still in time.
                lease.write(_HELD)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        is_over.set()
        renewer.join()
        with suppress(BucketError):  # It will lapse.
            lease.write(_RELEASED)


def _take_lease(folder: Address) -> "_Lease | None":
    """Leases are numbered, and the last one counts. Of those who try to create the next, the bucket lets only one."""
    earlier = _numbers_in(folder)
    last = max(earlier, default=0)
    if earlier and _Lease(f"{folder}/{last}").is_held():
        return None
    lease = _Lease(f"{folder}/{last + 1}")
    # A process that was slow to get here may have created a number that was used and deleted meanwhile.
    if not lease.create() or max(_numbers_in(folder)) > last + 1:
        return None
    for number in earlier:
        (folder / str(number)).unlink()
    return lease


def _numbers_in(folder: Address) -> list[int]:
    return [int(lease.name) for lease in folder.iterdir()]


class _Lease(Address):
    def create(self) -> bool:
        """False if it exists."""
        with self._reaching("create", may_be_missing=False) as (system, path), suppress(FileExistsError):
            with system.open(path, "xb") as stream:
                stream.write(_HELD)
            return True
        return False

    def write(self, state: bytes) -> None:
        with self._reaching("write to", may_be_missing=False) as (system, path):
            system.pipe_file(path, state)

    def is_held(self) -> bool:
        with suppress(FileNotFoundError), self._reaching("read") as (system, path):
            age = time.time() - system.modified(path).timestamp()
            return age < LEASE_SECONDS and system.cat_file(path) != _RELEASED
        return True  # Only the holder of a later one deletes it.
