"""How a head is trained."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from glot_jax.errors import GlotError, check_integer, check_number

# Fine-tuning's usual epochs; and for few rows, more of them until there are this many steps.
_ADAPTING_EPOCHS, _ADAPTING_STEPS, _MOST_ADAPTING_EPOCHS = 3, 200, 30


@dataclass(frozen=True, kw_only=True)
class Training:
    """AdamW on shuffled batches, scored on held-out rows after each epoch. The best epoch's weights are kept.

    Args:
        learning_rate: By default the pooler's own. With `adapt`, it is that of the adapted weights.
        optimizer: In place of AdamW, a function from the learning rate to an Optax optimizer, such as `optax.lion`.
            It brings its own decay, so `weight_decay` and `coupled_decay` then do not apply.
        weight_decay: How strongly the weight matrices decay, as in AdamW.
        coupled_decay: Add the decay of all weights to the gradient, as PyTorch's Adam does, and not to the step.
        batch_size: The most examples in a step.
        max_epochs: By default 100 epochs or 5,000 steps, whichever is more.
        patience: Stop after this many epochs, and at least 200 steps, without a gain. None never stops early.
        halve_after: Halve the learning rate whenever this many epochs pass without a gain. None keeps it.
        halve_on_loss: For `halve_after`, a gain is any new low of the held-out loss, whatever `metric` is.
        metric: What chooses the epoch: "loss"; "accuracy", "f1" or "mcc" for classes; "micro_f1" or "macro_f1" for
            tags; "spearman" or "pearson" for scores; or "score", the first of these.
        held_out: The share of the training rows to hold out, unless validation rows are given.
        average_weights: Score and keep a running average of the weights, which is steadier than the last step's.
        standardise: Standardise the vectors of `mean`, `max` and `cls`; a linear classifier converges slowly otherwise.
        lowest_cosine: For scored pairs, the cosine that the lowest score asks for. The highest asks for 1.
        temperature: In contrastive training, the cosines are divided by this before the softmax.
        floor: Blend the head with a baseline on the backbone's mean vectors: logistic regression, ridge regression, or
            for a sentence encoder those vectors themselves. The head gets a share only where that is clearly better on
            the held-out rows. With `held_out=0` and no validation rows there is no floor.
        calibrate: Scale a classifier's logits so that its probabilities fit the held-out rows.

    With `adapt` there is no floor and no running average, and three defaults read differently: `max_epochs=None` means
    3, or more for few rows; `patience=3` means None; and `metric="loss"` means "score".

    Examples:
        >>> import optax
        >>> Training(optimizer=optax.lion, learning_rate=1e-4).batch_size
        32
    """

    learning_rate: float | None = None
    optimizer: Callable[[float], Any] | None = None
    weight_decay: float = 0.01
    coupled_decay: bool = False
    batch_size: int = 32
    max_epochs: int | None = None
    patience: int | None = 3
    halve_after: int | None = None
    halve_on_loss: bool = False
    metric: str = "loss"
    held_out: float = 0.1
    average_weights: bool = True
    standardise: bool = True
    lowest_cosine: float = 0.0
    temperature: float = 0.07
    floor: bool = True
    calibrate: bool = True

    def __post_init__(self) -> None:
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate)
            if self.learning_rate <= 0:
                raise GlotError(f"learning_rate must be above 0; got {self.learning_rate!r}")
        if self.optimizer is not None and not callable(self.optimizer):
            raise GlotError(
                "optimizer must be a function of the learning rate, such as optax.lion rather than optax.lion(1e-4); "
                f"got {self.optimizer!r:.60}"
            )
        check_number("weight_decay", self.weight_decay, 0)
        check_integer("batch_size", self.batch_size, 1)
        check_number("held_out", self.held_out, 0, 0.5)
        check_number("lowest_cosine", self.lowest_cosine, -1, 0.9)
        check_number("temperature", self.temperature, 1e-4)
        for setting in ("max_epochs", "patience", "halve_after"):
            if getattr(self, setting) is not None:
                check_integer(setting, getattr(self, setting), 1)

    @classmethod
    def glot_paper(cls) -> "Training":
        """The settings of the GLOT paper's authors.

        Returns:
            Adam at 2e-4 with no decay, in batches of 32, for three epochs.
        """
        return cls(
            learning_rate=2e-4,
            weight_decay=0.0,
            max_epochs=3,
            patience=None,
            average_weights=False,
            standardise=False,
            floor=False,
            calibrate=False,
        )

    @classmethod
    def ilse_paper(cls) -> "Training":
        """The settings of the ILSE paper's authors.

        Returns:
            Adam at 1e-3 with a decay of 1e-4, in batches of 64, for 50 epochs, with 15% of the rows held out. The rate
            is halved after four epochs without a lower held-out loss, and the epoch with the best score is kept. Scored
            pairs ask for cosines from −1 to 1.
        """
        return cls(
            learning_rate=1e-3,
            weight_decay=1e-4,
            coupled_decay=True,
            batch_size=64,
            max_epochs=50,
            patience=None,
            halve_after=4,
            halve_on_loss=True,
            metric="score",
            held_out=0.15,
            average_weights=False,
            standardise=False,
            lowest_cosine=-1.0,
            floor=False,
            calibrate=False,
        )


def for_adapting(training: Training, rows: int) -> Training:
    """A schedule ends at a set step, and fine-tuning's held-out loss rises while its score still does."""
    usual = Training()
    enough_epochs = math.ceil(_ADAPTING_STEPS / math.ceil(rows / training.batch_size))
    return replace(
        training,
        max_epochs=training.max_epochs or min(max(_ADAPTING_EPOCHS, enough_epochs), _MOST_ADAPTING_EPOCHS),
        patience=None if training.patience == usual.patience else training.patience,
        metric="score" if training.metric == usual.metric else training.metric,
        average_weights=False,
        floor=False,
    )
