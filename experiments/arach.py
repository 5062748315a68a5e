"""A decoder plain, with ARACH and with the sink offset: perplexity on books, and LAMBADA's last token."""

from pathlib import Path
from typing import Any

import numpy as np
import typer
from scipy import stats

import glot_jax as gj
from experiments.records import Record, read_columns

PLUGINS = {"plain": None, "arach": gj.Arach(-0.5), "sink": gj.SinkOffset(-0.5)}
_PICTURED = 20


def split_last_token(tokenizer: Any, passage: str) -> tuple[str, str]:
    start = tokenizer(passage, return_offsets_mapping=True).offset_mapping[-1][0]
    return passage[:start], passage[start:]


def main(
    data_dir: Path = typer.Option(help="Holds books/test.jsonl and lambada/test.jsonl."),
    model: str = "openai-community/gpt2",
    book_tokens: int = typer.Option(4096, help="Read this many tokens of each book."),
    passages: int = typer.Option(1000, help="Read this many of LAMBADA's passages."),
    out: Path = Path("docs/results/arach.json"),
) -> None:
    from transformers import AutoTokenizer

    backbone, tokenizer = gj.Backbone.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    (books,) = read_columns(data_dir / "books/test.jsonl", "text")
    (lambada,) = read_columns(data_dir / "lambada/test.jsonl", "text", rows=passages)
    prompts, endings = zip(*(split_last_token(tokenizer, passage) for passage in lambada), strict=True)
    record = Record(
        out, {"model": model, "revision": backbone.revision, "book_tokens": book_tokens, "passages": passages}
    )

    def on_books(language_model: gj.LanguageModel) -> list[float]:
        return [language_model.perplexity(book, max_tokens=book_tokens) for book in books]

    def on_lambada(language_model: gj.LanguageModel) -> dict[str, Any]:
        logprobs, right = zip(*language_model.likelihood(prompts, endings), strict=True)
        return {"loss": -np.mean(logprobs), "right": "".join(str(int(answer)) for answer in right)}

    out.parent.mkdir(parents=True, exist_ok=True)
    gj.LanguageModel(backbone, PLUGINS["arach"]).attention(lambada[:_PICTURED]).plot(out.with_name("attention.png"))
    right = {}
    for name, plugin in PLUGINS.items():
        language_model = gj.LanguageModel(backbone, plugin)
        by_book = record.cell(f"books, {name}", on_books, language_model)
        print(f"{name:<6} books: perplexity {stats.gmean(by_book):.2f}, by book {np.round(by_book, 2).tolist()}")
        cell = record.cell(f"lambada, {name}", on_lambada, language_model)
        right[name] = np.array(list(cell["right"]), int)
        gains = right[name] - right["plain"]
        print(
            f"{name:<6} LAMBADA: accuracy {right[name].mean():.3f}, loss {cell['loss']:.3f}; "
            f"gain {gains.mean():+.3f} ± {1.96 * stats.sem(gains):.3f} (paired, 95%)"
        )


if __name__ == "__main__":
    typer.run(main)
