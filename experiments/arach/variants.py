"""The three models that every table compares, and the text that the analyses read."""

import glot_jax as gj
from experiments.files import read_columns
from experiments.options import Setup

PLUGINS: dict[str, gj.arach.Plugin | None] = {"plain": None, "arach": gj.Arach(-0.5), "sink": gj.SinkOffset(-0.5)}
_BOOKS = 4


def with_offsets(offsets: list[float]) -> dict[str, gj.arach.Plugin | None]:
    return PLUGINS | {f"arach, offset {offset:g}": gj.Arach(offset) for offset in offsets}


def read_books(setup: Setup, start: float = 0.5) -> list[str]:
    """Four of PG-19's test books from a share of the way through, so that a short sample is prose and no title page."""
    if setup.data_dir is None:
        from datasets import load_dataset

        books = [row["text"] for row in load_dataset("emozilla/pg19", split="test", streaming=True).take(_BOOKS)]
    else:
        (books,) = read_columns(setup.data_dir / "books/test.jsonl", "text", rows=_BOOKS)
    return [book[int(start * len(book)) :].partition(" ")[2] for book in books]
