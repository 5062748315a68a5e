"""`glot audit`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from glot_jax.cli import options
from glot_jax.cli.columns import LABELLED_TEXTS, takes_columns
from glot_jax.cli.options import given, option
from glot_jax.cli.predict import checked_output
from glot_jax.cli.runtime import prepare_process, show_result
from glot_jax.errors import GlotError, advising
from glot_jax.tables.sheet import CORRECTION, LABEL, Columns

if TYPE_CHECKING:
    from pandas import DataFrame

    from glot_jax.cli.sheets.audits import Source
    from glot_jax.cli.sheets.writing import Row

_NAMED = 5


@takes_columns((*LABELLED_TEXTS, "exact_labels", "tag_separator"))
def audit(
    model: options.BackboneName,
    train: Annotated[
        list[str],
        Option(
            help=f"A file of texts or pairs with classes or tags: {options.FORMATS}. For classes, it may be repeated."
        ),
    ],
    out: Annotated[
        Path,
        Option(
            help="The file to write, with a column for your corrections: .csv, .tsv, .xlsx, .jsonl, .json or .parquet."
        ),
    ],
    seed: options.Seed = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    *,
    columns: Columns,
    revision: options.Revision = None,
    dtype: options.Dtype = None,
    max_length: options.MaxLength = None,
    prompt: options.Prompt = None,
    long_texts: options.LongTexts = None,
    objective: Annotated[
        str | None,
        option(
            "Training",
            "classification, or tags for multi-label classification. By default it is inferred from the columns.",
        ),
    ] = None,
    pairs: options.Pairs = None,
) -> None:
    """Find labels that are probably wrong.

    It writes the rows with the likeliest mistakes first. Fill in your corrections, and give that file to glot train.
    """
    from glot_jax.cli.inputs import read_inputs
    from glot_jax.cli.sheets import writing
    from glot_jax.cli.sheets.audits import sheet_rows

    output = checked_output(out, writing.SUFFIXES, "sheet to correct", overwrite, *train)
    columns = replace(columns, objective=objective, keeps_conflicts=True)
    with advising("an audit checks existing labels, so add labelled rows or see --label-column"):
        rows = read_inputs((train, None, None), None, None, columns, (model, revision))
    if not rows.kind.gives_probabilities:
        raise GlotError(f"an audit needs classes or tags, and these rows are for {rows.kind.name} training")
    settings = rows.task_options(pairs=pairs)
    settings |= given(max_length=max_length, prompt=prompt, long_texts=long_texts, random_state=seed)
    rows.show_columns()

    prepare_process()
    import glot_jax as gj

    backbone = gj.Backbone.from_pretrained(model, revision=revision, **given(dtype=dtype))
    found = gj.audit(backbone, *rows.train, **settings)
    sources = [(table, number) for table in rows.tables for number in table.rows]
    sheet = sheet_rows(found, sources)
    classes = sorted({row[LABEL] for row in sheet}) if rows.kind.has_one_label else []
    writing.write_sheet_to_fill(output, rows.tables[0].sheet, sheet, to_fill=CORRECTION, choices=classes)

    result = _result(found, sheet, sources) | {"out": str(output.file)}
    if as_json:
        show_result(result, as_json)
    else:
        print(*_summary(result), sep="\n")


def _result(found: "DataFrame", sheet: list["Row"], sources: list["Source"]) -> dict[str, Any]:
    def where(row: int) -> str:
        table, number = sources[row]
        return table.sheet.where(number)

    return {
        "rows": len(sheet),
        "likely_wrong": found.attrs["likely_wrong"],
        "disputed": found.attrs["disputed"],
        "suspects": int((found["probability"] > 0.5).sum()),
        "conflicts": [list(map(where, rows)) for rows in found.attrs["conflicts"]],
        "alike_classes": found.attrs["alike_classes"],
        "unjudged_rows": int(found["probability"].isna().sum()),
        "unjudged_labels": found.attrs["unjudged_labels"],
    }


def _summary(result: dict[str, Any]) -> Iterator[str]:
    share = result["likely_wrong"] / result["rows"]
    yield f"About {result['likely_wrong']:,} of the {result['rows']:,} labels ({share:.1%}) are likely wrong."
    if result["disputed"] > result["likely_wrong"]:
        yield (
            "There may be more: a model that was not trained on these rows disagrees with "
            f"{result['disputed']:,} labels, and a mistake between two similar classes is hard to tell from an "
            "ambiguous text."
        )
    if result["suspects"]:
        yield f"Rows that are more probably wrong than right: {result['suspects']:,}, at the top of the sheet."
    if conflicts := result["conflicts"]:
        first = " and ".join(conflicts[0][:_NAMED])
        yield f"Texts that occur with different labels: {len(conflicts):,}. The first is in {first}."
    for pair in result["alike_classes"]:
        first, second = pair["classes"]
        yield f"The classes {first!r:.60} and {second!r:.60} seem to be one: their texts can barely be told apart."
    labels = ", ".join(f"{label!r:.60}" for label in result["unjudged_labels"][:_NAMED])
    if result["unjudged_rows"]:
        yield (
            f"Rows whose class has too few other texts to judge them by: {result['unjudged_rows']:,}, "
            f"at the end of the sheet. Their labels include {labels}."
        )
    elif labels:
        count = len(result["unjudged_labels"])
        yield f"Tags that only one text has, which cannot be judged and may be misspelt: {count:,}, such as {labels}."
    yield f"Fill in the column {CORRECTION} of {result['out']} where a label is wrong, and give it to glot train."
