"""A run's settings, curves and final scores, sent to TensorBoard or to Weights & Biases."""

import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any

from glot_jax.errors import GlotError, writing_to
from glot_jax.outputs.buckets import Address, StagedFolder, as_place, staged

Setting = bool | int | float | str

# Of an estimator's parameters. Its prompt and its classes are the user's own words.
_SHOWN = ("pooler", "adapt", "training", "max_length", "long_texts", "plugin", "pairs", "shots", "random_state")
_SECONDS_BETWEEN_UPLOADS = 15.0
# Unless told not to, wandb also takes the code, the command line, the console, the packages and the machine's details.
_WANDB_SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "glot",
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class Run:
    """One run in a log. Give it to `fit` or `compare` as the `callback`, and it draws each head's curves."""

    def __call__(self, epoch: Mapping[str, Any]) -> None:
        figures = {name: value for name, value in epoch.items() if name not in ("candidate", "epoch")}
        self._add_epoch(epoch["candidate"], epoch["epoch"], _numbers(figures))

    def report(self, scores: Mapping[str, Any]) -> None:
        """Sends final scores, under `final/`.

        Args:
            scores: Numbers by name, which may be nested. All else is left out.
        """
        self._add_scores(_numbers({"final": scores}))

    def _add_epoch(self, candidate: str, epoch: int, figures: dict[str, float]) -> None: ...

    def _add_scores(self, scores: dict[str, float]) -> None: ...


@dataclass(frozen=True)
class Log:
    """Where runs are sent. A wrong destination or a missing extra is refused at once.

    Attributes:
        destination: "tensorboard:FOLDER" or "wandb:PROJECT"; either name alone stands for "glot-logs" there.
            The folder may be in a bucket. None sends nothing.
    """

    destination: str | None

    def __post_init__(self) -> None:
        if self.destination is None:
            return
        service, _, place = self.destination.partition(":")
        if service not in ("tensorboard", "wandb"):
            raise GlotError(f"the log must be tensorboard[:FOLDER] or wandb[:PROJECT]; got {self.destination!r}")
        if find_spec(service) is None:
            raise GlotError(f"logging needs {service}; run pip install 'glot-jax[{service}]'")
        if service == "tensorboard" and isinstance(folder := as_place(place), Address):
            folder.check_writable()

    def run(self, name: str, settings: Mapping[str, Any]) -> AbstractContextManager[Run]:
        """Opens a new run, for a `with` block. Of several hosts, only the first sends anything.

        Args:
            name: What the run is called. A slash groups runs, as in "cola/glot, seed 0".
            settings: Values and configs by name, such as `settings_of(estimator)` gives. They are sent as they are.

        Returns:
            The run, which ends with the block.
        """
        from glot_jax.hosts import is_first_host

        if self.destination is None or not is_first_host():
            return nullcontext(Run())
        service, _, place = self.destination.partition(":")
        opened = _tensorboard_run if service == "tensorboard" else _wandb_run
        return opened(place or "glot-logs", name, dict(_flat_settings(settings)))


def settings_of(estimator: Any) -> dict[str, Any]:
    """An estimator's settings, without any that may hold a text, a label or a path.

    Args:
        estimator: A classifier, a regressor or a sentence encoder, fitted or not.

    Returns:
        Its pooler, training and the like, by name.
    """
    return {name: value for name, value in estimator.get_params(deep=False).items() if name in _SHOWN}


def backbone_settings(backbone: Any) -> dict[str, Any]:
    """A folder is known by its last name alone."""
    name = backbone.name if backbone.revision else Path(backbone.name).name
    return {"model": name, "revision": backbone.revision, "dtype": backbone.dtype}


def _flat_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Setting]]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _flat_settings(value, f"{key}.")
        elif is_dataclass(value) and not isinstance(value, type):
            yield key, _as_setting(value)
            shown = [field.name for field in fields(value) if not field.metadata.get("holds_labels")]
            yield from _flat_settings({own: getattr(value, own) for own in shown}, f"{key}.")
        elif value is not None:
            yield key, _as_setting(value)


def _as_setting(value: Any) -> Setting:
    """Any other object is known by its name or its class, since its own text may hold anything."""
    if isinstance(value, Setting):
        return value
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, list | tuple):
        return ", ".join(str(_as_setting(item)) for item in value)
    return str(getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__))


def _numbers(figures: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    numbers: dict[str, float] = {}
    for name, value in figures.items():
        if isinstance(value, Mapping):
            numbers |= _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, Real):
            numbers[f"{prefix}{name}"] = float(value)
    return numbers


class _TensorBoardRun(Run):
    """Each head has a folder of its own, so that their curves share a chart."""

    def __init__(self, folder: Path, writers: ExitStack) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._folder = folder
        self._writer = cache(lambda own: writers.enter_context(closing(EventFileWriter(str(own)))))

    def write(self, summaries: list[Any], step: int = 0, candidate: str = "") -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        with writing_to(self._folder):
            writer = self._writer(self._folder / _as_file_name(candidate))
            for summary in summaries:
                event = Event(wall_time=time.time(), step=step)
                event.summary.ParseFromString(summary.SerializeToString())
                writer.add_event(event)
            writer.flush()

    def _add_epoch(self, candidate: str, epoch: int, figures: dict[str, float]) -> None:
        from tensorboard.plugins.scalar.summary_v2 import scalar_pb

        self.write([scalar_pb(name, value) for name, value in figures.items()], epoch, candidate)

    def _add_scores(self, scores: dict[str, float]) -> None:
        self._add_epoch("", 0, scores)


class _UploadedRun(_TensorBoardRun):
    """TensorBoard's writer appends each record, and gcsfs replaces a file in place of that. So whole files are sent."""

    def __init__(self, stage: StagedFolder, writers: ExitStack) -> None:
        super().__init__(stage.folder, writers)
        self._stage = stage
        self._last_upload = -math.inf
        writers.callback(stage.upload)

    def write(self, summaries: list[Any], step: int = 0, candidate: str = "") -> None:
        super().write(summaries, step, candidate)
        if time.monotonic() - self._last_upload >= _SECONDS_BETWEEN_UPLOADS:
            self._stage.upload()
            self._last_upload = time.monotonic()


@contextmanager
def _tensorboard_run(folder: str, name: str, settings: dict[str, Setting]) -> Iterator[Run]:
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    *groups, last = map(_as_file_name, name.split("/"))
    own = Path(*groups, f"{last} {datetime.now():%Y-%m-%d %H.%M.%S.%f}")
    place = as_place(folder) / own.as_posix()
    with ExitStack() as writers:
        if isinstance(place, Address):
            run: _TensorBoardRun = _UploadedRun(writers.enter_context(staged(place)), writers)
        else:
            run = _TensorBoardRun(place, writers)
        run.write([hparams_pb(settings, trial_id=str(own))])
        yield run


def _as_file_name(name: str) -> str:
    return re.sub(r'[<>:"/\\|?*[]|^\.', "_", name)


class _WandbRun(Run):
    def __init__(self, run: Any) -> None:
        self._run = run

    def _add_epoch(self, candidate: str, epoch: int, figures: dict[str, float]) -> None:
        self._run.log({"epoch": epoch} | {f"{name}/{candidate}": value for name, value in figures.items()})

    def _add_scores(self, scores: dict[str, float]) -> None:
        self._run.summary.update(scores)


@contextmanager
def _wandb_run(project: str, name: str, settings: dict[str, Setting]) -> Iterator[Run]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Its reports hold tracebacks, and so paths.
    import wandb

    group = name.rpartition("/")[0] or None
    try:
        own = wandb.Settings(**_WANDB_SETTINGS)
        run = wandb.init(project=project, name=name, group=group, config=settings, reinit="create_new", settings=own)
    except wandb.Error as error:
        raise GlotError(f"cannot log to wandb: {error}") from error
    with run:
        run.define_metric("*", step_metric="epoch")
        yield _WandbRun(run)
