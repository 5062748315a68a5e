"""Opens a saved model, or a checkpoint that answers as it is."""

import os
from typing import get_args

from glot_jax.backbones.backbone import BackboneLike
from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.recipe import cross_encoder_settings, has_recipe
from glot_jax.errors import GlotError
from glot_jax.estimators.classifier import TextClassifier
from glot_jax.estimators.encoder import SentenceEncoder
from glot_jax.estimators.regressor import TextRegressor
from glot_jax.estimators.tagger import SpanTagger
from glot_jax.forks import refuse_forked_child
from glot_jax.saving.checkpoint_head import check_backbone_is_own, open_own_head
from glot_jax.saving.fitted import Fitted
from glot_jax.saving.model_folder import find_unless_checkpoint, read_folder

Estimator = TextClassifier | TextRegressor | SpanTagger | SentenceEncoder

# By `Task.estimator`, which is also a saved model's kind.
ESTIMATORS: dict[str, type[Estimator]] = {kind.__name__: kind for kind in get_args(Estimator)}


def load(
    folder: str | os.PathLike[str],
    *,
    backbone: BackboneLike | None = None,
    revision: str | None = None,
    pairs: bool | None = None,
) -> Estimator:
    """Opens what `save` or `push_to_hub` wrote, or a checkpoint that needs no training.

    Such a checkpoint is a cross-encoder, a text classifier or a token tagger with a head of its own, or a
    sentence-transformers encoder.

    Args:
        folder: A saved model's or a checkpoint's folder, or its hub name. A saved model may be in a bucket.
        backbone: For a saved model, a loaded backbone to share, or the folder that it has moved to. By default it is
            found by its saved name.
        revision: For a hub name, a branch, tag or commit.
        pairs: Whether a checkpoint's own head reads pairs of texts. By default it does if sentence-transformers saved
            it, if it has one output and no `problem_type`, or if one of its classes is "entailment".

    Returns:
        The fitted estimator of its kind.
    """
    refuse_forked_child()
    name = os.fspath(folder)
    path = find_unless_checkpoint(name, revision)
    if path is None:
        check_backbone_is_own(name, backbone)
        return _open_checkpoint(name, revision, pairs)
    if pairs is not None:
        raise GlotError(f"{name} is a saved model, which reads what it was trained on; pairs= is for a checkpoint")
    return estimator_of(Fitted.restore(path, *read_folder(path), backbone))


def _open_checkpoint(name: str, revision: str | None, pairs: bool | None) -> Estimator:
    checkpoint = Checkpoint.find(name, revision)
    if has_recipe(checkpoint) and cross_encoder_settings(checkpoint) is None:
        return SentenceEncoder.from_pretrained(name, revision=revision)
    return estimator_of(open_own_head(name, revision, pairs))


def estimator_of(fitted: Fitted) -> Estimator:
    return ESTIMATORS[fitted.pipeline.task.estimator].from_fitted(fitted)
