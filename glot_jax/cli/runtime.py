"""What every command needs: the process's settings, its model, and output with results apart from notes."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from glot_jax.errors import GlotError


def prepare_process() -> None:
    import jax

    if os.environ.get("GLOT_COORDINATOR") or jax.distributed.is_initialized():
        _join_with_stdout_for_results()
    _quieten_downloads()


def check_before_work(check: Callable[..., object], *arguments: Any) -> None:
    """Of several hosts, the one that writes decides. A lone process is spared the seconds that importing JAX takes."""
    if not os.environ.get("GLOT_COORDINATOR"):
        check(*arguments)
        return
    prepare_process()
    from glot_jax.outputs.first_host import check_on_first_host

    check_on_first_host(check, *arguments)


def find_backbone(name: str, revision: str | None = None) -> None:
    """Refuses one that is not there, before the seconds that importing JAX takes."""
    from glot_jax.backbones.model_files import ModelFolder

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
def _join_with_stdout_for_results() -> None:
    """The library that joins CPU hosts greets on descriptor 1, which would spoil `--json`. Only the first prints."""
    from glot_jax.hosts import is_first_host, join_hosts

    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    join_hosts()
    if not is_first_host():
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def load_fitted(name: str, backbone: str | None) -> Any:
    """A saved model or a checkpoint's own head, without its estimator, since scikit-learn takes seconds to import."""
    from glot_jax.saving.model_folder import find_unless_checkpoint, read_folder

    _quieten_downloads()
    path = find_unless_checkpoint(name, None)
    if path is None:
        return _load_own_head(name, backbone)
    saved = read_folder(path)  # Before the seconds that importing JAX takes.
    if backbone is not None:
        find_backbone(backbone)
    prepare_process()
    from glot_jax.saving.fitted import Fitted

    return Fitted.restore(path, *saved, backbone)


def _load_own_head(name: str, backbone: str | None) -> Any:
    prepare_process()
    from glot_jax.saving.checkpoint_head import check_backbone_is_own, open_own_head

    check_backbone_is_own(name, backbone)
    return open_own_head(name)


def load_model(name: str, backbone: str | None) -> Any:
    fitted = load_fitted(name, backbone)
    from glot_jax.estimators.loading import estimator_of

    return estimator_of(fitted)


def load_model_or_checkpoint(name: str, backbone: str | None) -> Any:
    """A checkpoint with no head of its own is opened as a sentence encoder."""
    if not _is_bare_backbone(name, backbone):
        return load_model(name, backbone)
    from glot_jax import SentenceEncoder

    return SentenceEncoder.from_pretrained(name)


def load_model_or_backbone(name: str, backbone: str | None) -> Any:
    """Likewise, but a checkpoint needs no sentence-transformers recipe: without one, its states are averaged."""
    if not _is_bare_backbone(name, backbone):
        return load_model(name, backbone)
    from glot_jax import SentenceEncoder

    return SentenceEncoder(name)


def _is_bare_backbone(name: str, backbone: str | None) -> bool:
    from glot_jax.backbones.model_files import is_checkpoint

    _quieten_downloads()
    if backbone is not None or not is_checkpoint(name):
        return False
    prepare_process()
    from glot_jax.backbones.checkpoint import Checkpoint
    from glot_jax.backbones.own_head import head_name

    return not head_name(Checkpoint.find(name))


def show_result(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        from glot_jax.cli.sheets import writing

        print(writing.as_json(result))
        return
    for name, value in _lines(result):
        print(f"{name.replace('_', ' '):<22} {value}")


def show_columns(table: Any) -> None:
    """A file of plain lines has none to speak of."""
    if table.columns_read and table.sheet.has_columns:
        texts_first = sorted(table.columns_read.items(), key=lambda read: read[0] not in ("text", "pair"))
        listed = ", ".join(f"{role} from {column!r:.200}" for role, column in texts_first)
        print(f"{table.sheet.name}: {listed}", file=sys.stderr)
    if table.replaced_labels:
        print(f"{table.sheet.name}: corrections read: {len(table.replaced_labels):,}", file=sys.stderr)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _lines(result: Mapping[str, Any], indent: str = "") -> Iterator[tuple[str, str]]:
    for name, value in result.items():
        if not isinstance(value, Mapping):
            yield indent + name, f"{value:.4g}" if isinstance(value, float) else str(value)
        elif value:
            yield indent + name, ""
            yield from _lines(value, indent + "  ")
