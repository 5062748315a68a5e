"""Saved models on the Hugging Face hub."""

import re
import warnings
from pathlib import Path

from huggingface_hub import HfApi, snapshot_download

from glot_jax.errors import GlotError, GlotWarning
from glot_jax.models.folder import FILES, read_folder


def find_saved_model(name: str, revision: str | None) -> Path:
    """A folder comes before a hub name."""
    if (folder := Path(name).expanduser()).exists() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        if revision is not None:
            raise GlotError(f"{name} is not a hub name, so it has no revision {revision!r}")
        return folder
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=FILES))
    except Exception as error:  # The hub's client and its HTTP library each have errors of their own.
        raise GlotError(f"there is no folder {name}, and the hub did not supply it: {error}") from error


def push_folder(folder: Path, name: str, private: bool) -> str:
    """Uploads the model's own files in one commit, and returns its address. A report holds users' texts, and stays."""
    backbone = read_folder(folder)[0]["backbone"]
    if backbone["revision"] is None:
        message = (
            f"the backbone is the local folder {backbone['name']}; others will need a copy of it to load this model"
        )
        warnings.warn(message, GlotWarning, stacklevel=3)
    try:
        repository = (hub := HfApi()).create_repo(name, private=private, exist_ok=True)
        hub.upload_folder(repo_id=repository.repo_id, folder_path=folder, allow_patterns=FILES, delete_patterns=FILES)
    except Exception as error:
        raise GlotError(f"cannot push to {name}: {error}; check the name, the network and `hf auth login`") from error
    return str(repository)
