"""What a head is trained to do. The loop knows an objective only through `Objective`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import optax
from jaxtyping import Array, Float, Int

from glot_jax.training.metrics import CLASSIFICATION_METRICS, classification_metrics


class Objective(Protocol):
    """Hashable, since the compiled step is specialised on it."""

    metric_names: ClassVar[tuple[str, ...]]

    def losses(self, outputs: Float[Array, "slots outputs"], targets: Any) -> Float[Array, " examples"]: ...

    def metrics(self, outputs: Float[np.ndarray, "slots outputs"], targets: Any) -> dict[str, float]:
        """Higher is better in each."""


@dataclass(frozen=True)
class Classification:
    """Cross-entropy, with one text for each example."""

    metric_names: ClassVar[tuple[str, ...]] = CLASSIFICATION_METRICS

    def losses(self, outputs: Float[Array, "slots classes"], targets: Int[Array, " slots"]) -> Float[Array, " slots"]:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets)

    def metrics(
        self, outputs: Float[np.ndarray, "slots classes"], targets: Int[np.ndarray, " slots"]
    ) -> dict[str, float]:
        return classification_metrics(targets, outputs.argmax(1), outputs.shape[1])


@dataclass(frozen=True)
class Examples:
    # Indices into the corpus. In a batch, each example's texts take consecutive slots.
    texts: Int[np.ndarray, "examples texts_each"]
    targets: np.ndarray
    weights: Float[np.ndarray, " examples"]

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(self.texts[rows], self.targets[rows], self.weights[rows])
