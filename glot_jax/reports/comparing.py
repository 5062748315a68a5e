"""`compare`: which head to use, and whether it really beats the mean."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from glot_jax.adapting.configs import Adaptation, as_adaptation, spelling
from glot_jax.adapting.design import Design
from glot_jax.arach.plugins import Plugin
from glot_jax.data.texts import as_list
from glot_jax.errors import GlotError, check_choice, check_integer
from glot_jax.features.backbone import Backbone, BackboneLike, as_backbone
from glot_jax.features.reader import Reader
from glot_jax.features.tokenizing import checked_prompt
from glot_jax.models.arguments import RandomState, WeightedRows, checked_settings, task_settings
from glot_jax.models.estimator import Folder
from glot_jax.models.folder import check_destination
from glot_jax.models.loading import ESTIMATORS
from glot_jax.poolers import GlotConfig, MeanConfig
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.poolers.recipe import RecipeConfig
from glot_jax.reports.comparison import Comparison
from glot_jax.reports.entries import entries_of, layer_intervals
from glot_jax.reports.mending import diagnose
from glot_jax.reports.results import BASELINE
from glot_jax.reports.splitting import read_rows, split_rows
from glot_jax.reports.trials import Part, Trials
from glot_jax.reports.tuning import RATE_FACTORS, Budget, tune
from glot_jax.tasks.classes import ClassWeight
from glot_jax.tasks.kinds import check_options
from glot_jax.training.problem import Problem, tokenize_parts
from glot_jax.training.settings import Training
from glot_jax.training.trainer import checked_metric

POOLERS = (
    *("mean", "max", "cls", "adapool", "glot", "glot-no-edges"),
    *("best-layer", "all-layers", "weighted", "mlp", "dwatt", "set", "fc", "cayley", "fusion"),
)

Poolers = Iterable[str] | Mapping[str, str | PoolerConfig]
Adaptations = Adaptation | str | Iterable[Adaptation | str] | None


def compare(
    backbone: BackboneLike,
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
    long_texts: str = "cut",
    plugin: Plugin | None = None,
    class_weight: ClassWeight = None,
    pairs: str = "joint",
    random_state: RandomState = 0,
    out: Folder | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Trains every pooler on one pass of the backbone. The same call resumes an interrupted comparison.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one.
        texts: Texts or pairs. A `Dataset` or `DataFrame` with the usual column names needs no `labels`.
        labels: The label, tags or score of each; None for contrastive pairs.
        evaluation: The rows to report on, as (texts, labels) or a table; or a share of `texts`, by default a fifth.
            Nothing is chosen on them.
        validation: Those that choose the epochs, the rates and the winner, likewise; by default a tenth.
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
        max_length: Longer texts are cut to this many tokens; by default 512, or the backbone's limit if lower.
        prompt: Goes before each text, as in "query: "; or around it, where it holds {text}.
        long_texts: "cut"; or "windows", which reads all of a text in overlapping windows of `max_length` tokens.
        plugin: A decoder's states are read under this plug-in, such as `Arach()`.
        class_weight: None, "balanced", or a weight for each label.
        pairs: How a classifier or regressor reads a pair: "joint", "concat" or "compare", as in `TextClassifier`.
        random_state: Seeds the splits, and is the first of the seeds.
        out: A folder to save the winner in, with report.html.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Returns:
        A `Comparison`. Print it for the table; its `model` is the winner.
    """
    if out is not None:
        check_destination(Path(out).expanduser())
    check_integer("seeds", seeds, 1)
    check_integer("rates", rates, 1, len(RATE_FACTORS))
    designs = _designs(poolers, adapt, Design(MeanConfig(), None, checked_prompt(prompt), long_texts, plugin))
    settings = checked_settings(training, random_state)
    training = settings.training
    kind, rows = read_rows(texts, labels, objective)
    is_set = {"class_weight": class_weight is not None, "pairs": pairs != "joint"}
    check_options(kind, {option: option for option in is_set if is_set[option]})
    metric = metric or kind.reported_metrics[0]
    check_choice("metric", metric, kind.reported_metrics)
    checked_metric(training, kind.epoch_metrics)
    own_settings = task_settings(training, pairs=pairs, class_weight=class_weight)
    task = kind.for_rows(rows, own_settings)
    parts = split_rows(task, WeightedRows.of(task.checked(rows), sample_weight), validation, evaluation, settings)
    # Class weights and the range of scores come from the training rows alone.
    task = task.for_part(parts.train.rows, own_settings)
    backbone = as_backbone(backbone)
    designs[BASELINE].warn_of_plugin(backbone)

    started = time.perf_counter()
    reader = _reader(backbone, designs.values(), max_length)
    corpus, examples = tokenize_parts(reader, task, [part.rows for part in parts], progress)
    train, held_out, reported = (own.weighted(part.weights) for own, part in zip(examples, parts, strict=True))
    corpus.warn_of_cut_texts()
    corpus.store()
    extraction_seconds = time.perf_counter() - started

    problem = Problem(corpus, task, train, held_out, is_validation_given=not isinstance(validation, Real | None))
    trials = Trials(problem, parts.held_out.rows, Part(parts.reported.rows, reported), training, metric)
    baseline = trials.baseline() if training.floor else None
    budget = Budget(settings.seed, seeds, rates, poolers is POOLERS if drop_behind is None else drop_behind)
    tuned = tune(trials, designs, backbone.depth, budget, progress)
    entries, floor = entries_of(trials, tuned, baseline)
    winner, outputs = trials.refitted(max(tuned.trials[entries[0].pooler], key=lambda trial: trial.held_out))
    task = winner.pipeline.task
    answers = task.reported_answers(trials.reported.rows, outputs)
    comparison = Comparison(
        entries=entries,
        model=ESTIMATORS[task.estimator].from_fitted(winner).set_params(progress=progress),
        metric=metric,
        metrics=task.reported_scores(answers, task.truth(trials.reported.rows)),
        by_layer=[trial.alone.score for trial in tuned.by_layer],
        layer_intervals=layer_intervals(trials, tuned),
        rows=dict(zip(("train", "held_out", "reported"), map(len, examples), strict=True)),
        rates=rates,
        extraction_seconds=extraction_seconds,
        mistakes=task.mistakes(trials.reported.rows, answers),
        floor=floor,
        stored_share=1 - corpus.tokens_computed / max(int(corpus.lengths.sum()), 1),
        diagnosis=diagnose(trials, task, outputs, parts.train.rows, isinstance(evaluation, Real | None)),
    )
    if out is not None:
        comparison.save(out)
    trials.forget()
    return comparison


def _designs(poolers: Poolers, adapt: Adaptations, plain: Design) -> dict[str, Design]:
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


def _reader(backbone: Backbone, designs: Iterable[Design], max_length: int | None) -> Reader:
    """Of all that any of the poolers reads, and of the layer means, which every comparison probes."""
    readers = [design.training_reader(backbone, max_length) for design in designs]
    layers = sorted({layer for reader in readers for layer in reader.layers})
    return replace(readers[0], layers=tuple(layers), means=True)
