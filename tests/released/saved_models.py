"""Saves tiny models, and their answers. For a new format: `python -m tests.released.saved_models`."""

import json
from pathlib import Path

import glot_jax as gj
from glot_jax.estimators.folder import FORMAT
from tests import tiny

FIXTURES = Path("tests/fixtures")
BACKBONE = FIXTURES / "format-1/backbone"
DECODER = FIXTURES / "format-2/decoder"
TEXTS = [*tiny.reviews(3, seed=1)[0], " ".join(tiny.WORDS[:28])]
PAIRS = tiny.scored_pairs(3, seed=1)[0]


def fitted(backbone):
    """Those that this format holds and the one before it does not."""
    brief = {"training": gj.Training(max_epochs=2, learning_rate=0.02)}
    reviews, (pairs, scores) = tiny.reviews(48), tiny.scored_pairs(48)
    yield "floor", gj.TextClassifier(backbone, "max", **brief).fit(*reviews), TEXTS
    yield "auto", gj.TextClassifier(backbone, "auto", **brief).fit(*reviews), TEXTS
    yield "encoder", gj.SentenceEncoder(backbone, **brief).fit(*tiny.scored_pairs(200)), TEXTS
    yield "regressor", gj.TextRegressor(backbone, "mean", pairs="compare", **brief).fit(pairs, scores), PAIRS
    yield "recipe", gj.SentenceEncoder(backbone, "recipe", prompt="w7 {text} w8"), TEXTS[:3]
    yield "tags", gj.TextClassifier(backbone, "mean", **brief).fit(*tiny.tagged(48)), TEXTS
    yield (
        "windows",
        gj.TextClassifier(backbone, "max", long_texts="windows", max_length=8, **brief).fit(*reviews),
        TEXTS,
    )
    decoder = gj.Backbone.from_pretrained(DECODER)
    yield "plugin", gj.TextClassifier(decoder, "cls", plugin=gj.Arach(pooled="hubs"), **brief).fit(*reviews), TEXTS
    for adapt in ("top:1", "lora:2", "full"):
        model = gj.TextClassifier(backbone, "mean", adapt=adapt, **brief)
        yield adapt.partition(":")[0], model.fit(*reviews), TEXTS


def answers(model, inputs):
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
        description["backbone"]["name"] = str(DECODER if "plugin" in description else BACKBONE)
        (folder / "model.json").write_text(json.dumps(description))
        expected = {"inputs": inputs, "answers": answers(model, inputs).tolist()}
        (folder / "expected.json").write_text(json.dumps(expected))
