"""Saves tiny models, and their answers. For a new format: `python -m tests.released.saved_models`."""

import json
from pathlib import Path

import numpy as np

import glot_jax as gj
from glot_jax.estimators.folder import FORMAT
from tests import tiny
from tests.training.test_open_parts import Summing, previous_token

FIXTURES = Path("tests/fixtures")
BACKBONE = FIXTURES / "format-1/backbone"
TEXTS = [*tiny.reviews(3, seed=1)[0], " ".join(tiny.WORDS[:28])]
PAIRS = tiny.scored_pairs(3, seed=1)[0]


def fitted(backbone):
    """Those that this format holds and the one before it does not."""
    brief = {"training": gj.Training(max_epochs=2, learning_rate=0.02)}
    reviews, (pairs, scores) = tiny.reviews(48), tiny.scored_pairs(48)
    yield "summary", gj.TextClassifier(backbone, "max", **brief).fit(*reviews), TEXTS
    windows = {"long_texts": "windows", "max_length": 12, "pairs": "joint"}
    long_pairs = [*PAIRS, (TEXTS[-1], TEXTS[0])]
    yield "windowed-pairs", gj.TextRegressor(backbone, "max", **windows, **brief).fit(pairs, scores), long_pairs
    states, new = (backbone.hidden_states(texts) for texts in (reviews[0], ["w1 w2", "w3"]))
    model = gj.TextClassifier(None, "weighted", **brief).fit(gj.States(states), reviews[1])
    yield "states", model, [np.asarray(array).round(2).tolist() for array in new]
    own = gj.poolers.GlotConfig(graph=previous_token, convolution=Summing, gnn_width=4, gnn_layers=1)
    yield (
        "own-graph",
        gj.TextClassifier(backbone, own, training=gj.Training(max_epochs=2, floor=False)).fit(*reviews),
        TEXTS,
    )


def answers(model, inputs):
    if model.backbone is None:
        inputs = gj.States(map(np.array, inputs))
    if isinstance(model, gj.SentenceEncoder):
        return model.encode(inputs)
    return model.predict_proba(inputs) if isinstance(model, gj.TextClassifier) else model.predict(inputs)


if __name__ == "__main__":
    for name, model, inputs in fitted(gj.Backbone.from_pretrained(BACKBONE)):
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
        if name == "summary":
            expected["unfamiliarity"] = model.unfamiliarity(inputs).tolist()
        (folder / "expected.json").write_text(json.dumps(expected))
