"""A `SentenceEncoder` as a model for MTEB."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from jaxtyping import Float, Shaped
from mteb import TaskMetadata
from mteb.models.abs_encoder import AbsEncoder
from mteb.models.model_meta import ModelMeta, ScoringFunction
from mteb.types import PromptType
from sentence_transformers import quantize_embeddings

from glot_jax.errors import GlotError, check_choice
from glot_jax.estimators.encoder import SentenceEncoder
from glot_jax.saving.fitted import describe_pipeline, named_arrays

__all__ = ["MtebEncoder"]

_PRECISIONS = ("float32", "int8", "uint8", "binary", "ubinary")
_SCORING = {
    "cosine": ScoringFunction.COSINE,
    "dot": ScoringFunction.DOT_PRODUCT,
    "euclidean": ScoringFunction.EUCLIDEAN,
    "manhattan": ScoringFunction.MANHATTAN,
}


class MtebEncoder(AbsEncoder):
    """A sentence encoder to pass to `mteb.evaluate`.

    A task gets the checkpoint's prompt that MTEB would give it under sentence-transformers, unless the encoder was
    fitted or has a prompt of its own. MTEB caches results by name and revision, so the revision is a hash of all
    that decides a vector.

    Args:
        encoder: The encoder to score. The head that it has now is kept, whatever is fitted later.
    """

    def __init__(self, encoder: SentenceEncoder) -> None:
        if not isinstance(encoder, SentenceEncoder):
            raise GlotError(f"MTEB needs a SentenceEncoder; got {encoder!r:.60}")
        pipeline = encoder.pipeline_
        self._encoder = copy(encoder)
        if encoder.takes_named_prompts:
            self.model_prompts, _ = self.validate_task_to_prompt_name(encoder.prompts, raise_for_invalid_keys=False)
        self.mteb_model_meta = ModelMeta.create_empty(
            {
                "name": f"glot_jax/{Path(pipeline.backbone.name).name}-{pipeline.config.pooler.name}",
                "revision": _revision(encoder, self.model_prompts),
                "embed_dim": encoder.encode([]).shape[1],
                "max_tokens": pipeline.reader.max_length,
                "similarity_fn_name": _SCORING[encoder.similarity_fn_name],
            }
        )

    def encode(
        self,
        inputs: Iterable[Mapping[str, Any]],
        *,
        task_metadata: TaskMetadata,
        prompt_type: PromptType | None = None,
        precision: str | None = None,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        **task: Any,
    ) -> Shaped[np.ndarray, "texts width"]:
        """MTEB's batches are joined, so that they can be packed. The three options are as in sentence-transformers."""
        precision = precision or "float32"
        check_choice("precision", precision, _PRECISIONS)
        texts = [text for batch in inputs for text in batch["text"]]
        vectors = self._encoder.encode(
            texts,
            prompt_name=self.get_prompt_name(task_metadata, prompt_type),
            normalise=normalize_embeddings,
            truncate_dim=truncate_dim,
        )
        return quantize_embeddings(vectors, precision)

    def similarity(self, a: Any, b: Any) -> Any:
        """As the encoder's own."""
        return torch.from_numpy(self._encoder.similarity(_as_floats(a), _as_floats(b)))

    def similarity_pairwise(self, a: Any, b: Any) -> Any:
        """Of each vector of `a` with the one at its place in `b`."""
        pairs = zip(_as_floats(a), _as_floats(b), strict=True)
        return torch.from_numpy(np.array([self._encoder.similarity(*pair) for pair in pairs]))


def _as_floats(vectors: Any) -> Float[np.ndarray, "texts width"]:
    """Products of 8-bit numbers would overflow."""
    return np.atleast_2d(vectors).astype(np.float32, copy=False)


def _revision(encoder: SentenceEncoder, prompts: dict[str, str] | None) -> str:
    pipeline = encoder.pipeline_
    settings = [describe_pipeline(pipeline), prompts, repr(pipeline.config.plugin)]
    description = json.dumps(settings, sort_keys=True, default=str).encode()
    return hashlib.sha256(description + safetensors.numpy.save(named_arrays(pipeline.trained))).hexdigest()[:40]
