"""Perplexity on a sample of the books at each offset, for ARACH and for the sink offset."""

from dataclasses import asdict
from typing import Any

import typer

import glot_jax as gj
from experiments.arach.variants import PLUGINS, read_books
from experiments.options import GPT2, Setup, command


def main(
    setup: Setup,
    offset: list[float] = [0, -0.3, -0.5, -1, -2],
    window: int = 1023,
    book_tokens: int = typer.Option(1023, help="Of each book."),
) -> None:
    books = read_books(setup)

    def run(plugin: Any) -> dict[str, Any]:
        model = gj.LanguageModel(setup.backbone, plugin)
        sweep = model.sweep(books, offset, window=window, max_tokens=book_tokens)
        print(plugin, sweep, sep="\n", flush=True)
        return asdict(sweep)

    record = setup.record("offsets/books", books, offsets=offset, window=window, book_tokens=book_tokens)
    for name in ("arach", "sink"):
        record.cell(name, run, PLUGINS[name])


app = command(main, GPT2)
if __name__ == "__main__":
    app()
