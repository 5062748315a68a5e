"""Saves a tiny model of each kind, and its answers. At a release: `python -m tests.released.saved_models`."""

import json
from pathlib import Path

import glot_jax as gj
from glot_jax import poolers
from tests import tiny

FOLDER = Path("tests/fixtures/format-1")
TEXTS = [*tiny.reviews(3, seed=1)[0], " ".join(tiny.WORDS[:28])]
PAIRS = tiny.scored_pairs(3, seed=1)[0]

NARROW = {"hidden_width": 4}
POOLERS = [
    *("mean", "max", "cls", "weighted", "best-layer", "all-layers"),
    poolers.GlotConfig(density=0.0, gnn_width=4),
    poolers.AdaPoolConfig(inner_width=4),
    poolers.FullyConnectedConfig(convolution="gcn", **NARROW),
    poolers.DeepSetConfig(**NARROW),
    poolers.DWAttConfig(**NARROW),
    poolers.MlpConfig(**NARROW),
]


def fitted(backbone):
    brief = {"training": gj.Training(max_epochs=2, learning_rate=0.02)}
    pairs, scores = tiny.scored_pairs(48)
    for pooler in POOLERS:
        yield (
            getattr(pooler, "name", pooler),
            gj.TextClassifier(backbone, pooler, **brief).fit(*tiny.reviews(48)),
            TEXTS,
        )
    for way in ("joint", "concat", "compare"):
        classifier = gj.TextClassifier(backbone, "mean", pairs=way, **brief)
        yield f"pairs-{way}", classifier.fit(pairs, [score > 2 for score in scores]), PAIRS
    yield "contrastive", gj.SentenceEncoder(backbone, **brief).fit(pairs), TEXTS
    yield "unfitted", gj.SentenceEncoder(backbone), TEXTS


def answers(model, inputs):
    return model.predict_proba(inputs) if isinstance(model, gj.TextClassifier) else model.encode(inputs)


if __name__ == "__main__":
    for name, model, inputs in fitted(gj.Backbone.from_pretrained(FOLDER / "backbone")):
        model.save(folder := FOLDER / "kinds" / name)
        (folder / "README.md").unlink()
        description = json.loads((folder / "model.json").read_text())
        description["backbone"]["name"] = str(FOLDER / "backbone")
        (folder / "model.json").write_text(json.dumps(description))
        (folder / "expected.json").write_text(
            json.dumps({"inputs": inputs, "answers": answers(model, inputs).tolist()})
        )
