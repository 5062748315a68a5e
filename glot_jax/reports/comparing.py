"""`compare`: which head to use, and whether it really beats the mean."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from glot_jax.adapting.configs import Adaptation, as_adaptation, spelling
from glot_jax.adapting.design import Design
from glot_jax.data.columns import Columns
from glot_jax.data.labels import ClassWeight
from glot_jax.data.reading import read_table
from glot_jax.data.sources import is_table
from glot_jax.data.texts import as_list, as_rows
from glot_jax.errors import GlotError, check_choice, check_integer
from glot_jax.features.backbone import Backbone, BackboneLike, as_backbone
from glot_jax.features.corpus import Reader
from glot_jax.features.tokenizing import checked_prompt
from glot_jax.models.estimator import Folder, checked_settings, task_settings
from glot_jax.models.folder import check_destination
from glot_jax.models.loading import ESTIMATORS
from glot_jax.poolers import GlotConfig, MeanConfig
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.poolers.recipe import RecipeConfig
from glot_jax.reports.comparison import Comparison
from glot_jax.reports.entries import entries_of
from glot_jax.reports.results import BASELINE
from glot_jax.reports.trials import Part, Trials
from glot_jax.reports.tuning import RATE_FACTORS, Budget, tune
from glot_jax.tasks.base import Rows, Task
from glot_jax.tasks.kinds import check_options, kind_named, kind_of_rows, kind_of_table
from glot_jax.training.problem import Problem, tokenize_parts
from glot_jax.training.settings import Training
from glot_jax.training.trainer import checked_metric

POOLERS = (
    *("mean", "max", "cls", "adapool", "glot", "glot-no-edges"),
    *("best-layer", "all-layers", "weighted", "mlp", "dwatt", "set", "fc", "cayley", "fusion"),
)
_REPORTED_SHARE = 0.2

Poolers = Iterable[str] | Mapping[str, str | PoolerConfig]
Adaptations = Adaptation | str | Iterable[Adaptation | str] | None


def compare(
    backbone: BackboneLike,
    texts: Any,
    labels: Iterable[Any] | None = None,
    *,
    evaluation: Any = None,
    validation: Any = None,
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
    class_weight: ClassWeight = None,
    pairs: str = "joint",
    random_state: int = 0,
    out: Folder | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Trains every pooler on one pass of the backbone. The same call resumes an interrupted comparison.

    Args:
        texts: Texts or pairs, with their `labels` or scores; or a `Dataset` or `DataFrame` that holds both.
        evaluation: The (texts, labels) to report on; by default a fifth of the rows. Nothing is chosen on them.
        validation: Those that choose the epochs, the rates and the winner; by default rows held out of `texts`.
        poolers: Names; or, to compare configs, a name for each. `mean` is always among them.
        adapt: Ways of adapting the backbone, such as `TopBlocks(4)` or "lora". Each is one more row, on `mean`.
        seeds: How many runs each pooler gets at its best rate.
        rates: How many learning rates each pooler tries, of 1, 0.3, 3, 0.1 and 10 times its usual one.
        drop_behind: Give no further run to a pooler whose first is clearly behind on the held-out rows. By default,
            only where `poolers` is not given.
        metric: What is reported, and what the rates and the winner are chosen by; by default the task's first.
        objective: "classification", "regression", "similarity" or "contrastive"; by default what the rows imply.
        random_state: Seeds the splits, and is the first of the seeds.
        out: A folder to save the winner in, with report.html.

    The other arguments are those of `TextClassifier`.
    """
    if out is not None:
        check_destination(Path(out).expanduser())
    check_integer("seeds", seeds, 1)
    check_integer("rates", rates, 1, len(RATE_FACTORS))
    designs = _designs(poolers, adapt, checked_prompt(prompt))
    training, seed = checked_settings(training, random_state)
    kind, rows = _read(texts, labels, objective)
    is_set = {"class_weight": class_weight is not None, "pairs": pairs != "joint"}
    check_options(kind, {option: option for option in is_set if is_set[option]})
    metric = metric or kind.reported_metrics[0]
    check_choice("metric", metric, kind.reported_metrics)
    checked_metric(training, kind.epoch_metrics)
    settings = task_settings(training, pairs=pairs, class_weight=class_weight)
    parts = _split(kind.for_rows(rows, settings), rows, validation, evaluation, training.held_out, seed)
    # Class weights and the range of scores come from the training rows alone.
    task = kind.for_rows(parts[0], settings)
    backbone = as_backbone(backbone)

    started = time.perf_counter()
    corpus, examples = tokenize_parts(_reader(backbone, designs.values(), max_length), task, parts, progress)
    corpus.warn_of_cut_texts()
    corpus.store()
    extraction_seconds = time.perf_counter() - started

    problem = Problem(corpus, task, examples[0], examples[1], is_validation_given=validation is not None)
    trials = Trials(problem, parts[1], Part(parts[2], examples[2]), training, metric)
    baseline = trials.baseline() if training.floor else None
    budget = Budget(seed, seeds, rates, poolers is POOLERS if drop_behind is None else drop_behind)
    tuned = tune(trials, designs, backbone.depth, budget, progress)
    entries, floor = entries_of(trials, tuned, baseline)
    winner, answers = trials.refitted(max(tuned.trials[entries[0].pooler], key=lambda trial: trial.held_out))
    comparison = Comparison(
        entries=entries,
        model=ESTIMATORS[task.estimator].from_fitted(winner).set_params(progress=progress),
        metric=metric,
        metrics=task.reported_scores(answers, task.truth(trials.reported.rows)),
        by_layer=tuned.by_layer,
        rows=dict(zip(("train", "held_out", "reported"), map(len, examples), strict=True)),
        rates=rates,
        extraction_seconds=extraction_seconds,
        mistakes=task.mistakes(trials.reported.rows, answers),
        floor=floor,
    )
    if out is not None:
        comparison.save(out)
    trials.forget()
    return comparison


def _designs(poolers: Poolers, adapt: Adaptations, prompt: str) -> dict[str, Design]:
    named = poolers if isinstance(poolers, Mapping) else {str(name): name for name in as_list(poolers, "poolers")}
    configs = {
        name: GlotConfig(density=0.0) if pooler == "glot-no-edges" else as_config(pooler)
        for name, pooler in named.items()
    }
    if RecipeConfig() in configs.values():
        raise GlotError("the pooler recipe tokenizes in its own way, so it cannot share a comparison's states")
    adaptations = map(as_adaptation, [adapt] if isinstance(adapt, Adaptation | str) else adapt or ())
    frozen = {name: Design(config, prompt=prompt) for name, config in ({BASELINE: MeanConfig()} | configs).items()}
    return frozen | {spelling(adaptation): Design(MeanConfig(), adaptation, prompt) for adaptation in adaptations}


def _read(texts: Any, labels: Any, objective: str | None) -> tuple[type[Task], Rows]:
    kind = None if objective is None else kind_named(objective)
    if labels is None and is_table(texts):
        table = read_table(texts, Columns(), may_be_empty=False)
        kind = kind or kind_of_table(table)
        return kind, kind.read(table)
    rows = Rows(as_rows(texts, "texts"), None if labels is None else as_list(labels, "labels"))
    return kind or kind_of_rows(*rows), rows


def _split(task: Task, rows: Rows, validation: Any, evaluation: Any, share: float, seed: int) -> list[Rows]:
    """The rows to train on, to choose on, and to report on."""
    rest = task.checked(rows)
    parts: list[Rows] = []
    for name, given, own_share in (("evaluation", evaluation, _REPORTED_SHARE), ("validation", validation, share)):
        if given is None:
            rest, part = map(rest.take, task.split(rest, task.groups(rest, _plain_form), own_share, seed))
        elif is_table(given):
            part = task.checked(task.read(read_table(given, Columns(), may_be_empty=False)))
        elif isinstance(given, tuple | list) and len(given) == 2:
            part = task.checked(Rows(*given))
        else:
            raise GlotError(f"{name} must be (texts, labels), a Dataset or a DataFrame; got {given!r:.60}")
        if len(part.inputs) < 2:
            raise GlotError(f"there are too few {name} rows for a comparison; give more rows, or {name} rows apart")
        parts.insert(0, part)
    return [rest, *parts]


def _plain_form(text: str) -> str:
    """Texts that differ only in letter case or spacing fall on one side of a split."""
    return " ".join(text.casefold().split())


def _reader(backbone: Backbone, designs: Iterable[Design], max_length: int | None) -> Reader:
    """Of all that any of the poolers reads, and of the layer means, which every comparison probes."""
    readers = [design.training_reader(backbone, max_length) for design in designs]
    layers = sorted({layer for reader in readers for layer in reader.layers})
    return replace(readers[0], layers=tuple(layers), means=True)
