"""Arguments and options that several commands share, and `--import`, which every command takes."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from glot_jax.errors import GlotError

# Help texts are Rich's markup, in which square brackets make a tag.
FORMATS = "CSV, TSV, xlsx, JSON Lines, JSON, Parquet, plain lines, or a hub data set as hf:OWNER/NAME:SPLIT"


def option(panel: str, text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel=panel)


SavedModel = Annotated[
    str, Argument(metavar="DIR", help="A saved model, or a checkpoint with a head: a folder, address or hub name.")
]
DataFile = Annotated[str, Argument(metavar="FILE", help=f"{FORMATS}.")]
MovedBackbone = Annotated[str | None, Option("--model", help="Where the backbone is now, if its folder has moved.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same model.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file that is not this command's earlier output.")]

LogTo = Annotated[
    str | None, Option("--log", help="Send settings, curves and scores to tensorboard:FOLDER or wandb:PROJECT.")
]

TrainFile = Annotated[
    list[str] | None,
    Option(help=f"Texts or pairs, with any labels or scores: {FORMATS}. For classes, it may be repeated."),
]
EvalFile = Annotated[str | None, Option("--eval", help="Rows to report on. Nothing is chosen on them.")]
ValidationFile = Annotated[str | None, Option(help="Rows to make choices on, instead of held-out ones.")]
TaskName = Annotated[str | None, Option(help="A benchmark of the three papers, in place of files.")]
DataDir = Annotated[Path | None, Option(help="Read the task from DATA_DIR/TASK/SPLIT.jsonl, not from the hub.")]

BackboneName = Annotated[str, Option(help="The backbone's hub name or folder.")]
Revision = Annotated[str | None, option("Backbone", "A hub branch, tag or commit.")]
Dtype = Annotated[str | None, option("Backbone", "float32 or bfloat16; by default what suits the device.")]
MaxLength = Annotated[int | None, option("Backbone", "How many tokens are read at once; by default 512.")]
Prompt = Annotated[str | None, option("Backbone", "Put this before each text; or around it, where it holds {text}.")]
LongTexts = Annotated[
    str | None, option("Backbone", "windows reads all of a text, max-length at a time; cut does not.")
]
Plugin = Annotated[str | None, option("Backbone", "Read a decoder's states under a plug-in: arach, sink or yours.")]
Offset = Annotated[float | None, option("Backbone", "The plug-in's offset; see `glot perplexity --sweep`.")]
Pooled = Annotated[str | None, option("Backbone", "arach: the stream to pool, tokens (the default) or hubs.")]

Objective = Annotated[
    str | None,
    option(
        "Training",
        "classification, tags, spans, regression, similarity or contrastive; by default what the columns imply.",
    ),
]
Pairs = Annotated[
    str | None,
    option("Training", "How a classifier or regressor reads a pair: joint (the default), compare or concat."),
]
BatchSize = Annotated[int | None, option("Training", "By default 32.")]
MaxEpochs = Annotated[int | None, option("Training", "By default, train until the held-out rows stop improving.")]
ClassWeight = Annotated[str | None, option("Training", """balanced, or JSON such as '{"spam": 3}'.""")]


def given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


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
