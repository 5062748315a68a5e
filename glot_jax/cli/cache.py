"""`glot cache`."""

from dataclasses import asdict
from typing import Annotated

from rich.filesize import decimal
from typer import Option

from glot_jax.cli.options import AsJson
from glot_jax.cli.output import show_result


def cache(
    model: Annotated[str | None, Option(help="Only this backbone's states, by the name that the list shows.")] = None,
    clear: Annotated[bool, Option("--clear", help="Delete the states. Saved models do not need them.")] = False,
    as_json: AsJson = False,
) -> None:
    """List or delete the stored states. GLOT_CACHE sets where they are kept."""
    from glot_jax.features.store import cache_root, list_shelves, remove_shelf

    shelves = [shelf for shelf in list_shelves() if model in (None, shelf.model)]
    for shelf in shelves if clear else ():
        remove_shelf(shelf)
    size = sum(shelf.bytes for shelf in shelves)
    if as_json:
        listed = [asdict(shelf) for shelf in shelves]
        show_result({"folder": str(cache_root()), "cleared": clear, "bytes": size, "shelves": listed}, as_json)
        return
    for shelf in shelves:
        print(f"{shelf.model}, layer {shelf.layer}, {shelf.dtype}: {shelf.texts:,} texts, {decimal(shelf.bytes)}")
    print(f"{decimal(size)} of states {'deleted from' if clear else 'in'} {cache_root()}")
