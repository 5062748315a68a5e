"""Settings for the whole process, which a command may make and a library may not; and the model that it works with."""

import os
import sys
from functools import cache
from typing import Any

from glot_jax.errors import GlotError


def prepare_process() -> None:
    import jax

    from glot_jax.devices.hosts import is_first_host, join_hosts
    from glot_jax.features.store import work_folder

    join_hosts()
    if jax.distributed.is_initialized():
        _keep_stdout_for_results(is_first_host())
    compiled = work_folder("compiled")
    if compiled is not None and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(compiled))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _quieten_downloads()


def find_backbone(name: str, revision: str | None = None) -> None:
    """Refuses one that is not there, before the seconds that importing JAX takes."""
    from glot_jax.backbones.folders import ModelFolder

    _quieten_downloads()
    try:
        ModelFolder.find(name, revision)
    except GlotError as error:
        raise GlotError(f"cannot load the model {name}: {error}") from error


def _quieten_downloads() -> None:
    from huggingface_hub.utils import disable_progress_bars
    from rich.console import Console

    if not Console(stderr=True).is_terminal:
        disable_progress_bars()


@cache
def _keep_stdout_for_results(prints: bool) -> None:
    """The library that joins CPU hosts greets on descriptor 1, which would spoil `--json`."""
    sys.stdout = os.fdopen(os.dup(1) if prints else os.open(os.devnull, os.O_WRONLY), "w", encoding="utf-8")
    os.dup2(2, 1)


def load_model(folder: str, backbone: str | None) -> Any:
    from glot_jax.models.folder import read_folder
    from glot_jax.models.hub import find_saved_model

    _quieten_downloads()
    path = find_saved_model(folder, None)
    read_folder(path)  # Before the seconds that importing JAX takes.
    if backbone is not None:
        find_backbone(backbone)
    prepare_process()
    from glot_jax import load

    return load(path, backbone=backbone)


def load_model_or_checkpoint(name: str, backbone: str | None) -> Any:
    from glot_jax.backbones.folders import is_checkpoint

    _quieten_downloads()
    if backbone is not None or not is_checkpoint(name):
        return load_model(name, backbone)
    prepare_process()
    from glot_jax import SentenceEncoder

    return SentenceEncoder.from_pretrained(name)
