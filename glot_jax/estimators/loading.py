"""Opens a saved model."""

import os
from typing import get_args

from glot_jax.backbones.backbone import BackboneLike
from glot_jax.estimators.classifier import TextClassifier
from glot_jax.estimators.encoder import SentenceEncoder
from glot_jax.estimators.regressor import TextRegressor
from glot_jax.estimators.tagger import SpanTagger
from glot_jax.forks import refuse_forked_child
from glot_jax.saving.fitted import Fitted
from glot_jax.saving.model_folder import find_saved_model, read_folder

Estimator = TextClassifier | TextRegressor | SpanTagger | SentenceEncoder

# By `Task.estimator`, which is also a saved model's kind.
ESTIMATORS: dict[str, type[Estimator]] = {kind.__name__: kind for kind in get_args(Estimator)}


def load(
    folder: str | os.PathLike[str], *, backbone: BackboneLike | None = None, revision: str | None = None
) -> Estimator:
    """Opens what `save` wrote, or by its hub name what `push_to_hub` sent.

    Args:
        folder: A saved model's folder, or its hub name.
        backbone: A loaded one to share, or the folder that it has moved to. By default it is found by its saved name.
        revision: For a hub name, a branch, tag or commit.

    Returns:
        A fitted `TextClassifier`, `TextRegressor`, `SpanTagger` or `SentenceEncoder`.
    """
    refuse_forked_child()
    path = find_saved_model(os.fspath(folder), revision)
    return estimator_of(Fitted.restore(path, *read_folder(path), backbone))


def estimator_of(fitted: Fitted) -> Estimator:
    return ESTIMATORS[fitted.pipeline.task.estimator].from_fitted(fitted)
