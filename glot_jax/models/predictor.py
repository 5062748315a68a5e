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
from glot_jax.tasks.base import Outputs, Rows
from glot_jax.tasks.labelled import Labelled

Inputs = Iterable[str] | Iterable[Sequence[str]]
# (texts, labels), a table that holds both, or the share of the training rows to hold out.
Validation = Any


class Predictor(HeadEstimator):
    def encode(self, texts: Inputs) -> Float[np.ndarray, "texts width"]:
        """Computes the pooler's vectors.

        Args:
            texts: Texts or pairs, as in `fit`.

        Returns:
            An array [texts, width]. A pair whose texts are read apart gives [z_a; z_b].
        """
        vectors = self.pipeline_.vectors(self._backbone_inputs(texts), self.progress)
        return vectors.reshape(-1, self.pipeline_.task.inputs_per_output * vectors.shape[1])

    def explain(self, text: str | Sequence[str]) -> Explanation:
        """Shows which tokens and layers an answer drew on.

        Args:
            text: One text, or one pair.

        Returns:
            An `Explanation`. Print it, plot it, or let a notebook show it.
        """
        return explain(self.pipeline_, self._backbone_inputs([text]))

    def unfamiliarity(self, texts: Inputs) -> Float[np.ndarray, " texts"]:
        """Scores how far each text lies from the training texts.

        It is 1 − the cosine with the nearest of up to 4,096 of them (512 with `adapt`), between standardised vectors.
        What counts as high depends on the backbone, so compare it with the scores of texts that you know to be usual.

        Args:
            texts: Texts or pairs, as in `fit`.

        Returns:
            An array [texts], from 0 for one of those training texts up to 2.
        """
        familiar = self._ready().familiar
        if familiar is None:
            raise GlotError("this model was saved by version 0.1.0, which kept nothing of its texts; fit it again")
        return familiar.distances(self.pipeline_.telling_vectors(self._backbone_inputs(texts), self.progress))

    def keep_states(self, texts: Inputs) -> int:
        """Stores the states of texts that will be read again, as when several heads are scored on them.

        Args:
            texts: Texts or pairs.

        Returns:
            How many tokens went through the backbone. It is 0 if the store held them all, and with `adapt`.
        """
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
