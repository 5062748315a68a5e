"""A paper's one command: it runs experiments by name, or says what they would cost, and writes the paper's page."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_origin

import jax
import typer

import glot_jax as gj
from experiments.estimates import Cost, Model, duration, working_rate
from experiments.files import DEFAULT_OUT, check_replaceable, check_unpublished, public_name, write_whole
from experiments.options import Setup
from experiments.pages.results import Results
from experiments.records import Part, finished_cells
from glot_jax.tracking import Log

# "model" and "seeds" are for the `Setup`. The rest are the arguments of an experiment's `run` and `cost`.
Size = dict[str, Any]

_SEEDS = 3
_MARK = "writes this page."
# A model, data or an extra that cannot be had, or too little memory, here or in a process of the part's own.
_OUT_OF_REACH = (gj.GlotError, ImportError, MemoryError, jax.errors.JaxRuntimeError, BrokenExecutor)


def sizes(models: Sequence[str], tasks: Sequence[str] = (), **others: Any) -> list[Size]:
    """One for each model and task."""
    by_task = [{"task": task} for task in tasks] or [{}]
    return [{"model": model, **task, **others} for model in models for task in by_task]


class Experiment(NamedTuple):
    name: str
    title: str
    run: Callable[..., None]
    # Its part of the page, as blocks of Markdown.
    section: Callable[[Results], Iterable[str]]
    cost: Callable[..., Cost]
    published: list[Size]
    # Those of our own pages, which two CPU cores can run.
    small: list[Size]

    def chosen(self, small: bool, models: list[str], tasks: list[str], changes: Size) -> list[Size]:
        """A model that it does not list takes the sizes of its first."""
        listed = [size for size in (self.small if small else self.published) if not tasks or size.get("task") in tasks]
        if models:
            own = {model: [size for size in listed if size["model"] == model] for model in models}
            first = [size for size in listed if size["model"] == listed[0]["model"]]
            listed = [size | {"model": model} for model in models for size in own[model] or first]
        taken = {name: value for name, value in changes.items() if self.takes(name)}
        return list({json.dumps(size | taken, sort_keys=True): size | taken for size in listed}.values())

    def takes(self, name: str) -> bool:
        return name == "seeds" or name in inspect.signature(self.run).parameters

    def takes_list(self, name: str) -> bool:
        return get_origin(inspect.get_annotations(self.run).get(name)) is list


class _Part(NamedTuple):
    """One experiment at one size."""

    experiment: Experiment
    size: Size

    @property
    def arguments(self) -> Size:
        return {name: value for name, value in self.size.items() if name not in ("model", "seeds")}

    @property
    def name(self) -> str:
        return " ".join([self.experiment.name, *(f"{name}={value}" for name, value in self.arguments.items())])

    def setup(self, options: dict[str, Any]) -> Setup:
        model, seeds, task = self.size["model"], self.size.get("seeds", _SEEDS), self.size.get("task")
        return Setup(model=model, seeds=seeds, part=Part(self.name, task), **options)


class Paper(NamedTuple):
    title: str
    experiments: list[Experiment]

    def command(self) -> typer.Typer:
        known = {experiment.name: experiment for experiment in self.experiments}

        def main(
            names: Annotated[list[str] | None, typer.Argument(help="Experiments; by default all.")] = None,
            small: Annotated[bool, typer.Option("--small", help="The sizes of our pages, not the published.")] = False,
            dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cells, with disk and time.")] = False,
            model: Annotated[list[str], typer.Option(help="Only these backbones: hub names or folders.")] = [],
            task: Annotated[list[str], typer.Option(help="Only these tasks.")] = [],
            seeds: Annotated[int | None, typer.Option(min=1, help="By default, each experiment's own.")] = None,
            change: Annotated[list[str], typer.Option("--set", help="Changes a size, as in train_rows=500.")] = [],
            dtype: str = "float32",
            data_dir: Annotated[Path | None, typer.Option(help="Holds TASK/SPLIT.jsonl; or the hub is read.")] = None,
            out: Annotated[Path, typer.Option(help="The folder of results.")] = DEFAULT_OUT,
            log: Annotated[str | None, typer.Option(help="tensorboard:FOLDER or wandb:PROJECT.")] = None,
        ) -> None:
            check_unpublished(out)
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Some cells' own processes need the GPU.
            for unknown in sorted({*(names or ())} - known.keys()):
                raise typer.BadParameter(f"there is no experiment {unknown}; there are {', '.join(known)}")
            changes = dict(map(_name_and_value, change)) | ({"seeds": seeds} if seeds else {})
            parts = _parts([known[name] for name in names or known], small, model, task, changes)
            try:
                options = {"dtype": dtype, "data_dir": data_dir, "out": out, "log": Log(log)}
            except gj.GlotError as error:
                raise typer.BadParameter(str(error)) from error
            if dry_run:
                _estimate(parts, options)
            elif not self._run(parts, options):
                raise typer.Exit(1)

        listing = "\n\n".join(f"{name}: {experiment.title}." for name, experiment in known.items())
        app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
        app.command(help=f"Runs these experiments, and writes their page. It resumes if run again.\n\n{listing}")(main)
        return app

    def write_page(self, source: Path, folder: Path) -> Path:
        """From the results in `source`."""
        command = f"python -m experiments.{self.title.lower()}"
        file = folder / f"{self.title.lower()}.md"
        check_replaceable(file, _MARK)
        folder.mkdir(parents=True, exist_ok=True)
        guide = "../docs/results.md" if source == folder else "../results.md"  # From `results`, or in the manual.
        blocks = [f"# {self.title}", f"`{command}` {_MARK} [How to read it]({guide})."]
        for experiment in self.experiments:
            results = Results(folder, source, experiment.name)
            section = list(experiment.section(results))
            commits = f", as of {', '.join(sorted(results.commits))}" if results.commits else ""
            origin = f"The experiment `{experiment.name}`{commits if section else ' has not been run'}."
            blocks += [f"## {experiment.title}", *section, origin]
        write_whole(file, "\n\n".join(blocks) + "\n")
        return file

    def _run(self, parts: list[_Part], options: dict[str, Any]) -> bool:
        """Whether all ran. A part that is out of reach does not hold up the rest."""
        failures = []
        for part in parts:
            try:
                part.experiment.run(part.setup(options), **part.arguments)
            except _OUT_OF_REACH as error:
                failures.append(f"{part.name} on {part.size['model']} is unfinished: {error}")
                print(failures[-1], file=sys.stderr)
            page = self.write_page(options["out"], options["out"])
            jax.clear_caches()
        print(f"{len(parts) - len(failures)} of {len(parts)} parts are finished. The page is {page}.")
        return not failures


def _name_and_value(change: str) -> tuple[str, Any]:
    name, _, value = change.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        raise typer.BadParameter(f"""--set takes NAME=JSON, as in 'poolers=["mean"]'; got {change}""") from None


def _parts(chosen: list[Experiment], small: bool, models: list[str], tasks: list[str], changes: Size) -> list[_Part]:
    for name, value in changes.items():
        if not isinstance(value, list) and any(experiment.takes_list(name) for experiment in chosen):
            raise typer.BadParameter(f"{name} is a list, as in '{name}={json.dumps([value])}'")
        if not any(experiment.takes(name) for experiment in chosen):
            raise typer.BadParameter(f"no chosen experiment has a size {name}; --dry-run shows theirs")
    listed = {size.get("task"): None for one in chosen for size in (one.small if small else one.published)}
    for unknown in sorted({*tasks} - listed.keys()):
        raise typer.BadParameter(f"no chosen experiment has a task {unknown}; there are {list(filter(None, listed))}")
    return [_Part(one, size) for one in chosen for size in one.chosen(small, models, tasks, changes)]


def _estimate(parts: list[_Part], options: dict[str, Any]) -> None:
    rate, finished = working_rate(options["dtype"]), finished_cells(options["out"], options["dtype"])
    cells, disk, seconds = 0, 0.0, 0.0
    for name in dict.fromkeys(part.size["model"] for part in parts):
        try:
            model = Model.from_config(name, options["dtype"])
        except gj.GlotError as error:
            print(f"{name} is left out: {error}")
            continue
        print(f"{name}: {model.weight_bytes / 1e9:.1f} GB of weights")
        disk += model.weight_bytes
        for part in (part for part in parts if part.size["model"] == name):
            cost = part.experiment.cost(model, **part.arguments)
            every = cost.cells(part.setup(options).seeds)
            left = max(0, every - finished[public_name(name), part.name])
            time = cost.seconds(left, rate)
            print(f"  {part.name}")
            print(f"    {left} of {every} cells to run, {cost.stored_bytes / 1e9:.1f} GB of states, {duration(time)}")
            cells, disk, seconds = cells + left, disk + cost.stored_bytes, seconds + time
    device = f"{jax.local_device_count()} × {jax.devices()[0].device_kind}"
    print(f"In all: {cells:,} cells to run, about {disk / 1e9:,.0f} GB of disk and {duration(seconds)} on {device}.")
    print("States and cells that experiments share are counted for each. Changed data or weights are not looked for.")
