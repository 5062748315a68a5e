"""What GLOT costs: a training step beside LoRA and full fine-tuning, and the graph's share of a prediction."""

from functools import partial
from statistics import median
from typing import Any

import jax
from flax import nnx

import glot_jax as gj
from experiments import scoring
from experiments.arach.tasks import read_books
from experiments.benchmarks import timing
from experiments.benchmarks.epochs import Epochs, classification_dataset
from experiments.estimates import Architecture, Cost, Design, Model
from experiments.footprints import Footprint
from experiments.machines import Machine
from experiments.options import Setup
from experiments.tasks import TASKS
from glot_jax.checking.timing import seconds, take_turns
from glot_jax.graphs.tokens import DENSE_LIMIT

# The paper's LoRA has rank 64, and our default has 8.
WAYS = {"glot": None, "lora": gj.Lora(), "lora, rank 64": gj.Lora(rank=64), "full": gj.FullFineTuning()}
BATCH, _ROUNDS = 32, 2
_GLOT = gj.poolers.GlotConfig(tau=0.6)


def steps(setup: Setup, task: str, batches: int, ways: list[str] = list(WAYS)) -> None:
    """Each way has a process of its own, so that the peak memory is its own. So has GLOT's pass of the backbone."""
    rows = scoring.sample(setup.read(task, "train"), batches * BATCH)

    def cell(way: str) -> dict[str, Any]:
        with timing.empty_store():
            first = timing.in_own_process(_extract, setup.backbone, rows, batches) if way == "glot" else {}
            figures = first | timing.in_own_process(_train, setup.backbone, rows, way)
        return figures if timing.can_share_devices() else figures | _estimated_peaks(setup, task, batches, way)

    record = setup.record(f"cost/{task}", rows, batches=batches)
    for way, figures in record.cells(cell, {way: (way,) for way in ways}).items():
        print(f"{record.name}, {way}:", figures, flush=True)


def steps_cost(model: Model, task: str, batches: int, ways: list[str] = list(WAYS)) -> Cost:
    tokens = (1 + _ROUNDS) * batches * BATCH * TASKS[task].tokens
    designs = tuple(_design(task, batches, way) for way in ways)
    return Cost(len(ways), 0, 0, 3 * model.forward(tokens), has_seeds=False, designs=designs)


def _design(task: str, batches: int, way: str) -> Design:
    pooler = _GLOT if way == "glot" else None
    return Design(way, pooler, WAYS[way], rows=batches * BATCH, tokens=TASKS[task].tokens)


def _estimated_peaks(setup: Setup, task: str, batches: int, way: str) -> dict[str, Any]:
    """In place of measured ones, since a process's peak cannot be reset between ways."""
    architecture, machine = Architecture.read(setup.model, setup.dtype), Machine.here()
    designs = {"peak_gigabytes": _design(task, batches, way)}
    if way == "glot":
        designs["pass_gigabytes"] = Design(tokens=TASKS[task].tokens)
    peaks = {name: Footprint(design, architecture, machine).compiled_peak() for name, design in designs.items()}
    return {name: peak.device / 1e9 for name, peak in peaks.items()} | {"peaks_are_estimates": True}


def _extract(backbone: gj.Backbone, rows: scoring.Rows, batches: int) -> dict[str, float]:
    with timing.empty_store():  # This pass compiles.
        classification_dataset(backbone, _GLOT, *rows).corpus.store()
    taken = seconds(classification_dataset(backbone, _GLOT, *rows).corpus.store)
    return {"pass_seconds": taken / batches, "pass_gigabytes": timing.jax_peak_gigabytes()}


def _train(backbone: gj.Backbone, rows: scoring.Rows, way: str) -> dict[str, float]:
    pooler = _GLOT if way == "glot" else gj.poolers.MeanConfig()
    epoch = Epochs(classification_dataset(backbone, pooler, *rows, adapt=WAYS[way]), pooler, gj.Training(), WAYS[way])
    step = median(take_turns({way: epoch}, _ROUNDS)[way]) / epoch.steps
    return {"step_seconds": step, "parameters": epoch.parameters, "peak_gigabytes": timing.jax_peak_gigabytes()}


def graph_share(setup: Setup, lengths: list[int]) -> None:
    """One text at a time, read whole, by an untrained head. The graph is built as the head builds it."""
    book = " ".join(read_books(setup))

    def cell(length: int) -> dict[str, Any]:
        rows, network = setup.backbone.tokenize([book], max_length=length), setup.backbone.network
        states = network(rows)
        head = nnx.jit(lambda pooler, states: pooler(states, rows.segments, 1))
        listed = partial(gj.graphs.token_graph, max_neighbours=_GLOT.max_neighbours)
        graph = jax.jit(gj.graphs.token_mask if length <= DENSE_LIMIT else listed)
        works = {
            "backbone": partial(network, rows),
            "head": partial(head, gj.poolers.Glot(setup.backbone.width, _GLOT, rngs=nnx.Rngs(0)), states),
            "graph": partial(graph, states[0], _GLOT.tau),
        }
        return {name: median(times) for name, times in take_turns(works, 1).items()}

    record = setup.record("graph-share/books", book)
    for length, figures in record.cells(cell, {str(length): (length,) for length in lengths}).items():
        print(f"{record.name}, {length} tokens:", figures, flush=True)


def graph_share_cost(model: Model, lengths: list[int]) -> Cost:
    """A prediction takes no more memory than a step would."""
    designs = tuple(Design(str(length), _GLOT, tokens=length, batch=1) for length in lengths)
    return Cost(len(lengths), 0, 0, 3 * model.forward(sum(lengths)) / len(lengths), has_seeds=False, designs=designs)
