"""No request keeps the server from the others: large ones, invalid ones, and those whose clients have gone."""

import json
import re
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import glot_jax as gj
from glot_jax.runtime.server.limits import Limits
from tests import tiny
from tests.runtime import counting
from tests.runtime.heads import SHIPPED
from tests.runtime.served import Servers
from tests.runtime.serving import MINILM, ask, begin_request, glot_serve, wait_until

# In the fixture's windows of 16, of which 3 tokens are special or the prompt's, it takes 10 windows.
LONG = "w1 w2 w3 w4 " * 25
WINDOW_TOKENS = 160


@pytest.fixture(scope="module")
def servers():
    with Servers() as running:
        yield running


@pytest.fixture(scope="module")
def in_windows(servers):
    limits = {"max_batch_tokens": 20, "max_input_tokens": WINDOW_TOKENS, "max_request_tokens": 2 * WINDOW_TOKENS}
    return servers.start(SHIPPED, **limits)


@pytest.fixture(scope="module")
def of_pairs(servers, tmp_path_factory):
    return servers.start(counting.write_folder(tmp_path_factory.mktemp("pairs") / "shipped", ["stars"], pairs="joint"))


class Hold:
    """Keeps the model's first run from starting until it is let go. It notes each run's tokens, and any that raises."""

    def __init__(self, run):
        self._run, self._go = run, threading.Event()
        self.batches, self.stopped = [], []

    def __call__(self, requests, **options):
        self.batches.append(tokens := [request.tokens_read for request in requests])
        if len(self.batches) == 1:
            assert self._go.wait(60)
        try:
            return self._run(requests, **options)
        except Exception:
            self.stopped.append(tokens)
            raise

    def let_go(self):
        self._go.set()


@pytest.fixture
def hold(in_windows, monkeypatch):
    monkeypatch.setattr(in_windows.model, "run", held := Hold(in_windows.model.run))
    yield held
    held.let_go()


def vectors(served, inputs, **options):
    return served.answer("/embed", inputs=inputs, normalize=False, **options)


def wait_for_queue(served, length):
    wait_until(lambda: served.metric("glot_queue_requests") == length)


def test_the_limits_count_the_tokens_that_the_backbone_reads(in_windows):
    session = in_windows.model._graph._session
    with patch.object(session, "run", wraps=session.run) as run:
        vectors(in_windows, [LONG, LONG])
    assert [call.args[1]["input_ids"].size for call in run.call_args_list] == [WINDOW_TOKENS] * 2
    refused = {
        "an input may have at most 160 tokens, counting its windows' overlap; got 176": [LONG + "w1 " * 4],
        "a request may have at most 320 tokens; got 324": [LONG, LONG, "w1"],
        "an input may have at most 2560 characters; got 3000": [LONG * 10],
    }
    for cause, inputs in refused.items():
        status, answer = in_windows.ask("/embed", {"inputs": inputs})
        assert status == 422 and cause in answer["error"]
    assert vectors(in_windows, LONG * 10, truncate=True) == vectors(in_windows, LONG, truncate=True)


def test_a_request_in_parts_gets_each_texts_own_answer(in_windows):
    texts = [*tiny.random_texts(5, longest=12), LONG, "w2"]
    expected = in_windows.model.encode(texts, head="vectors")
    np.testing.assert_allclose(vectors(in_windows, texts), expected, atol=1e-5)
    found = in_windows.answer("/unfamiliarity?head=tone", inputs=texts)
    np.testing.assert_allclose(found, in_windows.model.unfamiliarity(texts, head="tone"), atol=1e-5)


def test_a_short_text_does_not_wait_for_a_long_one(in_windows, hold):
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(vectors, in_windows, LONG)
        wait_until(lambda: hold.batches)
        assert vectors(in_windows, "w1") and not long.done()
        hold.let_go()
        assert long.result()


@pytest.mark.parametrize(
    ("text", "other", "tokens"), [("w1 " * 13, "w1 " * 12, (16, 15)), (LONG, "w1 " * 14, (160, 32))]
)
def test_a_request_of_many_texts_takes_turns_with_another(in_windows, hold, text, other, tokens):
    with ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(vectors, in_windows, [text, text])]
        wait_until(lambda: hold.batches)
        replies.append(pool.submit(vectors, in_windows, other))
        wait_for_queue(in_windows, 2)
        hold.let_go()
    assert [len(reply.result()) for reply in replies] == [2, 1]
    assert hold.batches == [[tokens[0]], [tokens[1]], [tokens[0]]]


def test_the_work_of_a_client_that_has_gone_is_dropped(in_windows, hold, caplog):
    def send(inputs):
        return closing(begin_request(in_windows.address, "/embed", json.dumps({"inputs": inputs}).encode()))

    with send([LONG, LONG]):
        wait_until(lambda: hold.batches)
        with send("w1 " * 14):
            wait_for_queue(in_windows, 2)
        wait_for_queue(in_windows, 1)
    wait_for_queue(in_windows, 0)
    hold.let_go()
    assert vectors(in_windows, "w1 " * 30)
    assert hold.batches == [[WINDOW_TOKENS], [48]] and hold.stopped == [[WINDOW_TOKENS]]
    assert in_windows.metric("glot_requests_total", status="499") == 2 and not caplog.text


def test_a_body_that_stalls_gets_408(servers):
    served = servers.start(SHIPPED, max_silence_seconds=1)
    with closing(begin_request(served.address, "/embed", b'{"inp', length=100)) as connection:
        response = connection.getresponse()
        assert response.status == 408 and "no more of the body came" in json.load(response)["error"]


@pytest.mark.parametrize(
    ("query", "texts", "cause"),
    [
        ("good " * 100_000, ["bad"] * 200, "the query counts once for each text"),
        ("good", ["bad"] * 2049, "from 1 to 2048 inputs"),
    ],
    ids=["long query", "many texts"],
)
def test_too_large_a_ranking_is_refused_before_it_is_tokenized(of_pairs, query, texts, cause):
    with patch.object(of_pairs.model, "tokenize") as tokenize:
        status, answer = of_pairs.ask("/rerank", {"query": query, "texts": texts})
    assert status == 422 and cause in answer["error"] and not tokenize.called


MANY = 20_000
INVALID = {
    "numbers": ("/predict", {"inputs": [1] * MANY}),
    "lists of numbers": ("/", {"inputs": [[1] * 100] * (MANY // 100)}),
    "token ids": ("/v1/embeddings", {"input": [1] * MANY}),
    "texts to rank": ("/rerank", {"query": "good", "texts": [1] * MANY}),
    "unknown fields": ("/predict", {"inputs": "good"} | dict.fromkeys(map(str, range(MANY // 4)), 1)),
}


@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_body_is_refused_at_its_first_fault(of_pairs, name):
    route, body = INVALID[name]
    sent = json.dumps(body).encode()
    of_pairs.ask(route, {})  # The first request to a route builds its validators.
    tracemalloc.start()
    try:
        status, _ = of_pairs.ask(route, sent)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # An error for each item takes hundreds of times the body's size.
    assert status == 422 and peak < 30 * len(sent)


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_largest_requests_take_under_a_gigabyte_with_minilm_and_give_it_back(tmp_path):
    head_only = gj.Training(max_epochs=1, floor=False)
    gj.TextClassifier(MINILM, training=head_only).fit(*tiny.reviews(32)).export(tmp_path / "shipped")
    # It fills the last of the 27 windows that one input may have.
    largest = "word " * (510 + 26 * 383)
    requests = [
        ("/predict", {"inputs": largest + "word"}, 422),
        ("/v1/embeddings", {"input": ["a few words"] * Limits.max_request_texts}, 200),
        ("/predict", json.dumps({"inputs": [1] * 999_000}, separators=(",", ":")).encode(), 422),
        ("/predict", {"inputs": [largest, largest]}, 200),
    ]
    with glot_serve(tmp_path / "shipped") as (process, address):

        def gigabytes(field):
            status = Path(f"/proc/{process.pid}/status").read_text()
            return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e9

        for route, body, expected in requests:
            assert ask(address, route, body)[0] == expected
            print(f"peak {gigabytes('VmHWM'):.2f} GB, and {gigabytes('VmRSS'):.2f} GB afterwards")
        assert gigabytes("VmHWM") < 1 and gigabytes("VmRSS") < 0.5
