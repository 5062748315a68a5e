"""The handle on a frozen model: its tokenizer, its config and, once needed, its weights."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Shaped

from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.decoder import OutputHead
from glot_jax.backbones.decoder_block import DecoderConfig
from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.encoder_families import ENCODER_FAMILIES
from glot_jax.backbones.family import Family, require_setting
from glot_jax.backbones.network import NetworkConfig
from glot_jax.backbones.weights import ParameterPath, Tensor, fill_weights, locate_weights, weight_bytes
from glot_jax.data.texts import Text, as_texts
from glot_jax.devices.hosts import join_hosts
from glot_jax.devices.meshes import backbone_mesh
from glot_jax.errors import GlotError, GlotWarning, check_choice, check_integer
from glot_jax.features.extraction import TokenIds, extract

_FAMILIES = ENCODER_FAMILIES | DECODER_FAMILIES
_DTYPES = ("float32", "bfloat16")


class Tokenized(NamedTuple):
    sequences: list[TokenIds]
    # How many of each sequence's last tokens have type 1: those of a pair's second text, for a model that asks.
    second_lengths: list[int]
    # The number of texts that were cut.
    cut: int


@dataclass(frozen=True, repr=False)
class Backbone:
    """A frozen language model. Make one with `from_pretrained`; copies share it, and its weights load on first use."""

    _checkpoint: Checkpoint
    dtype: str
    _family: Family = field(compare=False)
    _config: NetworkConfig = field(compare=False)
    _digest: str
    _tokenizer: Any = field(compare=False)
    _abstract_network: nnx.Module = field(compare=False)
    _tensors: dict[ParameterPath, Tensor] = field(compare=False)

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], *, revision: str | None = None, dtype: DTypeLike = "float32"
    ) -> "Backbone":
        """Opens a model by its hub name or folder, to compute in `dtype`: float32 or bfloat16."""
        dtype = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
        check_choice("dtype", dtype, _DTYPES)
        join_hosts()
        try:
            return cls._open(Checkpoint.find(name, revision), dtype)
        except GlotError as error:
            raise GlotError(f"cannot load the model {name}: {error}") from error

    @classmethod
    def _open(cls, checkpoint: Checkpoint, dtype: str) -> "Backbone":
        settings = checkpoint.read_json("config.json")
        check_choice("model_type", settings.get("model_type"), _FAMILIES)
        hub_config, tokenizer = checkpoint.open_config_and_tokenizer()
        require_setting(hub_config, "quantization_config", [])
        family = _FAMILIES[settings["model_type"]]
        config = family.translate(hub_config)
        network = nnx.eval_shape(lambda: family.network(config, jnp.dtype(dtype), nnx.Rngs(0)))
        tensors = locate_weights(network, family, checkpoint.weight_files)
        return cls(checkpoint, dtype, family, config, checkpoint.digest, tokenizer, network, tensors)

    @property
    def name(self) -> str:
        """The hub name, or the folder's absolute path."""
        return self._checkpoint.name

    @property
    def revision(self) -> str | None:
        """The hub commit in use; None for a folder."""
        return self._checkpoint.revision

    @property
    def width(self) -> int:
        return self._config.width

    @property
    def depth(self) -> int:
        """The number of blocks. Layers run from 0, the embedding output, to `depth`."""
        return self._config.depth

    @property
    def max_length(self) -> int:
        """The most tokens that the model reads of one text, special tokens included."""
        return self._config.max_length

    def hidden_states(
        self, texts: Iterable[str], *, max_length: int | None = None
    ) -> list[Shaped[np.ndarray, "layers tokens width"]]:
        """For each text, the states of every layer from the embedding output on, as transformers gives them."""
        texts, limit = as_texts(texts), self._length_limit(max_length)
        sequences, _, cut = self._tokenize(texts, limit)
        warn_of_cut_texts(cut, len(texts), limit)
        states: dict[int, np.ndarray] = {}
        for finished in extract(self._network, sequences, range(self.depth + 1)):
            states |= {text: np.stack(layers) for text, layers in finished.items()}
        return [states[text] for text in range(len(texts))]

    @cached_property
    def _network(self) -> Any:
        return fill_weights(self._abstract_network, self._tensors, backbone_mesh(weight_bytes(self._abstract_network)))

    @cached_property
    def _output_head(self) -> OutputHead:
        config = cast(DecoderConfig, self._config)
        head = nnx.eval_shape(lambda: OutputHead(config, jnp.dtype(self.dtype), nnx.Rngs(0)))
        if config.tied_head:
            head.head = self._network.embeddings.tokens
            return head
        try:
            located = locate_weights(head, self._family, self._checkpoint.weight_files)
        except GlotError as error:
            raise GlotError(f"{self.name} has no output head to predict tokens with: {error}") from error
        return fill_weights(head, located, self._network.mesh)

    def _length_limit(self, max_length: int | None) -> int:
        if max_length is None:
            return self.max_length
        check_integer("max_length", max_length, self._tokenizer.num_special_tokens_to_add() + 1, self.max_length)
        return int(max_length)

    def _tokenize(self, texts: Sequence[Text], limit: int) -> Tokenized:
        """At most `limit` tokens of each text. A pair becomes one sequence, and its longer text is cut first."""
        if not texts:
            return Tokenized([], [], 0)
        if not isinstance(texts[0], str):
            check_integer("max_length, for pairs,", limit, self._tokenizer.num_special_tokens_to_add(pair=True) + 2)
            if self._config.causal:  # Most decoders' tokenizers put nothing between the two.
                texts = [(pair[0], f"\n{pair[1]}") for pair in texts]

        def encode(chosen: Sequence[Text], most: int) -> list[tuple[list[int], list[int]]]:
            found = self._tokenizer(list(chosen), truncation=True, max_length=most, return_token_type_ids=True)
            return list(zip(found["input_ids"], found["token_type_ids"], strict=True))

        encodings = encode(texts, limit + 1)
        over_long = [index for index, (ids, _) in enumerate(encodings) if len(ids) > limit]
        for index in over_long:
            (encodings[index],) = encode([texts[index]], limit)
        sequences, second_lengths = zip(*((self._checked(ids), sum(types)) for ids, types in encodings), strict=True)
        return Tokenized(list(sequences), list(second_lengths), len(over_long))

    def _token_ids(self, text: str, *, special_tokens: bool = True) -> TokenIds:
        """All of a text's token ids, however many."""
        return self._checked(self._tokenizer(text, add_special_tokens=special_tokens, verbose=False)["input_ids"])

    def _checked(self, ids: list[int]) -> TokenIds:
        # JAX would not raise on an id outside the embedding table.
        if (highest := max(ids, default=0)) >= self._config.vocabulary:
            token = self._tokenizer.convert_ids_to_tokens(highest)
            raise GlotError(
                f"the tokenizer of {self.name} gives the token {token!r}, which the model has no embedding for"
            )
        return np.array(ids, np.int32)

    def __copy__(self) -> "Backbone":
        return self

    def __deepcopy__(self, memo: object) -> "Backbone":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # scikit-learn's worker processes get the location, not gigabytes of weights.
        return Backbone._open, (self._checkpoint, self.dtype)

    def __repr__(self) -> str:
        return f"Backbone({self.name!r}, revision={self.revision!r}, dtype={self.dtype!r})"


class CutTexts(GlotWarning):
    """Its `args` are how many texts were cut, of how many, and to what length."""

    def __str__(self) -> str:
        return "{} of {} texts were cut to the length limit of {} tokens".format(*self.args)


def warn_of_cut_texts(cut: int, total: int, limit: int) -> None:
    if cut:
        warnings.warn(CutTexts(cut, total, limit), stacklevel=3)
