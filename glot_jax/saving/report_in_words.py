"""A report in plain words: what answers, how good it is, and which classes it seldom finds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Report = Mapping[str, Any]

# Fewer held-out rows do not show that a temperature is right.
ROWS_TO_CALIBRATE = 30
_CLASSES_NAMED = 5
_FIGURE_NAMES = {
    "mcc": "MCC",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "mae": "mean absolute error",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "ndcg@10": "nDCG@10",
}
_BASELINES = {
    "class names": "a linear classifier that starts from the class names",
    "unlabelled rows": "a linear classifier that also learns from the unlabelled rows",
    "untrained mean": "the untrained vector",
}


def what_answers(report: Report, pooler: str) -> str:
    """`pooler` is the saved model's."""
    floor, rows = report.get("floor"), f"{report['train_rows']:,} labelled rows"
    if floor is None:
        return (
            f"Predictions come from the {pooler} head. It was trained on {rows}, for {_epochs(report['best_epoch'])}."
        )
    baseline = _BASELINES.get(floor["name"], floor["name"])
    share = floor["head_share"]
    if share:
        blended = (
            f", with a weight of {share:.0%} in a blend with {baseline}" if share < 1 else f", since it beat {baseline}"
        )
        return (
            f"Predictions come from the {pooler} head{blended}. It was trained on {rows}, for "
            f"{_epochs(report['best_epoch'])}."
        )

    answers = f"Predictions come from {baseline}, fitted with {rows}."
    tried = list(report.get("auto", {}).get("trial_losses", ()))
    if tried:
        return f"{answers} The heads {', '.join(tried)} were tried, and none was clearly better."
    if report["epochs"]:
        return f"{answers} The {pooler} head was tried for {_epochs(report['epochs'])}, and was not clearly better."
    return f"{answers} There are too few labelled rows, in total or in some class, to try a head."


def how_good(report: Report) -> str:
    if not report["held_out"]:
        return "There is no estimate of how well it does, since too few different labelled rows could be held out."
    way = f"by cross-validation in {report['folds']} folds of" if report["folds"] > 1 else "on"
    kind = "" if report["folds"] > 1 else " held-out"
    figures = figures_in_words(report["held_out"], report["intervals"], report.get("f1_average"))
    text = f"On new rows like these, expect {figures}. That is estimated {way} {report['held_out_rows']:,}{kind} rows."
    if report.get("untested_classes"):
        text += f" Classes with too few labelled rows to be tested: {report['untested_classes']}."
    return text


def is_calibrated(report: Report) -> bool:
    """Whether a classifier's probabilities mean what they say, or only rank its answers."""
    if not report:  # A checkpoint's own head.
        return False
    if "calibrated" in report:
        return bool(report["calibrated"])
    if "labels" in report:  # Format 3.
        return bool(report["labels"]["calibrated"])
    # Until then, a floor that stood alone was calibrated by cross-validation on the training rows.
    stands_alone = report.get("floor", {}).get("head_share") == 0
    rows = report["held_out_rows"] + (report["train_rows"] if stands_alone else 0)
    return report.get("calibration", {}).get("temperature", 1) != 1 and rows >= ROWS_TO_CALIBRATE


def figures_in_words(figures: Mapping[str, float], intervals: Mapping[str, Sequence[float]], f1: str | None) -> str:
    return named_figures_in_words(figures, intervals, {name: figure_name(name, f1) for name in figures})


def figure_name(name: str, f1: str | None) -> str:
    """`f1` is "binary", "macro" or "micro"."""
    names = _FIGURE_NAMES | {"f1": f"{f1} F1" if f1 in ("macro", "micro") else "F1 of the positive class"}
    return names.get(name, name)


def named_figures_in_words(
    figures: Mapping[str, float], intervals: Mapping[str, Sequence[float]], names: Mapping[str, str]
) -> str:
    parts: list[str] = []
    for name, value in figures.items():
        if name != "loss":
            low, high = intervals[name]
            explained = "" if parts else "95% interval "
            parts.append(f"{names[name]} {value:.3f} ({explained}{low:.3f} to {high:.3f})")
    return ", ".join(parts)


def seldom_found_in_words(report: Report, quote: Callable[[Any], str] = "{!r:.60}".format) -> str:
    """Such as "'refund' (1 of 10 held-out rows)"."""
    classes = report["seldom_found"]
    named = [f"{quote(own['label'])} ({own['found']} of {own['rows']} held-out rows)" for own in classes]
    more = len(named) - _CLASSES_NAMED
    return ", ".join(named[:_CLASSES_NAMED]) + (f" and {more} more" if more > 0 else "")


def _epochs(count: int) -> str:
    return "1 epoch" if count == 1 else f"{count} epochs"
