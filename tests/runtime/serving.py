"""`glot serve` as a process of its own on a free port of the loopback address, and a plain client."""

import http.client
import json
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GLOT = "\nfrom glot_jax.cli import main\nmain()"


@contextmanager
def glot_serve(*arguments, prelude="", **variables):
    """Yields the process and its address. `prelude` is Python that runs in it first."""
    command = [sys.executable, "-c", prelude + GLOT, "serve", *map(str, arguments), "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "GLOT_API_KEY"}
    environment |= {"PYTHONPATH": str(CHECKOUT), **variables}
    with serving(command, env=environment) as started:
        yield started


@contextmanager
def serving(command, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        try:
            greeting = process.stderr.readline()
            if not greeting.startswith("serving on http://127.0.0.1:"):
                process.kill()
                raise AssertionError(greeting + process.stderr.read())
            yield process, greeting.split()[-1]
        finally:
            process.kill()


def begin_request(address, route, body, length=None):
    """The connection, once it has sent this much of a body of that length."""
    connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=60)
    headers = {"Content-Type": "application/json", "Content-Length": str(length or len(body))}
    connection.request("POST", route, body, headers)
    return connection


def ask(address, route, body=None, headers=None):
    """The status, and the answer. With a body it is a POST."""
    with closing(http.client.HTTPConnection(address.removeprefix("http://"), timeout=60)) as connection:
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request("GET" if body is None else "POST", route, sent, headers)
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
        return response.status, json.loads(text) if response.getheader("Content-Type") == "application/json" else text


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
