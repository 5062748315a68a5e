"""What a saved or pickled model keeps of its checkpoint, and finding that checkpoint again."""

import os
from contextlib import suppress
from typing import Any

from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.folders import ModelFolder
from glot_jax.errors import GlotError

Pin = dict[str, Any]


def pin_of(checkpoint: Checkpoint, dtype: str) -> Pin:
    pin = {**_place(checkpoint.named), "dtype": dtype, "digest": checkpoint.digest}
    has_own_base = checkpoint.base.name == checkpoint.named.name
    return pin if has_own_base else pin | {"base": _place(checkpoint.base)}


def find_pinned(pin: Pin, name: str | os.PathLike[str], revision: str | None) -> Checkpoint:
    """The checkpoint of that name, if it is the one that was pinned; any other would give wrong answers."""
    failure = GlotError(f"{name} differs in weights, config or tokenizer from the model this head was trained on")
    try:
        checkpoint = _find(name, revision, pin.get("base"))
        if checkpoint.digest == pin["digest"]:
            return checkpoint
    except GlotError as error:
        advice = "if the backbone has moved, say where to with backbone= in gj.load, or with --model"
        failure = GlotError(f"cannot load the model {name}: {error}; {advice}")
    with suppress(GlotError):
        checkpoint = Checkpoint.find_as_first_release(name, revision)
        if checkpoint.digest == pin["digest"]:
            return checkpoint
    raise failure


def _find(name: str | os.PathLike[str], revision: str | None, base: Pin | None) -> Checkpoint:
    """An adapter may name its base by a relative path, or by a branch that has moved on."""
    if base is not None:
        with suppress(GlotError):
            return Checkpoint.find_as_stock(name, revision, ModelFolder.find(base["name"], base["revision"]))
    return Checkpoint.find_as_stock(name, revision)


def _place(folder: ModelFolder) -> Pin:
    return {"name": folder.name, "revision": folder.revision}
