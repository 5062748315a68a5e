"""`glot drift`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from glot_jax.cli import options
from glot_jax.cli.columns import TEXTS, takes_columns
from glot_jax.cli.predict import checked_output
from glot_jax.cli.runtime import load_model_or_backbone, show_columns, show_result
from glot_jax.errors import GlotError
from glot_jax.tables.sheet import LABEL, Columns

if TYPE_CHECKING:
    from glot_jax.evaluation.drift.results import Drift
    from glot_jax.outputs.files import Output
    from glot_jax.tables.table import Table


@takes_columns(TEXTS)
def drift(
    folder: Annotated[str, Argument(metavar="DIR", help="A saved or exported model, or just a backbone.")],
    old_file: Annotated[str, Argument(metavar="OLD_FILE", help=f"The earlier texts: {options.FORMATS}.")],
    new_file: Annotated[str, Argument(metavar="NEW_FILE", help="The later texts, in any of the same formats.")],
    out: Annotated[
        Path | None,
        Option(
            help="Write the new groups' rows to a file for labelling: .csv, .tsv, .xlsx, .jsonl, .json or .parquet."
        ),
    ] = None,
    head: Annotated[str | None, Option(help="The head to use, if the exported model has several.")] = None,
    overwrite: options.Overwrite = False,
    backbone: options.MovedBackbone = None,
    as_json: options.AsJson = False,
    *,
    columns: Columns,
) -> None:
    """Detect drift between older and newer texts. It needs no labels.

    It reports whether the texts have changed, which groups of them are new, and how the predictions have moved.
    """
    from glot_jax.cli.sheets import writing
    from glot_jax.tables.reading import every_row

    output = checked_output(out, writing.SUFFIXES, "sheet to label", overwrite, old_file, new_file) if out else None
    tables = [every_row(file, columns, may_be_empty=False) for file in (old_file, new_file)]
    model, takes_pairs, text_columns = _open(folder, backbone, head)
    from glot_jax.evaluation.drift import comparing

    tables = [table.defaulting_to(text_columns) for table in tables]
    old, new = (table.inputs(takes_pairs) for table in tables)
    for table in tables:
        show_columns(table)
    found = comparing.drift(model, old, new, head=head)
    if as_json:
        show_result(found.as_dict(), as_json)
    else:
        print(found)
    if output is not None:
        _write_groups(output, found, tables[1], new)


def _write_groups(output: "Output", found: "Drift", table: "Table", inputs: list[Any]) -> None:
    """In the form of a sheet from `glot suggest`, which `glot train` reads back."""
    from glot_jax.cli.sheets.piles import group_guess, sheet_row
    from glot_jax.cli.sheets.writing import write_sheet_to_fill

    numbers = list(table.rows)
    rows = []
    for group in found.groups:
        guess = group_guess(group.words, group.size / found.new_rows)
        rows += [sheet_row((table, numbers[row]), inputs[row], guess) for row in group.rows]
    if not rows:
        print(f"There is no group to label, so {output.file} was not written", file=sys.stderr)
        return
    write_sheet_to_fill(output, table.sheet, rows, to_fill=LABEL, choices=sorted(found.classes))
    print(f"Wrote the groups' {len(rows):,} rows to {output.file}", file=sys.stderr)


def _open(folder: str, backbone: str | None, head: str | None) -> tuple[Any, bool, Mapping[str, str]]:
    """The model, whether it takes pairs, and the columns that it was trained on."""
    from glot_jax.runtime.manifest import is_export
    from glot_jax.runtime.model import load

    if is_export(Path(folder).expanduser()):
        if backbone is not None:
            raise GlotError(f"--model does not apply, since the export {folder} holds its own backbone")
        exported = load(folder)
        return exported, exported.takes_pairs, exported.text_columns.get(exported.head_named(head), {})
    model = load_model_or_backbone(folder, backbone)
    return model, model.pipeline_.task.pairs is not None, model.text_columns_
