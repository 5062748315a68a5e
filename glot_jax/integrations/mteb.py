"""A `SentenceEncoder` as a model for MTEB."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import Float
from mteb.models.abs_encoder import AbsEncoder
from mteb.models.model_meta import ModelMeta, ScoringFunction

from glot_jax.errors import GlotError
from glot_jax.models.pipeline import Pipeline
from glot_jax.models.saving import describe_pipeline, named_arrays
from glot_jax.models.sentence_encoder import SentenceEncoder

__all__ = ["MtebEncoder"]


class MtebEncoder(AbsEncoder):
    """Pass it to `mteb.evaluate`. It keeps the head that the encoder has now, whatever is fitted later.

    MTEB caches results by name and revision, so the revision is a hash of all that decides a vector.
    """

    def __init__(self, encoder: SentenceEncoder) -> None:
        if not isinstance(encoder, SentenceEncoder):
            raise GlotError(f"MTEB needs a SentenceEncoder; got {encoder!r:.60}")
        self._pipeline = pipeline = encoder.pipeline_
        self._progress = encoder.progress
        self.mteb_model_meta = ModelMeta.create_empty(
            {
                "name": f"glot_jax/{Path(pipeline.reader.backbone.name).name}-{pipeline.design.pooler.name}",
                "revision": _revision(pipeline),
                "embed_dim": pipeline.head.output_width,
                "max_tokens": pipeline.reader.max_length,
                "similarity_fn_name": ScoringFunction.COSINE,
            }
        )

    def encode(self, inputs: Iterable[Mapping[str, Any]], **task: Any) -> Float[np.ndarray, "texts width"]:
        """Every task and prompt type is encoded alike. MTEB's batches are joined, so that they can be packed."""
        return self._pipeline.outputs([text for batch in inputs for text in batch["text"]], self._progress)


def _revision(pipeline: Pipeline) -> str:
    description = json.dumps(describe_pipeline(pipeline), sort_keys=True, default=str).encode()
    return hashlib.sha256(description + safetensors.numpy.save(named_arrays(pipeline.head))).hexdigest()[:40]
