"""Saves tiny models, and their answers. For a new format: `python -m tests.released.saved_models`."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import glot_jax as gj
from glot_jax.saving.model_folder import FORMAT
from tests import tiny

FIXTURES = Path("tests/fixtures")
BACKBONE = FIXTURES / "format-1/backbone"
TEXTS = [*tiny.reviews(3, seed=1)[0], " ".join(tiny.WORDS[:28])]


def fitted(backbone):
    """Those that this format holds and the one before it does not."""
    with tempfile.TemporaryDirectory() as folder:
        encoder = tiny.add_mean_recipe(shutil.copytree(backbone, Path(folder, "encoder")))
        training = gj.Training(max_epochs=2, learning_rate=0.02)
        yield "scaled-floor", gj.TextClassifier(encoder, "max", training=training).fit(*tiny.reviews(48)), TEXTS


def answers(model, inputs):
    if model.backbone is None:
        inputs = gj.States(map(np.array, inputs))
    if isinstance(model, gj.SentenceEncoder):
        return model.encode(inputs)
    return model.predict_proba(inputs) if isinstance(model, gj.TextClassifier) else model.predict(inputs)


if __name__ == "__main__":
    for name, model, inputs in fitted(BACKBONE):
        folder = FIXTURES / f"format-{FORMAT}/kinds" / name
        if folder.exists():
            continue
        model.save(folder)
        (folder / "README.md").unlink()
        description = json.loads((folder / "model.json").read_text())
        if description["backbone"]:
            description["backbone"]["name"] = str(BACKBONE)
        (folder / "model.json").write_text(json.dumps(description))
        expected = {"inputs": inputs, "answers": answers(model, inputs).tolist()}
        expected["unfamiliarity"] = model.unfamiliarity(inputs).tolist()
        (folder / "expected.json").write_text(json.dumps(expected))
