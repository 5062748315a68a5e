"""Settings for the whole process, which a command may make and a library may not; and the model that it works with."""

from typing import Any


def prepare_process() -> None:
    import jax
    from huggingface_hub.utils import disable_progress_bars
    from rich.console import Console

    from glot_jax.features.store import cache_root

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not Console(stderr=True).is_terminal:
        disable_progress_bars()


def load_model(folder: str, backbone: str | None) -> Any:
    prepare_process()
    from glot_jax import load

    return load(folder, backbone=backbone)


def is_classifier(model: Any) -> bool:
    return hasattr(model, "classes_")


def reads_pairs(model: Any) -> bool:
    return is_classifier(model) and model._record["pairs"] is not None
