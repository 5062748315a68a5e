"""What a user with few rows waits for. Each job is a whole process with an empty store, and uses public names only.

The processes import the `glot_jax` that PYTHONPATH leads to, or else this checkout's.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks import small_job
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.small_job import Rows
from experiments.benchmarks.timing import empty_store
from experiments.files import CHECKOUT
from experiments.records import library_digest

_ROWS, _INTENTS = 600, 15
# These many words are about 1,000 tokens.
_DOCUMENTS, _WORDS = 120, 760
# A class is one of the first intents, followed by one of the second.
_FIRST_INTENTS, _SECOND_INTENTS, _ROWS_A_CLASS = 25, 40, 5
_DEFAULT_ROWS = _CAYLEY_ROWS = 1000
_SPLITS = ("train", "test")


def _fit(inputs: Inputs) -> dict[str, Any]:
    return _run("fit", inputs.find(inputs.small_encoder), *_intents(inputs))


def _default(inputs: Inputs) -> dict[str, Any]:
    rows = (_banking(inputs, split, _DEFAULT_ROWS, _INTENTS) for split in _SPLITS)
    return _run("fit", inputs.find(inputs.small_encoder), *rows, pooler=None)


def _auto(inputs: Inputs) -> dict[str, Any]:
    return _run("fit", inputs.find(inputs.small_encoder), *_intents(inputs), pooler="auto")


def _compare(inputs: Inputs) -> dict[str, Any]:
    return _run("compare", inputs.find(inputs.small_encoder), *_intents(inputs))


def _documents(inputs: Inputs) -> dict[str, Any]:
    given: Any = inputs.find(inputs.small_encoder), *(_joined_reviews(inputs, split) for split in _SPLITS)
    fit, encoding = (_run(program, *given, long_texts="windows") for program in ("fit", "encode"))
    return fit | {"encoding": encoding, "fit_over_encoding": fit["seconds"] / encoding["seconds"]}


def _classes(inputs: Inputs) -> dict[str, Any]:
    rows = _paired_intents(inputs, "train", _ROWS_A_CLASS), _paired_intents(inputs, "test", 1)
    fit, head = (_run("fit", inputs.find(inputs.small_encoder), *rows, floor=floor) for floor in (True, False))
    return fit | {"without_floor": head}


def _predict(inputs: Inputs) -> dict[str, Any]:
    """`glot predict` on one row, twice with one store. The accuracy is that of the model, on all test rows."""
    train, test = _intents(inputs)
    saved, row = inputs.scratch / "classifier", inputs.scratch / "row.jsonl"
    fit = _run("fit", inputs.find(inputs.small_encoder), train, test, save=str(saved))
    row.write_text(json.dumps({"text": test[0][0]}))
    with empty_store():
        first, second = (_seconds(Path(sys.executable).with_name("glot"), "predict", saved, row) for _ in range(2))
    return {"seconds": second, "first_seconds": first, "accuracy": fit["accuracy"], "library": fit["library"]}


def _cayley(inputs: Inputs) -> dict[str, Any]:
    """Beside the ILSE authors' package, from texts to the test accuracy."""
    given: Any = inputs.find(inputs.layered), *(_banking(inputs, split, _CAYLEY_ROWS) for split in _SPLITS)
    ours = _run("fit", *given, pooler="cayley")
    if find_spec("ilge") is None:
        print("cayley ran without its peer; `pip install --no-deps ilge` adds it to the dev extra", file=sys.stderr)
        return ours
    peer = _run("ilge", *given)
    return ours | {"ilge": peer, "ilge_over_ours": peer["seconds_with_scoring"] / ours["seconds_with_scoring"]}


JOBS = {
    "fit": _fit,
    "default": _default,
    "documents": _documents,
    "auto": _auto,
    "compare": _compare,
    "classes": _classes,
    "predict": _predict,
    "cayley": _cayley,
}


def measure(inputs: Inputs, job: str) -> dict[str, Any]:
    return JOBS[job](inputs)


def _run(program: str, model: str, train: Rows, test: Rows, **settings: Any) -> dict[str, Any]:
    if program != "ilge":
        settings = {"long_texts": "cut"} | settings
    if program == "fit":
        settings = {"pooler": "glot"} | settings
    with tempfile.TemporaryDirectory() as folder, empty_store():
        given, found = Path(folder, "given.json"), Path(folder, "found.json")
        given.write_text(json.dumps([program, test, {"model": model, "train": train, **settings}]))
        whole = _seconds(sys.executable, "-P", small_job.__file__, given, found)
        figures = json.loads(found.read_bytes())
    library = Path(figures.pop("library")).parent
    print(f"{program} ran {library}", file=sys.stderr)
    times = {"seconds": whole - figures.pop("scoring_seconds"), "seconds_with_scoring": whole}
    return times | figures | {"library": library_digest(library)}


def _seconds(*command: str | Path) -> float:
    places = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(CHECKOUT)]))
    started = time.perf_counter()
    subprocess.run(command, env=os.environ | {"PYTHONPATH": places}, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def _intents(inputs: Inputs) -> tuple[Rows, Rows]:
    return _banking(inputs, "train", _ROWS, _INTENTS), _banking(inputs, "test", _ROWS, _INTENTS)


def _banking(inputs: Inputs, split: str, rows: int, intents: float = np.inf) -> Rows:
    """A sample of the rows of Banking77's first intents."""
    texts, labels = (inputs.column("banking77", name, split) for name in ("text", "label"))
    chosen = [row for row in np.random.default_rng(0).permutation(len(texts)) if labels[row] < intents][:rows]
    return [texts[row] for row in chosen], [labels[row] for row in chosen]


def _joined_reviews(inputs: Inputs, split: str) -> Rows:
    """Each document is a run of IMDB's reviews of one label. No review is in two."""
    documents: dict[str, int] = {}
    unfinished: dict[int, list[str]] = {}
    for text, label in zip(inputs.column("imdb", "text", split), inputs.column("imdb", "label", split), strict=True):
        unfinished.setdefault(label, []).extend(text.split())
        if len(unfinished[label]) >= _WORDS:
            documents[" ".join(unfinished.pop(label)[:_WORDS])] = label
    return list(documents)[:_DOCUMENTS], list(documents.values())[:_DOCUMENTS]


def _paired_intents(inputs: Inputs, split: str, rows_a_class: int) -> Rows:
    """Two of Banking77's questions make a text, and their two intents its class."""
    questions, intents = (np.array(inputs.column("banking77", name, split)) for name in ("text", "label"))
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(_FIRST_INTENTS * _SECOND_INTENTS), rows_a_class)
    pairs = zip(labels % _FIRST_INTENTS, _FIRST_INTENTS + labels // _FIRST_INTENTS, strict=True)
    texts = [" ".join(random.choice(questions[intents == intent]) for intent in pair) for pair in pairs]
    return texts, labels.tolist()
