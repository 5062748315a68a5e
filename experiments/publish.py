"""Copies files of results into docs/results, and writes its pages anew. Nothing else writes there."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments import files
from experiments.pages.__main__ import write_pages
from experiments.records import read_record


def main(
    results: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="With none, only the pages.")] = [],
    overwrite: Annotated[bool, typer.Option(help="Also where cells would be lost, or the settings differ.")] = False,
) -> None:
    """A published file is replaced whole, so that no table mixes runs of different data or code."""
    sources = {}
    for file in results:
        saved = read_record(file)
        target = files.PUBLISHED / f"{saved['name']}.json"
        if target.exists() and not overwrite:
            _check_nothing_is_lost(json.loads(target.read_bytes()), saved)
        sources[target] = file
    for target, file in sources.items():
        files.write_whole(target, file.read_text(encoding="utf-8"))
        print(f"Published {file} as {target}.")
    write_pages(files.PUBLISHED)


def _check_nothing_is_lost(published: dict[str, Any], saved: dict[str, Any]) -> None:
    name = f"the published {saved['name']}"
    if published.get("settings") != saved["settings"]:
        raise SystemExit(f"{name} has other settings than {saved['settings']}; give --overwrite to replace it")
    if lost := published["cells"].keys() - saved["cells"].keys():
        raise SystemExit(f"{name} would lose {len(lost)} cells, such as '{min(lost)}'; run those, or give --overwrite")


if __name__ == "__main__":
    typer.run(main)
