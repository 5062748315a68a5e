"""Any number of tags for each text or pair, by a binary cross-entropy for each tag."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float
from scipy.special import expit, logit

from glot_jax.data.tables import Table
from glot_jax.data.texts import as_texts_or_pairs
from glot_jax.errors import GlotError
from glot_jax.tasks.base import Answering, Outputs, Rows, TaskSettings, one_line
from glot_jax.tasks.classes import class_numbers
from glot_jax.tasks.diagnosis import MISTAKES_SHOWN, SUSPECTS_SHOWN, Confidence, Listing, precision_and_recall
from glot_jax.tasks.labelled import Labelled, way_of_reading
from glot_jax.tasks.metrics import tag_metrics
from glot_jax.tasks.output_layers import LinearOutput
from glot_jax.tasks.probabilities import best_temperature, best_thresholds
from glot_jax.tasks.probes import Recipe, Sample
from glot_jax.tasks.split import RowNumbers
from glot_jax.tasks.tag_forms import as_tagged
from glot_jax.tasks.tag_probes import binary_cross_entropy, prior_logits, tune_one_against_the_rest

Flags = Bool[np.ndarray, "rows tags"]


@dataclass(frozen=True)
class Tags(Labelled):
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0), compare=False)
    # In which the tags were given, and are predicted: "lists", "matrix" or "frame".
    form: str = field(default="lists", compare=False)
    # A tag is given where its probability is above its threshold.
    thresholds: Float[np.ndarray, " tags"] | float = field(default=0.5, compare=False)
    # The output layer's bias starts at these, since Adam would take thousands of steps to reach a rare tag's.
    first_logits: Float[np.ndarray, " tags"] | float = field(default=0.0, compare=False)

    name = "tags"
    estimator = "TextClassifier"
    options = ("pairs",)
    epoch_metrics = reported_metrics = ("micro_f1", "macro_f1")
    baseline_name = "logistic regression"
    gives_probabilities = True

    @property
    def guessing_loss(self) -> float:
        return float(self.count * np.log(2))

    @staticmethod
    def read(table: Table) -> Rows:
        return Rows(table.inputs(table.holds_pairs), table.tags())

    @classmethod
    def for_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        inputs = as_texts_or_pairs(rows.inputs)
        tagged = as_tagged(rows.targets, len(inputs))
        found = sorted({tag for tags in tagged.lists for tag in tags})
        if not found:
            raise GlotError("training needs at least one text with a tag; found none")
        classes = np.array(tagged.columns or found)
        task = cls(len(classes), way_of_reading(inputs, settings), classes, tagged.form)
        return task.for_part(Rows(inputs, tagged.lists), settings)

    def for_part(self, rows: Rows, settings: TaskSettings) -> Self:
        return replace(self, first_logits=prior_logits(self.truth(rows)))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        classes = np.array(saved["classes"])
        return cls(len(classes), saved["pairs"], classes, saved["form"], np.array(saved["thresholds"]))

    def describe(self) -> dict[str, Any]:
        tags = {"classes": self.classes.tolist(), "thresholds": self.each_threshold.tolist(), "form": self.form}
        return {"objective": self.name, "pairs": self.pairs, **tags}

    @property
    def each_threshold(self) -> Float[np.ndarray, " tags"]:
        return np.full(self.count, self.thresholds)

    def read_more(self, table: Table) -> Rows:
        return Rows(
            table.inputs(self.predicts_pairs),
            replace(table, named=replace(table.named, objective=self.name)).tags(self.classes.tolist()),
        )

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        """Each row's tags become a set, which no later check can take for a row of a matrix."""
        inputs = self.checked_inputs(rows.inputs)
        tagged = as_tagged(rows.targets, len(inputs), "lists" if self._may_list_numbers else None)
        lists = tagged.lists
        if tagged.form == "matrix":
            if len(tagged.columns or ()) != self.count:
                raise GlotError(f"the matrix of tags has {len(tagged.columns or ())} columns, for {self.count} tags")
            lists = [self.classes[np.array(tags, int)].tolist() for tags in lists]
        elif tagged.form == "frame":
            for tag in sorted(set(self.classes.tolist()).difference(tagged.columns or ())):
                raise GlotError(f"the table of tags has no column for {tag!r}")
        checked = Rows(inputs, list(map(frozenset, lists)))
        self.truth(checked)  # Refuses a tag that training lacks.
        return checked

    def targets(self, rows: Rows, entries: np.ndarray) -> Flags:
        return self.truth(rows)

    def output_layer(self, width: int, rngs: nnx.Rngs) -> LinearOutput:
        layer: Any = super().output_layer(width, rngs)
        layer.linear.bias[...] = jnp.full(self.count, self.first_logits, jnp.float32)
        return layer

    def losses(self, outputs: Float[Array, "rows tags"], targets: Bool[Array, "rows tags"]) -> Float[Array, " rows"]:
        return optax.sigmoid_binary_cross_entropy(outputs, targets.astype(outputs.dtype)).sum(1)

    def answers(self, outputs: Float[Array, "rows tags"], targets: Any) -> Float[Array, "rows tags"]:
        return outputs

    def metrics(self, answers: Outputs, targets: Flags) -> dict[str, float]:
        """At the thresholds that these rows would choose."""
        return tag_metrics(targets, answers > best_thresholds(answers, targets)[None])

    def tune_probe(self, sample: Sample, groups: RowNumbers) -> Recipe:
        return tune_one_against_the_rest(sample, groups)

    def calibration(self, sample: Sample, scales: bool) -> dict[str, Any]:
        logits, flags, weights = sample

        def loss(scaled: Outputs) -> float:
            return float(weights @ binary_cross_entropy(scaled, flags))

        temperature = best_temperature(logits, loss) if scales else 1.0
        return {"temperature": temperature, "thresholds": expit(best_thresholds(logits, flags) / temperature).tolist()}

    def calibrated(self, calibration: dict[str, Any]) -> Self:
        return replace(self, thresholds=np.array(calibration.get("thresholds", self.thresholds)))

    def truth(self, rows: Rows) -> Flags:
        flags = np.zeros((len(rows.targets), self.count), bool)
        owners = [row for row, tags in enumerate(rows.targets) for _ in tags]
        flags[owners, class_numbers([tag for tags in rows.targets for tag in tags], self.classes)] = True
        return flags

    def reported_answers(self, rows: Rows | None, outputs: Outputs) -> Flags:
        return outputs > logit(self.each_threshold)[None]

    def reported_scores(self, answers: Flags, truth: Flags) -> dict[str, float]:
        return tag_metrics(truth, answers)

    def mistakes(self, rows: Rows, answers: Flags) -> Listing:
        truth = self.truth(rows)
        errors = (truth != answers).sum(1)
        worst = [row for row in np.argsort(-errors, kind="stable")[:MISTAKES_SHOWN] if errors[row]]
        lines = [(self._spelled(truth[row]), self._spelled(answers[row]), one_line(rows.inputs[row])) for row in worst]
        return Listing("rows with most wrong tags", ("Tags", "Predicted", "Text"), lines)

    def by_class(self, rows: Rows, answers: Flags) -> Listing:
        return precision_and_recall("Tag", self.classes, self.truth(rows), answers)

    def confidence(self, rows: Rows, outputs: Outputs) -> Confidence:
        """Of each tag that is given."""
        is_given = self.reported_answers(rows, outputs)
        return Confidence(self.probabilities(outputs)[is_given], self.truth(rows)[is_given])

    def suspects(self, rows: Rows, outputs: Outputs) -> Listing:
        truth = self.truth(rows)
        against = self.probabilities(np.where(truth, -outputs, outputs))
        lines = []
        for row in np.argsort(-against.max(1))[:SUSPECTS_SHOWN]:
            tag = against[row].argmax()
            if against[row, tag] > 0.5:
                change = f"{'without' if truth[row, tag] else 'with'} {self.classes[tag]}"
                lines.append(
                    (self._spelled(truth[row]), change, f"{against[row, tag]:.0%}", one_line(rows.inputs[row]))
                )
        return Listing("tags", ("Tags", "More likely", "Probability", "Text"), lines)

    def probabilities(self, outputs: Outputs) -> Float[np.ndarray, "rows tags"]:
        return expit(outputs.astype(np.float64))

    def predicted(self, outputs: Outputs) -> Any:
        """In the form in which the tags were given."""
        flags = self.reported_answers(None, outputs)
        if self.form == "lists":
            return [self.classes[row].tolist() for row in flags]
        if self.form == "matrix":
            return flags.astype(int)
        from pandas import DataFrame

        return DataFrame(flags.astype(int), columns=self.classes)

    def predictions(self, outputs: Outputs, answering: Answering = Answering()) -> dict[str, list[Any]]:
        """The likeliest first. `top` gives that many whatever their thresholds, and `abstain` drops unsure ones."""
        probabilities = self.probabilities(outputs)
        order = np.argsort(-probabilities, axis=1, kind="stable")
        flags = self.reported_answers(None, outputs) if answering.top is None else order.argsort(1) < answering.top
        flags &= probabilities >= answering.abstain
        if self.form == "frame":
            return {
                f"predicted_{tag}": flags[:, number].astype(int).tolist() for number, tag in enumerate(self.classes)
            }
        given = [ranked[own[ranked]] for ranked, own in zip(order, flags, strict=True)]
        return {
            "prediction": [self.classes[tags].tolist() for tags in given],
            "probability": [row[tags].tolist() for row, tags in zip(probabilities, given, strict=True)],
        }

    def exported(self, outputs: Float[Array, "rows tags"]) -> Float[Array, "rows tags"]:
        return jax.nn.sigmoid(outputs)

    def explained(self, output: Float[np.ndarray, " tags"]) -> tuple[Any, float]:
        """Its tags, and the probability of the likeliest tag."""
        (flags,) = self.reported_answers(None, output[None])
        return self.classes[flags].tolist(), float(expit(output.max()))

    def lost(self, output: Float[np.ndarray, " tags"], changed: Outputs) -> Float[np.ndarray, " rows"]:
        """Log-odds of the likeliest tag."""
        return output.max() - changed[:, output.argmax()]

    @property
    def _may_list_numbers(self) -> bool:
        return self.form == "lists" and not isinstance(self.classes.tolist()[0], str)

    def _spelled(self, flags: Bool[np.ndarray, " tags"]) -> str:
        return "; ".join(map(str, self.classes[flags].tolist()))
