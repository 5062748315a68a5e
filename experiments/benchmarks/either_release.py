"""Work for `beside_release`, in public names that both releases have. It reads its arguments from standard input."""

import gc
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import glot_jax as gj

_FEW_EPOCHS, _MORE_EPOCHS = 1, 7
_ROUNDS = 2


def host_time(model: str, texts: list[str], labels: list[int]) -> dict[str, float]:
    """The difference of two fits leaves out all but the epochs. The embedding output has any layer's shape."""
    backbone = gj.Backbone.from_pretrained(model)
    # Fitting the floor, or one full collection of garbage, takes longer than the host's part of many epochs.
    no_floor: dict[str, Any] = {"floor": False} if hasattr(gj.Training, "floor") else {}
    gc.disable()

    def timed(epochs: int) -> tuple[float, int]:
        training = gj.Training(max_epochs=epochs, patience=None, **no_floor)
        classifier = gj.TextClassifier(backbone, gj.poolers.GlotConfig(layer=0), training=training, progress=False)
        started = time.thread_time()
        classifier.fit(texts, labels)
        return time.thread_time() - started, epochs * math.ceil(classifier.report_["train_rows"] / training.batch_size)

    timed(_MORE_EPOCHS)  # Extracts and compiles.
    rounds = [(timed(_FEW_EPOCHS), timed(_MORE_EPOCHS)) for _ in range(_ROUNDS)]
    (short, few_steps), (long, more_steps) = map(min, zip(*rounds, strict=True))
    return {"milliseconds": 1000 * (long - short) / (more_steps - few_steps)}


def fit(model: str, texts: list[str], labels: list[int]) -> dict[str, Any]:
    """With the pooler that the release's README leads with."""
    backbone, pooler = gj.Backbone.from_pretrained(model), "auto" if hasattr(gj.Training, "floor") else "glot"
    started = time.perf_counter()
    gj.TextClassifier(backbone, pooler, progress=False).fit(texts, labels)
    return {"pooler": pooler, "seconds": time.perf_counter() - started}


def compare(model: str, texts: list[str], labels: list[int], options: dict[str, Any]) -> dict[str, Any]:
    backbone = gj.Backbone.from_pretrained(model)
    started = time.perf_counter()
    found = gj.compare(backbone, texts, labels, progress=False, **options)
    return {
        "seconds": time.perf_counter() - started,
        "winner": found.winner,
        "scores": {entry.pooler: entry.score for entry in found.entries},
        "dropped": [entry.pooler for entry in found.entries if len(entry.scores) == 1],
    }


if __name__ == "__main__":
    name, *arguments = json.load(sys.stdin)
    print(json.dumps({"code": str(Path(gj.__file__).resolve()), **globals()[name](*arguments)}))
