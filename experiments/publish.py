"""Copies files of results into published/, and writes the pages of docs/results anew. Nothing else writes there."""

import json
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from experiments import files
from experiments.records import read_record, write_record

PAPERS = ("glot", "ilse", "arach", "heads")


def main(
    results: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="With none, only the pages.")] = [],
    overwrite: Annotated[bool, typer.Option(help="Also where cells would be lost, or the settings differ.")] = False,
    add: Annotated[bool, typer.Option(help="Keep the published cells that a file lacks, with their commits.")] = False,
) -> None:
    """A published file is replaced whole, so that no table mixes runs of different code unless that is asked for."""
    targets = {}
    for saved in map(read_record, results):
        target = files.PUBLISHED / f"{saved['name']}.json"
        if target.exists() and not overwrite:
            published = json.loads(target.read_bytes())
            if add:
                saved |= {part: published[part] | saved[part] for part in ("cells", "provenance")}
            _check_nothing_is_lost(published, saved)
        targets[target] = saved
    for target, saved in targets.items():
        write_record(target, saved)
        print(f"Published {target}.")
    for name in PAPERS:
        import_module(f"experiments.{name}.__main__").PAPER.write_page(files.PUBLISHED, files.PAGES)


def _check_nothing_is_lost(published: dict[str, Any], saved: dict[str, Any]) -> None:
    name, origins = f"the published {saved['name']}", saved["provenance"].values()
    if published.get("settings") != saved["settings"]:
        raise SystemExit(f"{name} has other settings than {saved['settings']}; give --overwrite to replace it")
    if len({origin["data"] for origin in origins if "data" in origin}) > 1:
        raise SystemExit(f"{name} is from other data; give --overwrite to replace it")
    if lost := published["cells"].keys() - saved["cells"].keys():
        raise SystemExit(f"{name} would lose {len(lost)} cells, such as '{min(lost)}'; give --add or --overwrite")


if __name__ == "__main__":
    typer.run(main)
