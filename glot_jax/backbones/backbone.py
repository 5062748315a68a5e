"""The handle on a frozen model: its tokenizer, its config and, once needed, its weights."""

import os
import threading
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Shaped

from glot_jax.backbones.checkpoint import Checkpoint, Pin, find_pinned, pin_of
from glot_jax.backbones.decoder import DecoderConfig, OutputHead
from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.encoder import ENCODER_FAMILIES
from glot_jax.backbones.hub_tokenizer import open_config_and_tokenizer
from glot_jax.backbones.layers import lowered_precision
from glot_jax.backbones.network import Family, Network, NetworkConfig, TokenRows
from glot_jax.backbones.own_head import OwnHead, read_own_head
from glot_jax.backbones.packing import checked_shape, one_call
from glot_jax.backbones.passes import extract
from glot_jax.backbones.recipe import Recipe, read_recipe
from glot_jax.backbones.weights import (
    Tensor,
    checkpoint_names,
    fill_weights,
    list_tensors,
    locate_weights,
    weight_bytes,
)
from glot_jax.cache import keep_compiled_programs
from glot_jax.devices import backbone_mesh, default_dtype
from glot_jax.errors import GlotError, check_choice, check_integer
from glot_jax.hosts import join_hosts
from glot_jax.text.inputs import Text, as_texts, as_texts_or_pairs
from glot_jax.text.reader import TextReader, TokenIds, Tokenized, checked_ids, start_tokens, warn_of_cut_texts
from glot_jax.text.tokenizer import Tokenizer

_FAMILIES = ENCODER_FAMILIES | DECODER_FAMILIES
_DTYPES = ("float32", "bfloat16")
# Any family's config may hold these, and each would change the result.
_REFUSED_SETTINGS = ("quantization_config", "per_layer_config", "transformers_weights")


@dataclass(frozen=True, repr=False)
class Backbone:
    """A frozen language model. Make one with `from_pretrained`; copies share it, and its weights load on first use.

    Attributes:
        dtype: "float32" or "bfloat16".
        digest: A hash of the weights, the config, the tokenizer and any adapter.
    """

    checkpoint: Checkpoint
    dtype: str
    digest: str
    # What the library tokenizes with. No call on `tokenizer` can change it.
    plain_tokenizer: Tokenizer = field(compare=False)
    config: NetworkConfig = field(compare=False)
    _family: Family = field(compare=False)
    abstract_network: nnx.Module = field(compare=False)
    _tensors: dict[str, Tensor] = field(compare=False)
    _of_this_thread: threading.local = field(compare=False, default_factory=threading.local)

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], *, revision: str | None = None, dtype: DTypeLike | None = None
    ) -> "Backbone":
        """Opens a model. A LoRA adapter that PEFT saved, beside its base or alone, is merged into the weights.

        Args:
            name: The model's hub name or folder. Its weights must be safetensors.
            revision: For a hub name, a branch, tag or commit; by default the main branch.
            dtype: What it computes in: "float32" or "bfloat16"; by default the one that suits the device.

        Returns:
            The backbone. Its weights are read into memory at their first use.
        """
        join_hosts()
        dtype = default_dtype() if dtype is None else dtype
        dtype = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
        check_choice("dtype", dtype, _DTYPES)
        try:
            return cls._open(Checkpoint.find(name, revision), dtype)
        except GlotError as error:
            raise GlotError(f"cannot load the model {name}: {error}") from error

    @classmethod
    def _open(cls, checkpoint: Checkpoint, dtype: str) -> "Backbone":
        keep_compiled_programs()
        settings = checkpoint.settings
        check_choice("model_type", settings.get("model_type"), _FAMILIES)
        for name in _REFUSED_SETTINGS:
            if settings.get(name):
                raise GlotError(f"unsupported setting {name}={settings[name]!r:.200} in config.json")
        family = _FAMILIES[settings["model_type"]]
        config, tokenizer = open_config_and_tokenizer(checkpoint, family)
        network = nnx.eval_shape(lambda: family.network(config, jnp.dtype(dtype), nnx.Rngs(0)))
        digest = checkpoint.digest
        tensors = checkpoint.tensors(family.prefix)
        locate_weights(network, family, tensors)
        return cls(checkpoint, dtype, digest, tokenizer, config, family, network, tensors)

    @property
    def name(self) -> str:
        """The hub name, or the folder's absolute path."""
        return self.checkpoint.named.name

    @property
    def revision(self) -> str | None:
        """The hub commit in use; None for a folder."""
        return self.checkpoint.named.revision

    @property
    def width(self) -> int:
        """The number of dimensions of a token's state."""
        return self.config.width

    @property
    def depth(self) -> int:
        """The number of blocks. Layers run from 0, the embedding output, to `depth`."""
        return self.config.depth

    @property
    def max_length(self) -> int:
        """The most tokens that the model reads of one text, special tokens included."""
        return self.config.max_length

    @property
    def tokenizer(self) -> Any:
        """The checkpoint's own, from transformers. Each thread gets its own copy, since a call changes its settings."""
        own = vars(self._of_this_thread)
        if "tokenizer" not in own:
            # The first thread keeps the original, so that later ones inherit what it sets, such as a chat template.
            is_first = vars(self).setdefault("_first_thread", own) is own
            own["tokenizer"] = self._hub_tokenizer if is_first else deepcopy(self._hub_tokenizer)
        return own["tokenizer"]

    @property
    def network(self) -> Network:
        """The model as a Flax NNX module, for your own `jit`, `vmap` and `grad`: `network(rows)` gives its states.

        Each use of this property gives a new module on the same arrays, so training one never changes the backbone.
        """
        return nnx.clone(self.frozen_network)

    def tokenize(
        self,
        texts: Iterable[str] | Iterable[Sequence[str]],
        *,
        max_length: int | None = None,
        shape: tuple[int, int] | None = None,
    ) -> TokenRows:
        """Packs texts into rows for `network`. Text i is segment i.

        Args:
            texts: Texts; or pairs of texts, each of which is read as one input.
            max_length: Longer texts are cut to this many tokens. Without it, one past the backbone's limit is refused.
            shape: (rows, length), to give every batch the same shape. By default the rows are as few as will do.

        Returns:
            The token rows, whose arrays are each [rows, length].
        """
        sequences, second_lengths, _ = self._within_limit(as_texts_or_pairs(texts), max_length)
        return one_call(sequences, second_lengths, checked_shape(shape))

    def hidden_states(
        self, texts: Iterable[str], *, max_length: int | None = None
    ) -> list[Shaped[np.ndarray, "layers tokens width"]]:
        """Computes the states of every layer, from the embedding output on, as transformers gives them.

        Args:
            texts: Several texts.
            max_length: Longer texts are cut to this many tokens. Without it, one past the backbone's limit is refused.

        Returns:
            For each text, an array [depth + 1, tokens, width].
        """
        sequences = self._within_limit(as_texts(texts), max_length).sequences
        states: dict[int, np.ndarray] = {}
        for finished in extract(self.frozen_network, sequences, range(self.depth + 1)):
            states |= {text: np.stack(layers) for text, layers in finished.items()}
        return [states[text] for text in range(len(sequences))]

    # The members below serve the rest of the library, and may change.

    @property
    def pin(self) -> Pin:
        return pin_of(self.checkpoint, self.dtype)

    @classmethod
    def from_pin(cls, pin: Pin, given: "BackboneLike | None" = None) -> "Backbone":
        """The backbone that a head was trained on, or the copy of it that is `given`."""
        join_hosts()
        if isinstance(given, Backbone):
            is_same = given.digest == pin["digest"]
            return given if is_same else cls._open(find_pinned(pin, given.name, given.revision), given.dtype)
        place = (pin["name"], pin["revision"]) if given is None else (given, None)
        return cls._open(find_pinned(pin, *place), pin["dtype"])

    @cached_property
    def recipe(self) -> Recipe:
        try:
            return read_recipe(self.checkpoint, self.plain_tokenizer, self.max_length, self.config.causal)
        except GlotError as error:
            raise GlotError(f"cannot follow the sentence-transformers recipe of {self.name}: {error}") from error

    @cached_property
    def own_head(self) -> OwnHead:
        self.checkpoint.check_unchanged()
        tensors = {name.removeprefix(self._family.prefix): tensor for name, tensor in self._tensors.items()}
        try:
            return read_own_head(self.checkpoint, tensors, self.plain_tokenizer, self.max_length)
        except GlotError as error:
            raise GlotError(f"cannot open the head of {self.name}: {error}") from error

    @cached_property
    def frozen_network(self) -> Any:
        """The one module that the library runs. It is never handed to users."""
        mesh = backbone_mesh(weight_bytes(self.abstract_network))
        with jax.core.eval_context():  # Its first use may be under a user's `jit`.
            return self._filled(self.abstract_network, self._tensors, mesh)

    @property
    def is_loaded(self) -> bool:
        return "frozen_network" in vars(self)

    @cached_property
    def output_head(self) -> OutputHead:
        config = cast(DecoderConfig, self.config)
        head = nnx.eval_shape(lambda: OutputHead(config, jnp.dtype(self.dtype), nnx.Rngs(0)))
        tokens = self.frozen_network.embeddings.tokens
        # As in transformers, a head in the file counts for more than the config's word that it is tied.
        names = checkpoint_names(("head", "embedding"), self._family)
        tensors = self._untied_head(names[0]) | self._tensors
        is_saved = any(name in tensors for name in names)
        if is_saved or not config.tied_head:
            try:
                head = self._filled(head, tensors, self.frozen_network.mesh)
            except GlotError as error:
                raise GlotError(f"{self.name} has no output head to predict tokens with: {error}") from error
        if config.tied_head and (not is_saved or jnp.array_equal(head.head.embedding[...], tokens.embedding[...])):
            head.head = tokens
        return head

    @property
    def numerics(self) -> str:
        """The dtype, and any lower precision of products that the user has asked JAX for."""
        return "-".join(filter(None, (self.dtype, lowered_precision())))

    def length_limit(self, max_length: int | None) -> int:
        if max_length is None:
            return self.max_length
        check_integer("max_length", max_length, self.plain_tokenizer.num_special_tokens_to_add() + 1, self.max_length)
        return int(max_length)

    def text_reader(self, limit: int, pair_separator: str | None = None, **settings: Any) -> TextReader:
        config = self.config
        return TextReader(
            tokenizer=self.plain_tokenizer,
            vocabulary=config.vocabulary,
            causal=config.causal,
            pair_separator=self.pair_separator if pair_separator is None else pair_separator,
            max_length=limit,
            **settings,
        )

    def token_sequences(self, texts: Sequence[Text], limit: int, **settings: Any) -> Tokenized:
        return self.text_reader(limit, **settings).tokenize(texts)

    @property
    def pair_separator(self) -> str:
        return self._family.pair_separator

    def token_ids(self, text: str, *, special_tokens: bool = True) -> TokenIds:
        """All of a text's token ids, however many."""
        tokenizer = self.plain_tokenizer
        return checked_ids(tokenizer, self.config.vocabulary, tokenizer.ids(text, special_tokens))

    @cached_property
    def start_tokens(self) -> TokenIds:
        """Those that the tokenizer puts before a text."""
        return start_tokens(self.plain_tokenizer)

    @cached_property
    def _hub_tokenizer(self) -> Any:
        self.checkpoint.check_unchanged()
        return self.checkpoint.open_config_and_tokenizer()[1]

    def _untied_head(self, name: str) -> dict[str, Tensor]:
        """Where an adapter brings its own embeddings, PEFT leaves a tied head with the base's."""
        if self.checkpoint.adapter is None or not cast(DecoderConfig, self.config).tied_head:
            return {}
        base = list_tensors(self.checkpoint.weight_files)
        own_names = checkpoint_names(("embeddings", "tokens", "embedding"), self._family)
        return {name: next(base[own] for own in own_names if own in base)}

    def _filled(self, abstract: nnx.Module, tensors: dict[str, Tensor], mesh: Mesh | None) -> Any:
        self.checkpoint.check_unchanged()
        module = fill_weights(abstract, locate_weights(abstract, self._family, tensors), mesh)
        self.checkpoint.check_unchanged()
        return module

    def _within_limit(self, texts: Sequence[Text], max_length: int | None) -> Tokenized:
        limit = self.length_limit(max_length)
        tokenized = self.token_sequences(texts, limit)
        if tokenized.cut and max_length is None:
            raise GlotError(
                f"{tokenized.cut} of {len(texts)} texts are longer than the backbone's {limit} tokens; "
                f"pass max_length={limit} to cut them, or let an estimator read them in windows"
            )
        warn_of_cut_texts(tokenized.cut, len(texts), limit)
        return tokenized

    def __copy__(self) -> "Backbone":
        return self

    def __deepcopy__(self, memo: object) -> "Backbone":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the pin, and not gigabytes of weights or a path into this machine's hub cache.
        return Backbone.from_pin, (self.pin,)

    def __repr__(self) -> str:
        return f"Backbone({self.name!r}, revision={self.revision!r}, dtype={self.dtype!r})"


BackboneLike = Backbone | str | os.PathLike[str]


def as_backbone(backbone: BackboneLike) -> Backbone:
    if not isinstance(backbone, Backbone | str | os.PathLike):
        raise GlotError(f"backbone must be a Backbone, a hub name or a folder; got {backbone!r:.60}")
    return backbone if isinstance(backbone, Backbone) else Backbone.from_pretrained(backbone)
