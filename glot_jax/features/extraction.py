"""Runs a network over token sequences, on packed rows."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from glot_jax.backbones.network import Network
from glot_jax.devices.overlap import one_ahead
from glot_jax.features.calls import Call, packed_calls
from glot_jax.features.passes import ForwardPass
from glot_jax.features.tokenizing import TokenIds

States = Shaped[np.ndarray, "tokens width"]


def extract(
    network: Network,
    sequences: Sequence[TokenIds],
    layers: Sequence[int],
    averaged: Sequence[int] = (),
    second_lengths: Sequence[int] = (),
    forward: ForwardPass = ForwardPass(),
) -> Iterator[dict[int, list[States]]]:
    """Yields, call by call, the sequences finished, by their index.

    Each has its token states in each of `layers`; then, if any are `averaged`, one array with those layers' means.
    """
    wanted = sorted({*layers, *averaged})

    def launch(call: Call) -> tuple[dict[int, slice], list[Array], Array | None]:
        states = dict(zip(wanted, forward.states(network, call.rows, wanted), strict=True))
        to_average = [states[layer] for layer in averaged]
        means = layer_means(to_average, call.rows.segments, call.rows.slots) if averaged else None
        return call.places, [states[layer] for layer in layers], means

    for places, states, means in one_ahead(map(launch, packed_calls(sequences, second_lengths, network.mesh))):
        tokens = [np.asarray(layer).reshape(-1, layer.shape[-1]) for layer in states]
        found = {text: [layer[span] for layer in tokens] for text, span in places.items()}
        for text, own in zip(places, () if means is None else np.asarray(means), strict=False):
            found[text].append(own)
        yield found


@partial(jax.jit, static_argnames="slots")
def layer_means(
    layers: Sequence[Float[Array, "rows length width"]], segments: Int[ArrayLike, "rows length"], slots: int
) -> Float[Array, "slots layers width"]:
    """Each text's mean in each layer, summed in float32. A text of no tokens gets zeros."""
    owners = jnp.ravel(segments)
    counts = jax.ops.segment_sum(jnp.ones((len(owners), 1)), owners, slots)
    flat = [layer.reshape(len(owners), -1).astype(jnp.float32) for layer in layers]
    means = [jax.ops.segment_sum(layer, owners, slots) / jnp.maximum(counts, 1) for layer in flat]
    return jnp.stack(means, axis=1).astype(layers[0].dtype)
