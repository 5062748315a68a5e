"""A saved model's folder: `model.json`, which describes it, the one weights file that this names, and a card."""

import hashlib
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from glot_jax.data.files import write_whole
from glot_jax.errors import GlotError, writing_to
from glot_jax.models.card import MARK, model_card
from glot_jax.version import __version__

FORMAT = 2

_DESCRIPTION, _CARD = "model.json", "README.md"
FILES = [_DESCRIPTION, _CARD, "head-*.safetensors"]
_OWN_FILE = re.compile(r"head-[0-9a-f]{16}\.safetensors|\.draft-[0-9a-f]{16}")


def check_destination(folder: Path) -> None:
    """Allows a new folder, an empty one, or one that holds a saved model or the remains of a failed save."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise GlotError(f"cannot save to {folder}: {existing} is a file")
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise GlotError(f"cannot save to {folder}: {error.strerror}") from error
    if existing != folder or _holds_model(folder):
        return
    if others := sorted(path.name for path in folder.iterdir() if not _OWN_FILE.fullmatch(path.name)):
        raise GlotError(
            f"cannot save to {folder}: it holds {others[0]} and no saved model; choose a new or empty folder"
        )


def write_folder(folder: Path, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """The new weights go beside the old, and replacing `model.json` switches from one model to the other at once."""
    check_destination(folder)
    weights = safetensors.numpy.save(arrays)
    checksum = hashlib.sha256(weights).hexdigest()
    # A model that was loaded and is saved again brings its old header with it.
    header = {"library": "glot_jax", "format": FORMAT, "written_by": __version__, "weights_sha256": checksum}
    text = json.dumps(header | description | header, indent=2, default=_plain_value)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / _weights_name(checksum), weights)
    write_whole(folder / _DESCRIPTION, f"{text}\n".encode())
    if not (card := folder / _CARD).exists() or MARK.encode() in card.read_bytes():
        write_whole(card, model_card(json.loads(text)).encode())
    for path in folder.iterdir():
        if _OWN_FILE.fullmatch(path.name) and path.name != _weights_name(checksum):
            path.unlink()


def read_folder(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not (folder / _DESCRIPTION).is_file():
        cause = f"it has no {_DESCRIPTION}" if folder.is_dir() else "there is no such folder"
        raise GlotError(f"{folder} is not a saved model: {cause}")
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        newer = description["format"] > FORMAT
        weights = b"" if newer else (folder / _weights_name(description["weights_sha256"])).read_bytes()
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise damaged(folder, error) from error
    if newer:
        raise GlotError(
            f"{folder} has format {description['format']}, and this release reads {FORMAT}; upgrade glot_jax"
        )
    if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
        raise damaged(folder, "its weights do not match their checksum")
    return description, safetensors.numpy.load(weights)


def damaged(folder: Path, cause: object) -> GlotError:
    reason = f"{_DESCRIPTION} lacks {cause}" if isinstance(cause, KeyError) else cause
    return GlotError(f"the saved model in {folder} is damaged: {reason}; copy it or train it again")


def _holds_model(folder: Path) -> bool:
    try:
        return json.loads((folder / _DESCRIPTION).read_bytes())["library"] == "glot_jax"
    except (OSError, KeyError, TypeError):
        return False
    except ValueError:  # It is damaged, and only the weights beside it tell whose it is.
        return any(_OWN_FILE.fullmatch(path.name) for path in folder.glob("head-*"))


def _weights_name(checksum: str) -> str:
    return f"head-{checksum[:16]}.safetensors"


def _plain_value(value: object) -> object:
    """Settings that come out of a grid search are often NumPy scalars."""
    if isinstance(value, np.generic):
        return value.item()
    raise GlotError(f"cannot save the setting {value!r:.60}: it is not a JSON value")
