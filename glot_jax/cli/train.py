"""`glot train`."""

import hashlib
import sys
import time
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from glot_jax.cache import work_folder
from glot_jax.cli import options
from glot_jax.cli.columns import TRAINING_ROWS, takes_columns
from glot_jax.cli.options import given, option
from glot_jax.cli.runtime import check_before_work, prepare_process, show_result
from glot_jax.errors import GlotError
from glot_jax.outputs.buckets import Place, as_place
from glot_jax.outputs.files import check_writable, remove_work_folder
from glot_jax.tables.sheet import Columns
from glot_jax.tracking import Log, backbone_settings, settings_of

_POOLERS = (
    "The part of the head that turns hidden states into one vector. The default is fusion for classes and "
    "tags (glot with --adapt, --layer, --tau or --convolution), context for spans, and otherwise glot. auto "
    "chooses among a few. Poolers of tokens: glot, adapool, rolling-max, mean, max, cls. Poolers of layers: "
    "cayley, fc, set, weighted, dwatt, mlp, best-layer, all-layers. Poolers of both: fusion, token-cayley. "
    "For spans: context, tokens. recipe pools as a sentence-transformers checkpoint does, and by default cuts "
    "texts at that checkpoint's length limit."
)


@takes_columns(TRAINING_ROWS)
def train(
    model: options.BackboneName,
    out: Annotated[
        Path, Option(help="The folder to save the model in. It may be in a bucket, such as gs://bucket/run.")
    ],
    train: options.TrainFile = None,
    classes: Annotated[
        str | None,
        Option(
            metavar="a,b,c|FILE",
            help="The names of the classes. With them, you can train on few labels (few-shot) or none (zero-shot).",
        ),
    ] = None,
    eval_file: options.EvalFile = None,
    validation: options.ValidationFile = None,
    task: options.TaskName = None,
    data_dir: options.DataDir = None,
    seed: options.Seed = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    log_to: options.LogTo = None,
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
    pooler: Annotated[str | None, option("Pooler", _POOLERS)] = None,
    layer: Annotated[
        int | None,
        option(
            "Pooler",
            "The layer that the pooler reads, where 0 is the embeddings. By default it is the last; rolling-max reads "
            "the middle one, and best-layer tries each.",
        ),
    ] = None,
    density: Annotated[
        float | None,
        option(
            "Pooler",
            "The fraction of token pairs that the token graph joins; by default 0.1 for glot and fusion, and 0 for "
            "context.",
        ),
    ] = None,
    tau: Annotated[
        float | None, option("Pooler", "For glot, join tokens whose cosine is above this, instead of using --density.")
    ] = None,
    convolution: Annotated[
        str | None,
        option(
            "Pooler",
            "The graph convolution. For glot: gat (the default), gcn or gin. For cayley and fc: gin (the default) or "
            "gcn.",
        ),
    ] = None,
    skip_first_token: Annotated[
        bool | None, option("Pooler", "Leave each text's first token out of the average, as can suit a decoder.")
    ] = None,
    adapt: Annotated[
        str | None,
        option(
            "Training", "Also fine-tune a copy of the backbone, or of a part of it: top:K, lora, lora:RANK or full."
        ),
    ] = None,
    objective: options.Objective = None,
    pairs: options.Pairs = None,
    shots: Annotated[int | None, option("Training", "Use only this many rows of each class.")] = None,
    learning_rate: Annotated[
        float | None,
        option("Training", "The learning rate; by default the pooler's own, or with --adapt that method's own."),
    ] = None,
    batch_size: options.BatchSize = None,
    max_epochs: options.MaxEpochs = None,
    metric: Annotated[
        str | None,
        option(
            "Training", "The metric for early stopping: loss (the default), or one of the task's metrics, such as f1."
        ),
    ] = None,
    class_weight: options.ClassWeight = None,
    checkpoints_root: Annotated[
        Path | None,
        option(
            "Training",
            "A folder or bucket address in which to keep checkpoints for resuming; by default the cache.",
            "--checkpoints",
        ),
    ] = None,
) -> None:
    """Train a classifier, tagger, regressor or sentence encoder, and save it.

    To resume an interrupted run, run the same command again.
    """
    started = time.perf_counter()
    from glot_jax.cli.inputs import read_inputs
    from glot_jax.cli.sheets.class_lists import read_classes
    from glot_jax.cli.sheets.piles import named_text_columns
    from glot_jax.saving.model_folder import check_destination

    log = Log(log_to)
    folder = as_place(out).resolve()
    check_before_work(check_destination, folder, overwrite)
    if checkpoints_root is not None:
        check_before_work(check_writable, as_place(checkpoints_root), "keep checkpoints in")
    columns = replace(columns, objective=objective)
    described = None if classes is None else read_classes(classes)
    files = train, validation, eval_file
    rows = read_inputs(files, task, data_dir, columns, (model, revision), list(described) if described else None)
    own = rows.task_options(classes=described, class_weight=class_weight, pairs=pairs, shots=shots)

    prepare_process()
    given_rows, rows = len(rows.train.inputs), rows.apart_from_reported()
    from glot_jax import Backbone, Training
    from glot_jax.adapters import as_adaptation
    from glot_jax.arach.built_in import named_plugin
    from glot_jax.estimators.classifier import default_pooler
    from glot_jax.estimators.loading import ESTIMATORS
    from glot_jax.training.checkpoints import DivergedError

    settings = given(layer=layer, density=density, tau=tau, convolution=convolution, skip_first_token=skip_first_token)
    has_layers = rows.kind.gives_probabilities and adapt is None
    if rows.kind.answers_tokens:
        pooler = pooler or "context"
    config = None  # The default head is only trained where there are rows enough.
    if pooler or settings or not has_layers:
        config = _pooler_config(pooler or default_pooler(has_layers, settings), settings)
    training = Training(
        **given(learning_rate=learning_rate, batch_size=batch_size, max_epochs=max_epochs, metric=metric)
    )
    own |= {} if adapt is None else {"adapt": as_adaptation(adapt)}
    own |= given(long_texts=long_texts, plugin=named_plugin(plugin, offset, pooled), random_state=seed)
    backbone = Backbone.from_pretrained(model, revision=revision, **given(dtype=dtype))
    kind: Any = ESTIMATORS[rows.kind.estimator]
    estimator = kind(backbone, config, training=training, max_length=max_length, prompt=prompt, **own)
    rows.show_columns()
    if described:  # With no labels, nothing else would show that the list was misread.
        print(f"{len(described)} classes: {list(described)!r:.2000}", file=sys.stderr)
    checkpoints = _checkpoints_for(folder, checkpoints_root)
    with log.run(folder.name, backbone_settings(backbone) | settings_of(estimator) | given(task=task)) as run:
        try:
            estimator.fit(
                *rows.train,
                validation=rows.validation,
                sample_weight=rows.weights,
                checkpoints=None if checkpoints is None else str(checkpoints),
                callback=run,
            )
        except DivergedError:
            _forget(checkpoints)
            raise
        estimator.report_["shared_rows"] += given_rows - len(rows.train.inputs)
        estimator.text_columns_ = named_text_columns(columns)
        estimator.save(str(folder), overwrite=overwrite)
        result = {"model": backbone.name, "objective": rows.kind.name, **_outcome(estimator)}
        evaluation = None
        if rows.reported is not None:
            evaluation, tokens_extracted = _evaluate(estimator, rows.reported)
            result["training"]["tokens_extracted"] += tokens_extracted
            result |= {"evaluation_rows": len(rows.reported.inputs)}
            result |= {"metrics": evaluation.metrics, "intervals": evaluation.intervals}
        run.report(result)
    _forget(checkpoints)
    result |= {"out": str(folder), "seconds": time.perf_counter() - started}
    if as_json:
        show_result(result, as_json)
    else:
        print(*_summary(estimator, result, evaluation), sep="\n")


def _checkpoints_for(out: Place, root: Path | None) -> Place | None:
    """A folder of this command's own, so that deleting it takes nothing else from `root`."""
    name = hashlib.sha256(bytes(out)).hexdigest()[:16]
    return work_folder("checkpoints", name) if root is None else as_place(root) / name


def _forget(checkpoints: Place | None) -> None:
    from glot_jax.hosts import on_first_host

    if checkpoints is not None:
        on_first_host(remove_work_folder, checkpoints)


def _outcome(estimator: Any) -> dict[str, Any]:
    report = dict(estimator.report_)
    pooler = "auto" if "auto" in report else estimator.pipeline_.config.pooler.name
    result = {"pooler": {"name": pooler, **report.pop("auto", {}), **report.pop("pooler")}, "training": report}
    result["held_out"] = report.pop("held_out")
    report.pop("calibration", None)
    if "labels" in report:
        result["labels"] = report.pop("labels")
    if "floor" in report:
        floor = report.pop("floor")
        result["floor"] = {"name": floor["name"], "head_share": floor["head_share"], **floor.get("baseline", {})}
    result["held_out_intervals"] = report.pop("intervals")
    return result | {"metrics": result["held_out"] or {}, "intervals": result["held_out_intervals"] or {}}


def _evaluate(estimator: Any, reported: Any) -> tuple[Any, int]:
    """It also gives how many tokens went through the backbone."""
    from glot_jax.evaluation.report import Evaluation
    from glot_jax.pipeline import storing_states

    with storing_states() as tokens_extracted:
        judged = estimator.pipeline_.task.judge(estimator.answerer_, reported)
    return Evaluation.of(judged), sum(tokens_extracted)


def _summary(estimator: Any, result: dict[str, Any], evaluation: Any) -> Iterator[str]:
    from glot_jax.saving.report_in_words import how_good, seldom_found_in_words, what_answers

    report = estimator.report_
    yield what_answers(report, estimator.pipeline_.config.pooler.name)
    if report["shared_rows"]:
        yield f"{report['shared_rows']:,} rows were left out of training, since they repeat rows that it is scored on."
    yield how_good(report)
    if report.get("seldom_found"):
        yield f"It seldom finds {seldom_found_in_words(report)}."
    if report.get("calibrated") is False:
        yield "Its probabilities are not calibrated, so use them only to rank its predictions."
    if evaluation is not None:
        yield f"\n{evaluation}\n"
    yield f"Saved in {result['out']}, after {result['seconds']:.0f} s."


def _pooler_config(name: str, settings: dict[str, Any]) -> Any:
    from glot_jax.fitting.job import AUTO
    from glot_jax.poolers.base import config_class

    own = set() if name == AUTO else {field.name for field in fields(config_class(name))}
    foreign = settings.keys() - own
    if foreign:
        raise GlotError(f"--{min(foreign)} does not apply to the pooler {name}")
    return name if name == AUTO else config_class(name)(**settings)
