"""Texts → a head's values: the part of an estimator that `fit` makes, and that is saved."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Float
from scipy.special import softmax

from glot_jax.data.texts import Text
from glot_jax.errors import GlotError, GlotWarning
from glot_jax.explaining import measures
from glot_jax.explaining.explanation import Explanation
from glot_jax.features.backbone import Backbone
from glot_jax.features.batches import Batcher
from glot_jax.features.corpus import Corpus, Reader
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.models import parts
from glot_jax.poolers.base import PoolerConfig
from glot_jax.training.heads import Head, MakeTop, build_head, run_head

DEFAULT_BATCH = 32
_DEFAULT_MAX_LENGTH = 512
# A batch of very long texts takes fewer of them.
_MOST_TOKENS = 65536


@dataclass(frozen=True)
class Pipeline:
    reader: Reader
    pooler: PoolerConfig
    head: Head

    def read(
        self, texts: Sequence[Text], progress: bool | None, *, vectors: bool = False, batch_size: int = DEFAULT_BATCH
    ) -> Float[np.ndarray, "rows width"]:
        """The head's outputs, or its pooled vectors. The store is read, but not written."""
        corpus = Corpus(self.reader, texts, progress)
        corpus.warn_of_cut_texts()
        values, report = run_head(self.head, _batcher(corpus, batch_size), corpus.stream(), vectors=vectors)
        warn_of_capped_tokens(report)
        return values

    def store(self, texts: Sequence[Text], progress: bool | None) -> int:
        """Keeps the states of texts that will be read again. Returns how many tokens went through the backbone."""
        corpus = Corpus(self.reader, texts, progress)
        corpus.store()
        return corpus.tokens_computed

    def token_weights(self, texts: Sequence[str], progress: bool | None) -> Iterator[list[tuple[str, float]]]:
        batcher = _batcher(corpus := Corpus(self.reader, texts, progress), DEFAULT_BATCH)
        batches = (measures.token_weights(self.head.pooler, batcher, batch) for batch in batcher.split(corpus.stream()))
        for text, weights in zip(texts, chain.from_iterable(batches), strict=True):
            yield list(zip(self._tokens(text), weights.tolist(), strict=True))

    def explain(self, inputs: Sequence[Text], classes: np.ndarray | None = None) -> Explanation:
        """`inputs` are one example's. Without `classes` the head is a sentence encoder's."""
        corpus, pooler = Corpus(self.reader, inputs, progress=False), self.head.pooler
        corpus.warn_of_cut_texts()
        texts, batcher = list(corpus.stream()), _batcher(corpus, len(inputs))
        (output,), by_text = run_head(self.head, batcher, texts).values, measures.token_weights(pooler, batcher, texts)
        weights, layers = np.concatenate(by_text) / len(by_text) if by_text else None, None
        if self.reader.means:
            lost = measures.cosine_lost if classes is None else measures.log_odds_lost
            layers = lost(output, measures.outputs_without_each_layer(self.head, batcher, texts))
        elif weights is None and corpus.lengths.any():
            raise GlotError(f"the pooler {self.pooler.name} has nothing to show; give it a token_weights method")
        tokens = [token for text in inputs for token in self._tokens(text)]
        answer = () if classes is None else (classes[output.argmax()].item(), float(softmax(output).max()))
        return Explanation(tokens, weights, measures.token_edges(pooler, texts), layers, *answer)

    def _tokens(self, text: Text) -> list[str]:
        """As people read them. White space, and a piece of a character, keep the tokenizer's own name."""
        tokenizer = self.reader.backbone.tokenizer
        ids = self.reader.backbone.token_sequences([text], self.reader.max_length).sequences[0].tolist()
        pieces = zip((tokenizer.decode([id]).strip() for id in ids), tokenizer.convert_ids_to_tokens(ids), strict=True)
        names = (piece if piece and piece.isprintable() and "\ufffd" not in piece else name for piece, name in pieces)
        return [name if name.isprintable() else ascii(name)[1:-1] for name in names]

    def describe(self) -> dict[str, Any]:
        return {
            "backbone": parts.describe_backbone(self.reader.backbone),
            "pooler": parts.describe_pooler(self.pooler),
            "max_length": self.reader.max_length,
        }

    @classmethod
    def restore(
        cls, saved: dict[str, Any], arrays: dict[str, np.ndarray], backbone: parts.BackboneLike | None, top: MakeTop
    ) -> "Pipeline":
        pooler = parts.restore_pooler(saved["pooler"])
        reader = reader_for(parts.restore_backbone(saved["backbone"], backbone), pooler, saved["max_length"])
        abstract = nnx.eval_shape(lambda: build_head(reader, pooler, top, seed=0))
        return cls(reader, pooler, parts.restore_arrays(abstract, arrays))


def reader_for(backbone: Backbone, pooler: PoolerConfig, max_length: int | None) -> Reader:
    limit = min(_DEFAULT_MAX_LENGTH, backbone.max_length) if max_length is None else backbone.length_limit(max_length)
    pooler.candidates(backbone.depth)  # Refuses a layer that the backbone lacks, before any long work.
    return Reader(backbone, pooler.reads(backbone.depth), limit, pooler.reads_layer_means)


def warn_of_capped_tokens(report: dict[str, float]) -> None:
    if capped := report.get("capped_tokens"):
        message = f"{capped} tokens of long texts kept only their closest neighbours; max_neighbours sets how many"
        warnings.warn(message, GlotWarning, stacklevel=3)


def _batcher(corpus: Corpus, slots: int) -> Batcher:
    most = 2 * max(1, _MOST_TOKENS // 2 // int(corpus.lengths.max(initial=1) or 1))  # Even, since a pair takes two.
    return Batcher(corpus.lengths, min(slots, most), DENSE_LIMIT, tight=False)
