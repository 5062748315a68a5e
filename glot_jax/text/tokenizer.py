"""A checkpoint's tokenizer, which threads can share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import tokenizers
from tokenizers import models, normalizers

from glot_jax.errors import GlotError
from glot_jax.text.inputs import Text
from glot_jax.text.words import Located


@dataclass(frozen=True, repr=False)
class Tokenizer:
    """It gives transformers' ids, and never cuts or pads. Members that transformers has too have its names."""

    backend: Any
    all_special_ids: list[int]
    bos_token_id: int | None
    eos_token_id: int | None
    chat_template: Any
    model_max_length: int
    split_special_tokens: bool

    @classmethod
    def from_json(cls, backend_json: str, settings: dict[str, Any]) -> "Tokenizer":
        backend = tokenizers.Tokenizer.from_str(backend_json)
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = settings["split_special_tokens"]
        return cls(backend, **settings)

    @property
    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @property
    def runs_in_python(self) -> bool:
        return not isinstance(self.backend, tokenizers.Tokenizer)

    @cached_property
    def lower_casing(self) -> "Tokenizer":
        """A copy. `str.lower` would also change special tokens that a text spells out."""
        if self.runs_in_python:
            return replace(self, backend=replace(self.backend, lower_case=True))
        copy = self.from_json(self.backend.to_str(), self.settings)
        own = copy.backend.normalizer
        copy.backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *([] if own is None else [own])])
        return copy

    def encode(self, texts: Sequence[Text], special_tokens: bool = True) -> list[tokenizers.Encoding]:
        return self.backend.encode_batch_fast(list(texts), add_special_tokens=special_tokens)

    def locate(self, texts: Sequence[str]) -> list[Located]:
        """Each token's start and end in its text, in characters. A special token that is added has (0, 0)."""
        if self.runs_in_python:
            raise GlotError(
                f"the tokenizer {type(self.backend.theirs).__name__} runs in Python, and does not tell where its "
                "tokens lie in a text, which a tagger needs; choose another backbone"
            )
        located = []
        for text, found in zip(texts, self.backend.encode_batch(list(texts)), strict=True):
            located.append(Located(text=text, offsets=found.offsets, later_pieces=self._later_pieces(found)))
        return located

    def _later_pieces(self, encoding: tokenizers.Encoding) -> Collection[int]:
        model = self.backend.model
        if not isinstance(model, models.WordPiece):
            return ()
        prefix = model.continuing_subword_prefix
        return {number for number, token in enumerate(encoding.tokens) if token.startswith(prefix)}

    def ids(self, text: str, special_tokens: bool = False) -> list[int]:
        return self.encode([text], special_tokens)[0].ids

    def decode(self, ids: list[int]) -> str:
        return self.backend.decode(ids, skip_special_tokens=False)

    def convert_ids_to_tokens(self, token: int) -> str:
        return self.backend.id_to_token(token)

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        return self.backend.num_special_tokens_to_add(pair)
