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
from jaxtyping import Float
from mteb import TaskMetadata
from mteb.models.abs_encoder import AbsEncoder
from mteb.models.model_meta import ModelMeta, ScoringFunction
from mteb.types import PromptType

from glot_jax.errors import GlotError
from glot_jax.estimators.encoder import SentenceEncoder
from glot_jax.estimators.saving import describe_pipeline, named_arrays

__all__ = ["MtebEncoder"]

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
        **task: Any,
    ) -> Float[np.ndarray, "texts width"]:
        """MTEB's batches are joined, so that they can be packed."""
        texts = [text for batch in inputs for text in batch["text"]]
        return self._encoder.encode(texts, prompt_name=self.get_prompt_name(task_metadata, prompt_type))

    def similarity(self, a: Any, b: Any) -> Any:
        """As the encoder's own."""
        return torch.from_numpy(self._encoder.similarity(np.atleast_2d(a), np.atleast_2d(b)))

    def similarity_pairwise(self, a: Any, b: Any) -> Any:
        """Of each vector of `a` with the one at its place in `b`."""
        pairs = zip(np.atleast_2d(a), np.atleast_2d(b), strict=True)
        return torch.from_numpy(np.array([self._encoder.similarity(*pair) for pair in pairs]))


def _revision(encoder: SentenceEncoder, prompts: dict[str, str] | None) -> str:
    pipeline = encoder.pipeline_
    settings = [describe_pipeline(pipeline), prompts, repr(pipeline.config.plugin)]
    description = json.dumps(settings, sort_keys=True, default=str).encode()
    return hashlib.sha256(description + safetensors.numpy.save(named_arrays(pipeline.trained))).hexdigest()[:40]
