"""A pooler, any adaptation and a way of reading, on one backbone: what they read, and how their head is built."""

from dataclasses import dataclass, replace

from flax import nnx

from glot_jax.adapting.configs import Adaptation
from glot_jax.adapting.head import AdaptedHead
from glot_jax.arach.plugins import Plugin, check_plugin, warn_of_rotary_model
from glot_jax.backbones.network import Network
from glot_jax.errors import GlotError, check_choice
from glot_jax.features.backbone import Backbone
from glot_jax.features.reader import Reader
from glot_jax.features.tokenizing import TEXT_PLACE
from glot_jax.heads.head import Head, build_head
from glot_jax.poolers.base import BackboneFacts, PoolerConfig
from glot_jax.poolers.recipe import RecipeConfig, RecipePooler
from glot_jax.tasks.base import Task

_DEFAULT_MAX_LENGTH = 512


@dataclass(frozen=True)
class Design:
    pooler: PoolerConfig
    adapt: Adaptation | None = None
    prompt: str = ""
    long_texts: str = "cut"
    plugin: Plugin | None = None

    def __post_init__(self) -> None:
        check_choice("long_texts", self.long_texts, ("cut", "windows"))
        check_plugin(self.plugin, for_estimator=True)

    @property
    def reads_whole(self) -> bool:
        return self.long_texts == "windows"

    @property
    def follows_recipe(self) -> bool:
        return isinstance(self.pooler, RecipeConfig)

    def warn_of_plugin(self, backbone: Backbone) -> None:
        if backbone.config.causal:
            warn_of_rotary_model(self.plugin, backbone.config)

    def depth(self, backbone: Backbone) -> int:
        """The number of blocks that the pooler sees."""
        return backbone.depth if self.adapt is None else self.adapt.adapted_depth(backbone.depth)

    def candidates(self, backbone: Backbone) -> list["Design"]:
        return [replace(self, pooler=pooler) for pooler in self.pooler.candidates(self.depth(backbone))]

    def reader(self, backbone: Backbone, max_length: int | None) -> Reader:
        """What the pooler reads of the network, adapted or not."""
        limit = backbone.recipe.max_length if self.follows_recipe else min(_DEFAULT_MAX_LENGTH, backbone.max_length)
        if max_length is not None:
            limit = backbone.length_limit(max_length)
        if self.plugin is not None:
            if not backbone.config.causal:
                raise GlotError(f"{backbone.name} is an encoder; only a causal decoder takes a plug-in")
            limit = min(limit, backbone.max_length - 1)  # It takes up one position.
        self.candidates(backbone)  # Refuses a layer that the backbone lacks, before any long work.
        layers = self.pooler.reads(self.depth(backbone))
        lower_case = self.follows_recipe and backbone.recipe.lower_case
        means = self.pooler.reads_layer_means
        return Reader(backbone, layers, limit, means, self.prompt, lower_case, self.reads_whole, self.plugin)

    def tokens_left_out(self, backbone: Backbone) -> int:
        """How many of each text's first tokens a recipe does not pool: the prompt's, and any start token."""
        before = self.prompt.partition(TEXT_PLACE)[0]
        if not before or backbone.recipe.pools_prompt:
            return 0
        (ids,) = replace(self.reader(backbone, None), prompt="").tokenize([before]).sequences
        return len(ids) - (len(ids) > 0 and int(ids[-1]) in backbone.tokenizer.all_special_ids)

    def training_reader(self, backbone: Backbone, max_length: int | None) -> Reader:
        """What training is fed: only such states as no step changes."""
        reader = self.reader(backbone, max_length)
        if self.adapt is None:
            return reader
        stored = self.adapt.stored_layer(backbone.depth)
        if stored is not None and not reader.means and reader.layers[-1] <= stored:
            raise GlotError(
                f"the pooler reads layer {reader.layers[-1]}, and the blocks that would train lie above it; "
                "leave the pooler's layer alone, and choose the blocks with TopBlocks(k, layer=)"
            )
        # The store holds neither a token's state in its other windows, nor a plug-in's other streams.
        if stored is None or self.reads_whole or self.plugin is not None:
            return replace(reader, layers=(), means=False)
        return replace(reader, layers=(*sorted(layer for layer in reader.layers if layer < stored), stored))

    def build(self, backbone: Backbone, task: Task, seed: int, network: Network | None = None) -> Head:
        """An adapter starts from `network`, by default the backbone's own."""
        facts = BackboneFacts(backbone.width, self.depth(backbone), backbone.config.causal)
        if self.follows_recipe:
            pooler = RecipePooler(backbone.recipe, backbone.width, self.tokens_left_out(backbone))
            head = Head(pooler, task.output_layer(pooler.output_width, nnx.Rngs(seed)))
        else:
            head = build_head(facts, self.pooler, task, seed)
        if self.reads_whole:
            head.pooler.keep_time_linear()
        if self.adapt is None:
            return head
        adapter = self.adapt.build(backbone.frozen_network if network is None else network, nnx.Rngs(seed))
        return AdaptedHead(head, adapter, self.training_reader(backbone, None), self.reader(backbone, None))
