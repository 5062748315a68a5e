"""A decoder plain, with ARACH and with the sink offset, on the paper's five tasks. By default, samples of three."""

from typing import Any

import numpy as np
import typer

import glot_jax as gj
from experiments.arach.variants import with_offsets
from experiments.options import GPT2, Setup, command
from glot_jax.data.benchmarks import find_benchmark

LANGUAGE_TASKS = ["books", "lambada", "wikitext", "squad", "storycloze"]
# Neighbouring tokens gain and lose together, so paired intervals are taken over runs of them.
_RUN_TOKENS = 256


def main(
    setup: Setup,
    task: list[str] = LANGUAGE_TASKS,
    window: int = 1023,
    stride: int = 512,
    book_tokens: int = typer.Option(12_500, help="Of each book; 0 reads all."),
    wikitext_tokens: int = typer.Option(100_000, help="0 reads all."),
    questions: int = typer.Option(200, help="Of SQuAD's; 0 asks all."),
    shots: int = typer.Option(2, help="Answered questions in SQuAD's prompt; 0 suits a fine-tuned model."),
    offset: list[float] = typer.Option([], help="Further offsets for ARACH, beside −0.5."),
) -> None:
    windows = {"window": window, "stride": stride}
    settings: dict[str, dict[str, Any]] = {
        "books": {**windows, "max_tokens": book_tokens or None},
        "wikitext": {**windows, "max_tokens": wikitext_tokens or None},
        "squad": {"rows": questions or None, "shots": shots},
    }

    def run(name: str, plugin: Any) -> dict[str, Any]:
        model = gj.LanguageModel(setup.backbone, plugin)
        outcomes = model.evaluate(name, data_dir=setup.data_dir, **settings.get(name, {}))
        values, count = outcomes.values, len(next(iter(outcomes.values.values())))
        if "perplexity" in outcomes.metrics:
            runs = np.array_split(values["loss"], max(2, count // _RUN_TOKENS))
            values = {"loss": np.array([tokens.mean() for tokens in runs])}
        written = {metric: " ".join(f"{value:.5g}" for value in found) for metric, found in values.items()}
        return {"metrics": outcomes.metrics, "count": count, "values": written}

    for name in task:
        benchmark = find_benchmark(name, ("language",))
        rows = list(benchmark.sheet(str(benchmark.split), setup.data_dir).records())
        record = setup.record(f"language/{name}", rows, **settings.get(name, {}))
        for variant, plugin in with_offsets(offset).items():
            print(name, variant, record.cell(variant, run, name, plugin)["metrics"], flush=True)


app = command(main, GPT2)
if __name__ == "__main__":
    app()
