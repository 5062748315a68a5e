"""`glot suggest`."""

import sys
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glot_jax.cli import options
from glot_jax.cli.columns import LABELLED_TEXTS, takes_columns
from glot_jax.cli.predict import checked_output
from glot_jax.cli.runtime import load_model, show_columns, show_result
from glot_jax.errors import GlotError, check_integer
from glot_jax.tables.sheet import Columns


@takes_columns(LABELLED_TEXTS)
def suggest(
    folder: options.SavedModel,
    files: Annotated[
        list[str], Argument(metavar="FILE...", help=f"The pile, and any files with labels for it: {options.FORMATS}.")
    ],
    rows: Annotated[int, Option(help="How many rows to suggest.")] = 20,
    out: Annotated[
        Path | None, Option(help="A .csv, .tsv, .xlsx, .jsonl, .json or .parquet file, in place of printing CSV.")
    ] = None,
    overwrite: options.Overwrite = False,
    backbone: options.MovedBackbone = None,
    as_json: options.AsJson = False,
    *,
    columns: Columns,
) -> None:
    """Write the rows that are most worth labelling next. Fill in their labels, and give that file to glot train."""
    from glot_jax.cli.sheets import writing
    from glot_jax.cli.sheets.piles import LABEL, read_files, rows_of, sheet_row
    from glot_jax.cli.sheets.xlsx import write_form
    from glot_jax.tables.cells import shows_nothing

    check_integer("--rows", rows, 1)
    output = checked_output(out, writing.SUFFIXES, "sheet to label", overwrite, *files) if out else None
    tables = read_files(files, columns)
    model = load_model(folder, backbone)
    task = model.pipeline_.task
    if not task.has_one_label:
        raise GlotError(f"glot suggest needs a classifier with one label for each text; {folder} is not one")
    tables = [table.defaulting_to(model.text_columns_) for table in tables]
    inputs, labels = rows_of(tables, task.classes.tolist())
    for table in tables:
        show_columns(table)
    sources = [(table, number) for table in tables for number in table.rows]
    # A row of an earlier sheet that was left empty has been seen too.
    is_seen = [label is not None or table.is_own_sheet for label, (table, _) in zip(labels, sources, strict=True)]
    seen = set(compress(inputs, is_seen))
    has_text = [not shows_nothing("".join(row)) for row in inputs]
    inputs, sources = list(compress(inputs, has_text)), list(compress(sources, has_text))
    places = model.suggest(inputs, rows, labels=[True if row in seen else None for row in inputs])
    if not places:
        raise GlotError("there is no row to suggest")

    probabilities = model.predict_proba([inputs[place] for place in places])
    guesses = zip(task.classes[probabilities.argmax(1)].tolist(), probabilities.max(1).tolist(), strict=True)
    found = [sheet_row(sources[place], inputs[place], guess) for place, guess in zip(places, guesses, strict=True)]
    names, source = list(dict.fromkeys(name for row in found for name in row)), tables[0].sheet
    counts = {"rows": len(found), "of_rows": len(set(inputs) - seen)}
    if output is not None:
        suffix = output.file.suffix.lower()
        with output.writing() as draft:
            if suffix == ".xlsx":
                write_form(draft, names, found, to_fill=LABEL, choices=task.classes.tolist())
            else:  # The mark keeps Excel to UTF-8, in which alone a sheet is read back.
                writing.write_file(draft, suffix, replace(source, schema=None, wants_mark=True), names, [found])
        show_result(counts | {"out": str(out)}, as_json)
    elif as_json:
        show_result(counts | {"suggestions": found}, as_json)
    else:
        writing.write_delimited(sys.stdout, source.separator or ",", names, [found], source.wants_mark)
