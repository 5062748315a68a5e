"""Writes glot.md, ilse.md, arach.md, heads.md and their plots from the JSON in OUT."""

from pathlib import Path

import typer

from experiments.pages import arach, glot, heads, ilse
from experiments.pages.results import Results

_PREAMBLE = "`python -m experiments.pages` writes this page. [How to read it, and the commands](../results.md)."


def main(out: Path = typer.Option(Path("docs/results"), help="The folder of results.")) -> None:
    for name, page in {"GLOT": glot, "ILSE": ilse, "ARACH": arach, "Heads": heads}.items():
        parts = [f"# {name}", _PREAMBLE]
        for title, blocks in page.sections(Results(out)).items():
            parts += [f"## {title}", *(list(blocks) or ["Not run."])]
        (out / f"{name.lower()}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
