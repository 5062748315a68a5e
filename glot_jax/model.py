"""The whole model: token rows → the network's states → a pooler's vectors → a task's outputs.

Training and prediction both call `Model`. Prediction gives it token rows. Training gives it a `Batch` of stored states,
which is the cached output of its frozen part.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.adapters import Adaptation, Adapter, adapted_states
from glot_jax.arach.plugins import Plugin, check_plugin
from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.network import Network, TokenRows
from glot_jax.backbones.passes import ForwardPass, layer_means
from glot_jax.devices import replicate
from glot_jax.errors import GlotError, check_choice
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.graphs.weights import constant
from glot_jax.poolers import Glot, Mean
from glot_jax.poolers.base import BackboneFacts, Batch, Block, Pooler, PoolerConfig, outermost
from glot_jax.poolers.parts import Calibrated, Standardiser
from glot_jax.poolers.recipe import RecipeConfig, RecipePooler
from glot_jax.states.corpus import Reader
from glot_jax.tasks.base import OutputLayer, Task
from glot_jax.tasks.embedding import unit_vectors

_DEFAULT_MAX_LENGTH = 512


class Floor(nnx.Module):
    """outputs = (1 − share) · baseline(mean − centre) + share · scale · the head's outputs.

    For labels and numbers the baseline is a linear probe. For a sentence encoder it is the mean vector itself. With
    `reads_pooler`, the vector of the checkpoint's recipe takes the mean's place. With `normalises`, the mean is scaled
    to length 1.
    """

    def __init__(self, task: Task, width: int, *, reads_pooler: bool, normalises: bool, stands_alone: bool) -> None:
        self.width = width
        self.normalises = normalises
        self.reads_pooler = reads_pooler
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
        return Mean(self.width).pool(replace(batch, blocks=last_layer))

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

    def __init__(self, pooler: Pooler, output: OutputLayer) -> None:
        self.pooler = pooler
        self.standardiser = Standardiser(pooler.output_width)
        self.output = output
        self.floor: Floor | None = nnx.data(None)

    def __call__(self, features: Float[Array, "slots features"]) -> Float[Array, "rows outputs"]:
        """A row for each slot; or, from a model that reads a pair's texts apart, for each two."""
        hint = "a head with a floor also reads the mean vectors; call the whole model instead"
        chex.assert_shape(features, (None, self.feature_width), custom_message=hint)
        pooled, means = jnp.split(features, [self.pooler.output_width], axis=1)
        outputs = self.output(self.standardiser(pooled))
        return outputs if self.floor is None else self.floor(means, outputs)

    def features(self, batch: Batch, key: Array | None = None) -> Float[Array, "slots features"]:
        """The pooler's vectors; and after them, where there is a floor, the vectors that it reads."""
        floor = self.floor
        if floor is not None and floor.stands_alone and not floor.reads_pooler:
            pooled = jnp.zeros((batch.slots, self.pooler.output_width))
        else:
            pooled = self.pooler.pool(batch, key)
        if floor is None:
            return pooled
        return jnp.concatenate([pooled, pooled if floor.reads_pooler else floor.mean_vectors(batch)], axis=1)

    @property
    def feature_width(self) -> int:
        return self.pooler.output_width + (0 if self.floor is None else self.floor.width)

    @property
    def output_width(self) -> int:
        return max(self.output.output_width, 0 if self.floor is None else self.floor.baseline.output_width)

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

    def batch(self) -> Batch:
        """As in training: the layers are joined end to end, padding is zeros, and short texts leave long rows."""
        if not self.layers:
            return Batch((), self.layer_means, self.slots)
        segments = jnp.asarray(self.segments)
        states = jnp.where(segments[..., None] < 0, 0, jnp.concatenate(self.layers, axis=-1))
        if segments.shape[1] <= DENSE_LIMIT:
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
            each two slots.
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
        return _pool(self.head.pooler, self.states(rows, key), key)

    # The members below serve the rest of the library, and may change.

    def features(self, rows: Inputs, key: Array | None = None) -> Float[Array, "slots features"]:
        return head_features(self.head, self.states(rows, key), key)

    def states(self, rows: Inputs, key: Array | None = None) -> RowStates | Batch:
        """What the head reads."""
        if not isinstance(rows, TokenRows):
            return rows if self.adapter is None else adapted_states(self, as_batch(rows), key)
        rows.check_shapes()
        network = self.network if self.adapter is None else self.adapter.whole_network(self.network)
        wanted = range(len(network.blocks) + 1) if self.reads_layer_means else self.layers
        states = dict(zip(wanted, self.forward.states(network, rows, wanted), strict=True))
        means = layer_means(list(states.values()), rows.segments, rows.slots) if self.reads_layer_means else None
        return RowStates(tuple(states[layer] for layer in self.layers), means, rows.segments, rows.slots)

    def on(self, network: Network, forward: ForwardPass) -> "Model":
        """The same head and adapter, on a frozen network."""
        model = Model(self.head, self.layers, self.reads_layer_means, self.adapter)
        model.network, model.forward = nnx.data(network), nnx.data(forward)
        return model

    def merged(self) -> "Model":
        """For prediction: with the adapter laid over the network once, and the head on the network's devices."""
        head, adapter = replicate((self.head, self.adapter), self.network.mesh)
        network = self.network if adapter is None else adapter.whole_network(self.network)
        return Model(head, self.layers, self.reads_layer_means).on(network, self.forward)


def is_frozen(path: tuple[Any, ...], variable: object = None) -> bool:
    """A filter over a `Model`'s variables: the backbone's own, which are neither trained nor saved."""
    return path[0] in ("network", "forward")


TRAINABLE = nnx.All(nnx.Param, nnx.Not(is_frozen))


def variable_name(path: tuple[Any, ...]) -> str:
    """Such as "pooler.readout.v" or "adapter.blocks.0.query.a", as optimizers see them."""
    return ".".join(map(str, path)).removeprefix("head.")


def has_weights(module: nnx.Module) -> bool:
    return bool(jax.tree.leaves(nnx.state(module, nnx.Param)))


def as_batch(states: RowStates | Batch) -> Batch:
    return states.batch() if isinstance(states, RowStates) else states


@jax.jit
def head_features(head: Head, states: RowStates | Batch, key: Array | None = None) -> Array:
    return head.features(as_batch(states), key)


@jax.jit
def _pool(pooler: Pooler, states: RowStates | Batch, key: Array | None) -> Array:
    return pooler.pool(as_batch(states), key)


@dataclass(frozen=True)
class ModelConfig:
    """All that says what a model is, besides its backbone and its task."""

    pooler: PoolerConfig
    adapt: Adaptation | None = None
    max_length: int | None = None
    prompt: str = ""
    long_texts: str = "windows"
    plugin: Plugin | None = None
    # As in `Reader`.
    format_2_windows: bool = False
    lower_case: bool = False
    # A sentence encoder was trained for cosines, so the length of its mean vector is mostly noise.
    normalises_floor: bool = False

    def __post_init__(self) -> None:
        check_choice("long_texts", self.long_texts, ("cut", "windows"))
        check_plugin(self.plugin, for_estimator=True)

    @property
    def follows_recipe(self) -> bool:
        return isinstance(self.pooler, RecipeConfig)

    def variants(self, backbone: Backbone) -> list["ModelConfig"]:
        """The configs that its pooler stands for, such as one for each layer."""
        return [replace(self, pooler=pooler) for pooler in self.pooler.candidates(self._depth(backbone))]

    def reader(self, backbone: Backbone) -> Reader:
        """What the pooler reads of the network, adapted or not."""
        limit = backbone.recipe.max_length if self.follows_recipe else min(_DEFAULT_MAX_LENGTH, backbone.max_length)
        if self.max_length is not None:
            limit = backbone.length_limit(self.max_length)
        if self.plugin is not None:
            if not backbone.config.causal:
                raise GlotError(f"{backbone.name} is an encoder; only a causal decoder takes a plug-in")
            limit = min(limit, backbone.max_length - 1)  # It takes up one position.
        self.variants(backbone)  # Refuses a layer that the backbone lacks, before any long work.
        return Reader(
            backbone,
            self.pooler.reads(self._depth(backbone)),
            limit,
            means=self.pooler.reads_layer_means,
            prompt=self.prompt,
            lower_case=self.lower_case or (self.follows_recipe and backbone.recipe.lower_case),
            reads_whole=self.long_texts == "windows",
            plugin=self.plugin,
            format_2_windows=self.format_2_windows,
        )

    def frozen_reader(self, backbone: Backbone, longest: int) -> Reader:
        """The output of the model's frozen part, for texts of up to `longest` tokens: what training may store."""
        reader = self.reader(backbone)
        if self.adapt is None:
            return reader
        stored = self.adapt.stored_layer(backbone.depth)
        if stored is not None and not reader.means and reader.layers[-1] <= stored:
            raise GlotError(
                f"the pooler reads layer {reader.layers[-1]}, and the blocks that would train lie above it; "
                "leave the pooler's layer alone, and choose the blocks with TopBlocks(k, layer=)"
            )
        # The store holds neither a token's state in its other windows, nor a plug-in's other streams.
        if stored is None or longest > reader.max_length or self.plugin is not None:
            return replace(reader, layers=(), means=False)
        return replace(reader, layers=(*sorted(layer for layer in reader.layers if layer < stored), stored))

    def build(self, backbone: Backbone, task: Task, seed: int, network: Network | None = None) -> Model:
        """Untrained, and not yet `on` a network. An adapter starts from `network`, by default the backbone's own."""
        rngs = nnx.Rngs(seed)
        if self.follows_recipe:
            pooler: Pooler = RecipePooler(backbone.recipe, backbone.width, self.tokens_left_out(backbone))
        else:
            facts = BackboneFacts(backbone.width, self._depth(backbone), backbone.config.causal)
            pooler = self.pooler.build_for(facts, rngs)
        for glot in outermost(Glot, pooler):
            glot.in_runs |= self.long_texts == "windows"
        adapter = None
        if self.adapt is not None:
            adapter = self.adapt.build(backbone.frozen_network if network is None else network, nnx.Rngs(seed))
        head = Head(pooler, task.output_layer(pooler.output_width, rngs))
        return Model(head, self.pooler.reads(self._depth(backbone)), self.pooler.reads_layer_means, adapter)

    def floor(self, backbone: Backbone, task: Task, head: Head, share: float) -> Floor:
        """Yet to be filled in."""
        reads_pooler = self.floor_reads_pooler(task)
        width = head.pooler.output_width if reads_pooler else backbone.width
        return Floor(task, width, reads_pooler=reads_pooler, normalises=self.normalises_floor, stands_alone=not share)

    def floor_reads_pooler(self, task: Task) -> bool:
        """The plain mean is no floor for an encoder whose maker pools in another way."""
        return isinstance(self.pooler, RecipeConfig) and (self.pooler.is_floor or task.gives_vectors)

    def tokens_left_out(self, backbone: Backbone) -> int:
        """How many of each text's first tokens a recipe does not pool: the prompt's, and any start token."""
        return 0 if backbone.recipe.pools_prompt else self.reader(backbone).text.prompt_tokens

    def _depth(self, backbone: Backbone) -> int:
        """The number of blocks that the pooler sees."""
        return backbone.depth if self.adapt is None else self.adapt.adapted_depth(backbone.depth)
