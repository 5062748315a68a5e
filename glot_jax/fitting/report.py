"""`report_`: what a search found, as JSON values."""

import warnings
from typing import Any

import numpy as np

from glot_jax.baselines.candidates import NAMES, UNLABELLED
from glot_jax.errors import GlotWarning
from glot_jax.saving.report_in_words import ROWS_TO_CALIBRATE, seldom_found_in_words
from glot_jax.search.driver import Search, Standing
from glot_jax.search.finalize import Final

Report = dict[str, Any]

# Held-out rows cannot show that the probabilities are right of classes that have none.
_MOST_CLASSES_LACKING = 0.1


def report_of(search: Search, final: Final) -> Report:
    """With no held-out rows there is no estimate, so "held_out" and "intervals" are None."""
    trial, trained, dataset = final.trial, final.trial.trained, search.dataset
    report: Report = {
        "chosen": _chosen(final),
        "train_rows": final.train_rows,
        "held_out_rows": len(dataset.held_out),
        "folds": len(dataset.folds),
        "tokens_extracted": search.tokens_extracted,
        "parameters": trained.parameters,
        "learning_rate": trained.learning_rate,
        "epochs": len(trained.history),
        "best_epoch": trained.best_epoch,
        "stopped": trained.stopped,
        "held_out": final.estimate and final.estimate.figures,
        "intervals": final.estimate and final.estimate.intervals,
        "pooler": final.pooler_figures,
    }
    if final.floor is not None:
        report["floor"] = {"name": final.floor.baseline.name, "head_share": trial.share}
        if trial.floor is not None and trial.blended is not None:
            report["floor"] |= {"baseline": trial.floor.figures, "blend": trial.blended.figures}

    temperature, thresholds = final.calibration
    if thresholds is not None:
        report["calibration"] = {"temperature": temperature, "thresholds": thresholds}
    elif temperature != 1:
        report["calibration"] = {"temperature": temperature}
    if search.task.gives_probabilities or search.task.answers_tokens:
        report["calibrated"] = _is_calibrated(search)
    targets = dataset.held_out.targets
    return report | search.task.report(trial.blended.decisions if trial.blended else targets, targets)


def auto_report(final: Final, standings: list[Standing]) -> Report:
    first_trials = {standing.name: standing.trials[0] for standing in standings}
    reads_names = final.floor is not None and final.floor.guide.names is not None
    return {
        "chosen": _chosen(final),
        "trial_losses": {name: trial.alone.figures["loss"] for name, trial in first_trials.items() if trial.alone},
        "label_names": reads_names and final.floor is not None and final.floor.baseline.name in (NAMES, UNLABELLED),
    }


def labels_report(search: Search, final: Final, unlabelled_rows: int) -> Report:
    floor = final.floor
    assert floor is not None
    return {
        "chosen": _chosen(final),
        "labelled_rows": len(search.dataset.usable),
        "unlabelled_rows": unlabelled_rows,
        "classes_without_labels": _lacking_classes(search),
        "unlabelled_rows_used": len(floor.guide.unlabelled) if floor.baseline.name == UNLABELLED else 0,
        "agreement": floor.agreement,
        "cross_validated_accuracy": {name: own.figures["accuracy"] for name, own in floor.scores.items()},
        "calibrated": _is_calibrated(search),
    }


def warn_of_seldom_found(report: Report) -> None:
    if report.get("seldom_found"):
        message = f"the model seldom finds {seldom_found_in_words(report)}"
        warnings.warn(f"{message}; label more of those, or give them a higher class weight", GlotWarning, stacklevel=5)


def warn_if_no_span_was_held_out(report: Report) -> None:
    if report["held_out_rows"] and report.get("held_out_spans") == 0:
        message = f"none of the {report['held_out_rows']:,} held-out rows has a span, so their F1 of 0 says nothing"
        warnings.warn(f"{message}; label more spans, or validate on rows that have some", GlotWarning, stacklevel=5)


def _chosen(final: Final) -> str:
    if final.floor is None or final.trial.share:
        return final.trial.trained.candidate.config.pooler.name
    return final.floor.baseline.name


def _lacking_classes(search: Search) -> int:
    """How many have no labelled row."""
    if not search.task.has_one_label:
        return 0
    return len(search.task.strata) - len(np.unique(search.dataset.usable.targets))


def _is_calibrated(search: Search) -> bool:
    held_out = search.dataset.held_out
    # Copies count once, and rows that a few heavy ones outweigh count for little (Kish's effective sample size).
    by_weight = held_out.weights.sum() ** 2 / max(np.sum(held_out.weights**2), 1e-12)
    has_rows = min(held_out.distinct, round(by_weight)) >= ROWS_TO_CALIBRATE
    has_classes = _lacking_classes(search) <= _MOST_CLASSES_LACKING * len(search.task.strata)
    return search.training.calibrate and has_rows and has_classes
