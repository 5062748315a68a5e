"""A checkpoint's files: finding them on the hub or in a folder, and telling one checkpoint from another."""

import hashlib
import json
import logging
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from glot_jax.errors import GlotError

_WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_GENERATION = "generation_config.json"
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "tokenizer.model")
_TOKENIZER = (*_VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


@dataclass(frozen=True)
class Checkpoint:
    # A hub name, or an absolute path.
    name: str
    # The hub's commit; a folder has none.
    revision: str | None
    folder: Path

    @classmethod
    def find(cls, name: str | os.PathLike[str], revision: str | None = None) -> "Checkpoint":
        """Fetches no weights yet, so that an unsupported model is refused before a long download."""
        if Path(name).expanduser().is_dir():
            if revision is not None:
                raise GlotError(f"{name} is a folder, which has no revision {revision!r}")
            folder = Path(name).expanduser().resolve()
            return cls(str(folder), None, folder)
        folder = _download(str(name), revision, ["config.json", _GENERATION, _SHARD_INDEX, *_TOKENIZER])
        return cls(str(name), folder.name, folder)

    def read_json(self, file: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / file).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise GlotError(f"cannot read {file}: {error}") from error

    def end_tokens(self) -> list[int]:
        """The tokens that end a generated text."""
        ids = self.read_json(_GENERATION if (self.folder / _GENERATION).exists() else "config.json").get("eos_token_id")
        return [ids] if isinstance(ids, int) else ids or []

    def open_config_and_tokenizer(self) -> tuple[Any, Any]:
        # Without a vocabulary, transformers quietly builds a tokenizer that knows no word.
        if not any((self.folder / file).exists() for file in _VOCABULARIES):
            raise GlotError(f"no tokenizer: it needs one of {', '.join(_VOCABULARIES)}")
        logging.getLogger("transformers").addFilter(_is_not_about_pytorch)
        from transformers import AutoConfig, AutoTokenizer  # Late: this takes seconds.

        try:
            config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            return config, AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False, truncation_side="right")
        except Exception as error:  # The tokenizers library raises plain Exception.
            raise GlotError(f"its config or tokenizer is unusable: {error}") from error

    @cached_property
    def weight_files(self) -> list[Path]:
        names = [_WEIGHTS]
        if (self.folder / _SHARD_INDEX).exists() and not (self.folder / _WEIGHTS).exists():
            names = sorted(set(self.read_json(_SHARD_INDEX).get("weight_map", {}).values()))
        missing = [name for name in names if not (self.folder / name).exists()]
        if missing and self.revision is not None:
            _download(self.name, self.revision, missing)
        for name in names:
            if not (self.folder / name).exists():
                raise GlotError(f"no {name}; weights load from safetensors only, never from a pickle")
        return [self.folder / name for name in names]

    @cached_property
    def digest(self) -> str:
        """A hash of the config, the weights and the tokenizer, wherever they lie."""
        files = [self.folder / "config.json", *self.weight_files, *(self.folder / name for name in _TOKENIZER)]
        listing = "\n".join(f"{file.name} {self._sha256(file)}" for file in files if file.exists())
        return hashlib.sha256(listing.encode()).hexdigest()

    def _sha256(self, file: Path) -> str:
        # The hub's cache names a large file by its SHA-256, which saves reading gigabytes.
        if self.revision is not None and re.fullmatch("[0-9a-f]{64}", blob := file.resolve().name):
            return blob
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()


def _is_not_about_pytorch(record: logging.LogRecord) -> bool:
    """transformers announces that no model can run without PyTorch, which is untrue of ours."""
    return not record.getMessage().startswith("PyTorch was not found")


def _download(name: str, revision: str | None, files: list[str]) -> Path:
    try:
        # The commit is the config's, as in transformers: a mirror's index may name a newer one than it holds.
        commit = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
        return Path(snapshot_download(name, revision=commit, allow_patterns=files))
    except HFValidationError as error:
        raise GlotError("there is no such folder, and it is not a hub name") from error
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        reason = " ".join(str(error).split())
        raise GlotError(f"there is no such folder, and the hub did not supply it: {reason}") from error
