"""Runs a paper's table part by part and model by model, or lists its cells with what they would cost."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import typer

import glot_jax as gj
from experiments import heads
from experiments.files import public_name
from experiments.options import Setup
from experiments.pages import __main__ as pages
from experiments.records import finished_cells
from experiments.tables.estimates import Cost, Model, working_rate


class Part(NamedTuple):
    """The cells of one JSON file."""

    record: str
    variants: list[str]
    run: Callable[[Setup], None]
    cost: Callable[[Model], Cost]
    has_seeds: bool = True

    def cells(self, seeds: int) -> list[str]:
        if not self.has_seeds:
            return self.variants
        return [heads.cell_name(variant, seed) for variant in self.variants for seed in range(seeds)]

    def cells_left(self, setup: Setup) -> list[str]:
        file = setup.out / f"{setup.record_name(self.record)}.json"
        done = finished_cells(file, model=public_name(setup.model), dtype=setup.dtype)
        return [cell for cell in self.cells(setup.seeds) if cell not in done]


def table_command(
    description: str | None, part_of: Callable[[str], Part], tasks: list[str], models: list[str]
) -> typer.Typer:
    def main(
        model: list[str] = typer.Option(models, help="Hub names or folders."),
        task: list[str] = typer.Option(tasks),
        seeds: int = typer.Option(3, min=1),
        dtype: str = "float32",
        data_dir: Path | None = typer.Option(None, help="Holds TASK/SPLIT.jsonl. By default, the hub is read."),
        out: Path = typer.Option(Path("tables"), help="The folder of results."),
        dry_run: bool = typer.Option(False, "--dry-run", help="List the cells, and estimate disk and time."),
    ) -> None:
        for unknown in sorted({*task} - {*tasks}):
            raise typer.BadParameter(f"this table has no task {unknown}; it has {', '.join(tasks)}")
        parts = [part_of(name) for name in task]
        # One at a time, so that a backbone's weights are freed before the next one's load.
        setups = (Setup(model=name, data_dir=data_dir, seeds=seeds, dtype=dtype, out=out) for name in model)
        if dry_run:
            _estimate(list(setups), parts, working_rate(dtype))
            return
        are_whole = [_run(setup, parts) for setup in setups]
        print(f"The tables are in {out}.")
        if not all(are_whole):
            raise typer.Exit(1)

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(help=description)(main)
    return app


def _run(setup: Setup, parts: list[Part]) -> bool:
    """Whether all ran. A model that cannot be had, as behind a licence, does not hold up the others."""
    try:
        for part in parts:
            part.run(setup)
            pages.main(setup.out)
            jax.clear_caches()
    except gj.GlotError as error:
        print(f"{setup.model} is unfinished: {error}", file=sys.stderr)
        return False
    return True


def _estimate(setups: list[Setup], parts: list[Part], rate: float) -> None:
    cells, disk, seconds, unknown = 0, 0.0, 0.0, []
    for setup in setups:
        try:
            model = Model.from_config(setup.model, setup.dtype)
        except OSError as error:
            print(f"{setup.model}: cannot read its config; it may need `hf auth login`. {str(error).splitlines()[0]}")
            unknown.append(setup.model)
            continue
        print(f"{setup.model}: {model.weight_bytes / 1e9:.1f} GB of weights")
        disk += model.weight_bytes
        for part in parts:
            left, cost = len(part.cells_left(setup)), part.cost(model)
            print(
                f"  {part.record}: {left} of {len(part.cells(setup.seeds))} cells to run, "
                f"{cost.stored_bytes / 1e9:.1f} GB of states, {_duration(cost.seconds(left, rate))}"
            )
            print(f"    {'; '.join(part.variants)}" + f"; each with {setup.seeds} seeds" * part.has_seeds)
            cells += left
            disk += cost.stored_bytes
            seconds += cost.seconds(left, rate)
    device = f"{jax.local_device_count()} × {jax.devices()[0].device_kind}"
    print(f"In all: {cells:,} cells to run, about {disk / 1e9:,.0f} GB of disk and {_duration(seconds)} on {device}.")
    print("Finished cells also run again if their data, settings or weights have changed, which this does not check.")
    if unknown:
        print(f"That leaves out {', '.join(unknown)}.")


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
