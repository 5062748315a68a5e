"""The optimizer of a run. A step scales its updates, so that runs at different rates share one compiled program."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import ArrayLike

from glot_jax.errors import GlotError
from glot_jax.training.settings import Training
from glot_jax.training.stacking import Arrays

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


def optimizer_formula(training: Training, weights: Arrays) -> str:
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
