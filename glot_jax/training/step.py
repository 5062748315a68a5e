"""One compiled training step."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float

from glot_jax.devices.hosts import from_first_host
from glot_jax.devices.meshes import Tree, global_mesh, keep_replicated, replicate
from glot_jax.features.batches import Batch
from glot_jax.training.heads import Head
from glot_jax.training.objectives import Objective
from glot_jax.training.settings import Training

# Step t enters the running average with weight (1 + this) / (t + this), so it spans about the last quarter of a run
# of any length (polynomial-decay averaging, Shamir and Zhang, 2013).
_AVERAGING_POWER = 3


class TrainState(NamedTuple):
    weights: list[Array]
    average: list[Array]
    optimiser: Any
    steps: Array


@dataclass(frozen=True)
class Frame:
    """A head without its arrays, which then pass in and out of the compiled step as plain lists."""

    structure: Any
    weight_tree: Any
    untrained_tree: Any

    def filled(self, weights: list[Array], untrained: list[Array]) -> Head:
        states = jax.tree.unflatten(self.weight_tree, weights), jax.tree.unflatten(self.untrained_tree, untrained)
        return nnx.merge(self.structure, *states, copy=True)

    def __hash__(self) -> int:
        # `jit` hashes it at every step, and walking `structure` would take a millisecond.
        return hash(self.weight_tree)


class Stepper:
    """Steps a head's weights, of which every device of every host has a copy.

    Rates are arguments of the compiled step, so a search over them compiles once.
    """

    def __init__(self, head: Head, objective: Objective, learning_rate: float, training: Training, seed: int) -> None:
        self._first_weights, weight_tree = jax.tree.flatten(nnx.state(head, nnx.Param))
        untrained, untrained_tree = jax.tree.flatten(nnx.state(head, nnx.Not(nnx.Param)))
        self._mesh = global_mesh()
        self._untrained = self.shared(untrained)
        self._frame = Frame(nnx.graphdef(head), weight_tree, untrained_tree)
        self._objective = objective
        self.learning_rate, self._training = learning_rate, training
        self._key = self.shared(jax.random.key_data(jax.random.key(seed)))
        self.scale_rate(1.0)

    def scale_rate(self, factor: float) -> None:
        self._rates = self.shared((jnp.float32(self.learning_rate * factor), jnp.float32(self._training.weight_decay)))

    def shared(self, arrays: Tree) -> Tree:
        """The first host's arrays, on every device."""
        return replicate(from_first_host(arrays), self._mesh)

    def own(self, arrays: Tree) -> Tree:
        """A copy on this host's first device, which the next step does not overwrite."""
        return jax.tree.map(jnp.copy if self._mesh is None else lambda x: jnp.array(np.asarray(x)), arrays)

    def start(self) -> TrainState:
        return self.shared(_start(self._first_weights, self._training.coupled_decay))

    def __call__(
        self, state: TrainState, batch: Batch, slots: int, targets: ArrayLike, weights: Float[ArrayLike, " examples"]
    ) -> tuple[TrainState, Float[Array, ""]]:
        """The next state, which takes over the last one's memory, and the batch's loss."""
        static = (self._frame, self._objective, slots, self._training.coupled_decay, self._mesh)
        return _step(static, state, self._untrained, batch.on(self._mesh), targets, weights, self._rates, self._key)

    def head(self, weights: list[Array]) -> Head:
        return self._frame.filled(weights, self.own(self._untrained))


def _optimiser(learning_rate: ArrayLike, weight_decay: ArrayLike, coupled: bool) -> optax.GradientTransformation:
    if coupled:
        return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate))
    return optax.adamw(learning_rate, weight_decay=weight_decay, mask=lambda weights: [w.ndim > 1 for w in weights])


@partial(jax.jit, static_argnames="coupled")
def _start(weights: list[Array], coupled: bool) -> TrainState:
    own, average = ([jnp.copy(w) for w in weights] for _ in range(2))
    return TrainState(own, average, _optimiser(0.0, 0.0, coupled).init(weights), jnp.zeros((), jnp.int32))


@partial(jax.jit, static_argnames="static", donate_argnames="state")
def _step(
    static: tuple[Frame, Objective, int, bool, Mesh | None],
    state: TrainState,
    untrained: list[Array],
    batch: Batch,
    targets: Array,
    example_weights: Array,
    rates: tuple[Array, Array],
    key: Array,
) -> tuple[TrainState, Array]:
    frame, objective, slots, coupled, mesh = static

    def batch_loss(weights: list[Array]) -> Array:
        head = frame.filled(weights, untrained)
        outputs = head(head.pool(batch, slots, jax.random.fold_in(jax.random.wrap_key_data(key), state.steps)))
        return jnp.sum(example_weights * objective.losses(outputs, targets))

    loss, gradients = jax.value_and_grad(batch_loss)(state.weights)
    updates, optimiser = _optimiser(*rates, coupled).update(gradients, state.optimiser, state.weights)
    weights, steps = optax.apply_updates(state.weights, updates), state.steps + 1
    average = optax.incremental_update(weights, state.average, (1 + _AVERAGING_POWER) / (steps + _AVERAGING_POWER))
    return keep_replicated((TrainState(weights, average, optimiser, steps), loss), mesh)
