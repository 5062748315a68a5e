"""Settings for the whole process, which a command may make and a library may not; and the model that it works with."""

import os
import sys
from functools import cache
from typing import Any


def prepare_process() -> None:
    import jax
    from huggingface_hub.utils import disable_progress_bars
    from rich.console import Console

    from glot_jax.devices.hosts import is_first_host, join_hosts
    from glot_jax.features.store import cache_root

    join_hosts()
    if jax.distributed.is_initialized():
        _keep_stdout_for_results(is_first_host())
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not Console(stderr=True).is_terminal:
        disable_progress_bars()


@cache
def _keep_stdout_for_results(prints: bool) -> None:
    """The library that joins CPU hosts greets on descriptor 1, which would spoil `--json`."""
    sys.stdout = os.fdopen(os.dup(1) if prints else os.open(os.devnull, os.O_WRONLY), "w", encoding="utf-8")
    os.dup2(2, 1)


def load_model(folder: str, backbone: str | None) -> Any:
    prepare_process()
    from glot_jax import load

    return load(folder, backbone=backbone)


def load_model_or_checkpoint(name: str, backbone: str | None) -> Any:
    prepare_process()
    from glot_jax import SentenceEncoder
    from glot_jax.backbones.folders import is_checkpoint

    is_saved = backbone is not None or not is_checkpoint(name)
    return load_model(name, backbone) if is_saved else SentenceEncoder.from_pretrained(name)
