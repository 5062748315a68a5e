"""`glot compare`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from glot_jax.cli import options
from glot_jax.cli.columns import TRAINING_ROWS, takes_columns
from glot_jax.cli.options import given, option
from glot_jax.cli.runtime import check_before_work, prepare_process, show_result
from glot_jax.outputs.buckets import as_place
from glot_jax.tables.sheet import Columns
from glot_jax.tracking import Log, backbone_settings


@takes_columns(TRAINING_ROWS)
def compare(
    model: options.BackboneName,
    train: options.TrainFile = None,
    eval_file: options.EvalFile = None,
    validation: options.ValidationFile = None,
    task: options.TaskName = None,
    data_dir: options.DataDir = None,
    out: Annotated[Path, Option(help="The folder in which to save the best model and report.html.")] = Path(
        "glot-compare"
    ),
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    log_to: options.LogTo = None,
    poolers: Annotated[
        list[str] | None,
        option(
            "Comparison",
            "The poolers to compare, such as glot,glot-no-edges,cayley. mean is always included. By default, every "
            "built-in pooler for whole texts except rolling-max and token-cayley.",
            "--poolers",
            "--pooler",
        ),
    ] = None,
    adapt: Annotated[
        str, option("Comparison", "Also compare these ways of fine-tuning the backbone, such as top:4,lora,full.")
    ] = "",
    seeds: Annotated[int | None, option("Comparison", "How many runs each pooler gets; by default 3.")] = None,
    rates: Annotated[
        int | None, option("Comparison", "How many learning rates each pooler tries, up to 5; by default 2.")
    ] = None,
    drop_behind: Annotated[
        bool | None,
        option(
            "Comparison",
            "Stop tuning a pooler that is clearly behind after its first run. This is the default unless --poolers is "
            "given.",
            "--drop-behind/--tune-all",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        option(
            "Comparison",
            "The metric to compare by: accuracy, f1 or mcc for classes; micro_f1 or macro_f1 for tags; pearson or "
            "spearman for regression; spearman or pearson for similarity; ndcg@10 or accuracy for contrastive pairs. "
            "The first of each is the default.",
        ),
    ] = None,
    seed: Annotated[
        int | None, option("Comparison", "The random seed of the splits and of each pooler's first run; by default 0.")
    ] = None,
    *,
    columns: Columns,
    revision: options.Revision = None,
    dtype: options.Dtype = None,
    max_length: options.MaxLength = None,
    prompt: options.Prompt = None,
    long_texts: options.LongTexts = None,
    plugin: options.Plugin = None,
    offset: options.Offset = None,
    pooled: options.Pooled = None,
    objective: options.Objective = None,
    pairs: options.Pairs = None,
    batch_size: options.BatchSize = None,
    max_epochs: options.MaxEpochs = None,
    class_weight: options.ClassWeight = None,
) -> None:
    """Find the best head for your data, and whether it beats mean pooling.

    To resume an interrupted comparison, run the same command again.
    """
    from glot_jax.cli.inputs import read_inputs
    from glot_jax.cli.sheets.piles import named_text_columns
    from glot_jax.saving.model_folder import check_destination

    log = Log(log_to)
    folder = as_place(out)
    check_before_work(check_destination, folder, overwrite)
    columns = replace(columns, objective=objective)
    rows = read_inputs((train, validation, eval_file), task, data_dir, columns, (model, revision))
    settings = rows.task_options(class_weight=class_weight, pairs=pairs)

    prepare_process()
    from glot_jax import Backbone, Training, compare
    from glot_jax.arach.built_in import named_plugin
    from glot_jax.saving.model_folder import REPORT_FILE

    rows.show_columns()
    backbone = Backbone.from_pretrained(model, revision=revision, **given(dtype=dtype))
    search = given(
        poolers=" ".join(poolers).replace(",", " ").split() if poolers else None,
        adapt=adapt.replace(",", " ").split(),
        seeds=seeds,
        rates=rates,
        drop_behind=drop_behind,
        metric=metric or rows.metric,
        objective=rows.kind.name,
        training=Training(**given(batch_size=batch_size, max_epochs=max_epochs)),
        max_length=max_length,
        long_texts=long_texts,
        plugin=named_plugin(plugin, offset, pooled),
        random_state=seed,
    )
    with log.run(folder.resolve().name, backbone_settings(backbone) | search | given(task=task, pairs=pairs)) as run:
        comparison = compare(
            backbone,
            rows.train[0],
            rows.train[1],
            evaluation=rows.reported,
            validation=rows.validation,
            prompt=prompt,
            sample_weight=rows.weights,
            out=str(folder),
            overwrite=overwrite,
            callback=run,
            **settings,
            **search,
        )
        run.report({"metrics": comparison.metrics, "poolers": {own.pooler: own.score for own in comparison.entries}})
    if text_columns := named_text_columns(columns):
        comparison.model.text_columns_ = text_columns
        comparison.save(str(folder))
    if not as_json:
        print(f"{comparison}\nSaved {comparison.winner} in {folder}, and the report as {folder / REPORT_FILE}")
        return
    shown = ("winner", "verdict", "metric", "metrics", "intervals", "rows", "by_layer", "extraction_seconds")
    result = {name: getattr(comparison, name) for name in shown} | {"poolers": list(map(_line, comparison.entries))}
    result["floor"] = comparison.floor and _line(comparison.floor)
    if comparison.diagnosis is not None:
        by_class, confidence, suspects = comparison.diagnosis
        result |= {"by_class": by_class.records(), "suspects": suspects.records()}
        result["calibration_error"] = confidence.calibration_error
    show_result(result | {"out": str(folder), "report": str(folder / REPORT_FILE)}, as_json)


def _line(entry: Any) -> dict[str, Any]:
    return {**asdict(entry), "score": entry.score, "spread": entry.spread}
