"""`glot evaluate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from glot_jax.cli import options
from glot_jax.cli.columns import SCORED_ROWS, takes_columns
from glot_jax.cli.predict import checked_output
from glot_jax.cli.runtime import load_model_or_checkpoint, show_columns, show_result
from glot_jax.outputs.buckets import as_place
from glot_jax.tables.sheet import Columns


@takes_columns(SCORED_ROWS)
def evaluate(
    folder: Annotated[
        str, Argument(metavar="DIR", help="A saved or exported model, or a sentence-transformers checkpoint.")
    ],
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help=f"{options.FORMATS}; for retrieval, a folder in BEIR's layout.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also give the scores for each value of this column.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="OLD", help="An older model to compare with, in any of the forms that DIR takes.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="PAGE", help="Also write an HTML page, with plots.")] = None,
    head: Annotated[str | None, Option(help="The head to score, if the exported model has several.")] = None,
    task: options.TaskName = None,
    data_dir: options.DataDir = None,
    split: Annotated[
        str | None,
        Option(
            help="The split of a task, hub data set or BEIR folder; by default test, "
            "or the split that the task is scored on."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    backbone: options.MovedBackbone = None,
    old_backbone: Annotated[
        str | None, Option("--against-model", help="Where the backbone of OLD is now; by default the same as --model.")
    ] = None,
    as_json: options.AsJson = False,
    *,
    columns: Columns,
) -> None:
    """Score a model on labelled rows or a retrieval collection.

    It shows how well the model does, where it fails and, with --against, whether it beats an older model.
    """
    from glot_jax.cli.inputs import chosen_task
    from glot_jax.tables.beir import read_beir
    from glot_jax.tables.reading import is_collection, read_table

    if report is not None:
        checked_output(report, (".html", ".htm"), "report", overwrite, file or "", option="--report")
    benchmark = chosen_task(file, task, data_dir, ("head", "retrieval"))
    split = split or (benchmark and benchmark.split) or "test"
    table, collection = None, None
    if benchmark and benchmark.kind == "retrieval":
        collection = benchmark.collection(split, data_dir)
    elif benchmark:
        table = benchmark.table(split, data_dir)
    elif is_collection(path := Path(str(file)).expanduser()):
        collection = read_beir(path, split, columns.encoding)
    else:
        table = read_table(file, columns, may_be_empty=False, split=split)

    model = _load(folder, backbone)
    old_model = None if against is None else _load(against, old_backbone or backbone)
    from glot_jax.evaluation.evaluate import evaluation_of, questions_of_collection, questions_of_table
    from glot_jax.evaluation.subjects import open_subjects

    new, old = open_subjects(model, old_model, head)
    result: dict[str, Any] = {}
    if table is not None:
        questions = questions_of_table(table, new, old, by)
        show_columns(table)
    else:
        assert collection is not None
        questions = questions_of_collection(collection, by)
        result["split"] = split
    evaluation = evaluation_of(questions, new, old)

    if report is not None:
        evaluation.write_report(report, overwrite=overwrite)
        print(f"Wrote the report as {as_place(report)}", file=sys.stderr)
        result["report"] = str(as_place(report))
    if as_json:
        show_result(evaluation.as_dict() | result, as_json)
    else:
        print(evaluation)


def _load(folder: str, backbone: str | None) -> Any:
    from glot_jax.runtime.manifest import is_export

    # An export is opened where its head is chosen.
    return folder if is_export(Path(folder).expanduser()) else load_model_or_checkpoint(folder, backbone)
