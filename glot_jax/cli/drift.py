"""`glot drift`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from glot_jax.cli import options
from glot_jax.cli.columns import TEXTS, takes_columns
from glot_jax.cli.runtime import load_model_or_backbone, show_columns, show_result
from glot_jax.errors import GlotError
from glot_jax.tables.sheet import Columns


@takes_columns(TEXTS)
def drift(
    folder: Annotated[str, Argument(metavar="DIR", help="A saved or exported model, or a bare backbone.")],
    old_file: Annotated[str, Argument(metavar="OLD_FILE", help=f"The earlier texts: {options.FORMATS}.")],
    new_file: Annotated[str, Argument(metavar="NEW_FILE", help="The later texts, likewise.")],
    head: Annotated[str | None, Option(help="The head to ask, of an exported folder that has several.")] = None,
    backbone: options.MovedBackbone = None,
    as_json: options.AsJson = False,
    *,
    columns: Columns,
) -> None:
    """Say whether the texts have changed, which groups of them are new, and how the answers moved. Needs no labels."""
    from glot_jax.tables.reading import every_row

    tables = [every_row(file, columns, may_be_empty=False) for file in (old_file, new_file)]
    model, takes_pairs, text_columns = _open(folder, backbone)
    from glot_jax.evaluation.drift import comparing

    tables = [table.defaulting_to(text_columns) for table in tables]
    old, new = (table.inputs(takes_pairs) for table in tables)
    for table in tables:
        show_columns(table)
    found = comparing.drift(model, old, new, head=head)
    if as_json:
        show_result(found.to_json(), as_json)
    else:
        print(found)


def _open(folder: str, backbone: str | None) -> tuple[Any, bool, dict[str, str]]:
    """The model, whether it takes pairs, and the columns that it was trained on."""
    from glot_jax.runtime.manifest import is_export
    from glot_jax.runtime.model import load

    if is_export(Path(folder).expanduser()):
        if backbone is not None:
            raise GlotError(f"--model does not apply, since the export {folder} holds its own backbone")
        exported = load(folder)
        return exported, exported.takes_pairs, {}
    model = load_model_or_backbone(folder, backbone)
    return model, model.pipeline_.task.pairs is not None, model.text_columns_
