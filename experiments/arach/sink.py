"""The share of attention, by layer, on the first token and on the hub or sink, in a sample of the books."""

from typing import Any

import typer

import glot_jax as gj
from experiments.arach.variants import PLUGINS, read_books
from experiments.options import GPT2, Setup, command


def main(setup: Setup, book_tokens: int = typer.Option(1023, help="Of each book.")) -> None:
    books = read_books(setup)

    def run(plugin: Any) -> dict[str, list[float]]:
        mass = gj.LanguageModel(setup.backbone, plugin).attention(books, max_tokens=book_tokens).tokens
        return {"first_token": mass.first_token.tolist(), "hub": mass.hub.tolist()}

    record = setup.record("sink/books", books, book_tokens=book_tokens)
    for name, plugin in PLUGINS.items():
        print(name, *(f"{share:.2f}" for share in record.cell(name, run, plugin)["first_token"]))


app = command(main, GPT2)
if __name__ == "__main__":
    app()
