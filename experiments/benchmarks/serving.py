"""An exported classifier of Banking77's intents: its start, many heads, int8, and the server under load.

The timed heads are GLOT's, with no floor, since a floor that stands alone would leave no head to time.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from statistics import median
from threading import Thread
from typing import Any
from unittest.mock import patch

import numpy as np

import glot_jax as gj
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.onnx import export_files, has_export
from experiments.benchmarks.timing import one_by_one, ratio, resident_gigabytes
from glot_jax import runtime
from glot_jax.checking.timing import take_turns

_SHOTS, _EPOCHS, _HEADS, _MAX_LENGTH = 16, 5, 8, 256
_SINGLE_TEXTS, _BULK_TEXTS = 50, 500
_ROUNDS, _SLOW_ROUNDS = 15, 3
# The load is timed in periods. After each, one client has the server to itself for this share of a period.
_CLIENTS, _PERIODS, _SHARE_ALONE = 32, 10, 0.1

_OUR_START = """
import sys
from glot_jax import runtime

runtime.load(sys.argv[1]).predict([sys.argv[2]])
"""
_BARE_START = """
import sys
import numpy, onnxruntime, tokenizers

tokens = tokenizers.Tokenizer.from_file(sys.argv[2])
tokens.no_padding()
ids = numpy.array([tokens.encode(sys.argv[3]).ids])
inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)[0].mean(1)
"""


def _start(inputs: Inputs) -> dict[str, Any]:
    """A new process, to its first answer."""
    text = _texts(inputs, 1)[0]
    works = {"ours": partial(_python, _OUR_START, _exported(inputs, 0), text)}
    if has_export(inputs, inputs.small_encoder):
        works["bare"] = partial(_python, _BARE_START, *export_files(inputs.small_encoder), text)
    times = take_turns(works, _ROUNDS)
    figures = {"seconds": {side: median(found) for side, found in times.items()}}
    return figures | {f"ours_over_{side}": ratio(times["ours"], times[side]) for side in times if side != "ours"}


def _heads(inputs: Inputs) -> dict[str, Any]:
    """Each separate model takes all the texts in its turn, or the others' idle threads would spin in its way."""
    joined = inputs.scratch / "joined"
    gj.export({f"head-{seed}": _head(inputs, seed) for seed in range(_HEADS)}, joined)
    sides = {
        "joined": [runtime.load(joined)],
        "separate": [runtime.load(_exported(inputs, seed)) for seed in range(_HEADS)],
    }

    def compare(ask: Callable[[Any], object]) -> dict[str, Any]:
        works = {side: partial(_each, ask, models) for side, models in sides.items()}
        times = take_turns(works, _SLOW_ROUNDS)
        medians = {side: median(found) for side, found in times.items()}
        return {"seconds": medians, "separate_over_joined": ratio(times["separate"], times["joined"])}

    few, many = _texts(inputs, _SINGLE_TEXTS), _texts(inputs, _BULK_TEXTS)
    return {
        "heads": _HEADS,
        "one_by_one": compare(lambda model: one_by_one(model.predict, few)),
        "in_bulk": compare(lambda model: model.predict(many)),
    }


def _int8(inputs: Inputs) -> dict[str, Any]:
    """On all of the test split. This classifier has its floor, as a user's would, since its accuracy counts."""
    classifier = _classifier(inputs, gj.Training(max_epochs=_EPOCHS), seed=0)
    texts, labels = (inputs.column("banking77", name, "test") for name in ("text", "label"))
    answers = {}

    def answer(side: str, model: Any) -> None:
        answers[side] = model.predict(texts)

    works = {}
    for side in ("float32", "int8"):
        classifier.export(inputs.scratch / side, int8=side == "int8")
        works[side] = partial(answer, side, runtime.load(inputs.scratch / side))
    times = take_turns(works, _SLOW_ROUNDS)
    accuracy = {side: float(np.mean(found == labels)) for side, found in answers.items()}
    return {
        "seconds": {side: median(found) for side, found in times.items()},
        "float32_over_int8": ratio(times["float32"], times["int8"]),
        "accuracy": accuracy,
        "points_lost": 100 * (accuracy["float32"] - accuracy["int8"]),
        "same_answers": float(np.mean(answers["float32"] == answers["int8"])),
        "head_share": float(classifier.report_["floor"]["head_share"]),
    }


def _load(inputs: Inputs, load_seconds: float) -> dict[str, Any]:
    """`glot serve` with its defaults. Each request has one text, and the clients share the server's cores."""
    texts = np.random.default_rng(0).permutation(inputs.column("banking77", "text", "test"))
    bodies = cycle([json.dumps({"inputs": text}).encode() for text in texts])
    period, outcomes = load_seconds / _PERIODS, Counter[str]()
    many, one, gigabytes = [], [], []
    with _server(_exported(inputs, 0)) as (process, port):
        _rate(port, bodies, _CLIENTS, period * _SHARE_ALONE, outcomes)
        for _ in range(_PERIODS):
            many.append(_rate(port, bodies, _CLIENTS, period, outcomes))
            gigabytes.append(resident_gigabytes("VmRSS", process))
            one.append(_rate(port, bodies, 1, period * _SHARE_ALONE, outcomes))
    return {
        "clients": _CLIENTS,
        "seconds": load_seconds,
        "requests_a_second": {"many": median(many), "one": median(one)},
        "many_over_one": ratio(many, one),
        "outcomes": dict(outcomes),
        "errors": outcomes.total() - outcomes["200"],
        "gigabytes_after_each_period": gigabytes,
        "last_over_first_memory": gigabytes[-1] / gigabytes[0],
    }


def measure(inputs: Inputs, part: str, load_seconds: float) -> dict[str, Any]:
    parts = {"start": _start, "heads": _heads, "int8": _int8}
    figures = _load(inputs, load_seconds) if part == "load" else parts[part](inputs)
    return {"model": inputs.small_encoder, **figures}


@cache
def _backbone(inputs: Inputs) -> gj.Backbone:
    return gj.Backbone.from_pretrained(inputs.find(inputs.small_encoder))


def _classifier(inputs: Inputs, training: gj.Training, seed: int) -> gj.TextClassifier:
    """All train on the same rows, so the backbone reads those once."""
    texts, labels = (np.array(inputs.column("banking77", name)) for name in ("text", "label"))
    rows = np.concatenate([np.flatnonzero(labels == label)[:_SHOTS] for label in np.unique(labels)])
    settings: dict[str, Any] = {"max_length": _MAX_LENGTH, "random_state": seed, "progress": False}
    classifier = gj.TextClassifier(_backbone(inputs), "glot", training=training, **settings)
    with patch.dict(os.environ, GLOT_CACHE=str(inputs.scratch / "store")):
        return classifier.fit(texts[rows].tolist(), labels[rows])


@cache
def _head(inputs: Inputs, seed: int) -> gj.TextClassifier:
    """Its time does not depend on how well it is trained."""
    return _classifier(inputs, gj.Training(max_epochs=1, floor=False), seed)


@cache
def _exported(inputs: Inputs, seed: int) -> Path:
    _head(inputs, seed).export(folder := inputs.scratch / f"head-{seed}")
    return folder


def _texts(inputs: Inputs, count: int) -> list[str]:
    texts = inputs.column("banking77", "text", "test")
    return texts[:: max(1, len(texts) // count)][:count]


def _each(ask: Callable[[Any], object], models: list[Any]) -> None:
    for model in models:
        ask(model)


def _python(script: str, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)


@contextmanager
def _server(folder: Path) -> Iterator[tuple[int, int]]:
    """Its process's id, and its port."""
    command = [sys.executable, "-c", "from glot_jax.cli import main; main()", "serve", str(folder), "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "GLOT_API_KEY"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stderr is not None
        try:
            greeting = process.stderr.readline()
            if not (address := re.match(r"serving on .*:(\d+)", greeting)):
                raise SystemExit(f"the server did not start: {greeting}")
            Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
            yield process.pid, int(address[1])
        finally:
            process.terminate()
            process.wait()


def _rate(port: int, bodies: Iterator[bytes], clients: int, duration: float, outcomes: Counter[str]) -> float:
    """Good answers a second. Each request's status, or its exception, is added to `outcomes`."""
    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        found = sum(pool.map(partial(_client, port, bodies), [began + duration] * clients), Counter[str]())
    outcomes.update(found)
    return found["200"] / (time.perf_counter() - began)


def _client(port: int, bodies: Iterator[bytes], until: float) -> Counter[str]:
    outcomes = Counter[str]()
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        while not outcomes or time.perf_counter() < until:
            try:
                connection.request("POST", "/predict", next(bodies), {"Content-Type": "application/json"})
                response = connection.getresponse()
                response.read()
                outcomes[str(response.status)] += 1
            except (OSError, http.client.HTTPException) as error:
                outcomes[type(error).__name__] += 1
                connection.close()
    return outcomes
