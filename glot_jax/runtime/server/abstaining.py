"""Which of a classifier's labels the server gives, and the counts of those for Prometheus."""

from typing import Any

import numpy as np

from glot_jax.errors import GlotError, check_number
from glot_jax.runtime.model import ExportedModel, Result
from glot_jax.runtime.server.metrics import Metrics

# For each input, its labels with their scores.
Predictions = list[list[dict[str, Any]]]


class Abstaining:
    """Below the probability `default`, unless a request names another."""

    def __init__(self, model: ExportedModel, default: float, metrics: Metrics) -> None:
        self._model, self.default, self._metrics = model, default, metrics
        self._classifiers = [name for name, head in model.heads.items() if head.kind in ("classification", "tags")]
        check_number("--abstain", default, 0, 1)
        self._check(default, list(model.heads), "--abstain")
        for name in self._classifiers:
            metrics.start_counting(name, list(map(str, model.heads[name].labels)))

    def least_probability(self, asked: float | None, names: list[str]) -> float:
        """For a request to these heads."""
        if asked is None:
            return self.default
        self._check(asked, names, "abstain")
        return asked

    def answer(self, name: str, result: Result, predictions: Predictions, least: float) -> Predictions:
        """An input whose likeliest class is too improbable gets no label, and such a tag is not chosen."""
        if name not in self._classifiers:
            return predictions
        labels, probabilities = list(map(str, result.head.labels)), result.predict_proba()
        has_tags = result.head.kind == "tags"
        is_picked = result.decisions()
        if not has_tags:
            is_picked = is_picked[:, None] == np.arange(len(labels))

        for row, column in np.argwhere(is_picked).tolist():
            is_withheld = probabilities[row, column] < least
            self._metrics.count_answer(name, labels[column], probabilities[row, column], is_withheld)
            if is_withheld and has_tags:
                _unchoose(predictions[row], labels[column])
            elif is_withheld:
                predictions[row] = []
        return predictions

    def _check(self, least: float, names: list[str], option: str) -> None:
        if not least:
            return
        if not set(names) & set(self._classifiers):
            raise GlotError(f"{option} needs a classifier; the server withholds no span, number or vector")
        uncalibrated = [name for name in names if name in self._model.uncalibrated]
        if uncalibrated:
            raise GlotError(
                f"{option} needs calibrated probabilities, and those of the head {uncalibrated[0]} only rank its "
                "predictions; it is a checkpoint's own head, or was trained on too few labelled rows or without "
                "calibration"
            )


def _unchoose(predictions: list[dict[str, Any]], tag: str) -> None:
    for prediction in predictions:
        if prediction["label"] == tag:
            prediction["chosen"] = False
