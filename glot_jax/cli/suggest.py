"""`glot suggest`."""

import sys
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from glot_jax.cli import options
from glot_jax.cli.columns import LABELLED_TEXTS, takes_columns
from glot_jax.cli.predict import checked_output
from glot_jax.cli.runtime import load_model_or_backbone, show_columns, show_result
from glot_jax.errors import GlotError, check_integer
from glot_jax.tables.sheet import LABEL, Columns

if TYPE_CHECKING:
    from glot_jax.tables.table import Table

# For each suggested row, by its place in the pile, the cells that say what the model makes of it.
Guesses = dict[int, dict[str, Any]]


class _Pile(NamedTuple):
    inputs: list[Any]
    # Each one's table, and its number there.
    sources: "list[tuple[Table, int]]"
    seen: set[Any]


@takes_columns(LABELLED_TEXTS)
def suggest(
    folder: Annotated[
        str,
        Argument(
            metavar="DIR", help="A saved classifier. If you have no classes yet, give a backbone or a sentence encoder."
        ),
    ],
    files: Annotated[
        list[str],
        Argument(
            metavar="FILE...", help=f"The unlabelled texts, and any files with labels for them: {options.FORMATS}."
        ),
    ],
    rows: Annotated[int, Option(help="How many rows to suggest.")] = 20,
    out: Annotated[
        Path | None,
        Option(help="Write to this file instead of printing CSV: .csv, .tsv, .xlsx, .jsonl, .json or .parquet."),
    ] = None,
    overwrite: options.Overwrite = False,
    backbone: options.MovedBackbone = None,
    as_json: options.AsJson = False,
    *,
    columns: Columns,
) -> None:
    """Choose the rows that are most worth labelling next (active learning).

    Fill in their labels, and give that file to glot train.

    Given a backbone in place of a classifier, it divides the texts into groups and writes a typical row of each.
    """
    from glot_jax.cli.sheets import writing
    from glot_jax.cli.sheets.piles import read_files, sheet_row

    check_integer("--rows", rows, 1)
    output = checked_output(out, writing.SUFFIXES, "sheet to label", overwrite, *files) if out else None
    tables = read_files(files, columns)
    model = load_model_or_backbone(folder, backbone)
    if model.pipeline_.task.gives_vectors:
        classes: list[Any] = []
        pile = _pile(tables, classes)
        guesses = _rows_of_groups(model, pile, rows)
    elif model.pipeline_.task.has_one_label:
        classes = model.classes_.tolist()
        pile = _pile([table.defaulting_to(model.text_columns_) for table in tables], classes)
        guesses = _rows_to_label(model, pile, rows)
    else:
        raise GlotError(
            f"glot suggest needs a classifier with one label for each text, or a backbone; {folder} is neither"
        )
    if not guesses:
        raise GlotError("there is no row to suggest")

    found = [sheet_row(pile.sources[place], pile.inputs[place], guess) for place, guess in guesses.items()]
    names, source = writing.column_names(found), tables[0].sheet
    counts = {"rows": len(found), "of_rows": len(set(pile.inputs) - pile.seen)}
    if output is not None:
        writing.write_sheet_to_fill(output, source, found, to_fill=LABEL, choices=classes)
        show_result(counts | {"out": str(output.file)}, as_json)
    elif as_json:
        show_result(counts | {"suggestions": found}, as_json)
    else:
        writing.write_delimited(sys.stdout, source.separator or ",", names, [found], source.wants_mark)


def _pile(tables: "list[Table]", classes: list[Any]) -> _Pile:
    from glot_jax.cli.sheets.piles import rows_of
    from glot_jax.tables.cells import shows_nothing

    if classes:
        inputs, labels = rows_of(tables, classes)
    else:  # Whatever the pile's own columns say, only a sheet's rows have been looked at.
        inputs = [row for table in tables for row in table.inputs(tables[0].holds_pairs)]
        labels = [None] * len(inputs)
    for table in tables:
        show_columns(table)
    sources = [(table, number) for table in tables for number in table.rows]
    # A row of an earlier sheet that was left empty has been seen too.
    is_seen = [label is not None or table.is_own_sheet for label, (table, _) in zip(labels, sources, strict=True)]
    has_text = [not shows_nothing("".join(row)) for row in inputs]
    return _Pile(
        inputs=list(compress(inputs, has_text)),
        sources=list(compress(sources, has_text)),
        seen=set(compress(inputs, is_seen)),
    )


def _rows_to_label(classifier: Any, pile: _Pile, count: int) -> Guesses:
    from glot_jax.cli.sheets.piles import class_guess

    places = classifier.suggest(pile.inputs, count, labels=[True if row in pile.seen else None for row in pile.inputs])
    probabilities = classifier.predict_proba([pile.inputs[place] for place in places])
    labels = classifier.classes_[probabilities.argmax(1)].tolist()
    return dict(zip(places, map(class_guess, labels, probabilities.max(1).tolist()), strict=True))


def _rows_of_groups(encoder: Any, pile: _Pile, count: int) -> Guesses:
    from glot_jax.cli.sheets.piles import group_guess
    from glot_jax.fitting.scripts import check_readable
    from glot_jax.suggest.first_rows import group_pile

    check_readable(encoder.pipeline_.backbone, pile.inputs)
    groups = group_pile(encoder.pipeline_, pile.inputs, count, sorted(pile.seen))
    return {group.row: group_guess(group.words, group.share) for group in groups}
