"""The commands that take a saved model and no stream of rows: `glot explain`, `export` and `push`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from glot_jax.addresses import is_address, refuse_address
from glot_jax.cli import options
from glot_jax.cli.runtime import load_model, load_model_or_checkpoint, show_result
from glot_jax.errors import GlotError
from glot_jax.outputs.buckets import as_place
from glot_jax.tables.sheet import Columns


def explain(
    folder: options.SavedModel,
    text: Annotated[str, Argument(metavar="TEXT", help="The text to explain.")],
    second: Annotated[str | None, Argument(metavar="[SECOND]", help="The second text, for a model of pairs.")] = None,
    out: Annotated[Path | None, Option(help="Also draw it, as a .png, .svg or .pdf file.")] = None,
    overwrite: options.Overwrite = False,
    backbone: options.MovedBackbone = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a text's token weights and token graph, or what each layer contributes."""
    from rich.console import Console

    from glot_jax.pictures import picture_output

    if out is not None:
        picture_output(out, overwrite)
    model = load_model(folder, backbone)
    if model.pipeline_.task.answers_tokens:
        raise GlotError(f"{folder} is a tagger, whose spans show what it found; use glot predict")
    if (model.pipeline_.task.pairs is None) != (second is None):
        raise GlotError(f"{folder} explains {'two texts' if second is None else 'one text'}; put quotes around each")
    explanation = model.explain(text if second is None else (text, second))
    if out is not None:
        explanation.plot(out, overwrite=overwrite)
    if as_json:
        values: dict[str, Any] = {field.name: getattr(explanation, field.name) for field in fields(explanation)}
        show_result({name: x.tolist() if hasattr(x, "tolist") else x for name, x in values.items()}, as_json)
    elif (console := Console()).is_terminal:
        console.print(explanation)
    else:
        print(explanation)


def export(
    models: Annotated[
        list[str],
        Argument(
            metavar="DIR...",
            help="Saved models, or checkpoints that need no training. If there are several, each head is named "
            "after its folder, or by NAME=DIR.",
        ),
    ],
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The folder to write.")],
    int8: Annotated[
        bool, Option("--int8", help="Quantise the backbone's matrix products to 8 bits, which is faster.")
    ] = False,
    texts: Annotated[str | None, Option(metavar="FILE", help="Texts or pairs to check the export on.")] = None,
    overwrite: options.Overwrite = False,
    backbone: options.MovedBackbone = None,
    as_json: options.AsJson = False,
) -> None:
    """Write saved models and their backbone as one ONNX model, which runs without JAX."""
    from glot_jax.runtime.manifest import DEFAULT_HEAD
    from glot_jax.tables.reading import Chunks
    from glot_jax.tables.table import Table

    refuse_address(folder, "an export")
    places: dict[str, str] = {}
    for given in models:
        name, _, place = given.partition("=")
        if not place or is_address(given) or Path(given).exists():
            name, place = Path(given).resolve().name if len(models) > 1 else DEFAULT_HEAD, given
        if name in places:
            raise GlotError(f"two of the models would be named {name}; give each its own name, as NAME=DIR")
        places[name] = place
    tables = None if texts is None else list(Chunks(texts, Columns()))
    estimators = {name: load_model_or_checkpoint(place, backbone) for name, place in places.items()}
    from glot_jax.saving.export import exporter

    task, examples = next(iter(estimators.values())).pipeline_.task, None
    if tables is not None:
        # A sentence encoder predicts for pairs, but is checked on single texts.
        read = Table.texts if task.gives_vectors else task.inputs_in
        examples = [row for table in tables for row in read(table)]
    report = exporter.export(estimators, folder, int8=int8, overwrite=overwrite, texts=examples)
    show_result({"out": str(folder), **report}, as_json)


def push(
    folder: Annotated[Path, Argument(metavar="DIR", help="A saved model's folder.")],
    name: Annotated[str, Argument(metavar="OWNER/NAME", help="The hub repository, which is made if it is new.")],
    public: Annotated[bool, Option("--public", help="Make a public repository, or upload to one.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Upload a saved model and its card to the Hugging Face hub."""
    from glot_jax.saving.model_folder import push_folder

    show_result({"url": push_folder(as_place(folder), name, private=not public)}, as_json)
