"""The `glot` command: parse, call, print. Commands import the library late, so that `--help` is quick."""

import io
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from importlib.util import find_spec

import typer

from glot_jax.cli.options import with_imports
from glot_jax.cli.runtime import show_warning
from glot_jax.cli.serve import serve
from glot_jax.errors import GlotError
from glot_jax.progress import lines_now_and_then


def _commands_that_need_jax() -> list[Callable[..., None]]:
    from glot_jax.cli import audit, cache, check, compare, demo, drift, evaluate, language, predict, suggest, train, use

    return [
        demo.demo,
        compare.compare,
        train.train,
        suggest.suggest,
        audit.audit,
        evaluate.evaluate,
        drift.drift,
        predict.predict,
        predict.embed,
        use.explain,
        use.export,
        use.push,
        language.generate,
        language.perplexity,
        language.score,
        cache.cache,
        check.check,
    ]


app = typer.Typer(
    help="Train a small model (a head) on a frozen language model (the backbone), or change how a language model "
    "attends.",
    callback=lambda: None,  # Without one, typer would take a lone command for the program itself.
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
# A serving image has none of the training packages, and so only the last command.
if find_spec("jax"):
    for command in _commands_that_need_jax():
        app.command()(with_imports(command))
app.command()(serve)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Users' texts are printed as they are, whatever the locale can spell and however the system ends a line.
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    with warnings.catch_warnings(), nullcontext() if sys.stderr.isatty() else lines_now_and_then():
        warnings.showwarning = show_warning
        try:
            app(arguments, prog_name="glot")
        except (GlotError, OSError) as error:
            print("error:", *str(error).split(), file=sys.stderr)
            if os.environ.get("GLOT_COORDINATOR") and find_spec("jax"):
                from glot_jax.hosts import leave_after_error

                leave_after_error()
            sys.exit(1)
