"""What the state store holds, and whether its disk has room for more."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from glot_jax.errors import GlotError
from glot_jax.features.store import INDEX_FILE, LABEL_FILE, RECORD, STATES_FILE, StoreLabel, cache_root, store_root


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
            label = StoreLabel("unknown", "", "unknown", "unknown")
        sizes = {part.name: part.stat().st_size for part in file.parent.glob("*.bin")}
        texts = sizes.get(INDEX_FILE, 0) // RECORD.itemsize
        size = sizes.get(STATES_FILE, 0)
        found.append(StoredLayer(label.model, label.dtype, label.layer, texts, size, str(file.parent)))
    return found


def check_room(needed: int) -> None:
    root = store_root()
    existing = next(filter(Path.exists, (root, *root.parents)))
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise GlotError(
            f"the states need {decimal(needed)}, and the disk of {cache_root()} has {decimal(free)} free; "
            "set GLOT_CACHE to a larger disk, run `glot cache --clear`, "
            "or store less with bfloat16, shorter texts or a layer pooler"
        )
