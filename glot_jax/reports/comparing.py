"""`compare`: which head to use, and whether it really beats the mean."""

import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from glot_jax.adapters import Adaptation, as_adaptation, spelling
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.backbone import BackboneLike
from glot_jax.cache import work_folder
from glot_jax.data.files import Output
from glot_jax.data.labels import as_labels_or_none, listed_labels
from glot_jax.data.reading import inputs_of, is_table, read_table
from glot_jax.data.sheet import Columns
from glot_jax.data.texts import as_list, as_rows
from glot_jax.devices import on_first_host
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
from glot_jax.estimators.fitting import as_fitted
from glot_jax.estimators.folder import check_destination
from glot_jax.estimators.loading import ESTIMATORS
from glot_jax.estimators.names import names_as_rows, read_for_predicting
from glot_jax.estimators.scripts import check_readable
from glot_jax.model import ModelConfig
from glot_jax.poolers import BestLayerConfig, GlotConfig, MeanConfig
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.poolers.recipe import RecipeConfig
from glot_jax.reports.comparison import REPORT_FILE, Comparison
from glot_jax.reports.diagnosis import Diagnosis, diagnose, mistakes
from glot_jax.reports.results import BASELINE, Entry, Interval
from glot_jax.search.copies import row_groups
from glot_jax.search.driver import RATE_FACTORS, Budget, Search, Standing
from glot_jax.search.estimate import plain_estimate
from glot_jax.search.finalize import finalize
from glot_jax.search.floors import Hints, out_of_fold
from glot_jax.search.overlap import rows_apart
from glot_jax.search.splits import as_folds, deal_folds, hold_out, split_dataset
from glot_jax.states.dataset import Examples, held_out_rows
from glot_jax.tasks.base import Outputs, Rows, Task
from glot_jax.tasks.classification import Classification, ClassWeight, Labelling, labelled_numbers
from glot_jax.tasks.embedding import Embedding
from glot_jax.tasks.kinds import check_options, kind_named, kind_of_rows, kind_of_table, rows_to_train
from glot_jax.training.config import Training, with_metric_named
from glot_jax.training.evaluate import Pass, Score
from glot_jax.training.loop import Callback

_REPORTED_SHARE = 0.2
_RESAMPLES = 1000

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
        evaluation: The rows to report on, as (texts, labels) or a table; or a share of `texts`, by default a fifth.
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
        out: A folder to save the winner in, with report.html.
        overwrite: Replace a model or a report.html that was copied there, or has been edited.
        callback: Is given a dictionary after each epoch of each run, as in `fit`.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Returns:
        A `Comparison`. Print it for the table; its `model` is the winner.
    """
    if out is not None:
        check_destination(Path(out).expanduser(), overwrite)
        Output(Path(out, REPORT_FILE).expanduser(), "report", overwrite).check()
    check_integer("seeds", seeds, 1)
    check_integer("rates", rates, 1, len(RATE_FACTORS))
    training, seed = checked_settings(training, random_state, validation)
    reading = {"max_length": max_length, "prompt": prompt, "long_texts": long_texts, "plugin": plugin}
    plain = model_config(MeanConfig(), None, training, None, **reading)
    configs = _configs(poolers, adapt, plain)

    kind, rows = _read_rows(texts, labels, objective)
    is_set = {"class_weight": class_weight is not None, "pairs": pairs != "joint"}
    check_options(kind, {option: option for option in is_set if is_set[option]})
    metric = metric or kind.metric_names[0]
    check_choice("metric", metric, kind.metric_names)
    with_metric_named(training, kind.metric_names)
    own_settings = task_settings(training, pairs=pairs, class_weight=class_weight)
    task = kind.from_rows(rows, own_settings)
    if isinstance(task, Classification):
        rows, weights = weighted(
            rows._replace(targets=as_labels_or_none(rows.targets, len(rows.inputs))), sample_weight
        )
        rows, weights = task.checked(rows, "training"), weights[labelled_numbers(rows.targets)]
    else:
        rows, weights = weighted(task.checked(rows), sample_weight)
    if isinstance(task, Classification) and sample_weight is not None:  # A class may have lost all of its rows.
        task = kind.from_rows(rows, own_settings)
    given_rows = len(weights)
    rows, weights, reported_rows = _set_aside(task, rows, weights, evaluation, training, seed)
    validation_rows = further_rows(task, validation, "validation")
    if validation_rows is not None and not training.keep_shared_rows:
        apart = rows_apart(kind, validation_rows, reported_rows.inputs, ("validation", "evaluation"))
        validation_rows = validation_rows.take(apart)
        kept = rows_apart(kind, rows, validation_rows.inputs, ("training", "validation"))
        rows, weights = rows.take(kept), weights[kept]
    is_reported_ours = isinstance(evaluation, Real | None)
    shared_rows = given_rows - len(weights) - (len(reported_rows.inputs) if is_reported_ours else 0)
    if not isinstance(task, Labelling):  # The unit of the numbers comes from rows that are not reported.
        task = kind.from_rows(rows, own_settings)

    opened = open_backbone(backbone, list(configs.values()), rows.inputs)
    check_readable(opened, rows.inputs)
    plain = model_config(MeanConfig(), None, training, opened, **reading)
    configs = {name: replace(config, plugin=plain.plugin) for name, config in configs.items()}
    if not isinstance(task, Embedding):
        plain = read_for_predicting(plain, opened, prompt, training)
        configs = {name: read_for_predicting(config, opened, prompt, training) for name, config in configs.items()}
    names = None
    if isinstance(task, Classification) and task.pairs is None and training.floor is not False:
        names = names_as_rows(task.classes.tolist(), {}, opened)
    started = time.perf_counter()
    dataset, (reported, name_examples) = split_dataset(
        plain.reader(opened),
        task,
        rows,
        weights,
        validation_rows,
        training,
        seed,
        further=[reported_rows, names],
        adapts=any(config.adapt is not None for config in configs.values()),
        progress=progress,
    )
    for name, examples in (("evaluation", reported), ("validation", dataset.held_out)):
        if len(examples) < 2:
            raise GlotError(f"there are too few {name} rows for a comparison; give more rows, or {name} rows apart")
    # Finished runs are kept here, so that an interrupted comparison makes none twice.
    folder = work_folder("comparisons", dataset.fingerprint(dataset.folds, metric))
    hints = Hints(name_examples if names else None)
    search = Search(
        dataset, training, metric=metric, hints=hints, checkpoints=folder, callback=callback, progress=progress
    )
    each_layer = replace(plain, pooler=BestLayerConfig())
    search.store([*configs.values(), each_layer])
    extraction_seconds = time.perf_counter() - started

    by_layer = [trial.alone for trial in search.survey("best-layer", each_layer, seed) if trial.alone]
    layer_rows = held_out_rows(search.first_folds)
    standings = search.run(
        configs, Budget(seed, rates, seeds, poolers is POOLERS if drop_behind is None else drop_behind)
    )
    entries, floor = _entries(search, standings, plain, reported)
    final = finalize(search, search.best(standings[0].trials), refit=True)
    winner = final.trial.trained
    outputs = Pass(search.dataset_for(winner.candidate.config), reported).outputs(final.model)
    decisions = final.task.decisions(outputs, reported.targets)
    fitted = as_fitted(search, final, replace(training, learning_rate=winner.learning_rate))
    fitted.report["shared_rows"] = shared_rows
    found = plain_estimate(task.metrics, row_groups(task, reported_rows.inputs), decisions, reported.targets)

    comparison = Comparison(
        entries=entries,
        model=ESTIMATORS[task.estimator].from_fitted(fitted).set_params(progress=progress),
        metric=metric,
        metrics=found.figures,
        intervals=found.intervals,
        by_layer=[score.figures[metric] for score in by_layer],
        layer_intervals=intervals(task, metric, layer_rows.targets, [[score.decisions] for score in by_layer]),
        rows={"train": len(dataset.folds[0].train), "held_out": len(dataset.held_out), "reported": len(reported)},
        folds=len(dataset.folds),
        shared_rows=shared_rows,
        rates=rates,
        extraction_seconds=extraction_seconds,
        mistakes=mistakes(task, reported, decisions),
        floor=floor,
        stored_share=1 - search.tokens_extracted / max(int(dataset.corpus.lengths.sum()), 1),
        diagnosis=_diagnosis(search, final.task, plain, reported, outputs, is_reported_ours),
    )
    if out is not None:
        comparison.save(out, overwrite=overwrite)
    if folder is not None:
        on_first_host(shutil.rmtree, folder, ignore_errors=True)
    return comparison


def _configs(poolers: Poolers, adapt: Adaptations, plain: ModelConfig) -> dict[str, ModelConfig]:
    named = poolers if isinstance(poolers, Mapping) else {str(name): name for name in as_list(poolers, "poolers")}
    configs = {
        name: GlotConfig(density=0.0) if pooler == "glot-no-edges" else as_config(pooler)
        for name, pooler in named.items()
    }
    if RecipeConfig() in configs.values():
        raise GlotError("the pooler recipe tokenizes in its own way, so it cannot share a comparison's states")
    adaptations = map(as_adaptation, [adapt] if isinstance(adapt, Adaptation | str) else adapt or ())
    frozen = {name: replace(plain, pooler=config) for name, config in ({BASELINE: MeanConfig()} | configs).items()}
    return frozen | {spelling(adaptation): replace(plain, adapt=adaptation) for adaptation in adaptations}


def _read_rows(texts: Any, labels: Any, objective: str | None) -> tuple[type[Task], Rows]:
    if labels is None and is_table(texts):
        table = read_table(texts, Columns(objective=objective), may_be_empty=False)
        kind = kind_of_table(table)
        return kind, rows_to_train(kind, table)
    rows = Rows(as_rows(inputs_of(texts, None), "texts"), None if labels is None else listed_labels(labels))
    return kind_of_rows(*rows) if objective is None else kind_named(objective), rows


def _set_aside(
    task: Task, rows: Rows, weights: Weights, evaluation: Any, training: Training, seed: int
) -> tuple[Rows, Weights, Rows]:
    """The rows that are left, their weights, and those to report on."""
    if (apart := further_rows(task, evaluation, "evaluation")) is not None:
        if training.keep_shared_rows:
            return rows, weights, apart
        kept = rows_apart(type(task), rows, apart.inputs, ("training", "evaluation"))
        return rows.take(kept), weights[kept], apart
    share = _REPORTED_SHARE if evaluation is None else evaluation
    check_number("evaluation, as a share of the rows,", share, 0, 0.5)
    kept, reported = hold_out(task, rows, row_groups(task, rows.inputs), share, seed)
    return rows.take(kept), weights[kept], rows.take(reported)


def _entries(
    search: Search, standings: list[Standing], plain: ModelConfig, reported: Examples
) -> tuple[list[Entry], Entry | None]:
    """A line for each head, with the winner first; and one for the floor by itself."""
    task, metric = search.task, search.rule.metric

    def decided(outputs: Outputs, held_out: Score | None) -> np.ndarray:
        """At any thresholds that the held-out rows chose."""
        assert held_out is not None
        scaled = outputs / np.float32(held_out.calibration.temperature)
        return held_out.calibration.task(task).decisions(scaled, reported.targets)

    decisions, figures = {}, {}
    for name, trials, is_dropped in standings:
        decisions[name] = [decided(search.outputs(trial, reported), trial.blended) for trial in trials]
        figures[name] = {
            "held_out": fmean(trial.blended.figures[metric] for trial in trials if trial.blended),
            "learning_rate": trials[0].trained.learning_rate,
            "parameters": trials[0].trained.parameters,
            "seconds": median(trial.trained.seconds for trial in trials),
            "histories": [trial.trained.history for trial in trials],
            "head_share": fmean(trial.share for trial in trials),
            "dropped": is_dropped,
        }
    floor = search.floor(plain)
    if floor is not None and floor.score is not None:
        baseline = floor.baseline
        decisions[baseline.name] = [decided(baseline.outputs(search.dataset.folds[0].train, reported), floor.score)]
        figures[baseline.name] = {
            "held_out": floor.score.figures[metric],
            "learning_rate": 0.0,
            "parameters": baseline.parameters,
            "seconds": baseline.seconds,
            "histories": [],
            "head_share": 0.0,
        }

    scores = {name: [task.metrics(own, reported.targets)[metric] for own in seeds] for name, seeds in decisions.items()}
    bounds = intervals(task, metric, reported.targets, list(decisions.values()), decisions[BASELINE])
    entries = [
        Entry(name, scores[name], fmean(scores[name]) - fmean(scores[BASELINE]), interval, **figures[name])  # type: ignore[arg-type]
        for name, interval in zip(decisions, bounds, strict=True)
    ]
    return entries[: len(standings)], next(iter(entries[len(standings) :]), None)


def intervals(
    task: Task, metric: str, targets: np.ndarray, systems: list[list[np.ndarray]], baseline: Sequence[np.ndarray] = ()
) -> list[Interval]:
    """The 95% bootstrap interval of each system's mean score over its seeds, less any baseline's on the same rows."""
    from scipy.stats import bootstrap

    # Heads that the floor holds up decide alike, and are scored once.
    distinct = {own.tobytes(): own for seeds in (*systems, baseline) for own in seeds}
    columns = [[list(distinct).index(own.tobytes()) for own in seeds] for seeds in (*systems, baseline)]

    def statistic(resamples: np.ndarray, axis: int) -> np.ndarray:
        rows = np.atleast_2d(resamples)
        scores = np.array(
            [[task.metrics(own[drawn], targets[drawn])[metric] for drawn in rows] for own in distinct.values()]
        )
        means = np.array([scores[seeds].mean(0) if seeds else 0 * scores[0] for seeds in columns])
        return (means[:-1] - means[-1]).reshape(-1, *resamples.shape[:-1])

    settings = {"n_resamples": _RESAMPLES, "batch": 50, "vectorized": True, "method": "percentile"}
    found = bootstrap((np.arange(len(targets)),), statistic, rng=np.random.default_rng(0), **settings)
    return [(float(low), float(high)) for low, high in zip(*found.confidence_interval, strict=True)]


def _diagnosis(
    search: Search, task: Task, plain: ModelConfig, reported: Examples, outputs: Outputs, is_reported_ours: bool
) -> Diagnosis | None:
    """Reported rows that were split off the training rows are suspects too."""
    if not isinstance(task, Labelling):
        return None
    floor, folds = search.floor(plain, even_if_off=True), search.dataset.folds
    assert floor is not None
    baseline, usable = floor.baseline, floor.baseline.inputs.examples
    if len(folds) == 1:
        folds = tuple(as_folds(usable, deal_folds(task, usable, seed=0))) or folds
    examples, logits = held_out_rows(folds), out_of_fold(baseline, folds)
    if is_reported_ours:
        examples, logits = examples + reported, np.concatenate([logits, baseline.outputs(usable, reported)])
    return diagnose(task, reported, outputs, (examples, logits))
