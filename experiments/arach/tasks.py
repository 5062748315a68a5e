"""A decoder on the paper's five tasks: plain, with ARACH, and with the sink offset, which is our control."""

from typing import Any

import numpy as np

import glot_jax as gj
from experiments.estimates import SCORING, Cost, Model
from experiments.options import Setup
from experiments.scoring import cell_name
from glot_jax.arach.sweep import perplexity
from glot_jax.language.runner import DecoderRunner
from glot_jax.language.tasks import Outcomes
from glot_jax.tables.benchmarks import BENCHMARKS

# Roughly how many rows a task has, how many tokens a run reads, and how many of those it scores.
TASKS = {
    "books": (100, 22_000_000, 11_000_000),
    "lambada": (5_153, 440_000, 5_153),
    "wikitext": (1, 570_000, 285_000),
    "squad": (10_570, 5_700_000, 170_000),
    "storycloze": (1_511, 160_000, 30_000),
}
# A short sample of the books is taken from the middles of four, so that it is prose and no title page.
MIDDLES, BOOKS = "books-middles", 4
PLUGINS: dict[str, gj.arach.Plugin | None] = {"plain": None, "arach": gj.Arach(-0.5), "sink": gj.SinkOffset(-0.5)}
GAUSSIAN = "arach, Gaussian hub"
# Neighbouring tokens gain and lose together, so paired intervals are taken over runs of them.
_RUN_TOKENS = 256


def read_books(setup: Setup, start: float = 0.5) -> list[str]:
    """Four of PG-19's test books, from a share of the way through."""
    books = [row["text"] for _, row in BENCHMARKS["books"].sheet("test", setup.data_dir).records()][:BOOKS]
    return [book[int(start * len(book)) :].partition(" ")[2] for book in books]


def at_offset(offset: float) -> str:
    return "arach" if offset == -0.5 else f"arach, offset {offset:g}"


def variants(offsets: list[float], sink: bool, draws: int) -> dict[str, gj.arach.Plugin | None]:
    found = {name: plugin for name, plugin in PLUGINS.items() if sink or name != "sink"}
    found |= {at_offset(offset): gj.Arach(offset) for offset in offsets}
    return found | {cell_name(GAUSSIAN, seed): gj.Arach(-0.5, "gaussian", seed) for seed in range(draws)}


def run(
    setup: Setup,
    task: str,
    offsets: list[float] = [],
    sink: bool = False,
    draws: int = 0,
    rows: int | None = None,
    max_tokens: int | None = None,
    shots: int = 2,
    folder: str = "language",
) -> None:
    """`rows` and `max_tokens`, of each running text, take a sample. No `shots` suit a model fine-tuned on SQuAD."""
    settings: dict[str, Any] = {"rows": rows} if rows else {}
    if task in ("books", "wikitext", MIDDLES):
        window = min(1023, setup.backbone.max_length - 1)
        settings |= {"window": window, "stride": (window + 1) // 2, "max_tokens": max_tokens}
    elif task == "squad":
        settings["shots"] = shots
    if task == MIDDLES:
        data: list[Any] = read_books(setup)
    else:
        data = list(BENCHMARKS[task].sheet(str(BENCHMARKS[task].split), setup.data_dir).records())

    def cell(plugin: gj.arach.Plugin | None) -> dict[str, Any]:
        if task == MIDDLES:
            logprobs = DecoderRunner(setup.backbone, plugin).text_logprobs(data[:rows], window, None, max_tokens)
            return _figures(Outcomes({"loss": -logprobs}, {"perplexity": perplexity(logprobs)}))
        return _figures(gj.LanguageModel(setup.backbone, plugin).evaluate(task, data_dir=setup.data_dir, **settings))

    record = setup.record(f"{folder}/{task}", data, **settings)
    arguments = {name: (plugin,) for name, plugin in variants(offsets, sink, draws).items()}
    for name, figures in record.cells(cell, arguments).items():
        print(f"{record.name}, {name}:", figures["metrics"], flush=True)


def cost(model: Model, task: str, offsets: list[float] = [], sink: bool = False, draws: int = 0, **size: Any) -> Cost:
    all_rows, read, scored = TASKS.get(task, TASKS["books"])
    rows = size.get("rows") or (BOOKS if task == MIDDLES else all_rows)
    share = min(rows / all_rows, rows * (size.get("max_tokens") or np.inf) / scored)
    plugins = variants(offsets, sink, draws).values()
    streams = 1 + float(np.mean([isinstance(plugin, gj.Arach) for plugin in plugins]))
    operations = streams * model.forward(read) + 2 * scored * model.width * model.vocabulary
    return Cost(len(plugins), 0, 0, share * operations, has_seeds=False, designs=(SCORING,))


def _figures(outcomes: Outcomes) -> dict[str, Any]:
    values, count = outcomes.values, len(next(iter(outcomes.values.values())))
    if "perplexity" in outcomes.metrics:
        runs = np.array_split(values["loss"], max(2, count // _RUN_TOKENS))
        values = {"loss": np.array([tokens.mean() for tokens in runs])}
    written = {metric: " ".join(f"{value:.5g}" for value in found) for metric, found in values.items()}
    return {"metrics": outcomes.metrics, "count": count, "values": written}
