"""The whole model: token rows → the network's states → the head's outputs."""

from collections.abc import Sequence
from functools import partial

import chex
import jax
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.backbones.network import Network, TokenRows
from glot_jax.features.batches import RowStates
from glot_jax.features.extraction import layer_means
from glot_jax.features.passes import ForwardPass
from glot_jax.heads.head import Head


class Model(nnx.Module):
    """A backbone's network and a head, as one pure Flax NNX module for your own `jit`, `vmap` and `grad`.

    A fitted estimator gives one as `model_`, and its `tokenize` gives the input. The network runs only as far as the
    last layer that the head reads.

    Attributes:
        network: The backbone's network, with any adaptation laid over it.
        head: All that was trained: `head.pooler`, the output layer `head.output`, and any `head.floor`.
    """

    def __init__(
        self,
        network: Network,
        head: Head,
        layers: Sequence[int],
        reads_layer_means: bool,
        forward: ForwardPass = ForwardPass(),
    ) -> None:
        self.network = network
        self.forward = nnx.data(forward)
        self.head = head
        self.layers = tuple(layers)
        self.reads_layer_means = reads_layer_means

    def __call__(self, rows: TokenRows, *, key: Array | None = None) -> Float[Array, "slots outputs"]:
        """A classifier's logits, or a sentence encoder's vectors.

        Args:
            rows: From the estimator's `tokenize`.
            key: A random key for the pooler's dropout, in training.

        Returns:
            An array [slots, classes] or [slots, width]. A classifier that reads a pair's texts apart gives one row for
            each two slots.
        """
        return self.head(pool_states(self.head, self.read(rows), rows.slots, key))

    def pool(self, rows: TokenRows, *, key: Array | None = None) -> Float[Array, "slots width"]:
        """Computes the pooled vectors, before the output layer.

        Args:
            rows: From the estimator's `tokenize`.
            key: A random key for the pooler's dropout, in training.

        Returns:
            An array [slots, width].
        """
        vectors = pool_states(self.head, self.read(rows), rows.slots, key)
        chex.assert_shape(vectors, (rows.slots, self.head.vector_width))
        return vectors[:, : self.head.pooler.output_width]

    def read(self, rows: TokenRows) -> RowStates:
        """What the head takes from the network."""
        rows.check_shapes()
        if not self.reads_layer_means:
            return RowStates(tuple(self.forward.states(self.network, rows, self.layers)), None, rows.segments)
        every = self.forward.states(self.network, rows, range(len(self.network.blocks) + 1))
        layers = tuple(every[layer] for layer in self.layers)
        return RowStates(layers, layer_means(every, rows.segments, rows.slots), rows.segments)


@partial(jax.jit, static_argnames="slots")
def pool_states(head: Head, states: RowStates, slots: int, key: Array | None = None) -> Float[Array, "slots width"]:
    return head.pool(states.as_batch(slots), slots, key)
