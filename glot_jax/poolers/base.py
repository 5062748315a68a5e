"""What a pooler is: a frozen config that says what it reads, and a module with one call, from states to vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from glot_jax.backbones.recipe import Recipe, plain_recipe
from glot_jax.errors import GlotError, check_choice, check_integer, layer_number
from glot_jax.poolers.parts import Segments, Standardiser, States, TokenSample, Vectors, check_dropout, membership

# Every layer from the embedding output on, averaged over each text's tokens.
LayerMeans = Float[ArrayLike, "slots layers layer_width"]
Part = TypeVar("Part")

_CONFIGS: dict[str, type["PoolerConfig"]] = {}


class BackboneFacts(NamedTuple):
    """What a pooler needs to know of its backbone."""

    width: int
    depth: int
    causal: bool


class Block(NamedTuple):
    states: Shaped[ArrayLike, "rows length width"]
    segments: Int[ArrayLike, "rows length"]
    # The token graph, where training has built it beforehand.
    mask: Bool[ArrayLike, "rows length length"] | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """The states of some texts, as a pooler reads them.

    Attributes:
        blocks: Packed rows, each with `states` and `segments`; none where no tokens are read. Texts of more than 512
            tokens have a block of their own, so a pooler that goes by the rows' length goes by each text's own.
        layer_means: [slots, layers, width]; None where they are not read.
        slots: The number of texts that there is room for.
        layers: The layers that the blocks hold, joined end to end. With none, they hold each token's id and type.
    """

    blocks: tuple[Block, ...]
    layer_means: Any
    slots: int = field(metadata={"static": True})
    layers: tuple[int, ...] = field(default=(), metadata={"static": True})


class NextToken(NamedTuple):
    """One more token of each of some texts, for a pooler that is updated token by token."""

    # In the layers whose tokens it reads, joined end to end.
    states: Float[Array, "rows width"]
    # Over the tokens so far, this one included: of every layer if it reads layer means, and otherwise of its own.
    layer_means: Float[Array, "rows layers layer_width"]


class Pooler(nnx.Module):
    """States → one vector of `output_width` for each text.

    A pooler of only tokens or only layers has a simpler base class. One that holds a `TokenPooler` and a `LayerPooler`
    is calibrated and explained through those.
    """

    output_width: int
    # As its config's.
    keeps_tokens = False

    def pool(self, batch: Batch, key: Array | None = None) -> Vectors:
        """Pools each text.

        Args:
            batch: What the config reads.
            key: A fresh random key during training, for dropout, and None otherwise.

        Returns:
            The vectors, [slots, output_width]. An empty slot's must be finite.
        """
        raise NotImplementedError

    # The members below serve the rest of the library, and may change.

    def empty_memory(self, rows: int) -> Any:
        """What `advance` keeps of texts that have no token yet: a pytree of arrays, each with a first axis of rows."""
        return ()

    def advance(self, memory: Any, token: NextToken) -> tuple[Any, Vectors]:
        """If its config `follows_tokens`: the next memory, and the vectors that `pool` gives of the tokens so far."""
        raise NotImplementedError

    def calibrate_parts(self, sample: Batch) -> None:
        """Each part that reads tokens or layers, on its own share of the sample."""
        for of_tokens in outermost(TokenPooler, self):
            of_tokens.calibrate([(block.states, block.segments) for block in sample.blocks])
        for of_layers in outermost(LayerPooler, self):
            of_layers.calibrate(sample.layer_means)

    def report_figures(self, sample: Callable[[], Batch]) -> dict[str, float | int]:
        """What users should see of it once it is trained. `sample` gives the states of some training texts."""
        figures: dict[str, float] = {}
        for part in self._inner_poolers():
            figures |= part.report_figures(sample)
        return figures

    def expect_windows(self) -> None:
        """Tells it that long texts come from overlapping windows."""
        for part in self._inner_poolers():
            part.expect_windows()

    def leave_out_tokens(self, count: Int[ArrayLike, ""]) -> None:
        """Tells one that does not pool the prompt how many of each text's first tokens that has."""

    def part_with_fixed_graph(self) -> Any:
        """The `GraphPooler` whose token graphs no weight changes, so that training may build them once; or None."""
        return None

    def only_layer_read(self) -> int | None:
        """Where it uses just one of the layer means that it is given."""
        return None

    def _inner_poolers(self) -> list["Pooler"]:
        return _outermost_of({path: part for path, part in nnx.iter_modules(self) if path and isinstance(part, Pooler)})


def outermost(kind: type[Part], module: nnx.Module) -> list[Part]:
    """The module's parts of this kind, itself included, that lie within no other of them."""
    return _outermost_of({path: part for path, part in nnx.iter_modules(module) if isinstance(part, kind)})


def _outermost_of(by_path: dict[Any, Part]) -> list[Part]:
    return [part for path, part in by_path.items() if not any(path[:depth] in by_path for depth in range(len(path)))]


@dataclass(frozen=True, kw_only=True)
class PoolerConfig:
    """A pooler's settings, all of them JSON values. Giving a subclass a `name` lets it be chosen, saved and loaded."""

    name: ClassVar[str]
    # Used unless `Training` sets one.
    learning_rate: ClassVar[float] = 1e-3
    reads_layer_means: ClassVar[bool] = False
    # It is a tagger's: it gives a vector for each place of a batch's rows, which lie end to end, and none for a text.
    keeps_tokens: ClassVar[bool] = False
    # The checkpoint's maker chose it, together with the way in which its texts are tokenized.
    is_of_checkpoint: ClassVar[bool] = False
    # Its pooler has `advance`, and so can be a monitor's.
    follows_tokens: ClassVar[bool] = False
    # No further token lowers any number of its vector.
    keeps_peaks: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            taken = _CONFIGS.get(cls.name, cls)
            # The same class again is a notebook cell that was run twice.
            if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
                raise GlotError(f"the pooler name {cls.name!r} is taken by {taken.__module__}.{taken.__qualname__}")
            _CONFIGS[cls.name] = cls

    @property
    def skips_first_token(self) -> bool:
        """Whether the averages over a text's tokens leave its first out: the pooler's, the layers' and the floor's."""
        return False

    def skipping_first_token_unless_set(self) -> "PoolerConfig":
        """Serves the rest of the library, and may change."""
        return self

    def reads(self, depth: int) -> tuple[int, ...]:
        """The layers whose token states it reads, of a backbone with `depth` blocks. They come joined end to end."""
        return ()

    def candidates(self, depth: int) -> Sequence["PoolerConfig"]:
        """The configs to train, all reading the same. The best on held-out rows is kept."""
        return [self]

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> Pooler:
        raise NotImplementedError

    def build_on(self, backbone: Any, depth: int, rngs: nnx.Rngs) -> Pooler:
        """Serves the rest of the library, and may change. It sees `depth` of the backbone's blocks."""
        return self.build_for(BackboneFacts(width=backbone.width, depth=depth, causal=backbone.config.causal), rngs)

    def recipe(self, backbone: Any) -> Recipe:
        """Serves the rest of the library, and may change. How its texts are read, where the user does not say."""
        return plain_recipe(backbone.max_length)

    def is_own_floor(self, gives_vectors: bool) -> bool:
        """Serves the rest of the library, and may change. Whether the floor reads its vectors, and not the mean."""
        return False


@dataclass(frozen=True, kw_only=True)
class AveragingConfig(PoolerConfig):
    """What the poolers that average over a text's tokens share, whether plainly or by learned weights."""

    # Until an estimator settles it, None keeps the token.
    skip_first_token: bool | None = None

    @property
    def skips_first_token(self) -> bool:
        if self.skip_first_token not in (None, False, True):
            raise GlotError(f"skip_first_token must be True, False or None; got {self.skip_first_token!r}")
        return bool(self.skip_first_token)

    def skipping_first_token_unless_set(self) -> PoolerConfig:
        return replace(self, skip_first_token=True) if self.skip_first_token is None else self


def config_class(name: str) -> type[PoolerConfig]:
    check_choice("pooler", name, sorted(_CONFIGS))
    return _CONFIGS[name]


def as_config(pooler: str | PoolerConfig) -> PoolerConfig:
    if not isinstance(pooler, PoolerConfig):
        return config_class(pooler)()
    if "name" not in vars(type(pooler)):
        raise GlotError(f"{type(pooler).__name__} needs a `name` of its own, under which it is saved")
    return pooler


class TokenPooler(Pooler):
    """Turns packed rows into one vector of `output_width` for each slot. An empty slot's vector must be finite."""

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        """Pools each text's token states.

        Args:
            states: [rows, length, width]. A row may hold several texts.
            segments: [rows, length]. Each token's text, from 0 to `slots` − 1, and −1 for padding.
            slots: The number of vectors to give. It must be static under `jit`.
            key: A fresh random key during training, for dropout, and None otherwise.

        Returns:
            The vectors, [slots, output_width].
        """
        raise NotImplementedError

    def calibrate(self, sample: TokenSample) -> None:
        """Sets what is found on the training texts and never trained, such as τ and the standardiser.

        Args:
            sample: Batches of training texts, each as (states, segments).
        """

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"] | None:
        """Says where the pooler looks, for `explain`. A subclass need not have it.

        Args:
            states: [rows, length, width].
            segments: [rows, length].
            slots: The number of texts.

        Returns:
            Each token's share in its text's vector, [rows, length]. A text's shares sum to 1.
        """
        return None

    def pool(self, batch: Batch, key: Array | None = None) -> Vectors:
        vectors = jnp.zeros((batch.slots, self.output_width))
        for states, segments, mask in batch.blocks:
            graph = {} if mask is None else {"mask": mask}
            is_here = membership(segments, batch.slots).any(1, keepdims=True)
            vectors += jnp.where(is_here, self(states, segments, batch.slots, key=key, **graph), 0)
        return vectors


@dataclass(frozen=True, kw_only=True)
class TokenPoolerConfig(PoolerConfig):
    """The base of a token pooler's settings.

    Args:
        layer: The one to read. 0 is the embedding output, and negative numbers count from the end.
    """

    layer: int = -1

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # It is not inherited, since a subclass may pool in a way that its base's `advance` does not follow.
        cls.follows_tokens = vars(cls).get("follows_tokens", False)

    def reads(self, depth: int) -> tuple[int, ...]:
        return (layer_number(self.layer, depth),)

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> TokenPooler:
        """Builds the pooler that these settings describe.

        Args:
            width: The width of the backbone's states.
            causal: Whether they come from a decoder.
            rngs: For the first weights.

        Returns:
            An untrained pooler.
        """
        raise NotImplementedError

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> TokenPooler:
        return self.build(source.width * len(self.reads(source.depth)), causal=source.causal, rngs=rngs)


class LayerPooler(Pooler):
    """The base of a pooler that turns each text's layer means into one vector of `output_width`.

    A subclass reads them through `standardiser`.

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings, which say whether `calibrate` standardises.
    """

    def __init__(self, width: int, layers: int, config: "LayerPoolerConfig") -> None:
        self.standardise = config.standardise
        self.standardiser = Standardiser(layers, width)

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        """Pools each text's layers.

        Args:
            layer_means: [texts, layers, width]. Each layer's mean over a text's tokens, from the embedding output on.
            key: A fresh random key during training, for dropout, and None otherwise.

        Returns:
            The vectors, [texts, output_width].
        """
        raise NotImplementedError

    def calibrate(self, layer_means: LayerMeans) -> None:
        """Sets what is found on the training texts and never trained, such as the standardiser.

        Args:
            layer_means: Of training texts, [texts, layers, width].
        """
        if self.standardise:
            self.standardiser.calibrate(layer_means)

    def pool(self, batch: Batch, key: Array | None = None) -> Vectors:
        return self(batch.layer_means, key=key)

    def advance(self, memory: Any, token: NextToken) -> tuple[Any, Vectors]:
        return memory, self.pool(Batch(blocks=(), layer_means=token.layer_means, slots=len(token.layer_means)))


@dataclass(frozen=True, kw_only=True)
class LayerPoolerConfig(AveragingConfig):
    """The base of a layer pooler's settings.

    Args:
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    standardise: bool = True

    reads_layer_means: ClassVar[bool] = True
    follows_tokens: ClassVar[bool] = True

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> LayerPooler:
        """Builds the pooler that these settings describe.

        Args:
            width: The width of the backbone's states.
            layers: The number of layers, the embedding output included.
            rngs: For the first weights.

        Returns:
            An untrained pooler.
        """
        raise NotImplementedError

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> LayerPooler:
        return self.build(source.width, source.depth + 1, rngs=rngs)


@dataclass(frozen=True, kw_only=True)
class HiddenLayersConfig(LayerPoolerConfig):
    """What the layer poolers with hidden layers of their own share."""

    hidden_width: int = 256
    dropout: float = 0.1

    def __post_init__(self) -> None:
        check_integer("hidden_width", self.hidden_width, 2)
        check_dropout(self.dropout)
