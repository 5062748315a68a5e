"""A paper's one command: it runs experiments by name, or says what they would cost, and writes the paper's page."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_origin

import jax
import typer

import glot_jax as gj
from experiments.dry_run import Request, report, shortages
from experiments.estimates import Cost
from experiments.files import DEFAULT_OUT, check_replaceable, check_unpublished, public_name, write_whole
from experiments.locks import locked, try_lock
from experiments.machines import Machine, measure_speeds
from experiments.options import Setup
from experiments.pages.results import Results
from experiments.records import CellsTakenError, NoFitError, Part, finished_cells
from glot_jax.devices import default_dtype
from glot_jax.errors import check_choice
from glot_jax.hosts import is_first_host, join_hosts, json_from_first_host, leave_after_error
from glot_jax.outputs.buckets import Address, Place, as_place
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
    # By the name of each design: why its cells do not fit this machine, or None.
    shortages: Mapping[str, str | None] = {}

    @property
    def arguments(self) -> Size:
        return {name: value for name, value in self.size.items() if name not in ("model", "seeds")}

    @property
    def name(self) -> str:
        return " ".join([self.experiment.name, *(f"{name}={value}" for name, value in self.arguments.items())])

    @property
    def model(self) -> str:
        return self.size["model"]

    @property
    def seeds(self) -> int:
        return self.size.get("seeds", _SEEDS)

    def run(self, options: dict[str, Any], waits: bool) -> None:
        if self.shortages and all(self.shortages.values()):  # Not even the weights need be fetched.
            raise NoFitError(self.shortages)
        part = Part(name=self.name, task=self.size.get("task"), shortages=self.shortages, waits=waits)
        self.experiment.run(Setup(model=self.model, seeds=self.seeds, part=part, **options), **self.arguments)


class Paper(NamedTuple):
    title: str
    experiments: list[Experiment]

    def command(self) -> typer.Typer:
        known = {experiment.name: experiment for experiment in self.experiments}

        def main(
            names: Annotated[list[str] | None, typer.Argument(help="Experiments; by default all.")] = None,
            small: Annotated[bool, typer.Option("--small", help="The sizes of our pages, not the published.")] = False,
            dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cells, and whether they fit.")] = False,
            machine: Annotated[str | None, typer.Option(help="For the dry run, as in devices=8,memory=16.")] = None,
            memory_check: Annotated[bool, typer.Option(help="Refuse the cells that would not fit.")] = True,
            model: Annotated[list[str], typer.Option(help="Only these backbones: hub names or folders.")] = [],
            task: Annotated[list[str], typer.Option(help="Only these tasks.")] = [],
            seeds: Annotated[int | None, typer.Option(min=1, help="By default, each experiment's own.")] = None,
            change: Annotated[list[str], typer.Option("--set", help="Changes a size, as in train_rows=500.")] = [],
            dtype: Annotated[str | None, typer.Option(help="By default, the one that suits the device.")] = None,
            data_dir: Annotated[Path | None, typer.Option(help="Holds TASK/SPLIT.jsonl; or the hub is read.")] = None,
            out: Annotated[str, typer.Option(help="The folder of results, or a bucket's address.")] = str(DEFAULT_OUT),
            log: Annotated[str | None, typer.Option(help="tensorboard:FOLDER or wandb:PROJECT.")] = None,
        ) -> None:
            if machine is not None and not dry_run:
                raise typer.BadParameter("--machine is only for --dry-run")
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Some cells' own processes need the GPU.
            for unknown in sorted({*(names or ())} - known.keys()):
                raise typer.BadParameter(f"there is no experiment {unknown}; there are {', '.join(known)}")
            changes = dict(map(_name_and_value, change)) | ({"seeds": seeds} if seeds else {})
            parts = _parts([known[name] for name in names or known], small, model, task, changes)
            try:
                folder = as_place(out)
                check_unpublished(folder)
                if dry_run:
                    succeeded = _dry_run(parts, folder, dtype, machine)
                else:
                    join_hosts()  # Before anything asks JAX for its devices.
                    options = {"dtype": _checked(dtype or default_dtype()), "data_dir": data_dir, "out": folder}
                    succeeded = self._run(parts, options | {"log": Log(log)}, memory_check)
            except gj.GlotError as error:
                leave_after_error()
                raise typer.BadParameter(str(error)) from error
            if not succeeded:
                leave_after_error()
                raise typer.Exit(1)

        listing = "\n\n".join(f"{name}: {experiment.title}." for name, experiment in known.items())
        app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
        app.command(help=f"Runs these experiments, and writes their page. It resumes if run again.\n\n{listing}")(main)
        return app

    def write_page(self, source: Place, folder: Place) -> Place:
        """From the results in `source`."""
        command = f"python -m experiments.{self.title.lower()}"
        file = folder / self._page_name
        check_replaceable(file, _MARK)
        guide = "../docs/results.md" if source == folder else "../results.md"  # From `results`, or in the manual.
        blocks = [f"# {self.title}", f"`{command}` {_MARK} [How to read it]({guide})."]
        for experiment in self.experiments:
            results = Results(folder, source, experiment.name)
            section = list(experiment.section(results))
            origin = f"This comes from the experiment `{experiment.name}`."
            if not section:
                origin = f"The experiment `{experiment.name}` has not been run."
            blocks += [f"## {experiment.title}", *section, origin]
        write_whole(file, "\n\n".join(blocks) + "\n")
        return file

    @property
    def _page_name(self) -> str:
        return f"{self.title.lower()}.md"

    def _run(self, parts: list[_Part], options: dict[str, Any], checks_memory: bool) -> bool:
        """Whether all ran. A part that is out of reach does not hold up the rest.

        Nor does one whose cells other processes are running. It is taken up again at the end, in case they died.
        """
        out = options["out"]
        if isinstance(out, Address):
            out.check_writable()
        if checks_memory:
            parts = _with_shortages(parts, out, options["dtype"])
        turns, failures = [(part, False) for part in parts], 0
        while turns:
            part, waits = turns.pop(0)
            if waits:
                print(f"Waiting for other processes' cells of {part.name} on {part.model}", file=sys.stderr)
            try:
                part.run(options, waits)
            except CellsTakenError:
                turns.append((part, True))
            except _OUT_OF_REACH as error:
                failures += 1
                print(f"{part.name} on {part.model} is unfinished: {error}", file=sys.stderr)
            self._update_page(out, is_last=not turns)
            jax.clear_caches()
        print(f"{len(parts) - failures} of {len(parts)} parts are finished. The page is {out / self._page_name}.")
        return not failures

    def _update_page(self, out: Place, is_last: bool) -> None:
        """One process at a time, so that the last page has every cell. Only a process's last is worth a wait."""
        if not is_first_host():
            return
        if is_last:
            with locked(out, self._page_name):
                self.write_page(out, out)
            return
        with try_lock(out, self._page_name) as is_ours:
            if is_ours:
                self.write_page(out, out)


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


def _checked(dtype: str) -> str:
    check_choice("dtype", dtype, ("float32", "bfloat16"))
    return dtype


def _requests(parts: list[_Part], out: Place, dtype: str) -> list[Request]:
    finished = finished_cells(out, dtype)
    return [
        Request(
            name=part.name,
            model=part.model,
            cost=partial(part.experiment.cost, **part.arguments),
            seeds=part.seeds,
            finished_cells=finished[public_name(part.model), part.name],
        )
        for part in parts
    ]


def _dry_run(parts: list[_Part], out: Place, dtype: str | None, description: str | None) -> bool:
    """A machine that is described is taken to be built for bfloat16."""
    if description is None:
        join_hosts()
        machine, dtype = Machine.here(), _checked(dtype or default_dtype())
    else:
        machine, dtype = Machine.described(description), _checked(dtype or "bfloat16")
    return report(_requests(parts, out, dtype), dtype, machine, machine.speeds or measure_speeds(dtype))


def _with_shortages(parts: list[_Part], out: Place, dtype: str) -> list[_Part]:
    """Says at once which cells will be refused. All hosts go by the first one's word."""
    found = shortages(_requests(parts, out, dtype), dtype, Machine.here()) if is_first_host() else []
    parts = [part._replace(shortages=own) for part, own in zip(parts, json_from_first_host(found), strict=True)]
    for part in parts:
        for design, shortage in part.shortages.items():
            if shortage:
                print(
                    f"{part.name} on {part.model} will leave out {design or 'its cells'}: {shortage}", file=sys.stderr
                )
    return parts
