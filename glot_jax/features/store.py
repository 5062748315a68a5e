"""The state store: a folder with one shelf for each layer of each backbone, and one for its layers' means."""

import json
import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from rich.filesize import decimal

from glot_jax.errors import GlotError
from glot_jax.features.shelf import INDEX_FILE, RECORD, STATES_FILE

# A new shelf format, or a change in how states are computed, takes a new number; old shelves are then never read.
_FORMAT = 1
_LABEL_FILE = "label.json"
# The shelf whose entries hold, in place of one row for each token, the mean of each layer.
MEANS = "means"


@dataclass(frozen=True)
class ShelfLabel:
    model: str
    digest: str
    dtype: str
    # A layer's number, or `MEANS`.
    layer: int | str

    @property
    def folder(self) -> Path:
        return store_root() / f"{self.digest[:32]}-{self.dtype}-layer{self.layer}"

    def write(self) -> None:
        """Lets `glot cache` say whose states these are."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            draft = self.folder / f"{_LABEL_FILE}.draft"
            draft.write_text(json.dumps(asdict(self)))
            draft.replace(self.folder / _LABEL_FILE)


@dataclass(frozen=True)
class ShelfSummary:
    model: str
    dtype: str
    layer: int | str
    texts: int
    bytes: int
    folder: str


def cache_root() -> Path:
    return Path(os.environ.get("GLOT_CACHE") or user_cache_path("glot_jax")).expanduser().resolve()


def store_root() -> Path:
    return cache_root() / f"states-{_FORMAT}"


def check_room(needed: int) -> None:
    root = store_root()
    if needed > (free := shutil.disk_usage(next(filter(Path.exists, (root, *root.parents)))).free):
        raise GlotError(
            f"the states need {decimal(needed)}, and the disk of {cache_root()} has {decimal(free)} free; "
            "set GLOT_CACHE to a larger disk, run `glot cache --clear`, "
            "or store less with bfloat16, shorter texts or a layer pooler"
        )


def list_shelves() -> list[ShelfSummary]:
    summaries = []
    for file in sorted(store_root().glob(f"*/{_LABEL_FILE}")):
        try:
            label = ShelfLabel(**json.loads(file.read_bytes()))
        except (TypeError, ValueError):  # A damaged shelf must still be listed, so that it can be deleted.
            label = ShelfLabel("unknown", "", "unknown", "unknown")
        sizes = {part.name: part.stat().st_size for part in file.parent.glob("*.bin")}
        texts = sizes.get(INDEX_FILE, 0) // RECORD.itemsize
        summaries.append(
            ShelfSummary(label.model, label.dtype, label.layer, texts, sizes.get(STATES_FILE, 0), str(file.parent))
        )
    return summaries


def remove_shelf(shelf: ShelfSummary) -> None:
    shutil.rmtree(shelf.folder)
