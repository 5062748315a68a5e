"""How a model is trained: the settings, and the optimizer that they give."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import ArrayLike

from glot_jax.errors import GlotError, check_choice, check_integer, check_number
from glot_jax.tables.labels import plain_value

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
        max_epochs: By default 100 epochs or 5,000 steps, whichever is more. With `adapt`, 3, or more for few rows.
        patience: Stop after this many epochs without a gain. None never stops early. "auto" decides by the data: it
            waits longer while a head has yet to fit the training rows, and gives up on one that cannot overtake its
            baseline, unless `max_epochs` is set. With `adapt`, it lets the schedule run to its end.
        halve_after: Halve the learning rate whenever this many epochs pass without a gain. None keeps it.
        halve_on_loss: For `halve_after`, a gain is any new low of the held-out loss, whatever `metric` is.
        metric: What chooses the epoch: "loss"; "accuracy", "f1" or "mcc" for classes; "micro_f1" or "macro_f1" for
            tags; "spearman" or "pearson" for scores; or "score", the first of these. The loss is taken after any
            calibration.
        held_out: The fraction of the training rows to hold out, unless validation rows are given. By default a small
            data set is cross-validated in five folds, and a tenth is held out of a large one.
        average_weights: Score and keep a running average of the weights, which is steadier than the last step's. By
            default it is on, unless the backbone is adapted.
        standardise: Standardise the vectors of `mean`, `max` and `cls`; a linear classifier converges slowly otherwise.
        lowest_cosine: For scored pairs, the cosine that the lowest score asks for. The highest asks for 1.
        temperature: In contrastive training, the cosines are divided by this before the softmax.
        floor: Blend the head with a baseline on the backbone's mean vectors: logistic regression, ridge regression, or
            for a sentence encoder those vectors themselves. The head is used only where that is clearly better on
            the held-out rows. By default it is on, unless the backbone is adapted, `held_out` is 0, `watch` is set or
            the pooler is "rolling-max".
        calibrate: Scale a classifier's logits so that its probabilities fit the held-out rows.
        cut_long_texts: Cut texts at `max_length`, as the papers do, where the estimator's `long_texts` is not set.
        keep_first_token: Average all of a text's tokens, as the papers do, where `skip_first_token` is not set.
        keep_shared_rows: Train on rows that the validation or evaluation rows repeat, as a published split asks.
        watch: For a monitor on a decoder, the classes or tags to raise an alarm for. Every prefix of a text without
            them then learns a low probability, and some prefix of a text with them a high one.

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
    patience: int | Literal["auto"] | None = "auto"
    halve_after: int | None = None
    halve_on_loss: bool = False
    metric: str = "loss"
    held_out: float | None = None
    average_weights: bool | None = None
    standardise: bool = True
    lowest_cosine: float = 0.0
    temperature: float = 0.07
    floor: bool | None = None
    calibrate: bool = True
    cut_long_texts: bool = False
    keep_first_token: bool = False
    keep_shared_rows: bool = False
    watch: Sequence[Any] = field(default=(), metadata={"holds_labels": True})

    def __post_init__(self) -> None:
        object.__setattr__(self, "watch", _checked_watch(self.watch))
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
        if self.held_out is not None:
            check_number("held_out", self.held_out, 0, 0.5)
        check_number("lowest_cosine", self.lowest_cosine, -1, 0.9)
        check_number("temperature", self.temperature, 1e-4)
        for setting in ("max_epochs", "patience", "halve_after"):
            if getattr(self, setting) is not None and (setting, self.patience) != ("patience", "auto"):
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
            held_out=0.1,
            average_weights=False,
            standardise=False,
            floor=False,
            calibrate=False,
            cut_long_texts=True,
            keep_first_token=True,
            keep_shared_rows=True,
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
            cut_long_texts=True,
            keep_first_token=True,
            keep_shared_rows=True,
        )


def _checked_watch(watch: object) -> tuple[Any, ...]:
    """A saved model holds it as a list."""
    if isinstance(watch, list | tuple):
        labels = tuple(map(plain_value, watch))
        if all(isinstance(label, str | int) for label in labels):
            return labels
    raise GlotError(f'watch must be a list of classes or tags, such as ["harmful"]; got {watch!r:.60}')


def with_metric_named(training: Training, metrics: Sequence[str]) -> Training:
    check_choice("metric", training.metric, ("loss", "score", *metrics))
    return replace(training, metric=metrics[0]) if training.metric == "score" else training


def with_adapting_defaults(training: Training, rows: int) -> Training:
    """Fine-tuning's schedule ends at a set step. Whatever the user has set stands."""
    enough_epochs = math.ceil(_ADAPTING_STEPS / math.ceil(rows / training.batch_size))
    return replace(
        training,
        max_epochs=training.max_epochs or min(max(_ADAPTING_EPOCHS, enough_epochs), _MOST_ADAPTING_EPOCHS),
        patience=None if training.patience == "auto" else training.patience,
        average_weights=bool(training.average_weights),
    )


_WARM_UP_SHARE, _GRADIENT_NORM = 0.1, 1.0


class Adapting(NamedTuple):
    """What changes where a part of the backbone trains."""

    steps: int
    # The head's learning rate over the adapted weights'.
    head_pace: float


class Optimizer(NamedTuple):
    """Hashable, since the step is specialised on it."""

    coupled_decay: bool
    # The user's own function of the learning rate.
    custom: Callable[[float], optax.GradientTransformation] | None = None
    # The rate that it is built with. A schedule needs a plain number, so this one is not traced.
    rate: float = 1.0
    adapting: Adapting | None = None

    @classmethod
    def of(cls, training: Training, usual_rate: float, adapting: Adapting | None = None) -> "Optimizer":
        if training.optimizer is None:
            return cls(training.coupled_decay, adapting=adapting)
        built = training.optimizer(usual_rate)
        if not (hasattr(built, "init") and hasattr(built, "update")):
            raise GlotError(f"optimizer must return an Optax optimizer for a learning rate; got {built!r:.60}")
        return cls(False, training.optimizer, usual_rate, adapting)

    def build(self, weight_decay: ArrayLike) -> optax.GradientTransformation:
        optimizer = self._adam(weight_decay) if self.custom is None else self.custom(self.rate)
        if self.adapting is None:
            return optimizer
        if self.custom is None:
            schedule = optax.scale_by_schedule(_warm_up_and_decay(self.adapting.steps))
            optimizer = optax.chain(optax.clip_by_global_norm(_GRADIENT_NORM), optimizer, schedule)
        return optax.chain(optimizer, optax.masked(optax.scale(self.adapting.head_pace), _of_the_head))

    def _adam(self, weight_decay: ArrayLike) -> optax.GradientTransformation:
        if self.coupled_decay:
            return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(self.rate))
        return optax.adamw(self.rate, weight_decay=weight_decay, mask=_matrices)


def optimizer_formula(training: Training, weights: dict[str, Any]) -> str:
    """What a custom optimizer does to these weights, for a fingerprint. Its name would not tell two lambdas apart."""
    if training.optimizer is None:
        return ""
    built = Optimizer.of(training, training.learning_rate or 1.0).build(0.0)
    traced = jax.make_jaxpr(lambda arrays: built.update(arrays, built.init(arrays), arrays))(weights)
    # Its text holds the addresses of any functions with a derivative of their own.
    return re.sub("0x[0-9a-f]+", "", f"{traced.jaxpr}{traced.consts}")


def _matrices(weights: dict[str, jax.Array]) -> dict[str, bool]:
    return {name: array.ndim > 1 for name, array in weights.items()}


def _of_the_head(weights: dict[str, jax.Array]) -> dict[str, bool]:
    return {name: not name.startswith("adapter.") for name in weights}


def _warm_up_and_decay(steps: int) -> optax.Schedule:
    """Two straight lines, which are above zero at both the first step and the last."""
    warm_up = math.ceil(_WARM_UP_SHARE * steps)
    return lambda step: jnp.minimum((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1))
