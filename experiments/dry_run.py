"""Says what a command's parts would cost on a machine, and which of their cells would not fit it."""

import math
import sys
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import NamedTuple

from experiments.estimates import Architecture, Cost, Model, duration
from experiments.footprints import Footprint, gigabytes
from experiments.machines import Machine, Speeds
from experiments.programs import Program, compiled_bytes
from glot_jax.errors import GlotError


class Request(NamedTuple):
    """An experiment at one size, as far as its cost goes."""

    name: str
    model: str
    cost: Callable[[Model], Cost]
    seeds: int
    finished_cells: int


class _Plan(NamedTuple):
    request: Request
    model: Model
    cost: Cost
    cells_left: int
    # Empty if no cell is left.
    footprints: list[Footprint]


def report(requests: Sequence[Request], dtype: str, machine: Machine, speeds: Speeds) -> bool:
    """Whether every model can be reached, and every cell fits."""
    architectures, unreached = _read_architectures(requests, dtype)
    if unreached:
        print(*unreached, "There are no totals without them. --model chooses the others.", sep="\n", file=sys.stderr)
        return False
    plans = [_plan(request, architectures[request.model], machine) for request in requests]
    counts = compiled_bytes(program for plan in plans for own in plan.footprints for program in own.programs)

    print(_description(machine, speeds, dtype))
    disk, seconds = 0.0, 0.0
    for name, architecture in architectures.items():
        weights = Model.of(architecture).weight_bytes
        print(f"{name}: {gigabytes(weights)} of weights")
        disk += weights
        for plan in plans:
            if plan.request.model == name:
                _print_plan(plan, counts, speeds)
                disk += plan.cost.stored_bytes
                seconds += _seconds(plan, speeds)

    cells = sum(plan.cells_left for plan in plans)
    print(f"In all: {cells:,} cells to run, about {disk / 1e9:,.0f} GB of disk and {duration(seconds)}.")
    print("States and cells that experiments share are counted for each. Changed data or weights are not looked for.")
    if disk > machine.disk:
        print("That is more than the disk has free. Once it is full, states are computed live, which takes longer.")
    misfits = [plan for plan in plans if any(own.shortage(counts.__getitem__) for own in plan.footprints)]
    print(f"{len(misfits)} of {len(plans)} parts have cells that do not fit." if misfits else "Every cell fits.")
    return not misfits


def shortages(requests: Sequence[Request], dtype: str, machine: Machine) -> list[dict[str, str | None]]:
    """For each request, by the names of its designs: why that one does not fit, or None.

    It compiles only what might not fit. A model that cannot be reached is left for the run itself to report.
    """
    architectures, _ = _read_architectures(requests, dtype)
    by_request = [
        _plan(request, architectures[request.model], machine).footprints if request.model in architectures else []
        for request in requests
    ]
    doubtful = [own for footprints in by_request for own in footprints if own.shortage(methodcaller("ceiling"))]
    counts = compiled_bytes(program for own in doubtful for program in own.programs)
    found = {own: own.shortage(counts.__getitem__) for own in doubtful}
    return [{own.design.name: found.get(own) for own in footprints} for footprints in by_request]


def _read_architectures(requests: Sequence[Request], dtype: str) -> tuple[dict[str, Architecture], list[str]]:
    """By their models' names; and for each model that cannot be reached, why."""
    architectures, unreached = {}, []
    for name in dict.fromkeys(request.model for request in requests):
        try:
            architectures[name] = Architecture.read(name, dtype)
        except GlotError as error:
            unreached.append(f"{name} cannot be estimated: {error}")
    return architectures, unreached


def _plan(request: Request, architecture: Architecture, machine: Machine) -> _Plan:
    model = Model.of(architecture)
    cost = request.cost(model)
    left = max(0, cost.cells(request.seeds) - request.finished_cells)
    footprints = [Footprint(design, architecture, machine) for design in dict.fromkeys(cost.designs) if left]
    return _Plan(request=request, model=model, cost=cost, cells_left=left, footprints=footprints)


def _seconds(plan: _Plan, speeds: Speeds) -> float:
    """Those that are left of its cells are taken to be of each design alike."""
    waits = [own.read_bytes / speeds.read_bytes + own.live_operations / speeds.operations for own in plan.footprints]
    a_cell = sum(waits) / max(1, len(waits))
    return plan.cost.seconds(plan.cells_left, speeds.operations) + plan.cells_left * a_cell


def _print_plan(plan: _Plan, counts: dict[Program, float], speeds: Speeds) -> None:
    cells = f"{plan.cells_left} of {plan.cost.cells(plan.request.seeds)} cells to run"
    print(f"  {plan.request.name}")
    print(f"    {cells}, {gigabytes(plan.cost.stored_bytes)} of states, {duration(_seconds(plan, speeds))}")
    for own in plan.footprints:
        peak = own.peak(counts.__getitem__)
        line = f"{own.design.name or 'each cell'}: {gigabytes(peak.device)} a device, {gigabytes(peak.host)} a host"
        if own.is_live:
            line += ", with states that do not fit the disk and are computed live"
        elif own.read_bytes:
            line += f", {duration(own.read_bytes / speeds.read_bytes)} to read the store"
        if shortage := own.shortage(counts.__getitem__):
            line += f". DOES NOT FIT: {shortage}"
        print(f"      {line}")


def _description(machine: Machine, speeds: Speeds, dtype: str) -> str:
    devices = f"{machine.devices} × {machine.kind}"
    if not machine.is_cpu:
        devices += f" with {gigabytes(machine.device_memory)}"
    limits = {"memory": machine.host_memory, "free disk": machine.disk}
    host = [f"{gigabytes(size)} of {name}" if size < math.inf else f"any {name}" for name, size in limits.items()]
    hosts = "one host" if machine.hosts == 1 else f"{machine.hosts} hosts, each"
    return f"In {dtype}, on {hosts} of {devices}, {' and '.join(host)}, read at {gigabytes(speeds.read_bytes)}/s."
