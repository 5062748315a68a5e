"""`compare`: which head to use, and whether it really beats the mean."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from statistics import fmean, median
from typing import Any

from glot_jax.data.benchmarks import HEAD_KINDS
from glot_jax.data.columns import Columns
from glot_jax.data.labels import ClassWeight
from glot_jax.data.reading import read_table
from glot_jax.data.sources import is_table
from glot_jax.data.texts import as_list, as_rows
from glot_jax.errors import GlotError, check_choice, check_integer
from glot_jax.features.corpus import Corpus, Reader
from glot_jax.features.tokenizing import CutTexts
from glot_jax.models.classifier import TextClassifier, as_backbone_inputs
from glot_jax.models.estimator import Folder
from glot_jax.models.folder import check_destination
from glot_jax.models.parts import BackboneLike, as_backbone
from glot_jax.models.pipeline import reader_for
from glot_jax.models.sentence_encoder import SentenceEncoder
from glot_jax.poolers import BestLayerConfig, GlotConfig, MeanConfig
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.progress import progress_bar
from glot_jax.reports.bootstrap import paired_intervals
from glot_jax.reports.comparison import BASELINE, Comparison, Entry
from glot_jax.reports.tasks import Part, Task, task_for
from glot_jax.reports.trials import Trial, Trials
from glot_jax.training.settings import Training

POOLERS = (
    *("mean", "max", "cls", "adapool", "glot", "glot-no-edges"),
    *("best-layer", "all-layers", "weighted", "mlp", "dwatt", "set", "fc", "cayley", "fusion"),
)
# Times a pooler's usual learning rate, in the order that they are tried.
_RATE_FACTORS = (1, 0.3, 3, 0.1, 10)
_REPORTED_SHARE = 0.2

Poolers = Iterable[str] | Mapping[str, str | PoolerConfig]


def compare(
    backbone: BackboneLike,
    texts: Any,
    labels: Iterable[Any] | None = None,
    *,
    evaluation: Any = None,
    validation: Any = None,
    poolers: Poolers = POOLERS,
    seeds: int = 3,
    rates: int = 2,
    metric: str | None = None,
    objective: str | None = None,
    training: Training | None = None,
    max_length: int | None = None,
    class_weight: ClassWeight = None,
    pairs: str = "joint",
    random_state: int = 0,
    out: Folder | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Trains every pooler alike on one pass of the backbone. The same call resumes an interrupted comparison.

    Args:
        texts: Texts or pairs, with their `labels` or scores; or a `Dataset` or `DataFrame` that holds both.
        evaluation: The (texts, labels) to report on; by default a fifth of the rows. Nothing is chosen on them.
        validation: Those that choose the epochs, the rates and the winner; by default rows held out of `texts`.
        poolers: Names; or, to compare configs, a name for each. `mean` is always among them.
        seeds: How many runs each pooler gets at its best rate.
        rates: How many learning rates each pooler tries, of 1, 0.3, 3, 0.1 and 10 times its usual one.
        metric: What is reported, and what the rates and the winner are chosen by; by default accuracy or Spearman.
        objective: "classification", "similarity" or "contrastive"; by default what the rows imply.
        random_state: Seeds the splits, and is the first of the seeds.
        out: A folder to save the winner in, with report.html.

    The other arguments are those of `TextClassifier`.
    """
    if out is not None:
        check_destination(Path(out).expanduser())
    check_integer("seeds", seeds, 1)
    check_integer("rates", rates, 1, len(_RATE_FACTORS))
    configs = _configs(poolers)
    inputs, targets, objective = _rows(texts, labels, objective)
    task = task_for(objective, inputs, targets)
    check_choice("metric", metric := metric or task.metrics[0], task.metrics)
    shared: Any = {"training": training or Training(), "max_length": max_length, "random_state": random_state}
    template: Any = SentenceEncoder(backbone, progress=False, **shared)
    if objective == "classification":
        template = TextClassifier(backbone, class_weight=class_weight, pairs=pairs, progress=False, **shared)
    elif class_weight is not None or pairs != "joint":
        raise GlotError(f"class_weight and pairs do not apply to {objective} training")
    training, seed = template._checked_settings()
    parts = _split(task, task.checked(inputs, targets), validation, evaluation, training.held_out, seed)
    trials = Trials(template.set_params(backbone=as_backbone(backbone)), task, metric, *parts)
    extraction_seconds = _extract(trials, configs.values(), progress)

    layers = range(template.backbone.depth + 1)
    total = len(layers) + len(configs) * (rates + seeds - 1)
    with progress_bar("Training heads", total, progress) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", CutTexts)  # They have been counted once.
        run = partial(_counted, trials.run, advance)
        by_layer = [run(BestLayerConfig(layer=layer), seed).merit for layer in layers]
        best_layer = BestLayerConfig(layer=by_layer.index(max(by_layer)))
        runs = {
            name: _tune(partial(run, best_layer if config == BestLayerConfig() else config), seed, seeds, rates)
            for name, config in configs.items()
        }
    entries = _entries(trials, runs)
    best = max(runs[entries[0].pooler], key=lambda trial: trial.merit)
    comparison = Comparison(
        entries=entries,
        model=trials.model(best).set_params(progress=progress),
        metric=metric,
        metrics=task.scores(task.truth(trials.reported), best.answers),
        by_layer=[score for score, _ in by_layer],
        rows=dict(zip(("train", "held_out", "reported"), (len(part.inputs) for part in parts), strict=True)),
        rates=rates,
        extraction_seconds=extraction_seconds,
        mistakes=task.mistakes(trials.reported, best.answers),
    )
    if out is not None:
        comparison.save(out)
    trials.forget()
    return comparison


def _configs(poolers: Poolers) -> dict[str, PoolerConfig]:
    named = poolers if isinstance(poolers, Mapping) else {str(name): name for name in as_list(poolers, "poolers")}
    configs = {
        name: GlotConfig(density=0.0) if pooler == "glot-no-edges" else as_config(pooler)
        for name, pooler in named.items()
    }
    return {BASELINE: MeanConfig()} | configs


def _rows(texts: Any, labels: Any, objective: str | None) -> tuple[list[Any], list[Any] | None, str]:
    if objective is not None:
        check_choice("objective", objective, HEAD_KINDS)
    if labels is None and is_table(texts):
        table = read_table(texts, Columns(), may_be_empty=False)
        return *table.examples(objective := objective or table.objective, table.holds_pairs), objective
    inputs, targets = as_rows(texts, "texts"), None if labels is None else as_list(labels, "labels")
    if not inputs or isinstance(inputs[0], str):
        return inputs, targets, objective or "classification"
    has_fractions = any(isinstance(label, Real) and label % 1 for label in targets or ())
    implied = "contrastive" if targets is None else "similarity" if has_fractions else "classification"
    return inputs, targets, objective or implied


def _split(task: Task, rest: Part, validation: Any, evaluation: Any, share: float, seed: int) -> list[Part]:
    """The rows to train on, to choose on, and to report on."""
    parts: list[Part] = []
    for name, given, own_share in (("evaluation", evaluation, _REPORTED_SHARE), ("validation", validation, share)):
        if given is None:
            rest, part = map(rest.take, task.split(rest, own_share, seed))
        elif is_table(given):
            part = task.checked(*_rows(given, None, task.objective)[:2])
        elif isinstance(given, tuple | list) and len(given) == 2:
            part = task.checked(*given)
        else:
            raise GlotError(f"{name} must be (texts, labels), a Dataset or a DataFrame; got {given!r:.60}")
        if len(part.inputs) < 2:
            raise GlotError(f"there are too few {name} rows for a comparison; give more rows, or {name} rows apart")
        parts.insert(0, part)
    return [rest, *parts]


def _extract(trials: Trials, configs: Iterable[PoolerConfig], progress: bool | None) -> float:
    """The one pass, which stores what any of the poolers reads of any of the rows. Returns its seconds."""
    template, parts = trials.template, (trials.train, trials.held_out, trials.reported)
    template._prepare(*trials.train, tuple(trials.held_out))  # Refuses bad settings before the long work.
    readers = [reader_for(template.backbone, config, template.max_length) for config in configs]
    layers = tuple(sorted({layer for reader in readers for layer in reader.layers}))
    # A sentence encoder reads each text of a row apart, as "concat" does.
    pairs = None if isinstance(trials.train.inputs[0], str) else getattr(template, "pairs", "concat")
    texts = [text for part in parts for text in as_backbone_inputs(part.inputs, pairs)]
    started = time.perf_counter()
    corpus = Corpus(Reader(template.backbone, layers, readers[0].max_length, means=True), texts, progress)
    corpus.warn_of_cut_texts()
    corpus.store()
    return time.perf_counter() - started


def _counted(run: Callable[..., Trial], advance: Callable[[int], None], *arguments: Any) -> Trial:
    trial = run(*arguments)
    advance(1)
    return trial


def _tune(run: Callable[..., Trial], seed: int, seeds: int, rates: int) -> list[Trial]:
    """Tries the rates with the first seed, and gives each seed's run at the best of them."""
    usual = run(seed)
    tried = [usual, *(run(seed, factor * usual.report["learning_rate"]) for factor in _RATE_FACTORS[1:rates])]
    best = max(tried, key=lambda trial: trial.merit)
    return [best, *(run((seed + offset) % 2**32, best.report["learning_rate"]) for offset in range(1, seeds))]


def _entries(trials: Trials, runs: dict[str, list[Trial]]) -> list[Entry]:
    """In the order of their held-out merit, so the first is the winner."""

    def score(truth: Any, answers: Any) -> float:
        return trials.task.scores(truth, answers)[trials.metric]

    truth = trials.task.truth(trials.reported)
    answers = {name: [trial.answers for trial in seeds] for name, seeds in runs.items()}
    scores = {name: [score(truth, seed) for seed in seeds] for name, seeds in answers.items()}
    intervals = paired_intervals(score, truth, answers, BASELINE)
    merits = {name: tuple(map(fmean, zip(*(trial.merit for trial in runs[name]), strict=True))) for name in runs}
    return [
        Entry(
            pooler=name,
            scores=scores[name],
            difference=fmean(scores[name]) - fmean(scores[BASELINE]),
            interval=intervals[name],
            held_out=merits[name][0],
            learning_rate=runs[name][0].report["learning_rate"],
            parameters=runs[name][0].report["parameters"],
            seconds=median(trial.seconds for trial in runs[name]),
            histories=[trial.history for trial in runs[name]],
        )
        for name in sorted(runs, key=merits.__getitem__, reverse=True)
    ]
