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
    str,
    Argument(
        metavar="DIR",
        help="A saved model, or a checkpoint with its own head: a folder or a hub name. A saved model may be in a "
        "bucket.",
    ),
]
DataFile = Annotated[str, Argument(metavar="FILE", help=f"{FORMATS}.")]
MovedBackbone = Annotated[str | None, Option("--model", help="Where the backbone is now, if its folder has moved.")]
Seed = Annotated[int | None, Option(help="The random seed; by default 0. The same seed gives the same result.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Replace an existing file even if it was edited, or this command did not write it."),
]

LogTo = Annotated[
    str | None, Option("--log", help="Send settings, curves and scores to tensorboard:FOLDER or wandb:PROJECT.")
]

TrainFile = Annotated[
    list[str] | None,
    Option(help=f"The training texts or pairs, with any labels or scores: {FORMATS}. For classes, it may be repeated."),
]
EvalFile = Annotated[
    str | None,
    Option(
        "--eval", help="A file of test rows to score the model on. They are not used to train or to choose anything."
    ),
]
ValidationFile = Annotated[
    str | None,
    Option(
        help="A file of validation rows, for choices such as when to stop. By default training rows are held out for "
        "that."
    ),
]
TaskName = Annotated[
    str | None, Option(help="A built-in benchmark to use in place of files, such as cola or banking77.")
]
DataDir = Annotated[Path | None, Option(help="Read the task from DATA_DIR/TASK/SPLIT.jsonl, not from the hub.")]

BackboneName = Annotated[
    str, Option(help="The pretrained language model (the backbone): a Hugging Face hub name or a folder.")
]
Revision = Annotated[str | None, option("Backbone", "A hub branch, tag or commit.")]
Dtype = Annotated[
    str | None,
    option(
        "Backbone",
        "float32 or bfloat16. By default, bfloat16 on TPUs and on NVIDIA GPUs from Ampere on, and otherwise float32.",
    ),
]
MaxLength = Annotated[
    int | None,
    option(
        "Backbone",
        "How many tokens the backbone reads at once; by default 512, or the backbone's limit if that is lower.",
    ),
]
Prompt = Annotated[
    str | None, option("Backbone", "Put this prompt before each text. If it contains {text}, the text goes there.")
]
LongTexts = Annotated[
    str | None,
    option(
        "Backbone",
        "What to do with a text longer than --max-length: windows (the default) reads all of it in overlapping "
        "windows, and cut reads only its start.",
    ),
]
Plugin = Annotated[
    str | None, option("Backbone", "Run a decoder backbone with an attention plug-in: arach, sink, or one of your own.")
]
Offset = Annotated[float | None, option("Backbone", "The plug-in's offset; see `glot perplexity --sweep`.")]
Pooled = Annotated[str | None, option("Backbone", "For arach, the stream to pool: tokens (the default) or hubs.")]

Objective = Annotated[
    str | None,
    option(
        "Training",
        "classification, tags (multi-label classification), spans, regression, similarity or contrastive. By "
        "default it is inferred from the columns.",
    ),
]
Pairs = Annotated[
    str | None,
    option("Training", "How a classifier or regressor reads a pair: joint (the default), compare or concat."),
]
BatchSize = Annotated[int | None, option("Training", "The most examples in a training step; by default 32.")]
MaxEpochs = Annotated[
    int | None,
    option(
        "Training",
        "The most epochs to train for. By default training stops when the held-out rows stop improving, or after "
        "100 epochs or 5,000 steps, whichever is more. With --adapt the default is 3, or more for few rows.",
    ),
]
ClassWeight = Annotated[
    str | None, option("Training", "The weight of each class in the loss: balanced, or JSON such as '{\"spam\": 3}'.")
]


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
