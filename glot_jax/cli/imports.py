"""`--import`, which every command takes: the user's own code, which defines poolers and plug-ins."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from glot_jax.errors import GlotError

_HELP = "A module or .py file that defines a pooler or plug-in of your own. May be repeated."
Modules = Annotated[list[str] | None, Option("--import", metavar="MODULE", help=_HELP)]


def with_imports(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(modules: list[str] | None, **arguments: Any) -> None:
        for module in modules or ():
            _import(module)
        command(**arguments)

    signature = inspect.signature(command)
    option = inspect.Parameter("modules", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Modules)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    return run


def _import(name: str) -> None:
    """An error within the user's code keeps its traceback."""
    file = Path(name).expanduser().absolute() if name.endswith(".py") else None
    if not (file.is_file() if file else all(map(str.isidentifier, name.split(".")))):
        raise GlotError(f"--import needs a module's name, or a .py file that exists; got {name}")
    # Last, so that no file beside it takes the place of a library.
    sys.path.append(str(file.parent if file else Path.cwd()))
    try:
        module = import_module(file.stem if file else name)
    except ModuleNotFoundError as error:
        raise GlotError(f"cannot import {name}: {error}") from error
    if file and not file.samefile(getattr(module, "__file__", None) or file.parent):
        raise GlotError(f"cannot import {name}, since another module is called {file.stem}; rename the file")
