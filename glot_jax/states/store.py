"""The state store: a backbone's states on disk, found by a key for each text.

Each layer has a folder with two files that only ever grow. `states.bin` holds the arrays end to end, and `index.bin`
one record for each. An array counts as written once its record is whole, and a record is written only after its array
is on disk. So a writer may die at any point, and readers need no lock. A record's checksum is compared only
where the files have no seal.
"""

import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from jaxtyping import Bool, Int, Shaped
from rich.filesize import decimal

from glot_jax.cache import STATES, cache_root, close_cache, make_private_folder
from glot_jax.errors import GlotError, writing_to
from glot_jax.hosts import on_any_host
from glot_jax.states.seal import damaged_records, write_seal

KEY = np.dtype("V16")
RECORD = np.dtype([("key", KEY), ("start", "<i8"), ("length", "<i4"), ("checksum", "<u4")])
STATES_FILE, INDEX_FILE, LABEL_FILE = "states.bin", "index.bin", "label.json"
# In place of a layer's number: the entries hold the mean of each layer, not a row for each token.
MEANS = "means"
# Likewise, of the tokens after a text's first.
LATER_MEANS = "later-means"

_RECORDS_PER_READ = 65536


def store_root() -> Path:
    return cache_root() / STATES


@dataclass(frozen=True)
class StoreLabel:
    """Whose states a folder holds."""

    model: str
    digest: str
    # The dtype, and any lowered precision of the products.
    dtype: str
    # A layer's number, `MEANS` or `LATER_MEANS`.
    layer: int | str

    @property
    def folder(self) -> Path:
        return store_root() / f"{self.digest[:32]}-{self.dtype}-layer{self.layer}"


class StateStore:
    """One layer's states, for a fixed set of distinct, sorted keys. Entries are numbered by their place among those."""

    def __init__(
        self, label: StoreLabel, width: int, dtype: np.dtype, keys: Shaped[np.ndarray, " entries"], seals: bool = False
    ) -> None:
        """With `seals`, a folder that has no seal is verified whole, so that no later reader need verify it."""
        self._label = label
        self._folder = label.folder
        self._files = [self._folder / STATES_FILE, self._folder / INDEX_FILE]
        self._keys = keys
        self._states = np.empty((0, width), dtype)
        self._row_bytes = width * dtype.itemsize
        self._starts = np.full(len(keys), -1, np.int64)
        self._lengths = np.zeros(len(keys), np.int32)
        self._records_read = 0
        close_cache()
        try:
            if seals and damaged_records(self._files) is None:
                self._verify_and_seal()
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
        damaged = damaged_records(self._files)
        for numbers, records in self._records(self._records_read, written):
            self._take(numbers, records, damaged)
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
            damaged = damaged_records(self._files) if _size(self._folder / INDEX_FILE) else []
            states = b"".join(array.tobytes() for array in new.values())
            start = _append(self._folder / STATES_FILE, states, self._row_bytes)
            records = np.zeros(len(new), RECORD)
            for number, (entry, array) in enumerate(new.items()):
                key = self._keys[entry]
                records[number] = (key, start, len(array), _checksum(key.item(), array))
                start += len(array)
            first = _append(self._folder / INDEX_FILE, records.tobytes(), RECORD.itemsize)
            if damaged is not None:
                write_seal(self._files, damaged)
            # The index is shorter than when last read if someone has cleared the store since.
            if first < self._records_read:
                self._starts[:] = -1
                self._records_read = 0
            self.refresh()

    def _lock(self) -> FileLock:
        make_private_folder(store_root())
        make_private_folder(self._folder)
        return FileLock(self._folder / "lock")

    def _verify_and_seal(self) -> None:
        if not all(os.access(path, os.W_OK) for path in (self._folder, *self._files)):
            return
        # On a full disk, each reader goes on verifying its own records.
        with suppress(OSError), self._lock():
            if damaged_records(self._files) is not None:  # Another process has just done it.
                return
            damaged = []
            for numbers, records in self._records(0, _size(self._folder / INDEX_FILE) // RECORD.itemsize):
                damaged += numbers[~self._are_whole(records)].tolist()
            write_seal(self._files, damaged)

    def _records(self, first: int, end: int) -> Iterator[tuple[Int[np.ndarray, " records"], np.ndarray]]:
        """In runs, with their numbers. It also maps the states that they point to."""
        rows = _size(self._folder / STATES_FILE) // self._row_bytes
        if rows:
            shape = (rows, self._states.shape[1])
            self._states = np.asarray(np.memmap(self._folder / STATES_FILE, self._states.dtype, "r", shape=shape))
        for start in range(first, end, _RECORDS_PER_READ):
            count = min(_RECORDS_PER_READ, end - start)
            records = np.fromfile(self._folder / INDEX_FILE, RECORD, count, offset=start * RECORD.itemsize)
            yield start + np.arange(len(records)), records

    def _take(self, numbers: Int[np.ndarray, " records"], records: np.ndarray, damaged: list[int] | None) -> None:
        entries = np.searchsorted(self._keys, records["key"]).clip(max=len(self._keys) - 1)
        is_taken = self._keys[entries] == records["key"]
        if damaged is None:
            is_taken[is_taken] = self._are_whole(records[is_taken])
        else:
            is_taken &= ~np.isin(numbers, damaged)
        self._starts[entries[is_taken]] = records["start"][is_taken]
        self._lengths[entries[is_taken]] = records["length"][is_taken]

    def _are_whole(self, records: np.ndarray) -> Bool[np.ndarray, " records"]:
        are_whole = []
        for key, start, length, checksum in records.tolist():
            array = self._states[start : start + length]
            are_whole.append(start >= 0 and len(array) == length and _checksum(key, array) == checksum)
        return np.array(are_whole, bool)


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


@dataclass(frozen=True)
class StoredLayer:
    model: str
    dtype: str
    layer: int | str
    texts: int
    bytes: int
    folder: str

    def remove(self) -> None:
        shutil.rmtree(self.folder)


def stored_layers() -> list[StoredLayer]:
    found = []
    for file in sorted(store_root().glob(f"*/{LABEL_FILE}")):
        try:
            label = StoreLabel(**json.loads(file.read_bytes()))
        except (TypeError, ValueError):  # A damaged folder must still be listed, so that it can be deleted.
            label = StoreLabel(model="unknown", digest="", dtype="unknown", layer="unknown")
        sizes = {part.name: part.stat().st_size for part in file.parent.glob("*.bin")}
        texts = sizes.get(INDEX_FILE, 0) // RECORD.itemsize
        size = sizes.get(STATES_FILE, 0)
        found.append(
            StoredLayer(
                model=label.model,
                dtype=label.dtype,
                layer=label.layer,
                texts=texts,
                bytes=size,
                folder=str(file.parent),
            )
        )
    return found


def lack_of_room(needed: int) -> str | None:
    """Why the disk cannot hold so many bytes of states; or None, if it can. All hosts decide alike."""
    root = store_root()
    existing = next(filter(Path.exists, (root, *root.parents)))
    free = shutil.disk_usage(existing).free
    if not on_any_host(np.array(needed > free)):
        return None
    found = f"the disk of {cache_root()} has {decimal(free)} free" if needed > free else "another host has less"
    return (
        f"the states need {decimal(needed)}, and {found}; "
        "set GLOT_CACHE to a larger disk, run `glot cache --clear`, "
        "or store less with bfloat16, shorter texts or a layer pooler"
    )
