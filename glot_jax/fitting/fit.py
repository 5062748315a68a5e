"""From checked rows to a fitted model: what the user gave decides which candidates the one search gets.

With "auto", each of three poolers trains for about 100 steps, or for one epoch if that is longer. The one whose blend
has the lowest held-out loss trains to the end, and ties are decided by the loss of the head alone. If it then gets no
weight in the blend, the baseline is used. Otherwise it trains again on all the rows, for the best number of epochs.
"""

from dataclasses import replace

from glot_jax.errors import GlotError
from glot_jax.fitting.job import AUTO, Job, prepare
from glot_jax.fitting.names import (
    check_names_can_serve,
    recipe_floor,
)
from glot_jax.fitting.report import (
    auto_report,
    labels_report,
    report_of,
    warn_if_no_span_was_held_out,
    warn_of_seldom_found,
)
from glot_jax.monitors.loss import watch_of
from glot_jax.outputs.buckets import Place
from glot_jax.pipeline import Pipeline
from glot_jax.poolers import AdaPoolConfig, CayleyConfig, FusionConfig
from glot_jax.saving.fitted import Fitted
from glot_jax.saving.training_summary import Familiar
from glot_jax.search.driver import Budget, Search, Standing
from glot_jax.search.finalize import Final, finalize
from glot_jax.search.trials import HeadTrial
from glot_jax.suggest.pile import fingerprint
from glot_jax.training.config import Training
from glot_jax.training.loop import Callback

# One of tokens, one of layers, and one of both, which reads all that the others do.
_AUTO_POOLERS = (AdaPoolConfig(), CayleyConfig(), FusionConfig())
_TRIAL_STEPS = 100
# With fewer, a classifier's head has no chance against its floor, and a round of labelling should be quick.
_ROWS_FOR_A_HEAD, _ROWS_A_CLASS_FOR_A_HEAD = 64, 8


def fit(given: Job, checkpoints: Place | None, callback: Callback | None, progress: bool | None) -> Fitted:
    if given.training.watch:
        _check_can_watch(given)
    _check_lacking_classes(given)
    job = given.apart_from(given.validation, "validation")
    dataset, hints, _ = prepare(job, progress)
    training = replace(job.training, floor=job.has_floor)
    search = Search(dataset, training, hints=hints, checkpoints=checkpoints, callback=callback, progress=progress)

    winner, standings = _find_winner(search, job)
    final = finalize(search, winner, refit=job.pooler == AUTO and job.config.adapt is None)
    fitted = as_fitted(search, final, job.training)

    report = fitted.report
    report["shared_rows"] = given.row_count - job.row_count
    if job.pooler == AUTO:
        report[AUTO] = auto_report(final, standings)
    if job.takes_hints and (job.descriptions or job.unlabelled):
        different = set(map(fingerprint, job.unlabelled)) - set(map(fingerprint, job.rows.inputs))
        report["labels"] = labels_report(search, final, unlabelled_rows=len(different))
    warn_of_seldom_found(report)
    warn_if_no_span_was_held_out(report)
    return fitted


def as_fitted(search: Search, final: Final, training: Training) -> Fitted:
    trained = final.trial.trained
    return Fitted(
        pipeline=Pipeline(
            backbone=search.dataset.corpus.reader.backbone,
            config=trained.candidate.config,
            task=final.task,
            trained=final.model,
        ),
        training=training,
        random_state=trained.candidate.seed,
        report=report_of(search, final),
        history=trained.history,
        familiar=_familiar(final),
    )


def _familiar(final: Final) -> Familiar | None:
    if final.vectors is None:
        return None
    familiar = Familiar.of_vectors(final.vectors)
    return familiar.with_doubt() if final.task.has_one_label else familiar


def _check_can_watch(job: Job) -> None:
    watch_of(job.training.watch, job.config, job.backbone, job.task)  # Refuses a wrong setting before any long work.
    if job.pooler == AUTO:
        raise GlotError('"auto" tries poolers that cannot be updated token by token; with watch, name one or none')
    if job.lacking:
        raise GlotError(f"no row is labelled {job.lacking[0]!r:.60}, and watch needs some rows of every class")


def _check_lacking_classes(job: Job) -> None:
    lacking = job.lacking
    check_names_can_serve(job.descriptions or {}, lacking, job.backbone, job.task.pairs is not None)
    if lacking and not job.has_floor:
        raise GlotError(
            f"no row is labelled {lacking[0]!r:.60}, and only the logistic-regression baseline learns from a class "
            f"name; unset {'adapt' if job.config.adapt else 'floor'}, or label some rows of every class"
        )


def _find_winner(search: Search, job: Job) -> tuple[HeadTrial, list[Standing]]:
    """It also gives the heads that were trained."""
    config, seed = job.settled(job.config), job.seed
    heads, budget = {config.pooler.name: config}, Budget(seed)
    # With `adapt`, each trial would cost a fine-tuning, after which the pooler matters little.
    if job.pooler == AUTO and config.adapt is None:
        heads = {pooler.name: job.settled(replace(config, pooler=pooler)) for pooler in _AUTO_POOLERS}
        budget = Budget(seed, trial_steps=_TRIAL_STEPS)

    finalists, trains_a_head = [], _trains_a_head(search, job)
    by_recipe = recipe_floor(config, job.backbone) if job.descriptions and job.takes_hints else None
    if by_recipe is not None:
        search.store([by_recipe, *heads.values()] if trains_a_head else [by_recipe, config])
        finalists.append(search.untrained(by_recipe.pooler.name, by_recipe, seed))
        if job.lacking:
            return finalists[0], []

    standings = search.run(heads, budget) if trains_a_head else []
    if standings and (standings[0].trials[0].share or job.pooler != AUTO):
        finalists.append(standings[0].trials[0])
    else:
        finalists.append(search.untrained(config.pooler.name, config.variants(job.backbone)[-1], seed))
    return search.best(finalists), standings


def _trains_a_head(search: Search, job: Job) -> bool:
    """One that the user named or gave a schedule always trains, if every class has rows."""
    if job.lacking:
        return False
    has_schedule = job.training.max_epochs is not None or job.training.patience != "auto"
    if not job.has_floor or not job.task.has_one_label or has_schedule or job.pooler not in (None, AUTO):
        return True
    fewest = max(_ROWS_FOR_A_HEAD, _ROWS_A_CLASS_FOR_A_HEAD * len(job.task.strata))
    return len(job.weights) >= fewest and len(search.dataset.held_out) > 0
