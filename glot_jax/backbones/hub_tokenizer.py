"""Takes a checkpoint's tokenizer from transformers. It is cached with the config, as transformers imports slowly."""

import json
import tempfile
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, fields
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.model_files import files_digest
from glot_jax.backbones.network import Family, NetworkConfig
from glot_jax.cache import make_private_folder, work_folder
from glot_jax.text.inputs import Text
from glot_jax.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class _InPython:
    """The calls of a `tokenizers.Tokenizer`, for one that transformers runs in Python, such as BERTweet's."""

    theirs: Any
    lower_case: bool = False

    def encode_batch_fast(self, texts: list[Text], add_special_tokens: bool) -> list[Any]:
        return [self._encode(text, add_special_tokens) for text in texts]

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        return self.theirs.decode(ids, skip_special_tokens=skip_special_tokens)

    def id_to_token(self, token: int) -> str:
        return self.theirs.convert_ids_to_tokens(token)

    def num_special_tokens_to_add(self, is_pair: bool) -> int:
        return self.theirs.num_special_tokens_to_add(is_pair)

    def _encode(self, text: Text, add_special_tokens: bool) -> SimpleNamespace:
        if self.lower_case:
            text = text.lower() if isinstance(text, str) else (text[0].lower(), text[1].lower())
        found = self.theirs(
            [text],
            add_special_tokens=add_special_tokens,
            return_token_type_ids=True,
            return_special_tokens_mask=True,
            verbose=False,
        )
        (ids,), (types,), (is_special,) = found.input_ids, found.token_type_ids, found.special_tokens_mask
        return SimpleNamespace(ids=ids, type_ids=types, special_tokens_mask=is_special)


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
    config, tokenizer = family.translate(hub_config), _from_transformers(hub_tokenizer)
    if entry is not None and not tokenizer.runs_in_python:
        # Nothing is kept if the disk is full, or if the family asks more of a config than its values.
        with suppress(OSError, AttributeError):
            values = _values(hub_config)
            if family.translate(SimpleNamespace(**values)) == config:
                _write(entry, values, tokenizer)
    return config, tokenizer


def _from_transformers(theirs: Any) -> Tokenizer:
    """It shares nothing with theirs."""
    from transformers import PreTrainedTokenizerFast

    settings = {field.name: getattr(theirs, field.name) for field in fields(Tokenizer)[1:]}
    if type(theirs)._encode_plus is PreTrainedTokenizerFast._encode_plus:  # noqa: SLF001
        return Tokenizer.from_json(theirs.backend_tokenizer.to_str(), settings)
    return Tokenizer(_InPython(deepcopy(theirs)), **settings)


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
    make_private_folder(entry.parent)
    with tempfile.NamedTemporaryFile("w", dir=entry.parent, delete=False) as file:
        json.dump({"config": values, "backend": tokenizer.backend.to_str(), "settings": tokenizer.settings}, file)
    Path(file.name).replace(entry)
