"""Keeps what transformers makes of a checkpoint's config and tokenizer, since importing it takes seconds."""

import json
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.family import Family
from glot_jax.backbones.folders import files_digest
from glot_jax.backbones.network import NetworkConfig
from glot_jax.features.store import work_folder
from glot_jax.features.tokenizer import Tokenizer

# A change in what an entry holds takes a new number.
_FORMAT = 1
# The base's weights are left out, so that an unsupported model is refused before they are fetched.
_DECIDING_FILES = (
    *("*config.json", "tokenizer*", "*_tokens*.json", "vocab*", "merges.txt", "*.model", "chat_template*"),
    "adapter_model.safetensors",  # It may bring a larger vocabulary.
)


def open_config_and_tokenizer(checkpoint: Checkpoint, family: Family) -> tuple[NetworkConfig, Tokenizer]:
    entry = _entry(checkpoint)
    if entry is not None:
        with suppress(Exception):  # An entry that is absent or damaged is made again. tokenizers raises Exception.
            return _read(entry, family)
    hub_config, hub_tokenizer = checkpoint.open_config_and_tokenizer()
    config, tokenizer = family.translate(hub_config), Tokenizer.of(hub_tokenizer)
    if entry is not None and not tokenizer.runs_in_python:
        # Nothing is kept if the disk is full, or if the family asks more of a config than its values.
        with suppress(OSError, AttributeError):
            values = _values(hub_config)
            if family.translate(SimpleNamespace(**values)) == config:
                _write(entry, values, tokenizer)
    return config, tokenizer


def _entry(checkpoint: Checkpoint) -> Path | None:
    folders = [folder.path for folder in (checkpoint.base, checkpoint.adapter) if folder]
    files = {file for folder in folders for pattern in _DECIDING_FILES for file in folder.glob(pattern)}
    # transformers chooses some tokenizers by the folder's name.
    notes = (_FORMAT, version("transformers"), version("tokenizers"), folders, checkpoint.as_first_release)
    cache = work_folder("tokenizers")
    return cache and cache / files_digest(sorted(filter(Path.is_file, files)), repr(notes))


def _values(hub_config: Any) -> dict[str, Any]:
    """With the defaults filled in, and under each of their names."""
    aliases = {name: getattr(hub_config, name) for name in hub_config.attribute_map}
    return json.loads(hub_config.to_json_string(use_diff=False)) | aliases


def _read(entry: Path, family: Family) -> tuple[NetworkConfig, Tokenizer]:
    kept = json.loads(entry.read_bytes())
    return family.translate(SimpleNamespace(**kept["config"])), Tokenizer.from_json(kept["backend"], kept["settings"])


def _write(entry: Path, values: dict[str, Any], tokenizer: Tokenizer) -> None:
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=entry.parent, delete=False) as file:
        json.dump({"config": values, "backend": tokenizer.backend.to_str(), "settings": tokenizer.settings}, file)
    Path(file.name).replace(entry)
