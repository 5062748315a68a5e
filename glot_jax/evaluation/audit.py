"""`audit`: which labels are probably wrong, about how many are, and where the labels contradict each other."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from glot_jax.backbones.backbone import BackboneLike
from glot_jax.errors import GlotError, GlotWarning, advising
from glot_jax.estimators.arguments import RandomState, checked_settings, model_config, open_backbone
from glot_jax.evaluation.alike_classes import alike_classes
from glot_jax.evaluation.suspects import LeftOut, Suspects, find_suspects, folds_of_every_row, left_out_rows, lone_tags
from glot_jax.fitting.job import Job, prepare
from glot_jax.fitting.names import read_for_task
from glot_jax.forks import refuse_forked_child
from glot_jax.search.copies import equal_groups
from glot_jax.search.driver import Search
from glot_jax.tables.labels import as_labels_or_none, listed_labels
from glot_jax.tables.reading import is_table, labelled_rows, read_table
from glot_jax.tables.sheet import Columns
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.calibration import is_clear_gain
from glot_jax.tasks.classification import labelled_numbers
from glot_jax.tasks.kinds import kind_of_rows
from glot_jax.tasks.labelling import Labelling
from glot_jax.text.inputs import Text, as_texts_or_pairs

if TYPE_CHECKING:
    from pandas import DataFrame

_STANDARD_ERRORS = 2


def audit(
    backbone: BackboneLike | None,
    texts: Any,
    labels: Iterable[Any] | None = None,
    *,
    max_length: int | None = None,
    prompt: str | None = None,
    long_texts: str | None = None,
    pairs: str = "joint",
    random_state: RandomState = 0,
    progress: bool | None = None,
) -> "DataFrame":
    """Ranks the rows by the probability that their label is wrong.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one; or None, for your own `States`.
        texts: Texts or pairs. A `Dataset` or `DataFrame` with the usual column names needs no `labels`.
        labels: The label or the tags of each. A row whose class is None is left out.
        max_length: The most tokens that the backbone reads at once; by default 512, or its own limit if lower.
        prompt: Goes before each text, as in "query: "; or around it, where it holds {text}.
        long_texts: "windows", the default, reads all of a text; "cut" reads its start.
        pairs: How a pair is read: "joint", "concat" or "compare", as in `TextClassifier`.
        random_state: Seeds the folds.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Returns:
        A `DataFrame`, with the likeliest mistake first. Its columns are `row`, the place in `texts`; `text`; `label`;
        `suggestion`, the likeliest other label; and `probability`, that the label is wrong. The last two are missing
        for the only text of a class. Its `attrs` hold "likely_wrong", an estimate of how many labels are wrong;
        "disputed", how many the model disagrees with; "conflicts", the rows of each set of equal texts that have
        different labels; "alike_classes", the pairs of classes that seem to be one; and "unjudged_labels", the
        classes or tags that have too few texts to be judged.
    """
    refuse_forked_child()
    training, seed = checked_settings(None, random_state)
    reading: dict[str, Any] = {"max_length": max_length, "prompt": prompt, "long_texts": long_texts, "plugin": None}
    unopened = model_config("mean", None, training, None, **reading)
    task, rows, places = _posed(texts, labels, pairs)

    opened = open_backbone(backbone, [unopened], rows.inputs)
    config = read_for_task(model_config("mean", None, training, opened, **reading), task, opened, prompt, training)
    job = Job(
        backbone=opened,
        config=config,
        task=task,
        rows=rows,
        weights=np.ones(len(places)),
        validation=None,
        adapts=False,
        training=training,
        seed=seed,
    )
    dataset, hints, _ = prepare(job, progress)
    dataset = replace(dataset, folds=folds_of_every_row(dataset, seed))
    if len(dataset.folds) < 2:
        raise GlotError("there are too few rows to audit; at least two classes need several different texts each")
    search = Search(dataset, training, hints=hints, progress=progress)
    search.store([config])
    return _findings(task, rows, places, left_out_rows(search, config))


def _findings(task: Labelling, rows: Rows, places: Sequence[int], left_out: LeftOut) -> "DataFrame":
    """`places` are the rows' places among the user's texts."""
    _warn_if_guessing(task, left_out)
    suspects = find_suspects(task, left_out)
    given = task.labels_of(task.targets(rows))
    frame = _ranked(rows.inputs, given, places, suspects)
    frame.attrs = {
        "likely_wrong": round(suspects.probabilities.sum()),
        "disputed": int(suspects.is_disputed.sum()),
        "conflicts": [[places[row] for row in group] for group in _conflicts(rows.inputs, rows.targets)],
        "alike_classes": _alike_classes(task, left_out),
        "unjudged_labels": _unjudged_labels(task, frame, left_out),
    }
    return frame


def _posed(texts: Any, labels: Any, pairs: str) -> tuple[Labelling, Rows, Sequence[int]]:
    """The task, its labelled rows, and their places among the texts."""
    if labels is None and not is_table(texts):
        raise GlotError("there are no labels to audit; give one for each text")
    inputs, targets = labelled_rows(texts, labels)
    given = Rows(as_texts_or_pairs(inputs), listed_labels(targets))
    kind = kind_of_rows(*given)
    if not kind.gives_probabilities:
        raise GlotError("an audit needs classes or tags, and these labels are scores")
    with advising("an audit checks existing labels, so add labelled rows"):
        task = cast(Labelling, kind.from_rows(given, TaskSettings(pairs=pairs)))
    places: Sequence[int] = range(len(given.inputs))
    if task.has_one_label:
        places = labelled_numbers(as_labels_or_none(given.targets, len(given.inputs)))
    elif labels is None:  # A table's rows that are marked as having no tags are gone already.
        places = _labelled_places(texts)
    return task, task.checked(given, "the audit"), places


def _labelled_places(table: Any) -> list[int]:
    with warnings.catch_warnings(action="ignore", category=GlotWarning):  # They have been given.
        return read_table(table, Columns()).places


def _warn_if_guessing(task: Labelling, left_out: LeftOut) -> None:
    targets = left_out.examples.targets
    guesses = np.broadcast_to(task.prior_logits(task.flags(targets)), left_out.outputs.shape)
    if not is_clear_gain(task.losses(guesses, targets) - task.losses(left_out.outputs, targets), _STANDARD_ERRORS):
        message = (
            "the labels cannot be predicted from the texts better than by guessing, so the ranking and the estimate "
            "mean little; give more rows, or try another backbone"
        )
        warnings.warn(message, GlotWarning, stacklevel=4)


def _ranked(inputs: Sequence[Text], labels: list[Any], places: Sequence[int], suspects: Suspects) -> "DataFrame":
    from pandas import DataFrame, Series

    judged = suspects.examples.numbers
    frame = DataFrame({"row": places, "text": inputs, "label": labels})
    # As objects, whole numbers stay whole beside a missing one.
    frame["suggestion"] = Series(suspects.suggestions, judged, dtype=object)
    frame["probability"] = Series(suspects.probabilities, judged)
    return frame.sort_values("probability", ascending=False, kind="stable", ignore_index=True)


def _conflicts(inputs: Sequence[Text], labels: Sequence[Any]) -> list[list[int]]:
    groups = defaultdict(list)
    for row, group in enumerate(equal_groups(inputs).tolist()):
        groups[group].append(row)
    return [rows for rows in groups.values() if len({labels[row] for row in rows}) > 1]


def _unjudged_labels(task: Labelling, frame: "DataFrame", left_out: LeftOut) -> list[Any]:
    if task.has_one_label:
        return frame["label"][frame["probability"].isna()].drop_duplicates().tolist()
    return task.classes[lone_tags(task, left_out.examples)].tolist()


def _alike_classes(task: Labelling, left_out: LeftOut) -> list[dict[str, Any]]:
    if not task.has_one_label:
        return []
    found = alike_classes(left_out.outputs, left_out.examples.targets)
    return [{"classes": task.classes[list(pair)].tolist(), "auroc": auroc} for pair, auroc in found.items()]
