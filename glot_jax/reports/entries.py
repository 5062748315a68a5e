"""From a comparison's trials to the lines of its table."""

from statistics import fmean, median
from typing import Any

from glot_jax.reports.bootstrap import Interval, paired_intervals, score_intervals
from glot_jax.reports.results import BASELINE, Entry
from glot_jax.reports.trials import BaselineTrial, Trial, Trials
from glot_jax.reports.tuning import Tuned
from glot_jax.training.floors import head_share


def entries_of(trials: Trials, tuned: Tuned, floor: BaselineTrial | None) -> tuple[list[Entry], Entry | None]:
    """The heads in the order of their held-out scores, so the first is the winner; and the floor by itself."""

    def entry(name: str, **figures: Any) -> Entry:
        difference = fmean(scores[name]) - fmean(scores[BASELINE])
        return Entry(pooler=name, scores=scores[name], difference=difference, interval=intervals[name], **figures)

    runs, floor_name = tuned.trials, trials.task.baseline_name
    truth = trials.task.truth(trials.reported.rows)
    answers = {name: [trial.answers for trial in seeds] for name, seeds in runs.items()}
    if floor is not None:
        answers[floor_name] = [floor.answers]
    scores = {name: [trials.score(truth, seed) for seed in seeds] for name, seeds in answers.items()}
    intervals = paired_intervals(trials.score, truth, answers, BASELINE)
    # Heads that the floor holds up are level but for rounding, and then the first, `mean`, wins.
    order = sorted(runs, key=lambda name: (name not in tuned.dropped, _held_out(runs[name])), reverse=True)
    heads = [entry(name, **_figures(runs[name]), dropped=name in tuned.dropped) for name in order]
    if floor is None:
        return heads, None
    costs = {"parameters": floor.parameters, "seconds": floor.seconds}
    return heads, entry(floor_name, held_out=floor.held_out, learning_rate=0.0, histories=[], head_share=0.0, **costs)


def layer_intervals(trials: Trials, tuned: Tuned) -> list[Interval]:
    """Of each layer's score on the held-out rows."""
    answers = [trial.held_out_answers for trial in tuned.by_layer]
    return score_intervals(trials.score, trials.task.truth(trials.held_out.rows), answers)


def _held_out(seeds: list[Trial]) -> list[float]:
    return [round(fmean(figure), 5) for figure in zip(*(trial.held_out for trial in seeds), strict=True)]


def _figures(seeds: list[Trial]) -> dict[str, Any]:
    return {
        "held_out": fmean(trial.held_out[0] for trial in seeds),
        "learning_rate": seeds[0].report["learning_rate"],
        "parameters": seeds[0].report["parameters"],
        "seconds": median(trial.seconds for trial in seeds),
        "histories": [trial.history for trial in seeds],
        "head_share": fmean(head_share(trial.report) for trial in seeds),
    }
