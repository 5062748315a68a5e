"""One process of `small_jobs`: a user's short program. Its arguments come from a JSON file, and its figures go to one.

It is run by its path, and imports only what its job needs.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Rows = tuple[list[str], list[int]]
# The accuracy on test rows.
Scorer = Callable[[list[str], list[int]], float]


def fit(model: str, train: Rows, floor: bool = True, save: str | None = None, **settings: Any) -> Scorer:
    import glot_jax as gj

    training = None if floor else gj.Training(floor=False)
    classifier = gj.TextClassifier(model, training=training, **settings).fit(*train)
    if save:
        classifier.save(save)
    return classifier.score


def encode(model: str, train: Rows, **settings: Any) -> None:
    import glot_jax as gj

    gj.SentenceEncoder(model, "mean", **settings).encode(train[0])


def compare(model: str, train: Rows, **settings: Any) -> Scorer:
    import glot_jax as gj

    comparison = gj.compare(model, *train, **settings)

    def score(texts: list[str], labels: list[int]) -> float:
        with tempfile.TemporaryDirectory() as folder:
            comparison.save(folder)
            classifier = gj.load(folder)
            assert isinstance(classifier, gj.TextClassifier)
            return classifier.score(texts, labels)

    return score


def ilge(model: str, train: Rows) -> Scorer:
    """With its defaults, but in float32 as ours is."""
    import torch
    from ilge import CayleyConfig, ILGEClassifier

    torch.manual_seed(0)
    classifier = ILGEClassifier(model, CayleyConfig(), max(train[1]) + 1, torch_dtype=torch.float32)
    return classifier.fit(*train, verbose=False).score


def main(given: Path, found: Path) -> None:
    program, test, arguments = json.loads(given.read_bytes())
    programs: dict[str, Callable] = {"fit": fit, "encode": encode, "compare": compare, "ilge": ilge}
    score = programs[program](**arguments)
    started = time.perf_counter()
    figures: dict[str, Any] = {"accuracy": float(score(*test))} if score else {}
    figures["scoring_seconds"] = time.perf_counter() - started
    figures["library"] = sys.modules["ilge" if program == "ilge" else "glot_jax"].__file__
    found.write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
