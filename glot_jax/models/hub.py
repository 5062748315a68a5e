"""Saved models on the Hugging Face hub."""

import re
import tempfile
import warnings
from pathlib import Path

from huggingface_hub import HfApi, snapshot_download

from glot_jax.errors import GlotError, GlotWarning
from glot_jax.models.folder import FILES, copy_for_others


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
    with tempfile.TemporaryDirectory() as copy:
        backbone = copy_for_others(folder, Path(copy)).get("backbone")
        address = _upload(Path(copy), name, may_be_public=private is False)
    if backbone and backbone["revision"] is None:
        message = f"the backbone is the local folder {backbone['name']}; others will need a copy to give as backbone="
        warnings.warn(message, GlotWarning, stacklevel=3)
    return address


def _upload(folder: Path, name: str, may_be_public: bool) -> str:
    hub = HfApi()
    try:
        # A repository that exists keeps its visibility.
        repository = hub.create_repo(name, private=not may_be_public, exist_ok=True)
        if may_be_public or hub.model_info(repository.repo_id).private:
            hub.upload_folder(repo_id=repository.repo_id, folder_path=folder, delete_patterns=FILES)
            return str(repository)
    except Exception as error:
        raise GlotError(f"cannot push to {name}: {error}; check the name, the network and `hf auth login`") from error
    raise GlotError(
        f"{name} is public, so nothing was pushed; make it private, or publish with private=False or --public"
    )
