"""`compare`: which head to use, and whether it really beats the mean."""

import shutil
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from glot_jax.adapters import Adaptation, as_adaptation, spelling
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.backbone import BackboneLike
from glot_jax.cache import work_folder
from glot_jax.errors import GlotError, check_choice, check_integer, check_number
from glot_jax.estimators.arguments import (
    RandomState,
    Weights,
    checked_settings,
    further_rows,
    model_config,
    open_backbone,
    task_settings,
    weighted,
)
from glot_jax.estimators.base import Folder
from glot_jax.estimators.loading import ESTIMATORS
from glot_jax.evaluation.diagnosis import Diagnosis, diagnose
from glot_jax.evaluation.entries import intervals, table_entries
from glot_jax.evaluation.layout import report_output
from glot_jax.evaluation.page import Comparison
from glot_jax.evaluation.report import Evaluation
from glot_jax.evaluation.results import BASELINE
from glot_jax.evaluation.suspects import left_out_rows
from glot_jax.fitting.fit import as_fitted
from glot_jax.fitting.job import GivenRows, Job, prepare
from glot_jax.fitting.names import read_for_task
from glot_jax.hosts import check_hosts_agree, on_first_host
from glot_jax.model_config import ModelConfig
from glot_jax.outputs.buckets import as_place
from glot_jax.outputs.first_host import check_on_first_host
from glot_jax.poolers import BestLayerConfig, GlotConfig, MeanConfig
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.saving.model_folder import REPORT_FILE, check_destination
from glot_jax.search.copies import row_groups
from glot_jax.search.driver import RATE_FACTORS, Budget, Search
from glot_jax.search.finalize import finalize
from glot_jax.search.overlap import rows_apart
from glot_jax.search.splits import hold_out
from glot_jax.states.dataset import Examples, held_out_rows
from glot_jax.tables.labels import as_labels_or_none, listed_labels
from glot_jax.tables.reading import inputs_of, is_table, read_table
from glot_jax.tables.sheet import Columns
from glot_jax.tasks.base import Rows, Task, TaskSettings
from glot_jax.tasks.classification import ClassWeight, labelled_numbers
from glot_jax.tasks.kinds import check_options, kind_named, kind_of_rows, kind_of_table
from glot_jax.text.inputs import as_list, as_rows
from glot_jax.training.config import Training, with_metric_named
from glot_jax.training.evaluate import Pass
from glot_jax.training.loop import Callback

_REPORTED_SHARE = 0.2

POOLERS = (
    *("mean", "max", "cls", "adapool", "glot", "glot-no-edges"),
    *("best-layer", "all-layers", "weighted", "mlp", "dwatt", "set", "fc", "cayley", "fusion"),
)

Poolers = Iterable[str] | Mapping[str, str | PoolerConfig]
Adaptations = Adaptation | str | Iterable[Adaptation | str] | None


def compare(
    backbone: BackboneLike | None,
    texts: Any,
    labels: Iterable[Any] | None = None,
    *,
    evaluation: Any = None,
    validation: Any = None,
    sample_weight: Iterable[float] | None = None,
    poolers: Poolers = POOLERS,
    adapt: Adaptations = (),
    seeds: int = 3,
    rates: int = 2,
    drop_behind: bool | None = None,
    metric: str | None = None,
    objective: str | None = None,
    training: Training | None = None,
    max_length: int | None = None,
    prompt: str | None = None,
    long_texts: str | None = None,
    plugin: Plugin | None = None,
    class_weight: ClassWeight = None,
    pairs: str = "joint",
    random_state: RandomState = 0,
    out: Folder | None = None,
    overwrite: bool = False,
    callback: Callback | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Trains every pooler on one pass of the backbone. The same call resumes an interrupted comparison.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one; or None, to compare on your own `States`.
        texts: Texts or pairs. A `Dataset` or `DataFrame` with the usual column names needs no `labels`.
        labels: The label, tags or score of each; None for contrastive pairs.
        evaluation: The rows to report on, as (texts, labels) or a table; or a fraction of `texts`, by default a fifth.
            Nothing is chosen on them.
        validation: Those that choose the epochs, the rates and the winner, likewise. By default a small data set is
            cross-validated, and a tenth is held out of a large one.
        sample_weight: Each row's weight in the loss, [rows].
        poolers: Names; or, to compare configs, a name for each. `mean` is always among them.
        adapt: Ways of adapting the backbone, such as `TopBlocks(4)` or "lora". Each is one more row, on `mean`.
        seeds: How many runs each pooler gets at its best rate.
        rates: How many learning rates each pooler tries, of 1, 0.3, 3, 0.1 and 10 times its usual one.
        drop_behind: Give no further run to a pooler whose first is clearly behind on the held-out rows. By default,
            only where `poolers` is not given.
        metric: What is reported, and what the rates and the winner are chosen by; by default the task's first.
        objective: "classification", "tags", "regression", "similarity" or "contrastive"; by default as the rows imply.
        training: How to train; by default `Training()`.
        max_length: The most tokens that the backbone reads at once; by default 512, or its own limit if lower.
        prompt: Goes before each text, as in "query: "; or around it, where it holds {text}.
        long_texts: "windows" reads all of a text, in overlapping windows of `max_length` tokens; "cut" reads its start.
            By default a text is cut only under a paper's preset.
        plugin: A decoder's states are read under this plug-in, such as `Arach(offset=-0.5)`.
        class_weight: None, "balanced", or a weight for each label.
        pairs: How a classifier or regressor reads a pair: "joint", "concat" or "compare", as in `TextClassifier`.
        random_state: Seeds the splits, and is the first of the seeds.
        out: A folder to save the winner in, with report.html. It may be in a bucket.
        overwrite: Replace a model or a report.html that was copied there, or has been edited.
        callback: Is given a dictionary after each epoch of each run, as in `fit`.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Returns:
        A `Comparison`. Print it for the table; its `model` is the winner.
    """
    if out is not None:
        check_on_first_host(check_destination, as_place(out), overwrite)
        check_on_first_host(report_output(as_place(out) / REPORT_FILE, overwrite).check)
    check_integer("seeds", seeds, 1)
    check_integer("rates", rates, 1, len(RATE_FACTORS))
    training, seed = checked_settings(training, random_state, validation)
    if training.watch:
        raise GlotError(
            "compare judges predictions for whole texts; unset watch, and fit the monitor with TextClassifier"
        )
    plain_config = partial(
        model_config, "mean", None, training, max_length=max_length, prompt=prompt, long_texts=long_texts, plugin=plugin
    )
    unopened = _configs(poolers, adapt, plain_config(None))  # Refuses a wrong setting before any work.

    kind, rows = _read_rows(texts, labels, objective)
    if kind.answers_tokens:
        raise GlotError(
            "compare is for heads of whole texts, and these rows have spans; train each tagger with "
            "glot train or SpanTagger, and set two side by side with glot evaluate --against"
        )
    is_set = {"class_weight": class_weight is not None, "pairs": pairs != "joint"}
    check_options(kind, {option: option for option in is_set if is_set[option]})
    metric = metric or kind.metric_names[0]
    check_choice("metric", metric, kind.metric_names)
    with_metric_named(training, kind.metric_names)
    settings = task_settings(training, pairs=pairs, class_weight=class_weight)
    task, rows, weights = _posed(kind, rows, settings, sample_weight)
    reported_rows = further_rows(task, evaluation, "evaluation")
    given = GivenRows(
        task=task,
        rows=rows,
        weights=weights,
        validation=further_rows(task, validation, "validation"),
        reported=reported_rows,
        training=training,
        seed=seed,
    )
    given, shared_rows = _with_rows_set_aside(given, evaluation)
    if not task.gives_probabilities:  # The unit of the numbers comes from rows that are not reported.
        given = replace(given, task=kind.from_rows(given.rows, settings))

    opened = open_backbone(backbone, list(unopened.values()), given.rows.inputs)
    plain = read_for_task(plain_config(opened), task, opened, prompt, training)
    configs = {name: replace(plain, pooler=own.pooler, adapt=own.adapt) for name, own in unopened.items()}
    adapts = any(config.adapt is not None for config in configs.values())
    job = Job(**vars(given), backbone=opened, config=plain, adapts=adapts)
    configs = {name: job.settled(config) for name, config in configs.items()}

    candidates = [(name, config.pooler, config.adapt) for name, config in configs.items()]
    check_hosts_agree("settings of the comparison", lambda: [candidates, metric, seeds, rates, drop_behind])

    started = time.perf_counter()
    dataset, hints, reported = prepare(job, progress)
    for name, examples in (("evaluation", reported), ("validation", dataset.held_out)):
        if len(examples) < 2:
            raise GlotError(f"there are too few {name} rows for a comparison; give more rows, or {name} rows apart")
    # Finished runs are kept here, so that an interrupted comparison makes none twice.
    folder = work_folder("comparisons", dataset.fingerprint(dataset.folds, metric))
    search = Search(
        dataset, training, metric=metric, hints=hints, checkpoints=folder, callback=callback, progress=progress
    )
    each_layer = job.settled(replace(plain, pooler=BestLayerConfig()))
    search.store([*configs.values(), each_layer])
    extraction_seconds = time.perf_counter() - started

    by_layer = [trial.alone for trial in search.survey("best-layer", each_layer, seed) if trial.alone]
    layer_targets = held_out_rows(search.first_folds).targets
    if drop_behind is None:
        drop_behind = poolers is POOLERS
    standings = search.run(configs, Budget(seed=seed, rates=rates, seeds=seeds, drop_behind=drop_behind))
    entries, floor = table_entries(search, standings, plain, reported)

    final = finalize(search, search.best(standings[0].trials), refit=True)
    task, winner = final.task, final.trial.trained
    fitted = as_fitted(search, final, replace(training, learning_rate=winner.learning_rate))
    fitted.report["shared_rows"] = shared_rows
    outputs = Pass(search.dataset_for(winner.candidate.config), reported).outputs(final.model)
    evaluated = Evaluation.of(task.judged(reported.inputs.tolist(), outputs, reported.targets))

    comparison = Comparison(
        entries=entries,
        model=ESTIMATORS[task.estimator].from_fitted(fitted).set_params(progress=progress),
        metric=metric,
        evaluation=evaluated,
        by_layer=[score.figures[metric] for score in by_layer],
        layer_intervals=intervals(task, metric, layer_targets, [[score.decisions] for score in by_layer]),
        rows={"train": len(dataset.folds[0].train), "held_out": len(dataset.held_out), "reported": len(reported)},
        folds=len(dataset.folds),
        shared_rows=shared_rows,
        rates=rates,
        extraction_seconds=extraction_seconds,
        floor=floor,
        stored_share=_stored_share(search),
        diagnosis=_diagnosis(search, task, plain, reported, evaluated, is_reported_ours=reported_rows is None),
    )
    if out is not None:
        comparison.save(out, overwrite=overwrite)
    if folder is not None:
        on_first_host(shutil.rmtree, folder, ignore_errors=True)
    return comparison


def _stored_share(search: Search) -> float | None:
    corpus = search.dataset.corpus
    return None if corpus.has_live_states else 1 - search.tokens_extracted / max(int(corpus.lengths.sum()), 1)


def _configs(poolers: Poolers, adapt: Adaptations, plain: ModelConfig) -> dict[str, ModelConfig]:
    named = poolers if isinstance(poolers, Mapping) else {str(name): name for name in as_list(poolers, "poolers")}
    configs = {
        name: GlotConfig(density=0.0) if pooler == "glot-no-edges" else as_config(pooler)
        for name, pooler in named.items()
    }
    if any(config.is_of_checkpoint for config in configs.values()):
        raise GlotError("the pooler recipe tokenizes in its own way, so it cannot share a comparison's states")
    adaptations = map(as_adaptation, [adapt] if isinstance(adapt, Adaptation | str) else adapt or ())
    frozen = {name: replace(plain, pooler=config) for name, config in ({BASELINE: MeanConfig()} | configs).items()}
    return frozen | {spelling(adaptation): replace(plain, adapt=adaptation) for adaptation in adaptations}


def _read_rows(texts: Any, labels: Any, objective: str | None) -> tuple[type[Task], Rows]:
    if labels is None and is_table(texts):
        table = read_table(texts, Columns(objective=objective), may_be_empty=False)
        kind = kind_of_table(table)
        return kind, kind.rows_to_train(table)
    rows = Rows(as_rows(inputs_of(texts, None), "texts"), None if labels is None else listed_labels(labels))
    return kind_of_rows(*rows) if objective is None else kind_named(objective), rows


def _posed(kind: type[Task], rows: Rows, settings: TaskSettings, sample_weight: Any) -> tuple[Task, Rows, Weights]:
    """The task, its checked rows, and their weights."""
    task = kind.from_rows(rows, settings)
    if not kind.has_one_label:
        return task, *weighted(task.checked(rows), sample_weight)
    labels = as_labels_or_none(rows.targets, len(rows.inputs))
    rows, weights = weighted(rows._replace(targets=labels), sample_weight)
    rows, weights = task.checked(rows, "training"), weights[labelled_numbers(rows.targets)]
    if sample_weight is not None:  # A class may have lost all of its rows.
        task = kind.from_rows(rows, settings)
    return task, rows, weights


def _with_rows_set_aside(given: GivenRows, evaluation: Any) -> tuple[GivenRows, int]:
    """It also gives how many rows were left out of training, since they repeat those to choose or to report on."""
    reported = given.reported
    if reported is None:
        share = _REPORTED_SHARE if evaluation is None else evaluation
        check_number("evaluation, as a fraction of the rows,", share, 0, 0.5)
        kept, held = hold_out(given.task, given.rows, row_groups(given.task, given.rows.inputs), share, given.seed)
        reported = given.rows.take(held)
        given = replace(given, rows=given.rows.take(kept), weights=given.weights[kept])

    given_rows, validation = given.row_count, given.validation
    if validation is not None and not given.training.keep_shared_rows:
        apart = rows_apart(type(given.task), validation, reported.inputs, ("validation", "evaluation"))
        validation = validation.take(apart)
    given = given.apart_from(given.reported, "evaluation").apart_from(validation, "validation")
    return replace(given, validation=validation, reported=reported), given_rows - given.row_count


def _diagnosis(
    search: Search, task: Any, plain: ModelConfig, reported: Examples, evaluated: Evaluation, is_reported_ours: bool
) -> Diagnosis | None:
    """Reported rows that were split off the training rows are suspects too."""
    if not task.gives_probabilities:
        return None
    return diagnose(task, evaluated, left_out_rows(search, plain, reported if is_reported_ours else None))
