"""Classes: one label for each text or pair."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import logsumexp

from glot_jax.errors import AdvisedError, GlotError, GlotWarning, check_number
from glot_jax.tables.labels import Label, as_labels_or_none
from glot_jax.tables.table import Table
from glot_jax.tasks.base import (
    MISTAKES_SHOWN,
    Answerer,
    Judged,
    LabelCounts,
    Listing,
    Outputs,
    Rows,
    Shown,
    TaskSettings,
    checked_inputs,
    one_line,
    way_of_reading,
)
from glot_jax.tasks.calibration import Flags
from glot_jax.tasks.labelling import Labelling, Question, class_numbers
from glot_jax.tasks.metrics import classification_metrics
from glot_jax.text.answers import ClassAnswers, log_softmax
from glot_jax.text.inputs import Text, as_texts_or_pairs

ClassWeight = Mapping[Any, float] | str | None

# With this many rows, and more classes than this share of them, the labels are probably not labels.
_ROWS_TO_SUSPECT, _SUSPECT_SHARE = 20, 0.6
# A class is seldom found if at most this share of its held-out rows are, and it has at least so many.
_SELDOM, _ROWS_TO_TELL = 0.2, 5
# So is one with this many, if it is never the answer for any row.
_ROWS_FOR_NEVER = 2


@dataclass(frozen=True, kw_only=True)
class Classification(ClassAnswers, Labelling):
    """By cross-entropy."""

    class_weight: ClassWeight = field(default=None, compare=False)

    name = "classification"
    options = ("class_weight", "classes", "pairs", "shots")
    metric_names = ("accuracy", "f1", "mcc")
    has_one_label = True
    noun = "Class"

    @classmethod
    def rows_to_train(cls, table: Table) -> Rows:
        return Rows(table.inputs(table.holds_pairs), table.labels())

    def rows_to_score(self, table: Table) -> Rows:
        return Rows(table.inputs(self.takes_pairs), table.labels(self.labels))

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        inputs = as_texts_or_pairs(rows.inputs)
        given = as_labels_or_none(rows.targets, len(inputs), settings.classes)
        labelled, labels = Rows(inputs, given).take(labelled_numbers(given))
        classes = sorted(set(settings.classes or labels))
        _check_among_classes(labels, classes)
        if len(classes) < 2:
            found = f"only {classes[0]!r}" if classes else "no labelled rows" if inputs else "no rows"
            raise AdvisedError(
                f"at least two classes are needed; found {found}",
                "add rows of another, check the label column, or name the classes with classes= or --classes",
            )
        if settings.classes is None:
            _check_for_mix_ups(labelled, labels)
        _check_class_weight(settings.class_weight, np.array(classes))
        pairs = way_of_reading(inputs, settings)
        return cls(classes=np.array(classes), pairs=pairs, class_weight=settings.class_weight)

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        checked = only_labelled(self._listed(rows), name)
        self.targets(checked)  # Refuses a label that training lacks.
        return checked

    def _listed(self, rows: Rows) -> Rows:
        inputs = checked_inputs(self, rows.inputs)
        return Rows(inputs, as_labels_or_none(rows.targets, len(inputs), self.labels))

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

    @property
    def strata(self) -> list[Label]:
        return self.labels

    def class_weights(
        self, training_targets: Int[np.ndarray, " rows"], targets: Int[np.ndarray, " examples"]
    ) -> Float[np.ndarray, " examples"]:
        """As in scikit-learn. A class with no row counts as having one."""
        from sklearn.utils.class_weight import compute_class_weight

        setting = self.class_weight
        if isinstance(setting, Mapping):
            setting = dict(zip(class_numbers(list(setting), self.classes).tolist(), setting.values(), strict=True))
        classes = np.arange(len(self.classes))
        counted = np.append(training_targets, np.setdiff1d(classes, training_targets))
        return compute_class_weight(setting, classes=classes, y=counted)[targets]

    def flags(self, targets: Int[np.ndarray, " examples"]) -> Flags:
        return targets[:, None] == np.arange(len(self.classes))[None]

    def log_odds(self, outputs: Float[Array, "rows classes"], labels: Sequence[int]) -> Float[Array, "rows chosen"]:
        is_own = np.array(labels)[:, None] == np.arange(outputs.shape[1])[None]
        of_others = jnp.where(is_own[None], -jnp.inf, outputs[:, None])
        return super().log_odds(outputs, labels) - jax.nn.logsumexp(of_others, axis=2)

    def prior_logits(self, flags: Flags) -> Float[np.ndarray, " classes"]:
        return np.log(flags.sum(0) + 0.5)

    @property
    def penalty_factor(self) -> float:
        """For two classes scikit-learn penalises the log-odds, which the two logits share between them."""
        return 2 if len(self.classes) == 2 else 1

    def guessing_loss(self, targets: np.ndarray, weights: Float[np.ndarray, " examples"]) -> float:
        return math.log(len(self.classes))

    @property
    def deciding_metric(self) -> str:
        """With class weights, accuracy misleads."""
        return "mcc" if self.class_weight else "accuracy"

    def report(self, decisions: Int[np.ndarray, " rows"], targets: Int[np.ndarray, " rows"]) -> dict[str, Any]:
        counts = self.label_counts(decisions, targets)
        rows, found = counts.actual, counts.hits
        is_seldom = (rows >= _ROWS_TO_TELL) & (found <= _SELDOM * rows)
        is_never = (rows >= _ROWS_FOR_NEVER) & (counts.predicted == 0)
        largest_first = np.argsort(-rows, kind="stable")
        return {
            "f1_average": "binary" if self.has_positive_class else "macro",
            "untested_classes": int(np.sum(rows == 0)),
            "seldom_found": [
                {"label": self.labels[number], "rows": int(rows[number]), "found": int(found[number])}
                for number in largest_first
                if is_seldom[number] or is_never[number]
            ],
        }

    def explained_direction(self, output: Float[np.ndarray, " classes"]) -> Float[np.ndarray, " classes"]:
        """The likeliest class's lead over the next."""
        direction = super().explained_direction(output)
        direction[np.argsort(-output, kind="stable")[1]] = -1
        return direction

    def lost(self, output: Float[np.ndarray, " classes"], changed: Outputs) -> Float[np.ndarray, " rows"]:
        """Of the likeliest class's log-odds."""
        every, best = np.vstack([output, changed]).astype(np.float64), output.argmax()
        log_odds = every[:, best] - logsumexp(np.delete(every, best, axis=1), axis=1)
        return log_odds[0] - log_odds[1:]

    def judge(self, answerer: Answerer, rows: Rows) -> Judged:
        given = self._listed(rows)
        labelled = only_labelled(given, "texts")
        judged = self._judge_labelled(answerer, labelled, labelled.targets)
        return judged._replace(places=np.array(labelled_numbers(given.targets)))

    def row_errors(self, decisions: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, " rows"]:
        return (decisions != targets).astype(float)

    def shown(self, decisions: np.ndarray, targets: np.ndarray) -> Shown:
        return Shown(truths=self.classes[targets].tolist(), answers=self.classes[decisions].tolist())

    def label_counts(self, decisions: np.ndarray, targets: np.ndarray) -> LabelCounts:
        count = partial(np.bincount, minlength=len(self.classes))
        hits = count(targets[targets == decisions])
        return LabelCounts(labels=self.labels, actual=count(targets), predicted=count(decisions), hits=hits)

    def confidence(self, outputs: Outputs, targets: np.ndarray) -> tuple[Float[np.ndarray, " answers"], np.ndarray]:
        return self.probabilities(outputs).max(1), self.decisions(outputs) == targets

    def mistakes(self, inputs: Sequence[Text], decisions: np.ndarray, targets: np.ndarray) -> Listing:
        pairs = list(zip(self.classes[targets].tolist(), self.classes[decisions].tolist(), strict=True))
        sizes = Counter(label for label, _ in pairs)
        confusions = Counter((label, answer) for label, answer in pairs if label != answer)
        lines = []
        for (label, answer), count in confusions.most_common(MISTAKES_SHOWN):
            example = inputs[pairs.index((label, answer))]
            lines.append((label, answer, f"{count} of {sizes[label]}", one_line(example)))
        return Listing(title="commonest confusions", columns=("Label", "Taken for", "Rows", "Example"), rows=lines)

    def questions(self, outputs: Outputs, targets: Int[np.ndarray, " rows"]) -> list[Question]:
        return [Question(log_probabilities=log_softmax(outputs), given=targets)]

    def labels_of(self, targets: Int[np.ndarray, " rows"]) -> list[Label]:
        return self.classes[targets].tolist()

    def to_json(self) -> dict[str, Any]:
        saved = super().to_json()
        if isinstance(self.class_weight, Mapping):  # JSON's keys are strings, and labels need not be.
            saved["class_weight"] = [list(pair) for pair in self.class_weight.items()]
        return saved

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        if isinstance(saved["class_weight"], list):
            saved = {**saved, "class_weight": dict(saved["class_weight"])}
        return super().from_json(saved)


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


def _check_among_classes(labels: list[Label], classes: list[Label]) -> None:
    unknown = [label for label in dict.fromkeys(labels) if label not in classes]
    if not unknown:
        return
    message = f"the label {unknown[0]!r:.60} is not among the classes {classes!r:.200}"
    if unknown[0] == -1:
        raise GlotError(f"{message}; mark a row that has no label with None")
    if isinstance(classes[0], str) and set(labels) <= set(range(len(classes) + 1)):
        raise GlotError(
            f"{message}; scikit-learn's cross_val_predict and similar tools number the labels before fit sees them, so "
            f"give classes by those numbers, as in {{0: {classes[0]!r:.60}, 1: {classes[1]!r:.60}, ...}}, and only "
            "rows that have a label"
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
