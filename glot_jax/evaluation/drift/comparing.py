"""`gj.drift`."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool

from glot_jax.backbones.backbone import Backbone
from glot_jax.errors import GlotError
from glot_jax.evaluation.drift.groups import TextChange
from glot_jax.evaluation.drift.models import Watched, watched
from glot_jax.evaluation.drift.periods import FEWEST_TEXTS, Periods
from glot_jax.evaluation.drift.results import LEVEL, Drift, Shift
from glot_jax.evaluation.drift.shifts import Values, label_shifts, mean_shift
from glot_jax.evaluation.subjects import Evaluable
from glot_jax.fitting.scripts import check_readable
from glot_jax.suggest.pile import fingerprint
from glot_jax.tables.reading import inputs_of
from glot_jax.text.answers import LabelAnswers, NumberAnswers
from glot_jax.text.inputs import Text, as_inputs

_SURER = "A model is more confident on the texts that it was trained on"


def drift(model: Evaluable | Backbone, old_texts: Any, new_texts: Any, *, head: str | None = None) -> Drift:
    """Compares two periods' texts, and the model's predictions for them. It needs no labels.

    Args:
        model: A fitted estimator, an exported model or a backbone, or the folder or hub name of any of them.
        old_texts: The earlier period's texts or pairs, or a table of them.
        new_texts: The later period's. The two need not be equally many.
        head: The name of the head to ask, of an exported model that has several.

    Returns:
        A `Drift`: whether the texts `changed` beyond chance, the `groups` of new texts that are unlike the old ones,
        and how the predictions moved.

    Examples:
        ```python
        found = gj.drift(classifier, last_month, this_month)
        for group in found.groups:
            print(group.size, group.words, group.examples[0])
        ```
    """
    subject = watched(model, head)
    old, new = _checked(old_texts, "old_texts", subject), _checked(new_texts, "new_texts", subject)
    # Texts in an unknown script all look alike. Where only the new period has them, they still show as a group.
    check_readable(subject.backbone, old)
    periods = Periods.of(old, new)
    reading = subject.read(periods.texts)
    change = TextChange(periods, reading.vectors)

    notes = _notes_on_rows(periods)
    if reading.may_be_trained and change.p_value <= LEVEL:
        notes.append(
            "Training may have shaped this export's vectors. If it was trained on the old texts, that alone can look "
            "like a change; compare two periods that it has not seen, or use the model that it was exported from."
        )
    classes, metrics = {}, {}
    answers, outputs = subject.answers, reading.outputs
    if isinstance(answers, LabelAnswers):
        classes = label_shifts(periods, answers.labels, answers.is_given(outputs))
        metrics["confidence"] = _confidence(periods, answers.row_confidences(outputs), subject.trained_on, notes)
    if isinstance(answers, NumberAnswers):
        metrics["prediction"] = mean_shift(periods, answers.predictions(outputs), np.ones(len(outputs), bool))
    return Drift(
        p_value=change.p_value,
        old_rows=int(np.sum(~periods.is_new)),
        new_rows=int(np.sum(periods.is_new)),
        groups=change.groups(),
        repeated=change.repeated(),
        classes=classes,
        metrics=metrics,
        notes=notes,
    )


def _checked(texts: Any, name: str, subject: Watched) -> list[Text]:
    try:
        return list(as_inputs(inputs_of(texts, subject.takes_pairs), subject.takes_pairs, "model"))
    except GlotError as error:
        raise GlotError(f"in {name}, {error}") from error


def _notes_on_rows(periods: Periods) -> list[str]:
    notes = []
    if periods.empty_rows:
        notes.append(f"Rows with no text were left out: {periods.empty_rows:,}.")
    repeats = periods.new_counts[periods.new_counts < periods.sizes].sum()
    if repeats > periods.is_new.sum() / 2:
        notes.append(f"{repeats:,} of the new texts repeat or nearly repeat old ones. Do the periods overlap?")
    return notes


def _confidence(periods: Periods, confidences: Values, trained_on: frozenset[bytes] | None, notes: list[str]) -> Shift:
    """On the rows that the model has not learnt by heart. It adds to the `notes`."""
    of_all = mean_shift(periods, confidences, np.ones(len(confidences), bool))
    if trained_on is None:
        if of_all.moved and of_all.new < of_all.old:
            notes.append(
                f"{_SURER}, which are not known here. If the old texts include them, that may explain the fall."
            )
        return of_all

    is_unseen = ~_was_trained_on(periods, trained_on)
    if is_unseen.all():
        return of_all
    if min(np.sum(is_unseen & periods.is_new), np.sum(is_unseen & ~periods.is_new)) < FEWEST_TEXTS:
        notes.append(f"{_SURER}, and one period has hardly any others, so the confidence cannot be compared fairly.")
        return replace(of_all, p_value=None)
    notes.append(f"{_SURER}, so those and their near-copies are left out of the confidence: {np.sum(~is_unseen):,}.")
    return mean_shift(periods, confidences, is_unseen)


def _was_trained_on(periods: Periods, trained_on: frozenset[bytes]) -> Bool[np.ndarray, " rows"]:
    is_known = np.array([fingerprint(text) in trained_on for text in periods.texts])
    return np.isin(periods.families, periods.families[is_known])
