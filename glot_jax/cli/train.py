"""`glot train`."""

import hashlib
import json
import shutil
import time
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from glot_jax.cli.options import AsJson, LabelColumn, NegativeColumn, PairColumn, Seed, TextColumn
from glot_jax.cli.output import show_result
from glot_jax.cli.runtime import prepare_process
from glot_jax.errors import GlotError, check_choice

if TYPE_CHECKING:
    from glot_jax.data.tables import Table

_OBJECTIVES = ("classification", "similarity", "contrastive")
_POOLERS = (
    "Of tokens: glot, adapool, mean, max, cls. "
    "Of layers: cayley, fc, set, weighted, dwatt, mlp, best-layer, all-layers. Of both: fusion."
)


def _option(panel: str, text: str) -> Any:
    return Option(help=text, rich_help_panel=panel)


def train(
    model: Annotated[str, Option(help="The backbone's hub name or folder.")],
    train: Annotated[Path, Option(help="Texts or pairs, with any labels or scores, as JSON Lines.")],
    out: Annotated[Path, Option(help="The folder to save the model in.")],
    eval_file: Annotated[Path | None, Option("--eval", help="Rows to report on. Nothing is chosen on them.")] = None,
    validation: Annotated[Path | None, Option(help="Rows to choose the epoch on, instead of held-out ones.")] = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    label_column: LabelColumn = None,
    negative_column: NegativeColumn = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    revision: Annotated[str | None, _option("Backbone", "A hub branch, tag or commit.")] = None,
    dtype: Annotated[str, _option("Backbone", "float32 or bfloat16.")] = "float32",
    max_length: Annotated[int | None, _option("Backbone", "Cut texts to this many tokens; by default 512.")] = None,
    pooler: Annotated[str, _option("Pooler", _POOLERS)] = "glot",
    layer: Annotated[
        int | None, _option("Pooler", "The layer to read; by default the last. 0 is the embeddings.")
    ] = None,
    density: Annotated[
        float | None, _option("Pooler", "glot: the share of token pairs to join; by default 0.1.")
    ] = None,
    tau: Annotated[float | None, _option("Pooler", "glot: a fixed cosine threshold instead of a density.")] = None,
    convolution: Annotated[
        str | None, _option("Pooler", "glot: gat (the default), gcn or gin. cayley and fc: gin (the default) or gcn.")
    ] = None,
    objective: Annotated[
        str | None, _option("Training", "classification, similarity or contrastive; by default what the columns imply.")
    ] = None,
    pairs: Annotated[
        str | None, _option("Training", "How a classifier reads a pair: joint (the default), compare or concat.")
    ] = None,
    shots: Annotated[int | None, _option("Training", "Use only this many rows of each class.")] = None,
    learning_rate: Annotated[float | None, _option("Training", "By default the pooler's own.")] = None,
    batch_size: Annotated[int | None, _option("Training", "By default 32.")] = None,
    max_epochs: Annotated[
        int | None, _option("Training", "By default, train until the metric stops improving.")
    ] = None,
    metric: Annotated[
        str | None, _option("Training", "What to stop on: loss (the default), accuracy, f1, mcc, spearman or pearson.")
    ] = None,
    class_weight: Annotated[str | None, _option("Training", """balanced, or JSON such as '{"spam": 3}'.""")] = None,
) -> None:
    """Train a classifier or a sentence encoder, and save it. The same command resumes an interrupted run."""
    started = time.perf_counter()
    from glot_jax.data.labels import class_numbers, find_classes
    from glot_jax.data.tables import Columns, read_table
    from glot_jax.models.folder import check_destination

    out = out.expanduser().resolve()
    check_destination(out)
    columns = Columns(text_column, pair_column, label_column, negative_column)
    table = read_table(train, columns, may_be_empty=False)
    check_choice("objective", objective := objective or table.objective, _OBJECTIVES)
    texts, targets = table.examples(objective, table.holds_pairs)
    reported, chosen_on = (
        _further_examples(file, table, objective) if file else None for file in (eval_file, validation)
    )
    if chosen_on and (chosen_on[1] is None) != (targets is None):
        raise GlotError(
            f"{validation} has {'no ' * (targets is not None)}scores, so it cannot validate {objective} training"
        )
    for_classes = _given(class_weight=class_weight, pairs=pairs, shots=shots)
    if objective == "classification":
        classes = find_classes(targets)
        for rows in filter(None, (reported, chosen_on)):
            class_numbers(rows[1], classes)
        if pairs and not table.holds_pairs:
            raise GlotError(f"--pairs does not apply, since {train} holds single texts; see --pair-column")
        for_classes["class_weight"] = _class_weight(class_weight, targets)
    elif for_classes:
        raise GlotError(f"--{min(for_classes).replace('_', '-')} does not apply to {objective} training")

    prepare_process()
    from glot_jax import Backbone, SentenceEncoder, TextClassifier, Training
    from glot_jax.features.store import cache_root

    config = _pooler_config(pooler, _given(layer=layer, density=density, tau=tau, convolution=convolution))
    training = Training(
        **_given(learning_rate=learning_rate, batch_size=batch_size, max_epochs=max_epochs, metric=metric)
    )
    backbone = Backbone.from_pretrained(model, revision=revision, dtype=dtype)
    kind: Any = TextClassifier if objective == "classification" else SentenceEncoder
    estimator = kind(backbone, config, training=training, max_length=max_length, random_state=seed, **for_classes)
    checkpoints = cache_root() / "checkpoints" / hashlib.sha256(bytes(out)).hexdigest()[:16]
    estimator.fit(texts, targets, validation=chosen_on, checkpoints=checkpoints).save(out)
    shutil.rmtree(checkpoints, ignore_errors=True)

    result = {"model": backbone.name, "objective": objective, **_outcome(estimator, pooler, reported)}
    show_result(result | {"out": str(out), "seconds": time.perf_counter() - started}, as_json)


def _further_examples(file: Path, train: "Table", objective: str) -> tuple[list[Any], Any]:
    """A sentence encoder can be scored on pairs with or without scores, whichever it was trained on."""
    from glot_jax.data.tables import read_table

    table = read_table(file, train.named, may_be_empty=False)
    return table.examples(objective if objective == "classification" else table.encoder_objective, train.holds_pairs)


def _outcome(estimator: Any, pooler: str, reported: tuple[Any, Any] | None) -> dict[str, Any]:
    report = dict(estimator.report_)
    result = {"pooler": {"name": pooler, **report.pop("pooler")}, "training": report}
    if report["held_out_rows"]:
        result["held_out"] = estimator.history_[report["best_epoch"] - 1]
    if reported:
        report["tokens_extracted"] += estimator._store(reported[0])
    return result | {"metrics": estimator.evaluate(*reported) if reported else {}}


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
