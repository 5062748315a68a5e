"""Writes glot.md, ilse.md, arach.md, heads.md and their plots from the JSON in OUT."""

from pathlib import Path

import typer

from experiments.files import DEFAULT_OUT, check_replaceable, check_unpublished, write_whole
from experiments.pages import arach, glot, heads, ilse
from experiments.pages.results import Results

_PAGES = {"GLOT": glot, "ILSE": ilse, "ARACH": arach, "Heads": heads}
_PREAMBLE = "`python -m experiments.pages` writes this page. [How to read it, and the commands](../results.md)."


def main(out: Path = typer.Option(DEFAULT_OUT, exists=True, file_okay=False, help="The folder of results.")) -> None:
    check_unpublished(out)
    write_pages(out)


def write_pages(folder: Path) -> None:
    for name, page in _PAGES.items():
        file = folder / f"{name.lower()}.md"
        check_replaceable(file, _PREAMBLE)
        parts = [f"# {name}", _PREAMBLE]
        for title, blocks in page.sections(Results(folder)).items():
            parts += [f"## {title}", *(list(blocks) or ["Not run."])]
        write_whole(file, "\n\n".join(parts) + "\n")


if __name__ == "__main__":
    typer.run(main)
