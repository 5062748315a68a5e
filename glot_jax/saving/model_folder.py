"""A saved model's folder, on a disk, in a bucket or on the hub: `model.json`, the weights that it names, and a card."""

import hashlib
import json
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import numpy as np
import safetensors.numpy
from filelock import FileLock

from glot_jax.backbones.model_files import is_checkpoint
from glot_jax.errors import GlotError, GlotWarning, writing_to
from glot_jax.outputs.buckets import Address, Place, as_place
from glot_jax.outputs.files import Output, check_writable, users_files, write_whole
from glot_jax.runtime.manifest import is_export
from glot_jax.saving.card import MARK, model_card
from glot_jax.saving.privacy import warn_if_few_rows
from glot_jax.saving.training_summary import Familiar
from glot_jax.version import __version__

FORMAT = 4

Description = dict[str, Any]
Arrays = dict[str, np.ndarray]

_DESCRIPTION, _CARD, _LOCK = "model.json", "README.md", ".saving"
FILES = [_DESCRIPTION, _CARD, "head-*.safetensors"]
_WEIGHTS = re.compile(r"head-[0-9a-f]{16}\.safetensors")
# A comparison's page, which quotes the training texts of the model beside it, and a line that every such page has.
REPORT_FILE, REPORT_MARK = "report.html", '<meta name="generator" content="glot_jax">'
# The kind of output that the demo saves, which gives way to any other model.
DEMO_MODEL = "demo model"
# In place of a path. It cannot be a hub name, so nothing is fetched for it.
_WITHHELD = "(a folder on its trainer's machine)"


def check_destination(folder: Place, overwrite: bool = False) -> None:
    """Allows a new folder, an empty one, the remains of a failed save, or a model that was saved there.

    With `overwrite` it allows any saved model, such as one that was copied there.
    """
    _check_folder(folder)
    _description_in(folder, overwrite).check()


def _description_in(folder: Place, overwrite: bool) -> Output:
    """It holds the weights' checksum, so its receipt stands for the whole model."""
    file = folder / _DESCRIPTION
    is_no_loss = _is_damaged(file) or Output(file, DEMO_MODEL).is_unchanged()
    return Output(file=file, kind="saved model", overwrite=overwrite or is_no_loss)


def _is_damaged(description: Place) -> bool:
    try:
        json.loads(description.read_bytes())
    except OSError:
        return False
    except ValueError:
        return True
    return False


def _check_folder(folder: Place) -> None:
    check_writable(folder, "save to")
    if not folder.exists():
        return
    # Listed first, since another save may put its model here at any moment.
    others = [name for name in users_files(folder) if not _WEIGHTS.fullmatch(name)]
    if others and not _holds_model(folder):
        raise GlotError(
            f"cannot save to {folder}: it holds {others[0]} and no saved model; choose a new or empty folder"
        )


def write_folder(folder: Place, description: Description, arrays: Arrays, overwrite: bool = False) -> None:
    """For the user's own use: a local backbone is found again, by a path that does not name the user's home."""
    _check_folder(folder)
    files = _files_of(_with_paths(description, _from_home) | {"format": FORMAT}, arrays)
    output = _description_in(folder, overwrite)
    with writing_to(folder), _turn_to_write(folder):
        output.check()
        is_another_model = not (folder / files.weights_name).exists()
        _write(folder, files)
        output.keep_receipt()
        if is_another_model:
            _remove_report(folder / REPORT_FILE, overwrite)


def copy_for_others(source: Place, folder: Path) -> Description:
    """The saved model with no local path. It keeps its format, since it keeps its description."""
    description, arrays = read_folder(source)
    try:
        files = _files_of(_with_paths(description, lambda path: _WITHHELD), arrays)
    except (KeyError, TypeError) as error:
        raise damaged(source, error) from error
    with writing_to(folder), _turn_to_write(folder):
        _write(folder, files)
    if _is_users_own(source / _CARD):
        write_whole(folder / _CARD, (source / _CARD).read_bytes())
    return description


def read_folder(folder: Place) -> tuple[Description, Arrays]:
    """One whole model, even while another is being saved over it."""
    if not (folder / _DESCRIPTION).is_file():
        cause = f"it has no {_DESCRIPTION}" if folder.is_dir() else "there is no such folder"
        if isinstance(folder, Path) and is_export(folder):
            cause = (
                "it is an exported model, for `glot serve` or glot_jax.runtime.load; "
                "give the saved model that it was exported from"
            )
        if isinstance(folder, Address) and folder.is_dir():
            cause += ", and an export or a backbone must be copied to a disk first"
        raise GlotError(f"{folder} is not a saved model: {cause}")
    try:
        description, weights = _download_files(folder) if isinstance(folder, Address) else _read_files(folder)
    except GlotError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise damaged(folder, error) from error
    if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
        raise damaged(folder, "its weights do not match their checksum")
    arrays = safetensors.numpy.load(weights)
    familiar = Familiar.from_arrays(arrays)
    return description, arrays if familiar is None else arrays | familiar.arrays()


def damaged(folder: Place, cause: object) -> GlotError:
    reason = f"{_DESCRIPTION} lacks {cause}" if isinstance(cause, KeyError) else cause
    return GlotError(f"the saved model in {folder} is damaged: {reason}; copy it or train it again")


class _Files(NamedTuple):
    weights_name: str
    weights: bytes
    description: bytes
    card: bytes


def _files_of(description: Description, arrays: Arrays) -> _Files:
    if (familiar := Familiar.from_arrays(arrays)) is not None:
        arrays = arrays | familiar.summarised().arrays()
    weights = safetensors.numpy.save(arrays)
    checksum = hashlib.sha256(weights).hexdigest()
    header = {
        "library": "glot_jax",
        "format": description["format"],
        "written_by": __version__,
        "weights_sha256": checksum,
    }
    # The header comes first, and replaces any that the description was read with.
    text = json.dumps(header | description | header, indent=2, default=_plain_value)
    card = model_card(json.loads(text))
    return _Files(
        weights_name=_weights_name(checksum), weights=weights, description=f"{text}\n".encode(), card=card.encode()
    )


def _write(folder: Place, files: _Files) -> None:
    """The new weights go beside the old, and replacing `model.json` switches from one model to the other at once.

    The files are for their owner alone, since weights can point to their training texts.
    """
    write_whole(folder / files.weights_name, files.weights, private=True)
    replaced = _weights_to_replace(folder) - {files.weights_name}
    write_whole(folder / _DESCRIPTION, files.description, private=True)
    if not _is_users_own(folder / _CARD):
        write_whole(folder / _CARD, files.card, private=True)
    for name in replaced:
        (folder / name).unlink()


def _weights_to_replace(folder: Place) -> set[str]:
    """Saves to a bucket cannot take turns, so there any but the present model's may be those of another save."""
    names = _weights_in(folder)
    if isinstance(folder, Path):
        return names
    try:
        return names & {_weights_name(json.loads((folder / _DESCRIPTION).read_bytes())["weights_sha256"])}
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return set()


def _weights_in(folder: Place) -> set[str]:
    return {path.name for path in folder.iterdir() if _WEIGHTS.fullmatch(path.name)}


def _remove_report(page: Place, overwrite: bool) -> None:
    """One that was edited, or copied there with its model, is the user's, and goes only with `overwrite`."""
    if not page.is_file():
        return
    if Output(page, "report").is_unchanged() or (overwrite and REPORT_MARK.encode() in page.read_bytes()):
        page.unlink()


@contextmanager
def _turn_to_write(folder: Place) -> Iterator[None]:
    """Saves to a disk take turns, since each deletes all weights but its own. A bucket has no locks."""
    if isinstance(folder, Address):
        yield
        return
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):
        try:
            yield
        finally:
            # filelock makes one who waited on a deleted file start again. Windows deletes no file that is open.
            with suppress(OSError):
                (folder / _LOCK).unlink()


def _read_files(folder: Path) -> tuple[Description, bytes]:
    file = folder / _DESCRIPTION
    while True:
        with file.open("rb") as stream:
            description = _parsed(stream.read(), folder)
            try:
                return description, (folder / _weights_name(description["weights_sha256"])).read_bytes()
            except FileNotFoundError:
                was_replaced = not os.path.samestat(os.fstat(stream.fileno()), file.stat())
                if not was_replaced:
                    raise


def _download_files(folder: Address) -> tuple[Description, bytes]:
    file = folder / _DESCRIPTION
    while True:
        text = file.read_bytes()
        description = _parsed(text, folder)
        try:
            return description, (folder / _weights_name(description["weights_sha256"])).read_bytes()
        except FileNotFoundError:
            was_replaced = file.read_bytes() != text
            if not was_replaced:
                raise


def _parsed(text: bytes, folder: Place) -> Description:
    description = json.loads(text)
    if (found := description["format"]) > FORMAT:
        raise GlotError(f"{folder} has format {found}, and this release reads {FORMAT}; upgrade glot_jax")
    return description


def _with_paths(description: Description, rewrite: Callable[[str], str]) -> Description:
    """Rewrites the folder of a local backbone, and that of an adapter's local base. Only a hub name has a revision."""

    def rewritten(pin: dict[str, Any]) -> dict[str, Any]:
        name = pin["name"] if pin["revision"] else rewrite(pin["name"])
        return pin | {"name": name} | ({"base": rewritten(pin["base"])} if pin.get("base") else {})

    return (
        description | {"backbone": rewritten(description["backbone"])} if description.get("backbone") else description
    )


def _from_home(path: str) -> str:
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 (`Path.home` raises where there is none)
    # An account with no home of its own is often given the root.
    is_in_home = home != home.parent and Path(path).is_relative_to(home)
    return Path("~", Path(path).relative_to(home)).as_posix() if is_in_home else path


def _is_users_own(card: Place) -> bool:
    return card.exists() and MARK.encode() not in card.read_bytes()


def _holds_model(folder: Place) -> bool:
    if _is_damaged(folder / _DESCRIPTION):  # Only the weights beside it tell whose it is.
        return bool(_weights_in(folder))
    try:
        return json.loads((folder / _DESCRIPTION).read_bytes())["library"] == "glot_jax"
    except (OSError, KeyError, TypeError):
        return False


def _weights_name(checksum: str) -> str:
    return f"head-{checksum[:16]}.safetensors"


def _plain_value(value: object) -> object:
    """Settings that come out of a grid search are often NumPy scalars."""
    if isinstance(value, np.generic):
        return value.item()
    raise GlotError(f"cannot save the setting {value!r:.60}: it is not a JSON value")


def find_unless_checkpoint(name: str, revision: str | None) -> Place | None:
    """A saved model's folder; or None, where the name is that of a transformers checkpoint."""
    try:
        folder = find_saved_model(name, revision)
    except GlotError:
        # An offline cache may hold a checkpoint's own files alone.
        if is_checkpoint(name, revision):
            return None
        raise
    lacks_model = folder.is_dir() and not (folder / _DESCRIPTION).exists()
    return None if lacks_model and is_checkpoint(name, revision) else folder


def find_saved_model(name: str, revision: str | None) -> Place:
    """A folder comes before a hub name."""
    folder = as_place(name)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or folder.exists():
        if revision is not None:
            raise GlotError(f"{name} is not a hub name, so it has no revision {revision!r}")
        return folder
    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=FILES))
    except Exception as error:  # The hub's client and its HTTP library each have errors of their own.
        raise GlotError(f"there is no folder {name}, and the hub did not supply it: {error}") from error


def push_folder(folder: Place, name: str, private: bool) -> str:
    """Uploads the model's own files in one commit, and returns its address. A report holds users' texts, and stays."""
    with tempfile.TemporaryDirectory() as copy:
        description = copy_for_others(folder, Path(copy))
        warn_if_few_rows("the model", description.get("report") or {})
        address = _upload(Path(copy), name, may_be_public=private is False)
    backbone = description.get("backbone")
    if backbone and backbone["revision"] is None:
        message = f"the backbone is the local folder {backbone['name']}; others will need a copy to give as backbone="
        warnings.warn(message, GlotWarning, stacklevel=3)
    return address


def _upload(folder: Path, name: str, may_be_public: bool) -> str:
    hub = huggingface_hub.HfApi()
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
