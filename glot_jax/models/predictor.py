"""What `TextClassifier` and `TextRegressor` share: one answer for a text, or for a pair of texts."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Float

from glot_jax.data.reading import inputs_of
from glot_jax.data.texts import Text
from glot_jax.errors import GlotError
from glot_jax.explaining.explanation import Explanation
from glot_jax.models.estimator import HeadEstimator
from glot_jax.models.explanations import explain
from glot_jax.tasks.base import Outputs, Rows, Task
from glot_jax.tasks.labelled import Labelled

Inputs = Iterable[str] | Iterable[Sequence[str]]
Validation = tuple[Inputs, Iterable[Any]]


class Predictor(HeadEstimator):
    def encode(self, texts: Inputs) -> Float[np.ndarray, "texts width"]:
        """The pooler's vectors. A pair whose texts are read apart gives [z_a; z_b]."""
        vectors = self.pipeline_.vectors(self._backbone_inputs(texts), self.progress)
        return vectors.reshape(-1, self.pipeline_.task.inputs_per_output * vectors.shape[1])

    def explain(self, text: str | Sequence[str]) -> Explanation:
        """Why this text, or pair, gets its answer. Print it, plot it, or let a notebook show it."""
        return explain(self.pipeline_, self._backbone_inputs([text]))

    def keep_states(self, texts: Inputs) -> int:
        """Stores the states of texts that will be read again. Returns how many tokens went through the backbone."""
        return self.pipeline_.store(self._backbone_inputs(texts), self.progress)

    def _backbone_inputs(self, texts: Any) -> list[Text]:
        task = cast(Labelled, self.pipeline_.task)
        return task.backbone_inputs(task.checked_inputs(inputs_of(texts, task.predicts_pairs)))

    def _outputs(self, texts: Any) -> Outputs:
        return self.pipeline_.outputs(self._backbone_inputs(texts), self.progress)

    def _evaluate(self, given: Rows) -> dict[str, float]:
        task = self.pipeline_.task
        rows = task.checked(given)
        if not rows.inputs:
            raise GlotError("there are no texts to evaluate on")
        return task.reported_scores(task.reported_answers(rows, self._outputs(rows.inputs)), task.truth(rows))


def checked_validation(task: Task, validation: Validation | None) -> Rows | None:
    if validation is None:
        return None
    rows = task.checked(Rows(validation[0], validation[1]))
    if not rows.inputs:
        raise GlotError("validation holds no texts")
    return rows
