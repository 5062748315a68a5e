"""How far an export's answers lie from its estimator's, and how far they may where it computes in other numbers."""

from typing import Any

import numpy as np

from glot_jax.tasks.base import Outputs

_MOST_RELATIVE_ERROR = 0.15
# Of the labels. The built-in texts are of no class of the user's, so more of them are close to a tie.
_MOST_CHANGED, _MOST_CHANGED_OF_BUILT_IN = 0.05, 0.1


def how_far_moved(task: Any, found: Outputs, expected: Outputs) -> dict[str, float]:
    """In the terms that the task's answers have."""
    moves = np.abs(task.answers(found) - task.answers(expected))
    figures = {"largest_difference": float(moves.max()), "mean_difference": float(moves.mean())}
    if task.gives_probabilities:
        is_changed = task.decisions(found) != task.decisions(expected)
        figures["share_changed"] = float(is_changed.reshape(len(found), -1).any(1).mean())
    if task.gives_vectors:
        norms = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
        figures["least_cosine"] = float(np.min((found * expected).sum(1)[norms > 0] / norms[norms > 0], initial=1))
    # Not against the outputs' size, since most of that may be what all texts have in common.
    if spread := np.linalg.norm(expected - expected.mean(0, dtype=np.float64)):
        figures["relative_error"] = float(np.linalg.norm(found - expected) / spread)
    return figures


def exceeded_limit(figures: dict[str, float], on_users_texts: bool) -> str | None:
    """In words, the first limit that `how_far_moved`'s figures are past. NaN is past any."""
    changed, error = figures.get("share_changed", 0), figures.get("relative_error", 0)
    most_changed = _MOST_CHANGED if on_users_texts else _MOST_CHANGED_OF_BUILT_IN
    if changed > most_changed:
        return f"changes {changed:.1%} of its labels, and the limit is {most_changed:.0%}"
    if not error <= _MOST_RELATIVE_ERROR:
        return f"moves its outputs by {error:.1%} of their spread, and the limit is {_MOST_RELATIVE_ERROR:.0%}"
    return None
