"""`glot train`."""

import json
import shutil
import time
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from glot_jax.cli.options import AsJson, LabelColumn, Seed, TextColumn
from glot_jax.cli.output import show_result
from glot_jax.cli.runtime import prepare_process
from glot_jax.errors import GlotError


def _option(panel: str, text: str) -> Any:
    return Option(help=text, rich_help_panel=panel)


def train(
    model: Annotated[str, Option(help="The backbone's hub name or folder.")],
    train: Annotated[Path, Option(help="Texts and labels, as JSON Lines.")],
    out: Annotated[Path, Option(help="The folder to save the model in.")],
    eval_file: Annotated[Path | None, Option("--eval", help="Rows to report on. Nothing is chosen on them.")] = None,
    validation: Annotated[Path | None, Option(help="Rows to choose the epoch on, instead of held-out ones.")] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    revision: Annotated[str | None, _option("Backbone", "A hub branch, tag or commit.")] = None,
    dtype: Annotated[str, _option("Backbone", "float32 or bfloat16.")] = "float32",
    max_length: Annotated[int | None, _option("Backbone", "Cut texts to this many tokens; by default 512.")] = None,
    pooler: Annotated[str, _option("Pooler", "glot, adapool, mean, max or cls.")] = "glot",
    layer: Annotated[
        int | None, _option("Pooler", "The layer to read; by default the last. 0 is the embeddings.")
    ] = None,
    density: Annotated[
        float | None, _option("Pooler", "glot: the share of token pairs to join; by default 0.1.")
    ] = None,
    tau: Annotated[float | None, _option("Pooler", "glot: a fixed cosine threshold instead of a density.")] = None,
    convolution: Annotated[str | None, _option("Pooler", "glot: gat (the default), gcn or gin.")] = None,
    learning_rate: Annotated[float | None, _option("Training", "By default the pooler's own.")] = None,
    batch_size: Annotated[int | None, _option("Training", "By default 32.")] = None,
    max_epochs: Annotated[
        int | None, _option("Training", "By default, train until the metric stops improving.")
    ] = None,
    metric: Annotated[
        str | None, _option("Training", "What to stop on: loss (the default), accuracy, f1 or mcc.")
    ] = None,
    class_weight: Annotated[str | None, _option("Training", """balanced, or JSON such as '{"spam": 3}'.""")] = None,
) -> None:
    """Train a classifier and save it. The same command resumes an interrupted run."""
    started = time.perf_counter()
    from glot_jax.data.labels import class_numbers, find_classes
    from glot_jax.data.tables import read_labelled
    from glot_jax.models.folder import check_destination

    out = out.expanduser().resolve()
    check_destination(out)
    texts, labels = read_labelled(train, text_column, label_column)
    reported, chosen_on = (
        read_labelled(file, text_column, label_column) if file else None for file in (eval_file, validation)
    )
    classes = find_classes(labels)
    for rows in filter(None, (reported, chosen_on)):
        class_numbers(rows[1], classes)

    prepare_process()
    from glot_jax import Backbone, TextClassifier, Training

    config = _pooler_config(pooler, _given(layer=layer, density=density, tau=tau, convolution=convolution))
    training = Training(
        **_given(learning_rate=learning_rate, batch_size=batch_size, max_epochs=max_epochs, metric=metric)
    )
    weights = _class_weight(class_weight, labels)
    backbone = Backbone.from_pretrained(model, revision=revision, dtype=dtype)
    classifier = TextClassifier(
        backbone, config, training=training, max_length=max_length, class_weight=weights, random_state=seed
    )
    checkpoints = out.with_name(f".{out.name}.checkpoints")
    classifier.fit(texts, labels, validation=chosen_on, checkpoints=checkpoints).save(out)
    shutil.rmtree(checkpoints, ignore_errors=True)

    report = dict(classifier.report_)
    result: dict[str, Any] = {"model": backbone.name, "pooler": {"name": pooler, **report.pop("pooler")}}
    result["training"] = report
    if report["held_out_rows"]:
        result["held_out"] = classifier.history_[report["best_epoch"] - 1]
    result["metrics"] = {}
    if reported:
        result["training"]["tokens_extracted"] += classifier._store(reported[0])
        result["metrics"] = classifier.evaluate(*reported)
    show_result(result | {"out": str(out), "seconds": time.perf_counter() - started}, as_json)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _pooler_config(name: str, settings: dict[str, Any]) -> Any:
    from glot_jax.poolers.base import config_class

    kind = config_class(name)
    if foreign := settings.keys() - {field.name for field in fields(kind)}:
        raise GlotError(f"--{min(foreign)} does not apply to the pooler {name}")
    return kind(**settings)


def _class_weight(setting: str | None, labels: list[Any]) -> Any:
    if setting in (None, "balanced"):
        return setting
    try:
        weights = json.loads(str(setting)).items()
    except (AttributeError, ValueError) as error:
        raise GlotError(
            f"""--class-weight must be balanced, or JSON such as '{{"spam": 3}}'; got {setting}"""
        ) from error
    # JSON's keys are strings, whatever the labels are.
    by_name = {label if isinstance(label, str) else json.dumps(label): label for label in labels}
    return {by_name.get(name, name): weight for name, weight in weights}
