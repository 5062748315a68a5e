"""From checked rows to a fitted model: split them, search among the candidates, finalize the winner, and report."""

from dataclasses import replace
from typing import Any

from glot_jax.estimators.familiarity import Familiar
from glot_jax.estimators.predict import Pipeline
from glot_jax.estimators.saving import Fitted
from glot_jax.model import ModelConfig
from glot_jax.poolers import AdaPoolConfig, CayleyConfig, FusionConfig
from glot_jax.training.config import Training
from glot_jax.training.finalize import Final, finalize
from glot_jax.training.search import Budget, Search, Standing

AUTO = "auto"
# One of tokens, one of layers, and one of both, which reads all that the others do.
_AUTO_POOLERS = (AdaPoolConfig(), CayleyConfig(), FusionConfig())
_TRIAL_STEPS = 100
# Fewer cannot show which of several heads beats the baseline.
FEWEST_HELD_OUT_ROWS = 16


def fit_one(search: Search, config: ModelConfig, seed: int, training: Training) -> Fitted:
    (standing,) = search.run({config.pooler.name: config}, Budget(seed))
    return as_fitted(search, finalize(search, standing.trials[0], refit=False), training)


def fit_auto(search: Search, plain: ModelConfig, seed: int, training: Training) -> Fitted:
    """A short trial of a few heads, a whole run of the leader, and a refit on all the rows. `plain` is `mean`."""
    if plain.adapt is not None:  # Each trial would cost a fine-tuning, after which the pooler matters little.
        fitted = fit_one(search, plain, seed, training)
        return replace(
            fitted, report=fitted.report | {AUTO: {"chosen": "mean", "trial_losses": {}, "label_names": False}}
        )

    standings = []
    if len(search.dataset.held_out) >= FEWEST_HELD_OUT_ROWS or not search.training.floor:
        standings = try_heads(search, plain, seed)
    trials = {standing.name: standing.trials[0] for standing in standings}
    if standings and standings[0].trials[0].share:
        chosen, winner = standings[0].name, standings[0].trials[0]
    else:
        chosen, winner = search.task.baseline_name, search.untrained(plain.pooler.name, plain, seed)

    fitted = as_fitted(search, finalize(search, winner, refit=True), training)
    losses = {name: trial.alone.figures["loss"] for name, trial in trials.items() if trial.alone}
    baseline = search.baseline(plain)
    uses_names = baseline is not None and baseline.label_names is not None
    choice = {"chosen": chosen, "trial_losses": losses, "label_names": uses_names}
    return replace(fitted, report=fitted.report | {AUTO: choice})


def try_heads(search: Search, plain: ModelConfig, seed: int) -> list[Standing]:
    configs = {pooler.name: replace(plain, pooler=pooler) for pooler in _AUTO_POOLERS}
    return search.run(configs, Budget(seed, trial_steps=_TRIAL_STEPS))


def as_fitted(search: Search, final: Final, training: Training) -> Fitted:
    trained = final.trial.trained
    pipeline = Pipeline(search.dataset.corpus.reader.backbone, trained.candidate.config, final.task, final.model)
    familiar = None if final.vectors is None else Familiar.of_vectors(final.vectors)
    return Fitted(
        pipeline, training, trained.candidate.seed, _report(search, final), trained.history, familiar=familiar
    )


def _report(search: Search, final: Final) -> dict[str, Any]:
    """For the user. With no held-out rows there is no estimate, so "held_out" is None."""
    trial, trained = final.trial, final.trial.trained
    report: dict[str, Any] = {
        "train_rows": final.train_rows,
        "held_out_rows": len(search.dataset.held_out),
        "tokens_extracted": search.tokens_extracted,
        "parameters": trained.parameters,
        "learning_rate": trained.learning_rate,
        "epochs": len(trained.history),
        "best_epoch": trained.best_epoch,
        "stopped": trained.stopped,
        "held_out": trial.blended and trial.blended.figures,
        "pooler": final.pooler_figures,
    }
    if final.model.head.floor is not None:
        report["floor"] = {"head_share": trial.share}
        if trial.floor is not None:
            report["floor"] |= {"baseline": trial.floor.figures, "blend": report["held_out"]}
    temperature, thresholds = final.calibration
    if thresholds is not None or temperature != 1:
        report["calibration"] = {"temperature": temperature} | (
            {} if thresholds is None else {"thresholds": thresholds}
        )
    return report
