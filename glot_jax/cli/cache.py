"""`glot cache`."""

import shutil
from dataclasses import asdict
from typing import Annotated

from rich.filesize import decimal
from typer import Option

from glot_jax.cli.options import AsJson
from glot_jax.cli.runtime import show_result


def cache(
    model: Annotated[
        str | None,
        Option(help="List or delete only this backbone's hidden states. Give its name as the list shows it."),
    ] = None,
    clear: Annotated[
        bool,
        Option(
            "--clear",
            help="Delete the hidden states. Without --model, also delete unfinished runs, compiled programs, and the "
            "record of which rows `glot suggest` knows to be labelled.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List or clear the cache of hidden states. The variable GLOT_CACHE sets its folder."""
    from glot_jax.cache import WORK_FOLDERS, cache_root
    from glot_jax.states.store import stored_layers

    layers = [stored for stored in stored_layers() if model in (None, stored.model)]
    if clear:
        for stored in layers:
            stored.remove()
    if clear and model is None:
        for folder in WORK_FOLDERS:
            shutil.rmtree(cache_root() / folder, ignore_errors=True)
    size = sum(stored.bytes for stored in layers)
    if as_json:
        listed = [asdict(stored) for stored in layers]
        show_result({"folder": str(cache_root()), "cleared": clear, "bytes": size, "layers": listed}, as_json)
        return
    for stored in layers:
        print(f"{stored.model}, layer {stored.layer}, {stored.dtype}: {stored.texts:,} texts, {decimal(stored.bytes)}")
    print(f"{decimal(size)} of states {'deleted from' if clear else 'in'} {cache_root()}")
