"""Lists the public surface. At a release, `python -m tests.released.surface` writes it to surface.json."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import typer

from glot_jax.cli import app

FILE = Path(__file__).with_name("surface.json")
MODULES = ["", ".arach", ".graphs", ".poolers", ".integrations.lm_eval", ".integrations.mteb"]
# What public calls return, though no `__all__` lists it.
RESULTS = {
    "reports.comparison": ["Comparison", "Entry"],
    "explaining.explanation": ["Explanation"],
    "arach.mass": ["AttentionMass", "StreamMass"],
    "arach.sweep": ["Sweep", "Trial"],
}


def parameters(function):
    """Each as "name", "*name" if it must be given by keyword, and with "=default" if it has one."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        found.append("*" * (parameter.kind is parameter.KEYWORD_ONLY) + parameter.name + default)
    return found


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("glot_jax")]
    names = {name for base in ours for name in (*vars(base), *vars(base).get("__annotations__", ()))}
    for name in sorted(names):
        if name == "__call__" or not (name.startswith("_") or name.endswith("_request")):
            member = getattr(kind, name, None)
            yield name, parameters(member) if inspect.isroutine(member) and callable(member) else []


def python_names():
    modules = {f"glot_jax{name}": import_module(f"glot_jax{name}").__all__ for name in MODULES}
    modules |= {f"glot_jax.{name}": listed for name, listed in RESULTS.items()}
    found = {}
    for module, listed in modules.items():
        for name in listed:
            value = getattr(import_module(module), name)
            if inspect.isclass(value):
                # A backbone comes from `from_pretrained`, and never from its constructor.
                found[f"{module}.{name}"] = [] if name == "Backbone" else parameters(value.__init__)
                found |= {f"{module}.{name}.{member}": listing for member, listing in members(value)}
            else:
                found[f"{module}.{name}"] = parameters(value) if callable(value) else []
    return found


def commands():
    def spelled(parameter):
        default = "" if parameter.required else f"={parameter.default}"
        is_option = parameter.opts[0].startswith("-")
        return "*" * is_option + parameter.opts[0] + default

    found = typer.main.get_command(app).commands
    return {f"glot {name}": list(map(spelled, command.params)) for name, command in found.items()}


def surface():
    return python_names() | commands()


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(listing)}" for name, listing in surface().items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
