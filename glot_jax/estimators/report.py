"""`report_`: what a search found, as JSON values."""

import warnings
from typing import Any

import numpy as np

from glot_jax.baselines.candidates import NAMES, UNLABELLED
from glot_jax.errors import GlotWarning
from glot_jax.estimators.summary import ROWS_TO_CALIBRATE, seldom_found_in_words
from glot_jax.search.driver import Search, Standing
from glot_jax.search.finalize import Final
from glot_jax.tasks.classification import Classification, Labelling

Report = dict[str, Any]

# Held-out rows cannot show that the probabilities are right of classes that have none.
_MOST_CLASSES_LACKING = 0.1
# A class is seldom found if at most this share of its held-out rows are, and it has at least so many.
_SELDOM, _ROWS_TO_TELL = 0.2, 5
# So is one with this many, if it is never the answer for any row.
_ROWS_FOR_NEVER = 2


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
    if isinstance(search.task, Labelling):
        report["calibrated"] = _is_calibrated(search)
    if isinstance(search.task, Classification):
        report["f1_average"] = "binary" if search.task.has_positive_class else "macro"
        report["untested_classes"] = len(search.task.classes) - len(np.unique(dataset.held_out.targets))
        report["seldom_found"] = _seldom_found(search.task, search, final)
    return report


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
        "classes_without_labels": int(_is_lacking(search).sum()),
        "unlabelled_rows_used": len(floor.guide.unlabelled) if floor.baseline.name == UNLABELLED else 0,
        "agreement": floor.agreement,
        "cross_validated_accuracy": {name: own.figures["accuracy"] for name, own in floor.scores.items()},
        "calibrated": _is_calibrated(search),
    }


def warn_of_seldom_found(report: Report) -> None:
    if report.get("seldom_found"):
        message = f"the model seldom finds {seldom_found_in_words(report)}"
        warnings.warn(f"{message}; label more of those, or give them a higher class weight", GlotWarning, stacklevel=5)


def _chosen(final: Final) -> str:
    if final.floor is None or final.trial.share:
        return final.trial.trained.candidate.config.pooler.name
    return final.floor.baseline.name


def _is_lacking(search: Search) -> np.ndarray:
    """For each class, whether it has no labelled row."""
    if not isinstance(search.task, Classification):
        return np.zeros(1, bool)
    return np.bincount(search.dataset.usable.targets, minlength=len(search.task.classes)) == 0


def _is_calibrated(search: Search) -> bool:
    held_out = search.dataset.held_out
    # Copies count once, and rows that a few heavy ones outweigh count for little (Kish's effective sample size).
    by_weight = held_out.weights.sum() ** 2 / max(np.sum(held_out.weights**2), 1e-12)
    has_rows = min(held_out.distinct, round(by_weight)) >= ROWS_TO_CALIBRATE
    return bool(search.training.calibrate and has_rows and _is_lacking(search).mean() <= _MOST_CLASSES_LACKING)


def _seldom_found(task: Classification, search: Search, final: Final) -> list[Report]:
    """The largest class first."""
    if final.trial.blended is None:
        return []
    truth, classes = search.dataset.held_out.targets, task.classes.tolist()
    rows = np.bincount(truth, minlength=len(classes))
    found = np.bincount(truth[truth == final.trial.blended.decisions], minlength=len(classes))
    is_seldom = (rows >= _ROWS_TO_TELL) & (found <= _SELDOM * rows)
    is_never = (rows >= _ROWS_FOR_NEVER) & ~np.isin(np.arange(len(classes)), final.trial.blended.decisions)
    return [
        {"label": classes[number], "rows": int(rows[number]), "found": int(found[number])}
        for number in np.argsort(-rows, kind="stable")
        if is_seldom[number] or is_never[number]
    ]
