"""Opens a saved model."""

import os

from glot_jax.errors import GlotError
from glot_jax.models.classifier import TextClassifier
from glot_jax.models.folder import damaged, read_folder
from glot_jax.models.hub import find_saved_model
from glot_jax.models.parts import BackboneLike
from glot_jax.models.sentence_encoder import SentenceEncoder

_KINDS: dict[str, type[TextClassifier | SentenceEncoder]] = {
    "TextClassifier": TextClassifier,
    "SentenceEncoder": SentenceEncoder,
}


def load(
    folder: str | os.PathLike[str], *, backbone: BackboneLike | None = None, revision: str | None = None
) -> TextClassifier | SentenceEncoder:
    """Opens what `save` wrote, or by its hub name what `push_to_hub` sent.

    Pass `backbone` to share a loaded one, or to say where its folder has moved.
    """
    path = find_saved_model(os.fspath(folder), revision)
    description, arrays = read_folder(path)
    try:
        if description["kind"] not in _KINDS:
            raise GlotError(f"{path} holds a {description['kind']}, which this release does not know; upgrade glot_jax")
        return _KINDS[description["kind"]]._restore(description, arrays, backbone)
    except GlotError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
