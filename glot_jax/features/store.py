"""The state store: a backbone's states on disk, found by a key for each text.

Each layer has a folder with two files that only ever grow. `states.bin` holds the arrays end to end, and `index.bin`
one record for each. An array counts as written once its record is whole, and a record is written only after its array
is on disk. So a writer may die at any point, and readers need no lock.
"""

import json
import os
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from jaxtyping import Bool, Shaped

from glot_jax.errors import GlotError, writing_to

# A new format, or a change in how states are computed, takes a new number; old folders are then never read.
_FORMAT = 1
KEY = np.dtype("V16")
RECORD = np.dtype([("key", KEY), ("start", "<i8"), ("length", "<i4"), ("checksum", "<u4")])
STATES_FILE, INDEX_FILE, LABEL_FILE = "states.bin", "index.bin", "label.json"
# In place of a layer's number: the entries hold the mean of each layer, not a row for each token.
MEANS = "means"

_RECORDS_PER_READ = 65536
# All that the cache holds. Its root may be the user's own folder, whose mode is not ours to change.
_STATES = f"states-{_FORMAT}"
_WORK_FOLDERS = (_STATES, "checkpoints", "comparisons", "compiled")


def cache_root() -> Path:
    folder = os.environ.get("GLOT_CACHE")
    if not folder:
        from platformdirs import user_cache_dir

        folder = user_cache_dir("glot_jax")
    return Path(folder).expanduser().resolve()


def make_private_folder(folder: Path) -> None:
    """Makes a work folder and any missing parents for their owner alone, since texts can be recovered from states.

    If the folder exists, it is closed to others. Parents that exist keep their modes.
    """
    with writing_to(folder):
        for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
            missing.mkdir(0o700, exist_ok=True)
    try:
        _close_to_others(folder)
    except OSError as error:
        raise GlotError(
            f"cannot keep others from reading {folder}: {error.strerror}; "
            "set GLOT_CACHE, or checkpoints=, to a folder of your own"
        ) from error


def work_folder(*parts: str) -> Path | None:
    """For what lets an interrupted run go on, once `make_private_folder` has made it. None in a read-only store."""
    _close_cache()
    folder = cache_root().joinpath(*parts)
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, (folder, *folder.parents)))).close()
    except OSError:
        return None
    return folder


def store_root() -> Path:
    return cache_root() / _STATES


@dataclass(frozen=True)
class StoreLabel:
    """Whose states a folder holds."""

    model: str
    digest: str
    # The dtype, and any lowered precision of the products.
    dtype: str
    # A layer's number, or `MEANS`.
    layer: int | str

    @property
    def folder(self) -> Path:
        return store_root() / f"{self.digest[:32]}-{self.dtype}-layer{self.layer}"


class StateStore:
    """One layer's states, for a fixed set of distinct, sorted keys. Entries are numbered by their place among those."""

    def __init__(self, label: StoreLabel, width: int, dtype: np.dtype, keys: Shaped[np.ndarray, " entries"]) -> None:
        self._label = label
        self._folder = label.folder
        self._keys = keys
        self._states = np.empty((0, width), dtype)
        self._row_bytes = width * dtype.itemsize
        self._starts = np.full(len(keys), -1, np.int64)
        self._lengths = np.zeros(len(keys), np.int32)
        self._records_read = 0
        _close_cache()
        try:
            self.refresh()
        except PermissionError as error:
            raise GlotError(f"you may not read {store_root()}; set GLOT_CACHE to a folder of your own") from error

    @property
    def present(self) -> Bool[np.ndarray, " entries"]:
        return self._starts >= 0

    def __getitem__(self, entry: int) -> Shaped[np.ndarray, "tokens width"]:
        start = self._starts[entry]
        if start < 0:
            raise KeyError(entry)
        return self._states[start : start + self._lengths[entry]]

    def refresh(self) -> None:
        """Takes in the records written since the last look, by any process. A damaged entry stays absent."""
        # The index is measured first, so that the map covers every record that is read.
        written = _size(self._folder / INDEX_FILE) // RECORD.itemsize
        if written <= self._records_read or not len(self._keys):
            return
        rows = _size(self._folder / STATES_FILE) // self._row_bytes
        if rows:
            shape = (rows, self._states.shape[1])
            self._states = np.asarray(np.memmap(self._folder / STATES_FILE, self._states.dtype, "r", shape=shape))
        for first in range(self._records_read, written, _RECORDS_PER_READ):
            count = min(_RECORDS_PER_READ, written - first)
            self._take(np.fromfile(self._folder / INDEX_FILE, RECORD, count, offset=first * RECORD.itemsize))
        self._records_read = written

    def create(self) -> None:
        """Makes the folder, with a label by which `glot cache` can say whose states these are."""
        with writing_to(self._folder), self._lock():
            draft = self._folder / f"{LABEL_FILE}.draft"
            draft.write_text(json.dumps(asdict(self._label)))
            draft.replace(self._folder / LABEL_FILE)

    def add(self, arrays: Mapping[int, Shaped[np.ndarray, "tokens width"]]) -> None:
        """Stores these entries, except any that another process stored first."""
        with writing_to(self._folder), self._lock():
            self.refresh()
            new = {entry: array for entry, array in arrays.items() if self._starts[entry] < 0}
            states = b"".join(array.tobytes() for array in new.values())
            start = _append(self._folder / STATES_FILE, states, self._row_bytes)
            records = np.zeros(len(new), RECORD)
            for number, (entry, array) in enumerate(new.items()):
                key = self._keys[entry]
                records[number] = (key, start, len(array), _checksum(key.item(), array))
                start += len(array)
            first = _append(self._folder / INDEX_FILE, records.tobytes(), RECORD.itemsize)
            # The index is shorter than when last read if someone has cleared the store since.
            if first < self._records_read:
                self._starts[:] = -1
                self._records_read = 0
            self.refresh()

    def _lock(self) -> FileLock:
        make_private_folder(store_root())
        make_private_folder(self._folder)
        return FileLock(self._folder / "lock")

    def _take(self, records: np.ndarray) -> None:
        entries = np.searchsorted(self._keys, records["key"]).clip(max=len(self._keys) - 1)
        wanted = self._keys[entries] == records["key"]
        for entry, (key, start, length, checksum) in zip(entries[wanted], records[wanted].tolist(), strict=True):
            array = self._states[start : start + length]
            if start >= 0 and len(array) == length and _checksum(key, array) == checksum:
                self._starts[entry] = start
                self._lengths[entry] = length


def _close_cache() -> None:
    """Its folders may have been made with open modes. Those that are absent or read-only are left as they are."""
    root = cache_root()
    for name in _WORK_FOLDERS:
        with suppress(OSError):
            _close_to_others(root / name)


def _close_to_others(folder: Path) -> None:
    if (mode := folder.stat().st_mode) & 0o077:
        folder.chmod(mode & 0o7700)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


def _checksum(key: bytes, array: np.ndarray) -> int:
    return zlib.crc32(array.tobytes(), zlib.crc32(key))


def _append(file: Path, data: bytes, unit: int) -> int:
    """Appends, over any part of a unit that a dead writer left. Returns the first new unit's number."""
    with file.open("ab") as stream:
        whole_units = stream.tell() // unit
        stream.truncate(whole_units * unit)
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    return whole_units
