"""One compiled training step."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from glot_jax.features.batches import Batch
from glot_jax.training.heads import Head
from glot_jax.training.objectives import Objective

# Step t enters the running average with weight (1 + this) / (t + this), so it spans about the last quarter of a run
# of any length (polynomial-decay averaging, Shamir and Zhang, 2013).
_AVERAGING_POWER = 3


class TrainState(NamedTuple):
    weights: list[Array]
    average: list[Array]
    optimiser: Any
    steps: Array


class Frame(NamedTuple):
    """A head without its trained weights."""

    structure: Any
    weight_tree: Any
    untrained: Any

    def filled(self, weights: list[Array]) -> Head:
        return nnx.merge(self.structure, jax.tree.unflatten(self.weight_tree, weights), self.untrained, copy=True)


class Stepper:
    """Steps a head's weights. Rates are arguments of the compiled step, so a search over them compiles once."""

    def __init__(self, head: Head, objective: Objective, learning_rate: float, weight_decay: float, seed: int) -> None:
        structure, weights, untrained = nnx.split(head, nnx.Param, ...)
        self._first_weights, weight_tree = jax.tree.flatten(weights)
        self.frame = Frame(structure, weight_tree, untrained)
        self._objective = objective
        self._rates = (jnp.float32(learning_rate), jnp.float32(weight_decay))
        self._key = jax.random.key(seed)

    def start(self) -> TrainState:
        return _start(self._first_weights)

    def __call__(
        self, state: TrainState, batch: Batch, slots: int, targets: ArrayLike, weights: Float[ArrayLike, " examples"]
    ) -> tuple[TrainState, Float[Array, ""]]:
        """The next state, which takes over the last one's memory, and the batch's loss."""
        structure, weight_tree, untrained = self.frame
        static = (structure, weight_tree, self._objective, slots)
        return _step(static, state, untrained, batch, targets, weights, self._rates, self._key)


def _optimiser(learning_rate: ArrayLike, weight_decay: ArrayLike) -> optax.GradientTransformation:
    return optax.adamw(learning_rate, weight_decay=weight_decay, mask=lambda weights: [w.ndim > 1 for w in weights])


@jax.jit
def _start(weights: list[Array]) -> TrainState:
    own, average = ([jnp.copy(w) for w in weights] for _ in range(2))
    return TrainState(own, average, _optimiser(0.0, 0.0).init(weights), jnp.zeros((), jnp.int32))


@partial(jax.jit, static_argnames="static", donate_argnames="state")
def _step(
    static: tuple[Any, Any, Objective, int],
    state: TrainState,
    untrained: Any,
    batch: Batch,
    targets: Array,
    example_weights: Array,
    rates: tuple[Array, Array],
    key: Array,
) -> tuple[TrainState, Array]:
    structure, weight_tree, objective, slots = static

    def batch_loss(weights: list[Array]) -> Array:
        head = Frame(structure, weight_tree, untrained).filled(weights)
        outputs = head(head.pool(batch, slots, jax.random.fold_in(key, state.steps)))
        return jnp.sum(example_weights * objective.losses(outputs, targets))

    loss, gradients = jax.value_and_grad(batch_loss)(state.weights)
    updates, optimiser = _optimiser(*rates).update(gradients, state.optimiser, state.weights)
    weights, steps = optax.apply_updates(state.weights, updates), state.steps + 1
    average = optax.incremental_update(weights, state.average, (1 + _AVERAGING_POWER) / (steps + _AVERAGING_POWER))
    return TrainState(weights, average, optimiser, steps), loss
