"""Classes, one for each text or pair; and tags, any number for each."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from flax import nnx
from jaxtyping import Bool, Float, Int

from glot_jax.data.labels import Label, as_labels_or_none, as_tagged
from glot_jax.data.texts import Text, as_texts_or_pairs
from glot_jax.errors import GlotError, GlotWarning, check_number
from glot_jax.runtime.answers import ClassAnswers, LabelAnswers, TagAnswers, log_softmax
from glot_jax.tasks.base import (
    LinearOutput,
    Rows,
    Task,
    TaskSettings,
    checked_inputs,
    way_of_reading,
)
from glot_jax.tasks.metrics import classification_metrics, tag_metrics

ClassWeight = Mapping[Any, float] | str | None
Flags = Bool[np.ndarray, "rows tags"]

# With this many rows, and more classes than this share of them, the labels are probably not labels.
_ROWS_TO_SUSPECT, _SUSPECT_SHARE = 20, 0.6


@dataclass(frozen=True, kw_only=True)
class Labelling(LabelAnswers, Task):
    """A task whose outputs are a logit for each label."""

    estimator = "TextClassifier"
    baseline_name = "logistic regression"

    def output_layer(self, width: int, rngs: nnx.Rngs) -> LinearOutput:
        return LinearOutput(width, len(self.classes), self.pairs, rngs=rngs)


@dataclass(frozen=True, kw_only=True)
class Classification(ClassAnswers, Labelling):
    """By cross-entropy."""

    class_weight: ClassWeight = field(default=None, compare=False)

    name = "classification"
    options = ("class_weight", "classes", "pairs", "shots")
    metric_names = ("accuracy", "f1", "mcc")

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        inputs = as_texts_or_pairs(rows.inputs)
        given = as_labels_or_none(rows.targets, len(inputs), settings.classes)
        labelled, labels = Rows(inputs, given).take(labelled_numbers(given))
        classes = sorted(set(settings.classes or labels))
        _check_among_classes(labels, classes)
        if len(classes) < 2:
            found = f"only {classes[0]!r}" if classes else "no labelled rows" if inputs else "no rows"
            raise GlotError(
                f"training needs at least two classes; found {found}; add rows of another, check the label column, "
                "or name the classes with classes= or --classes"
            )
        if settings.classes is None:
            _check_for_mix_ups(labelled, labels)
        _check_class_weight(settings.class_weight, np.array(classes))
        pairs = way_of_reading(inputs, settings)
        return cls(classes=np.array(classes), pairs=pairs, class_weight=settings.class_weight)

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        inputs = checked_inputs(self, rows.inputs)
        checked = only_labelled(Rows(inputs, as_labels_or_none(rows.targets, len(inputs), self.classes.tolist())), name)
        self.targets(checked)  # Refuses a label that training lacks.
        return checked

    def targets(self, rows: Rows, entries: Any = None) -> Int[np.ndarray, " examples"]:
        return class_numbers(rows.targets, self.classes)

    def losses(self, outputs: Any, targets: Any) -> Any:
        return -log_softmax(outputs)[np.arange(len(targets)), targets]

    def metrics(self, decisions: Int[np.ndarray, " rows"], targets: Int[np.ndarray, " rows"]) -> dict[str, float]:
        return classification_metrics(targets, decisions, len(self.classes), self.has_positive_class)

    @property
    def has_positive_class(self) -> bool:
        """Only the labels 0 and 1, or False and True, say which class is the one to find."""
        return self.classes.tolist() == [0, 1]


@dataclass(frozen=True, kw_only=True)
class Tags(TagAnswers, Labelling):
    """By a binary cross-entropy for each tag."""

    name = "tags"
    options = ("pairs",)
    metric_names = ("micro_f1", "macro_f1")

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        inputs = as_texts_or_pairs(rows.inputs)
        tagged = as_tagged(rows.targets, len(inputs))
        found = sorted({tag for tags in tagged.lists for tag in tags})
        if not found:
            raise GlotError("training needs at least one text with a tag; found none")
        classes = np.array(tagged.columns or found)
        pairs = way_of_reading(inputs, settings)
        return cls(classes=classes, pairs=pairs, form=tagged.form, thresholds=np.full(len(classes), 0.5))

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        """Each row's tags become a set, which no later check can take for a row of a matrix."""
        inputs = checked_inputs(self, rows.inputs)
        may_list_flags = self.form == "lists" and {str(tag) for tag in self.classes.tolist()} & {
            "0",
            "1",
            "False",
            "True",
        }
        tagged = as_tagged(rows.targets, len(inputs), "lists" if may_list_flags else None)
        lists, columns = tagged.lists, tagged.columns or ()
        if tagged.form == "matrix":
            if len(columns) != len(self.classes):
                raise GlotError(f"the matrix of tags has {len(columns)} columns, for {len(self.classes)} tags")
            lists = [self.classes[np.array(tags, int)].tolist() for tags in lists]
        elif tagged.form == "frame":
            for tag in sorted(set(self.classes.tolist()).difference(columns)):
                raise GlotError(f"the table of tags has no column for {tag!r}")
        checked = Rows(inputs, list(map(frozenset, lists)))
        self.targets(checked)  # Refuses a tag that training lacks.
        return checked

    def targets(self, rows: Rows, entries: Any = None) -> Flags:
        flags = np.zeros((len(rows.targets), len(self.classes)), bool)
        owners = [row for row, tags in enumerate(rows.targets) for _ in tags]
        flags[owners, class_numbers([tag for tags in rows.targets for tag in tags], self.classes)] = True
        return flags

    def losses(self, outputs: Any, targets: Any) -> Any:
        return (outputs.__array_namespace__().logaddexp(0.0, outputs) - targets * outputs).sum(1)

    def metrics(self, decisions: Flags, targets: Flags) -> dict[str, float]:
        return tag_metrics(targets, decisions)


def labelled_numbers(labels: Sequence[Label | None]) -> list[int]:
    return [row for row, label in enumerate(labels) if label is not None]


def only_labelled(rows: Rows, name: str) -> Rows:
    """For work to which an unlabelled row adds nothing, such as scoring."""
    kept = labelled_numbers(rows.targets)
    if rows.targets and not kept:
        raise GlotError(f"none of the {len(rows.targets):,} rows in {name} is labelled")
    warn_left_out(len(rows.targets) - len(kept), len(rows.targets), name)
    return rows.take(kept)


def warn_left_out(unlabelled: int, rows: int, name: str) -> None:
    if unlabelled:
        message = f"{unlabelled:,} of {rows:,} rows in {name} are not labelled, and are left out"
        warnings.warn(message, GlotWarning, stacklevel=1)


def prior_logits(flags: Flags) -> Float[np.ndarray, " tags"]:
    return np.log((flags.sum(0) + 0.5) / (len(flags) - flags.sum(0) + 0.5))


def class_numbers(labels: list[Label], classes: np.ndarray) -> Int[np.ndarray, " rows"]:
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    for label in labels:
        if label not in numbers:
            raise GlotError(f"the label {label!r:.60} is not among the classes {list(numbers)!r:.200}")
    return np.array([numbers[label] for label in labels], np.int32)


def class_weights(task: Classification, targets: Int[np.ndarray, " rows"]) -> Float[np.ndarray, " classes"]:
    """As in scikit-learn. A class with no row counts as having one."""
    from sklearn.utils.class_weight import compute_class_weight

    setting = task.class_weight
    if isinstance(setting, Mapping):
        setting = dict(zip(class_numbers(list(setting), task.classes).tolist(), setting.values(), strict=True))
    classes = np.arange(len(task.classes))
    return compute_class_weight(setting, classes=classes, y=np.append(targets, np.setdiff1d(classes, targets)))


def _check_among_classes(labels: list[Label], classes: list[Label]) -> None:
    unknown = [label for label in dict.fromkeys(labels) if label not in classes]
    if not unknown:
        return
    message = f"the label {unknown[0]!r:.60} is not among the classes {classes!r:.200}"
    if unknown[0] == -1:
        raise GlotError(f"{message}; mark a row that has no label with None")
    if isinstance(classes[0], str) and set(labels) <= set(range(len(classes) + 1)):
        raise GlotError(
            f"{message}; scikit-learn's cross_val_predict and its kin number the labels before fit sees them, "
            f"so give classes by those numbers, as in {{0: {classes[0]!r:.60}, 1: {classes[1]!r:.60}, ...}}, "
            "and only rows that have a label"
        )
    raise GlotError(message)


def _check_class_weight(setting: object, classes: np.ndarray) -> None:
    if isinstance(setting, Mapping):
        for label, weight in setting.items():
            check_number(f"class_weight[{label!r}]", weight, 0)
        if len(class_numbers(list(setting), classes)) == len(classes) and not any(setting.values()):
            raise GlotError("class_weight gives every class the weight 0")
    elif setting is not None and not (isinstance(setting, str) and setting == "balanced"):
        raise GlotError(f'class_weight must be None, "balanced" or a weight for each label; got {setting!r}')


def _check_for_mix_ups(inputs: Sequence[Text], labels: list[Any]) -> None:
    names = list(map(str, labels))
    if not isinstance(inputs[0], str) and names in map(list, zip(*inputs, strict=True)):
        raise GlotError("one text of each pair is that row's own label; give the texts without the labels' column")
    classes = len(set(labels))
    if len(labels) >= _ROWS_TO_SUSPECT and classes > _SUSPECT_SHARE * len(labels):
        found = f"{len(labels)} rows have {classes} different labels"
        if (texts := len(set(inputs))) < classes:
            raise GlotError(f"{found} and only {texts} different texts, so those are swapped; give the texts first")
        warnings.warn(f"{found}; check the label column", GlotWarning, stacklevel=1)
