"""The folder for all that can be computed again. Texts can be recovered from states, so it is its owner's alone."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from glot_jax.addresses import is_address
from glot_jax.errors import GlotError, writing_to

# A new format, or a change in how states are computed, takes a new number; old folders are then never read.
STATES = "states-1"
# These and the states are closed to others. The root may be the user's own folder, whose mode is not ours to change.
WORK_FOLDERS = ("checkpoints", "comparisons", "compiled", "labelled", "staging", "tokenizers")


def cache_root() -> Path:
    if not (folder := os.environ.get("GLOT_CACHE")):
        from platformdirs import user_cache_dir

        folder = user_cache_dir("glot_jax")
    if is_address(folder):
        raise GlotError(
            f"GLOT_CACHE is {folder}, but states are mapped into memory from a disk; name a folder on each host's own"
        )
    return Path(folder).expanduser().resolve()


def make_private_folder(folder: Path) -> None:
    """Makes a work folder and any missing parents for their owner alone, since texts can be recovered from states.

    If the folder exists, it is closed to others. Parents that exist keep their modes.
    """
    with writing_to(folder):
        for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
            missing.mkdir(0o700, exist_ok=True)
    try:
        _close_to_others(folder)
    except OSError as error:
        raise GlotError(
            f"cannot keep others from reading {folder}: {error.strerror}; "
            "set GLOT_CACHE, or checkpoints=, to a folder of your own"
        ) from error


def work_folder(*parts: str) -> Path | None:
    """For what lets an interrupted run go on, once `make_private_folder` has made it. None in a read-only store."""
    close_cache()
    folder = cache_root().joinpath(*parts)
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, (folder, *folder.parents)))).close()
    except OSError:
        return None
    return folder


def keep_compiled_programs() -> None:
    """So that the next process need not compile them again; unless the user has chosen a folder for JAX's cache."""
    import jax

    # JAX writes them on the first host alone. GPU hosts share out their tuning, so all must compile or none.
    if jax.distributed.is_initialized() and jax.default_backend() == "gpu":
        return
    if not jax.config.values["jax_compilation_cache_dir"] and (folder := work_folder("compiled")) is not None:
        make_private_folder(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def close_cache() -> None:
    """Its folders may have been made with open modes. Those that are absent or read-only are left as they are."""
    root = cache_root()
    for name in (STATES, *WORK_FOLDERS):
        with suppress(OSError):
            _close_to_others(root / name)


def _close_to_others(folder: Path) -> None:
    if (mode := folder.stat().st_mode) & 0o077:
        folder.chmod(mode & 0o7700)
