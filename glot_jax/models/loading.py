"""Opens a saved model."""

import os
from typing import get_args

from glot_jax.errors import GlotError
from glot_jax.features.backbone import BackboneLike
from glot_jax.models.classifier import TextClassifier
from glot_jax.models.folder import damaged, read_folder
from glot_jax.models.hub import find_saved_model
from glot_jax.models.regressor import TextRegressor
from glot_jax.models.saving import Fitted
from glot_jax.models.sentence_encoder import SentenceEncoder
from glot_jax.tasks.base import Task
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.embedding import Embedding
from glot_jax.tasks.kinds import KINDS
from glot_jax.tasks.regression import Regression

Estimator = TextClassifier | TextRegressor | SentenceEncoder

# By `Task.estimator`, which is also a saved model's kind.
ESTIMATORS: dict[str, type[Estimator]] = {kind.__name__: kind for kind in get_args(Estimator)}
_SAVED_TASKS: dict[str, type[Task]] = {kind.estimator: kind for kind in (Classification, Regression, Embedding)}


def load(
    folder: str | os.PathLike[str], *, backbone: BackboneLike | None = None, revision: str | None = None
) -> Estimator:
    """Opens what `save` wrote, or by its hub name what `push_to_hub` sent.

    Args:
        folder: A saved model's folder, or its hub name.
        backbone: A loaded one to share, or the folder that it has moved to. By default it is found by its saved name.
        revision: For a hub name, a branch, tag or commit.

    Returns:
        A fitted `TextClassifier`, `TextRegressor` or `SentenceEncoder`.
    """
    path = find_saved_model(os.fspath(folder), revision)
    description, arrays = read_folder(path)
    try:
        if description["kind"] not in ESTIMATORS:
            raise GlotError(f"{path} holds a {description['kind']}, which this release does not know; upgrade glot_jax")
        kind = KINDS[description["objective"]] if "objective" in description else _SAVED_TASKS[description["kind"]]
        task = kind.restore(description)
        return ESTIMATORS[task.estimator].from_fitted(Fitted.restore(description, arrays, task, backbone))
    except GlotError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
