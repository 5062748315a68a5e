"""The settings that say what a model is; and from them, how it reads texts and how it is built."""

from dataclasses import dataclass, field, replace

from flax import nnx

from glot_jax.adapters import Adaptation
from glot_jax.arach.plugins import Plugin, check_plugin
from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.network import Network
from glot_jax.errors import GlotError, check_choice
from glot_jax.model import Floor, Head, Model
from glot_jax.poolers.base import Pooler, PoolerConfig
from glot_jax.states.corpus import Reader
from glot_jax.tasks.base import Task
from glot_jax.text.reader import TextSettings


def reads_whole(long_texts: str) -> bool:
    check_choice("long_texts", long_texts, ("cut", "windows"))
    return long_texts == "windows"


@dataclass(frozen=True)
class ModelConfig(TextSettings):
    """All that says what a model is, besides its backbone and its task."""

    pooler: PoolerConfig
    adapt: Adaptation | None = None
    max_length: int | None = None
    plugin: Plugin | None = None
    reads_whole: bool = field(default=True, kw_only=True)
    # A sentence encoder was trained for cosines, so the length of its mean vector is mostly noise.
    normalises_floor: bool = False

    def __post_init__(self) -> None:
        check_plugin(self.plugin, for_estimator=True)

    @property
    def long_texts(self) -> str:
        return "windows" if self.reads_whole else "cut"

    def variants(self, backbone: Backbone) -> list["ModelConfig"]:
        """The configs that its pooler stands for, such as one for each layer."""
        return [replace(self, pooler=pooler) for pooler in self.pooler.candidates(self._depth(backbone))]

    def with_first_token_settled(self, backbone: Backbone, task: Task, keeps_by_default: bool) -> "ModelConfig":
        """Below a decoder's final norm its first token swamps a cosine, but a classifier does as well with it."""
        if keeps_by_default or not task.gives_vectors or not backbone.config.causal:
            return self
        depth = self._depth(backbone)
        if self.pooler.reads_layer_means or any(layer < depth for layer in self.pooler.reads(depth)):
            return replace(self, pooler=self.pooler.skipping_first_token_unless_set())
        return self

    def reader(self, backbone: Backbone) -> Reader:
        """What the pooler reads of the network, adapted or not."""
        recipe = self.pooler.recipe(backbone)
        settings = self.text_settings
        settings["lower_case"] |= recipe.lower_case
        settings["drops_types"] = recipe.drops_types
        limit = recipe.max_length
        if self.max_length is not None:
            limit = backbone.length_limit(self.max_length)
        if self.plugin is not None:
            if not backbone.config.causal:
                raise GlotError(f"{backbone.name} is an encoder; only a causal decoder takes a plug-in")
            limit = min(limit, backbone.max_length - 1)  # It takes up one position.
        self.variants(backbone)  # Refuses a layer that the backbone lacks, before any long work.
        return Reader(
            backbone=backbone,
            layers=self.pooler.reads(self._depth(backbone)),
            max_length=limit,
            means=self.pooler.reads_layer_means,
            skips_first_token=self.pooler.skips_first_token,
            plugin=self.plugin,
            pair_separator=recipe.pair_separator,
            **settings,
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
                "give the pooler layer=-1, and choose the blocks with TopBlocks(k, layer=)"
            )
        # The store holds neither a token's state in its other windows, nor a plug-in's other streams.
        if stored is None or longest > reader.max_length or self.plugin is not None:
            return replace(reader, layers=(), means=False)
        return replace(reader, layers=(*sorted(layer for layer in reader.layers if layer < stored), stored))

    def build(self, backbone: Backbone, task: Task, seed: int, network: Network | None = None) -> Model:
        """Untrained, and not yet `on` a network. An adapter starts from `network`, by default the backbone's own."""
        rngs = nnx.Rngs(seed)
        pooler = self.pooler.build_on(backbone, self._depth(backbone), rngs)
        self.tell_of_prompt(pooler, backbone)
        if self.reads_whole:
            pooler.expect_windows()
        adapter = None
        if self.adapt is not None:
            adapter = self.adapt.build(backbone.frozen_network if network is None else network, nnx.Rngs(seed))
        output = task.output_layer(pooler.output_width, rngs)
        head = Head(pooler, output, skips_first_token=self.pooler.skips_first_token)
        return Model(head, self.pooler.reads(self._depth(backbone)), self.pooler.reads_layer_means, adapter)

    def check_suits(self, task: Task) -> None:
        name = self.pooler.name
        if task.answers_tokens and not self.pooler.keeps_tokens:
            raise GlotError(f"the pooler {name} gives one vector for a text; a tagger needs context or tokens")
        if self.pooler.keeps_tokens and not task.answers_tokens:
            raise GlotError(f"the pooler {name} gives a vector for each token, which only a SpanTagger reads")

    def floor(self, backbone: Backbone, task: Task, head: Head, share: float) -> Floor:
        """Yet to be filled in."""
        reads_pooler = self.floor_reads_pooler(task)
        width = head.pooler.output_width if reads_pooler else backbone.width
        return Floor(
            task,
            width,
            reads_pooler=reads_pooler,
            normalises=self.normalises_floor,
            stands_alone=not share,
            skips_first_token=head.skips_first_token,
        )

    def floor_reads_pooler(self, task: Task) -> bool:
        return self.pooler.is_own_floor(task.gives_vectors)

    def pools_prompt(self, backbone: Backbone) -> bool:
        return self.pooler.recipe(backbone).pools_prompt

    def tell_of_prompt(self, pooler: Pooler, backbone: Backbone) -> None:
        """A recipe may leave the prompt's tokens, and any start token, out of its pooling."""
        if not self.pools_prompt(backbone):
            pooler.leave_out_tokens(self.reader(backbone).text.prompt_tokens)

    def _depth(self, backbone: Backbone) -> int:
        """The number of blocks that the pooler sees."""
        return backbone.depth if self.adapt is None else self.adapt.adapted_depth(backbone.depth)
