"""The whole model: token rows → the network's states → a pooler's vectors → a task's outputs.

Training and prediction both call `Model`. Prediction gives it token rows. Training gives it a `Batch` of stored states,
which is the cached output of its frozen part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.adapters import Adapter, adapted_states
from glot_jax.backbones.network import LayerStates, Network, TokenRows
from glot_jax.backbones.passes import ForwardPass, layer_means
from glot_jax.backbones.weights import place_weights
from glot_jax.devices import replicate
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.graphs.weights import constant
from glot_jax.poolers import Mean
from glot_jax.poolers.base import Batch, Block, Pooler
from glot_jax.poolers.own_parts import switch_off_dropout, with_dropout
from glot_jax.poolers.parts import Calibrated, Standardiser, flatten_rows
from glot_jax.tasks.base import OutputLayer, Task
from glot_jax.tasks.embedding import unit_vectors


class Floor(nnx.Module):
    """outputs = (1 − share) · baseline(mean − centre) + share · scale · the head's outputs.

    For labels and numbers the baseline is a linear probe. For a sentence encoder it is the mean vector itself. With
    `reads_pooler`, the vector of the checkpoint's recipe takes the mean's place. With `normalises`, the mean is scaled
    to length 1. A tagger's floor reads each token's own state.
    """

    def __init__(
        self,
        task: Task,
        width: int,
        *,
        reads_pooler: bool,
        normalises: bool,
        stands_alone: bool,
        skips_first_token: bool = False,
    ) -> None:
        self.width = width
        self.skips_first_token = skips_first_token
        self.normalises = normalises
        self.reads_pooler = reads_pooler
        self.reads_tokens = task.answers_tokens
        # With a share of 0, the pooler need not run.
        self.stands_alone = stands_alone
        self.baseline = task.floor_layer(width)
        self.centre = Calibrated(constant(0, (width,)))
        self.share = Calibrated(constant(0))
        self.scale = Calibrated(constant(1))

    def mean_vectors(self, batch: Batch) -> Float[Array, "slots width"]:
        """Of the last layer that the pooler reads."""
        means = self._plain_means(batch)
        return unit_vectors(means) if self.normalises else means

    def _plain_means(self, batch: Batch) -> Float[Array, "slots width"]:
        if batch.layer_means is not None:
            return jnp.asarray(batch.layer_means, jnp.float32)[:, -1]
        last_layer = tuple(
            Block(jnp.asarray(block.states)[..., -self.width :], block.segments) for block in batch.blocks
        )
        if self.reads_tokens:
            return jnp.concatenate([flatten_rows(block.states) for block in last_layer])
        return Mean(self.width, skip_first_token=self.skips_first_token).pool(replace(batch, blocks=last_layer))

    def __call__(
        self, means: Float[Array, "slots width"], outputs: Float[Array, "rows outputs"]
    ) -> Float[Array, "rows blended"]:
        return blend(self.baseline(means - self.centre[...][None]), self.scale[...] * outputs, self.share[...])


def blend(baseline: Any, outputs: Any, share: Any) -> Any:
    """Of NumPy's arrays or of JAX's. The narrower is padded with zeros."""
    xp, width = baseline.__array_namespace__(), max(baseline.shape[1], outputs.shape[1])
    baseline, outputs = (xp.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in (baseline, outputs))
    return (1 - share) * baseline + share * outputs


class Head(nnx.Module):
    """A pooler, a task's output layer, and any floor under them."""

    def __init__(self, pooler: Pooler, output: OutputLayer, *, skips_first_token: bool = False) -> None:
        self.pooler = pooler
        # In the means that are taken for it.
        self.skips_first_token = skips_first_token
        self.dropouts = switch_off_dropout(pooler)
        self.standardiser = Standardiser(pooler.output_width)
        self.output = output
        self.floor: Floor | None = nnx.data(None)

    def __call__(self, features: Float[Array, "slots features"]) -> Float[Array, "rows outputs"]:
        """A row for each slot; or, from a model that reads a pair's texts apart, for each two."""
        hint = "a head that is blended with a baseline also reads the mean vectors; call the whole model instead"
        chex.assert_shape(features, (None, self.feature_width), custom_message=hint)
        pooled = features[:, : self.pooler.output_width]
        outputs = self.output(self.standardiser(pooled))
        if self.floor is None:
            return outputs
        return self.floor(self.plain_vectors(features), outputs)

    def features(self, batch: Batch, key: Array | None = None) -> Float[Array, "slots features"]:
        """The pooler's vectors; and after them, where there is a floor, the vectors that it reads."""
        if self.floor is None:
            return self.pooler.pool(batch, key)
        if self.skips_pooler:
            return jnp.pad(self.floor.mean_vectors(batch), ((0, 0), (self.pooler.output_width, 0)))
        pooled = self.pooler.pool(batch, key)
        floor_vectors = pooled if self.floor.reads_pooler else self.floor.mean_vectors(batch)
        return jnp.concatenate([pooled, floor_vectors], axis=1)

    def for_step(self, key: Array | None) -> "Head":
        """With any `nnx.Dropout` of the user's switched on, if there is a key, as there is in training."""
        if key is None or not self.dropouts:
            return self
        head = nnx.clone(self)
        head.pooler = with_dropout(self.pooler, self.dropouts, key)
        return head

    def plain_vectors(self, features: Any) -> Any:
        """The floor's part of the features, which no training has bent to the task; or with no floor, all of them."""
        return features if self.floor is None else features[:, -self.floor.width :]

    @property
    def skips_pooler(self) -> bool:
        """Its floor answers alone, from the mean vectors."""
        return self.floor is not None and self.floor.stands_alone and not self.floor.reads_pooler

    @property
    def feature_width(self) -> int:
        return self.pooler.output_width + (0 if self.floor is None else self.floor.width)

    @property
    def output_width(self) -> int:
        if self.floor is None:
            return self.output.output_width
        return max(self.output.output_width, self.floor.baseline.output_width)

    @property
    def share(self) -> float:
        """The pooler's and the output layer's, in the blend with the floor."""
        return 1.0 if self.floor is None else float(self.floor.share.get_value())


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowStates:
    """The states of one call's token rows, from the network or from the store, not yet joined into a `Batch`."""

    layers: tuple[Float[ArrayLike, "rows length width"], ...]
    layer_means: Float[ArrayLike, "slots layers width"] | None
    segments: Int[ArrayLike, "rows length"]
    slots: int = field(metadata={"static": True})

    def batch(self, keeps_places: bool = False) -> Batch:
        """As in training: the layers are joined end to end, padding is zeros, and short texts leave long rows.

        With `keeps_places` no text moves, so that an answer for each token lines up with the rows.
        """
        if not self.layers:
            return Batch((), self.layer_means, self.slots)
        segments = jnp.asarray(self.segments)
        states = jnp.where(segments[..., None] < 0, 0, jnp.concatenate(self.layers, axis=-1))
        if keeps_places or segments.shape[1] <= DENSE_LIMIT:
            return Batch((Block(states, segments),), self.layer_means, self.slots)

        members = jnp.arange(self.slots)[:, None] == segments.ravel()[None]
        lengths = members.sum(1)
        is_short = lengths <= DENSE_LIMIT
        positions = jnp.arange(DENSE_LIMIT)[None]
        tokens = states.reshape(segments.size, -1).at[members.argmax(1)[:, None] + positions].get(mode="clip")
        is_token = is_short[:, None] & (positions < lengths[:, None])
        owners = jnp.where(is_token, jnp.arange(self.slots)[:, None], -1)
        was_moved = is_short[segments]
        short = Block(jnp.where(is_token[..., None], tokens, 0), owners)
        long = Block(jnp.where(was_moved[..., None], 0, states), jnp.where(was_moved, -1, segments))
        return Batch((short, long), self.layer_means, self.slots)


Inputs = TokenRows | RowStates | Batch


class Model(nnx.Module):
    """A backbone's network and a head, as one pure Flax NNX module for your own `jit`, `vmap` and `grad`.

    A fitted estimator gives one as `model_`, and its `tokenize` gives the input. The network runs only as far as the
    last layer that the head reads.

    Attributes:
        network: The backbone's network, with any adaptation laid over it.
        head: All that was trained: `head.pooler`, the output layer `head.output`, and any `head.floor`.
    """

    def __init__(
        self, head: Head, layers: tuple[int, ...], reads_layer_means: bool, adapter: Adapter | None = None
    ) -> None:
        # Stored states need neither of these two, so a head trains and answers on those with no weights loaded.
        self.network: Any = nnx.data(None)
        self.forward: Any = nnx.data(None)
        self.adapter = nnx.data(adapter)
        self.head = head
        self.layers = layers
        self.reads_layer_means = reads_layer_means

    def __call__(self, rows: Inputs, *, key: Array | None = None) -> Float[Array, "slots outputs"]:
        """A classifier's logits, or a sentence encoder's vectors.

        Args:
            rows: From the estimator's `tokenize`.
            key: A random key for the pooler's dropout, in training.

        Returns:
            An array [slots, classes] or [slots, width]. A classifier that reads a pair's texts apart gives one row for
            each two slots. A tagger gives [rows × length, tags], with a row for each place of the token rows.
        """
        return self.head(self.features(rows, key))

    def pool(self, rows: Inputs, *, key: Array | None = None) -> Float[Array, "slots width"]:
        """Computes the pooled vectors, before the output layer.

        Args:
            rows: From the estimator's `tokenize`.
            key: A random key for the pooler's dropout, in training.

        Returns:
            An array [slots, width].
        """
        return _pool(self.head.for_step(key).pooler, self.states(rows, key), key)

    # The members below serve the rest of the library, and may change.

    def features(self, rows: Inputs, key: Array | None = None) -> Float[Array, "slots features"]:
        return head_features(self.head.for_step(key), self.states(rows, key), key)

    def states(self, rows: Inputs, key: Array | None = None) -> RowStates | Batch:
        """What the head reads."""
        if isinstance(rows, TokenRows):
            return self._computed_states(rows)
        if self.adapter is None:
            return rows
        return adapted_states(self, as_batch(rows), key)

    def layers_needed(self) -> Sequence[int]:
        """Of a model on a network: the layers that `row_states` must be given."""
        if not self.reads_layer_means:
            return self.layers
        return range(len(self._whole_network(self.adapter).blocks) + 1)

    def row_states(
        self, by_layer: Mapping[int, LayerStates], segments: Int[ArrayLike, "rows length"], slots: int
    ) -> RowStates:
        """What the head reads of a pass of the network, which other models may share."""
        means = None
        if self.reads_layer_means:
            averaged = [by_layer[layer] for layer in self.layers_needed()]
            means = layer_means(averaged, segments, slots, self.head.skips_first_token)
        layers = tuple(by_layer[layer] for layer in self.layers)
        return RowStates(layers=layers, layer_means=means, segments=segments, slots=slots)

    def _computed_states(self, rows: TokenRows) -> RowStates:
        rows.check_shapes()
        needed = self.layers_needed()
        states = self.forward.states(self._whole_network(self.adapter), rows, needed)
        return self.row_states(dict(zip(needed, states, strict=True)), rows.segments, rows.slots)

    def _whole_network(self, adapter: Adapter | None) -> Network:
        return self.network if adapter is None else adapter.whole_network(self.network)

    def on(self, network: Network, forward: ForwardPass) -> "Model":
        """The same head and adapter, on a frozen network."""
        model = Model(self.head, self.layers, self.reads_layer_means, self.adapter)
        model.network, model.forward = nnx.data(network), nnx.data(forward)
        return model

    def merged(self) -> "Model":
        """For prediction: with the adapter laid over the network once, and the head on the network's devices."""
        mesh = self.network.mesh
        head, network = replicate(self.head, mesh), self.network
        if self.adapter is not None:
            network = place_weights(self.adapter.whole_network(network), mesh)
        return Model(head, self.layers, self.reads_layer_means).on(network, self.forward)


def is_frozen(path: tuple[Any, ...], variable: object = None) -> bool:
    """A filter over a `Model`'s variables: the backbone's own, which are neither trained nor saved."""
    return path[0] in ("network", "forward")


TRAINABLE = nnx.All(nnx.Param, nnx.Not(is_frozen))


def variable_name(path: tuple[Any, ...]) -> str:
    """Such as "pooler.readout.v" or "adapter.blocks.0.query.a", as optimizers see them."""
    return ".".join(map(str, path)).removeprefix("head.")


def is_of_adapter(name: str) -> bool:
    return name.startswith("adapter.")


def has_weights(module: nnx.Module) -> bool:
    return bool(jax.tree.leaves(nnx.state(module, nnx.Param)))


def as_batch(states: RowStates | Batch, keeps_places: bool = False) -> Batch:
    return states.batch(keeps_places) if isinstance(states, RowStates) else states


@jax.jit
def head_features(head: Head, states: RowStates | Batch, key: Array | None = None) -> Array:
    return head.features(as_batch(states, head.pooler.keeps_tokens), key)


@jax.jit
def _pool(pooler: Pooler, states: RowStates | Batch, key: Array | None) -> Array:
    return pooler.pool(as_batch(states, pooler.keeps_tokens), key)
