"""`glot serve` as a process, on a folder that `export` wrote."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import MagicMock, Mock

import pytest

from glot_jax.cli import main
from glot_jax.runtime.server import app
from tests.runtime.serving import CHECKOUT, GLOT, ask, begin_request, glot_serve, wait_until

EXPORTED = CHECKOUT / "tests/fixtures/export-1"
SECRET = "Zanzibar"

WITHOUT = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *where: None if name in {absent} else find(name, *where)
"""
TRAINING = "chex datasets filelock flax fsspec huggingface_hub jax jaxtyping optax pandas scipy sklearn transformers"
# Each batch waits for a line on standard input, or for its end.
HELD = """
import sys
from glot_jax.runtime import ExportedModel
run = ExportedModel.run
ExportedModel.run = lambda *given, **options: (sys.stdin.readline(), run(*given, **options))[1]
"""


def is_listening(address):
    try:
        return ask(address, "/health")[0] == 200
    except ConnectionError:
        return False


def test_sigterm_lets_the_requests_in_flight_finish():
    recorded = json.loads(EXPORTED.with_suffix(".json").read_bytes())
    texts = recorded["texts"]
    with ThreadPoolExecutor(len(texts)) as pool, glot_serve(EXPORTED, prelude=HELD) as (process, address):
        replies = [pool.submit(ask, address, "/predict", {"inputs": text}) for text in texts]
        wait_until(lambda: f"glot_queue_requests {len(texts)}.0" in ask(address, "/metrics")[1])
        process.terminate()
        wait_until(lambda: not is_listening(address))
        assert process.poll() is None and not any(reply.done() for reply in replies)
        assert process.communicate(timeout=60) == ("", "")
    for row, reply in enumerate(replies):
        status, answer = reply.result()
        assert status == 200
        scores = {head: {one["label"]: one["score"] for one in found} for head, found in answer.items()}
        for head, probabilities in recorded["predict_proba"].items():
            assert [scores[head]["bad"], scores[head]["good"]] == pytest.approx(probabilities[row], abs=1e-4)
        assert scores["stars"]["score"] == pytest.approx(recorded["predict"]["stars"][row], abs=1e-4)
        assert [tag["label"] for tag in answer["tags"] if tag["chosen"]] == recorded["predict"]["tags"][row]


def test_sigterm_does_not_wait_for_ever_on_half_a_body():
    with (
        glot_serve(EXPORTED, "--max-stop-seconds", 1, "--max-silence-seconds", 600) as (process, address),
        closing(begin_request(address, "/predict", b'{"inp', length=100)) as connection,
    ):
        assert is_listening(address)
        process.terminate()
        _, printed = process.communicate(timeout=60)
        assert connection.getresponse().status == 503 and "Traceback" not in printed


def test_it_serves_without_the_training_packages_and_records_no_text():
    prelude, key = WITHOUT.format(absent=TRAINING.split()), {"Authorization": f"Bearer {SECRET}"}
    requests = [
        ("/predict", {"inputs": f"{SECRET} " * 200}, 200),
        ("/v1/embeddings", {"input": SECRET}, 200),
        ("/v1/embeddings", {"input": SECRET, "model": SECRET, "user": SECRET}, 200),
        ("/predict", {"inputs": [SECRET, 1], SECRET: SECRET}, 422),
        ("/predict", SECRET.encode(), 422),
        (f"/predict?head={SECRET}", {"inputs": SECRET}, 422),
        (f"/{SECRET}", None, 404),
    ]
    with glot_serve(EXPORTED, prelude=prelude, GLOT_API_KEY=SECRET) as (process, address):
        assert ask(address, "/predict", {"inputs": SECRET})[0] == 401
        for route, body, status in requests:
            assert ask(address, route, body, key)[0] == status
        _, metrics = ask(address, "/metrics", headers=key)
        process.terminate()
        assert process.communicate(timeout=60) == ("", "")
    assert 'glot_requests_total{route="/predict",status="422"} 3.0' in metrics and SECRET not in metrics


def test_without_the_extra_one_line_says_what_to_install():
    script = WITHOUT.format(absent=["uvicorn", "fastapi", *TRAINING.split()]) + GLOT
    ended = subprocess.run(
        [sys.executable, "-c", script, "serve", EXPORTED], capture_output=True, text=True, cwd=CHECKOUT
    )
    assert (ended.returncode, ended.stderr) == (1, "error: serving needs uvicorn; run pip install 'glot-jax[serve]'\n")


@pytest.mark.parametrize(
    ("options", "key", "cause"),
    [
        ([], "key", "cannot listen on 127.0.0.1"),
        ([], "", "the API key must be"),
        (["--api-key", "key\n"], "key", "the API key must be"),
        (["--max-queue", "0"], "key", "--max-queue must be at least 1"),
        (["--port", "65536"], "key", "--port must be from 0 to 65535"),
        (["--host", ""], "key", "--host is empty"),
    ],
)
def test_a_bad_start_ends_in_one_line(options, key, cause, monkeypatch, capsys):
    monkeypatch.setenv("GLOT_API_KEY", key)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit) as ending:
        main(["serve", str(EXPORTED), "--port", str(taken.getsockname()[1]), *options])
    (line,) = capsys.readouterr().err.splitlines()
    assert ending.value.code == 1 and cause in line


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
@pytest.mark.parametrize(("options", "starts"), [([], False), (["--no-key"], True), (["--api-key", "key"], True)])
def test_other_machines_are_let_in_only_with_a_key_or_when_that_is_meant(host, options, starts, monkeypatch, capsys):
    monkeypatch.delenv("GLOT_API_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", create_server := MagicMock())
    monkeypatch.setattr(app, "serve", Mock())
    with pytest.raises(SystemExit) as ending:
        main(["serve", str(EXPORTED), "--host", host, *options])
    assert create_server.called == starts == (ending.value.code == 0)
    assert ("set GLOT_API_KEY, or pass --no-key" in capsys.readouterr().err) != starts
