"""LlamaIndex, Haystack, LiteLLM and LangChain: their recorded requests, and that they still send those."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest

from tests import tiny
from tests.runtime import counting
from tests.runtime.clients.running import KEY, ask_with_each_client
from tests.runtime.heads import SHIPPED
from tests.runtime.served import Servers

RECORDED = json.loads((Path(__file__).parent / "clients/requests.json").read_bytes())
QUERY, TEXTS = "good", ["bad", "good late"]
# These take the texts' places when a request to the encoder is replayed.
LONG_TEXTS = tiny.random_texts(2, shortest=2000, longest=2000)


@pytest.fixture(scope="module")
def received():
    return []


@pytest.fixture(scope="module")
def served(tmp_path_factory, received):
    def recording(application):
        async def record_and_answer(scope, receive, send):
            if scope["type"] != "http":
                return await application(scope, receive, send)
            chunks = []
            received.append((scope, chunks))

            async def receive_and_keep():
                message = await receive()
                chunks.append(message.get("body", b""))
                return message

            await application(scope, receive_and_keep, send)

        return record_and_answer

    of_pairs = counting.write_folder(tmp_path_factory.mktemp("pairs") / "shipped", ["stars"], pairs="joint")
    with Servers() as servers:
        yield [servers.start(folder, key=KEY, wrap=recording) for folder in (SHIPPED, of_pairs)]


def replay(server, call, **changes):
    request = RECORDED[call]
    return server.ask(request["route"], request["body"] | changes, headers=request["headers"])


def calls_that(ending):
    return [call for call in RECORDED if call.endswith(ending)]


@pytest.mark.parametrize("call", calls_that("embeds"))
def test_a_client_of_text_embeddings_inference_gets_the_vector_of_a_long_texts_start(call, served):
    encoder, _ = served
    status, found = replay(encoder, call, inputs=LONG_TEXTS)
    starts = [" ".join(text.split()[:13]) for text in LONG_TEXTS]
    expected = encoder.model.encode(starts, head="vectors", normalise=RECORDED[call]["body"].get("normalize", True))
    assert status == 200
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("call", calls_that("embeds_as_openai"))
def test_a_client_of_openai_gets_the_vector_of_all_of_a_long_text(call, served):
    encoder, _ = served
    status, answer = replay(encoder, call, input=LONG_TEXTS)
    assert status == 200
    found = [row["embedding"] for row in answer["data"]]
    if RECORDED[call]["body"].get("encoding_format") == "base64":
        found = [np.frombuffer(base64.b64decode(vector), "<f4") for vector in found]
    np.testing.assert_allclose(found, encoder.model.encode(LONG_TEXTS, head="vectors", normalise=True), atol=1e-5)


@pytest.mark.parametrize("call", calls_that("ranks"))
def test_a_client_gets_its_texts_ranked(call, served):
    _, ranker = served
    status, found = replay(ranker, call)
    assert status == 200 and [(row["index"], row["score"]) for row in found] == [(1, 4), (0, 3)]


def test_langchain_is_told_of_the_switch_that_makes_it_send_texts(served):
    encoder, _ = served
    status, answer = replay(encoder, "langchain_sends_token_ids")
    assert status == 422 and "check_embedding_ctx_length=False" in answer["error"]["message"]


@pytest.mark.large
def test_the_clients_send_the_recorded_requests(served, received, tmp_path):
    received.clear()
    encoder, ranker = served
    answers = ask_with_each_client(encoder.address, ranker.address, QUERY, TEXTS, tmp_path)
    requests = {}
    for call, (scope, chunks) in zip(answers, received, strict=True):
        sent = {name.decode().title(): value.decode() for name, value in scope["headers"]}
        headers = {name: sent[name] for name in ("Authorization", "Content-Type")}
        requests[call] = {"route": scope["path"], "headers": headers, "body": json.loads(b"".join(chunks))}
    (file := tmp_path / "requests.json").write_text(json.dumps(requests, indent=2) + "\n")
    assert requests == RECORDED, f"to replay the new requests, copy {file} to tests/runtime/clients"
