"""The server on the loopback address, with the real clients, over a graph that counts words."""

import base64
import hmac
import http.client
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from pytest import approx
from scipy.special import expit

from glot_jax.text.tokenizer import Tokenizer
from tests.runtime import counting
from tests.runtime.served import Servers
from tests.runtime.serving import wait_until

LONG = "good " * (counting.MAX_LENGTH + 1)
SECRET = "Zanzibar"


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with Servers() as servers:

        def run(*heads, pairs=None, reads_whole=False, max_length=counting.MAX_LENGTH, **options):
            folder = tmp_path_factory.mktemp("served") / "shipped"
            counting.write_folder(folder, heads, pairs=pairs, reads_whole=reads_whole, max_length=max_length)
            return servers.start(folder, **options)

        yield run


@pytest.fixture(scope="module")
def one(start):
    return start(
        "tone", max_body_bytes=4000, max_request_texts=4, max_request_tokens=20, max_queue=5, max_batch_tokens=6
    )


@pytest.fixture(scope="module")
def many(start):
    return start("tone", "tags", "stars", "counts")


@pytest.fixture(scope="module")
def of_pairs(start):
    return start("tone", "is_late", "stars", pairs="joint")


@pytest.fixture
def held(one, monkeypatch):
    """Sends texts in order while the model is held on the first. Gives their replies, and each batch's token counts."""
    run, batches, go = one.model.run, [], threading.Event()

    def run_when_let(requests, **options):
        batches.append([request.tokens for request in requests])
        assert go.wait(60)
        if any(request.tokens == 3 for request in requests):
            raise RuntimeError(f"cannot read {SECRET}")
        return run(requests, **options)

    def send(texts, meanwhile=lambda: None):
        with ThreadPoolExecutor(len(texts)) as pool:
            try:
                replies = []
                for text in texts:
                    replies.append(pool.submit(one.ask, "/predict", {"inputs": text}))
                    wait_until(lambda: one.metric("glot_queue_requests") == len(replies))
                meanwhile()
            finally:
                go.set()
        return [reply.result() for reply in replies], batches

    monkeypatch.setattr(one.model, "run", run_when_let)
    return send


def tones(lead):
    """The answer for a text in which "good" leads "bad" by this many."""
    both = [{"label": "good", "score": approx(expit(lead))}, {"label": "bad", "score": approx(expit(-lead))}]
    return both if lead > 0 else both[::-1]


@pytest.mark.parametrize("route", ["", "/predict"])
def test_the_hubs_client_classifies(one, route):
    client = one.hub(route)
    assert list(map(dict, client.text_classification("good good bad"))) == tones(1)
    assert list(map(dict, client.text_classification("bad", top_k=1, function_to_apply="softmax"))) == tones(-1)[:1]
    assert [found.score for found in client.text_classification("good good bad", function_to_apply="none")] == [2, 1]
    with pytest.raises(HfHubHTTPError, match="cannot be sigmoid here; it is softmax"):
        client.text_classification("good", function_to_apply="sigmoid")


@pytest.mark.parametrize("route", ["", "/embed"])
def test_the_hubs_client_embeds(many, route):
    embed, text = many.hub(route).feature_extraction, "good bad bad late late"
    np.testing.assert_allclose(embed([text, "bad"]), [[1 / 3, 2 / 3, 2 / 3, 0], [0, 1, 0, 0]], 1e-6)
    np.testing.assert_allclose(embed(text, dimensions=2), [np.array([1, 2]) / 5**0.5], 1e-6)
    options = {"truncate": True, "truncation_direction": "right", "encoding_format": "float"}
    assert embed(text, normalize=False, prompt_name="query", **options).tolist() == [[1, 2, 3, 0]]


def test_an_option_of_embed_gets_a_classifiers_vectors_at_the_root(one):
    assert one.hub().feature_extraction(["late late"], normalize=False, truncate=True).tolist() == [[0, 0, 2, 0]]


def test_the_root_finds_the_route_by_the_fields_that_are_not_null(many):
    assert many.answer("/", inputs="good", query=None, parameters=None) == many.answer("/embed", inputs="good")
    assert many.answer("/", inputs="good", raw_scores=True) == many.answer("/predict", inputs="good", raw_scores=True)


def test_a_body_in_another_encoding_is_told_so(one):
    status, answer = one.ask("/predict", '{"inputs": "café"}'.encode("cp1252"))
    assert status == 400 and "not UTF-8" in answer["error"]


def test_the_hubs_client_reads_health_and_info(one):
    client = InferenceClient(one.address, provider="hf-inference", api_key="unused")
    assert client.health_check()
    info = client.get_endpoint_info()
    assert info["model_type"]["classifier"]["id2label"] == {"0": "bad", "1": "good"}
    assert info["heads"] == {"tone": {"kind": "classification", "labels": ["bad", "good"]}}
    assert (info["model_id"], info["max_input_length"], info["max_client_batch_size"]) == ("shipped", 8, 4)


def test_info_has_every_field_that_text_embeddings_inference_requires(one, of_pairs, start):
    numbers = "max_concurrent_requests max_input_length max_batch_tokens max_client_batch_size tokenization_workers"
    types = dict.fromkeys(["model_id", "served_model_name", "model_dtype", "version"], str) | {"auto_truncate": bool}
    types |= dict.fromkeys(numbers.split(), int)
    labels = {"id2label": {"0": "bad", "1": "good"}, "label2id": {"bad": 0, "good": 1}}
    kinds = {
        one: {"classifier": labels},
        of_pairs: {"reranker": labels},
        start("counts"): {"embedding": {"pooling": "in_graph"}},
    }
    for served, kind in kinds.items():
        info = served.answer("/info")
        assert {name: type(info[name]) for name in types} == types and info["model_type"] == kind


def test_fields_that_change_no_answer_are_ignored(one):
    idle = [
        {"user": "someone"},
        {"model": "another-name"},
        {"options": {"wait_for_model": True, "use_cache": False}},
        {"truncate": None, "truncation_direction": "Left", "raw_scores": None, "prompt_name": None},
    ]
    for fields in idle:
        assert one.answer("/predict", inputs="good", **fields) == tones(1)


def test_openais_client_lists_the_models_and_may_give_any_name_where_one_head_can_answer(many):
    with many.openai() as client:
        assert [model.id for model in client.models.list()] == ["shipped", "tone", "tags", "stars", "counts"]
    found = many.embeddings(model="text-embedding-3-small", input="bad", user="someone")
    assert (found.model, found.data[0].embedding) == ("shipped", [0, 1, 0, 0])


def test_a_batch_as_large_as_openais_is_answered(start):
    """2,048 texts, with over 300,000 tokens."""
    served, words = start("counts", max_length=256), counting.WORDS
    found = served.embeddings(model="counts", input=[f"{words[row % 4]} " * 147 for row in range(2048)])
    assert [row.embedding for row in found.data] == np.tile(np.eye(4), (512, 1)).tolist()
    assert found.usage.total_tokens == 2048 * 147


def test_openais_client_embeds(many):
    texts, units = ["good bad bad late late", "bad"], np.array([[1, 2, 2, 0], [0, 3, 0, 0]]) / 3
    for options in ({}, {"encoding_format": "float"}):
        found = many.embeddings(model="counts", input=texts, **options)
        np.testing.assert_allclose([row.embedding for row in found.data], units, 1e-6)
        assert ([row.index for row in found.data], found.model, found.usage.total_tokens) == ([0, 1], "counts", 6)
    (short,) = many.embeddings(model="shipped", input=texts[0], dimensions=2, encoding_format="base64").data
    np.testing.assert_allclose(np.frombuffer(base64.b64decode(short.embedding), "<f4"), np.array([1, 2]) / 5**0.5, 1e-6)


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"input": [[1, 2]]}, 422, "check_embedding_ctx_length=False"),
        ({"input": [1, 2]}, 422, "token ids are not taken"),
        ({"dimensions": 5}, 422, "at most 4"),
        ({"extra_body": {"input_type": "query"}}, 422, "input_type is not an option"),
        ({"extra_query": {"head": "tone"}}, 422, "head is not an option"),
    ],
)
def test_openais_client_is_told_what_is_refused(many, options, status, cause):
    with pytest.raises(openai.APIStatusError) as refusal:
        many.embeddings(**{"model": "counts", "input": "good"} | options)
    assert refusal.value.status_code == status and cause in refusal.value.body["message"]


def test_one_input_gets_one_answer_and_a_list_gets_a_list(one, of_pairs):
    assert one.answer("/predict", inputs="good") == tones(1)
    assert one.answer("/predict", inputs=["good"]) == [tones(1)]
    for inputs in (["good", "bad"], [["good"], ["bad"]]):
        assert one.answer("/predict", inputs=inputs) == one.answer("/", inputs=inputs) == [tones(1), tones(-1)]
    assert one.answer("/predict", inputs=" " * 2000 + "good") == tones(1)
    assert of_pairs.answer("/predict?head=tone", inputs=["good", "good"]) == tones(2)
    assert of_pairs.answer("/predict?head=tone", inputs=[["good", "good"], ["bad", ""]]) == [tones(2), tones(-1)]


def test_a_request_names_a_head_or_gets_all(many):
    tags = [{"label": tag, "score": approx(expit(1)), "chosen": tag == "late"} for tag in ("good", "late")]
    expected = {"tone": tones(1), "tags": tags, "stars": [{"label": "score", "score": 3.5}]}
    assert many.answer("/predict", inputs="good late") == expected
    assert many.answer("/predict?head=tags", inputs="good late") == tags
    assert many.answer("/predict", inputs="good late", model="tags") == tags
    assert many.hub("?head=stars").text_classification("bad")[0].score == 2.5
    assert many.answer("/embed?head=tone", inputs="late late", normalize=False) == [[0, 0, 2, 0]]
    assert many.answer("/unfamiliarity?head=tone", inputs=["good", "bad"]) == approx([0, 1])


def test_of_several_encoders_openais_client_must_name_one(start):
    served = start("counts", "doubled")
    assert served.answer("/embed", inputs="bad", normalize=False) == {
        "counts": [[0, 1, 0, 0]],
        "doubled": [[0, 2, 0, 0]],
    }
    assert served.embeddings(model="doubled", input="bad").data[0].embedding == [0, 1, 0, 0]
    with pytest.raises(openai.UnprocessableEntityError, match="of counts, doubled; give its name as model"):
        served.embeddings(model="shipped", input="bad")


def test_a_model_of_pairs_reranks(of_pairs):
    def rank(head, **options):
        found = of_pairs.answer(
            f"/rerank?head={head}", query="good", texts=["bad", "late late x", "late good"], **options
        )
        return [list(one.values()) for one in found]

    assert rank("stars", return_text=True) == [[2, 4, "late good"], [1, 3.5, "late late x"], [0, 3, "bad"]]
    assert rank("stars", top_n=2) == [[2, 4], [1, 3.5]]
    assert rank("is_late") == [[1, approx(expit(1))], [2, approx(expit(1))], [0, 0.5]]
    assert rank("tone", label="bad", raw_scores=True) == [[0, 0], [1, -1], [2, -2]]
    assert of_pairs.answer("/?head=stars", query="good", texts=["good"]) == [{"index": 0, "score": 4}]


@pytest.mark.parametrize(
    ("server", "route", "body", "cause"),
    [
        ("one", "/predict", b'{"inputs": ', "must be a JSON object"),
        ("one", "/", ["good"], "must be a JSON object"),
        ("one", "/predict", {}, "inputs: Field required"),
        ("one", "/", {"inputs": ["good", None]}, "inputs: must be a text"),
        ("one", "/predict", {"inputs": "\ud800"}, "Unicode"),
        ("one", "/predict", {"inputs": []}, "from 1 to 4 inputs; got 0"),
        ("one", "/predict", {"inputs": ["good"] * 5}, "from 1 to 4 inputs; got 5"),
        ("one", "/predict", {"inputs": ["good " * 7] * 3}, "at most 20 tokens; got 21"),
        ("one", "/predict", {"inputs": [["good", "bad"]]}, "reads single texts"),
        ("one", "/predict", {"inputs": LONG, "truncate": False}, "cuts an input at 8 tokens"),
        ("one", "/predict", {"inputs": LONG, "truncation_direction": "Left"}, "only its end can be cut"),
        ("one", "/predict", {"inputs": "good", "options": {"dimensions": 2}}, "options.dimensions is not an option"),
        ("one", "/predict", {"inputs": "good", "raw_scores": "no"}, "raw_scores"),
        ("one", "/predict", {"inputs": "good", "head": "tone"}, "add ?head=NAME"),
        ("one", "/predict", {"inputs": "good", "parameters": {"top_k": 0}}, "parameters.top_k"),
        ("one", "/predict?heads=tone", {"inputs": "good"}, "heads is not an option"),
        ("one", "/predict?head=mood", {"inputs": "good"}, "must be one of tone"),
        ("one", "/rerank", {"query": "good", "texts": ["bad"]}, "trained on pairs"),
        ("many", "/predict", {"inputs": "good", "parameters": {}}, "for one head, of tone, tags, stars"),
        ("many", "/predict?head=counts", {"inputs": "good"}, "post to /embed"),
        ("many", "/embed", {"inputs": "good", "encoding_format": "base64"}, "encoding_format"),
        ("many", "/embed", {"inputs": "good", "prompt_name": "passage"}, "must be one of query"),
        ("of_pairs", "/predict", {"inputs": "no"}, "reads pairs"),
        ("of_pairs", "/embed", {"inputs": "good"}, "no vector for one text"),
        ("of_pairs", "/rerank?head=tone", {"query": "good", "texts": ["bad"]}, "label, which must be one of bad, good"),
    ],
)
def test_a_bad_request_gets_422_with_its_cause(request, server, route, body, cause):
    status, answer = request.getfixturevalue(server).ask(route, body)
    assert status == 422 and cause in answer["error"] and answer["error_type"] == "Validation"


def test_a_long_text_is_read_as_in_training_unless_truncate_is_true(one, start):
    cut = one.metric("glot_texts_cut_total")
    assert one.answer("/predict", inputs=LONG) == one.answer("/predict", inputs=LONG, truncate=True) == tones(8)
    assert one.metric("glot_texts_cut_total") == cut + 2
    whole = start("tone", reads_whole=True)
    assert whole.answer("/predict", inputs=LONG + "bad", truncate=True) == tones(8)
    assert whole.metric("glot_texts_cut_total") == 1


def test_the_tokenizer_never_holds_far_more_tokens_than_an_input_may_have(start, monkeypatch):
    whole, counts, encode = start("tone", reads_whole=True), [], Tokenizer.encode

    def counted(*arguments):
        found = encode(*arguments)
        counts.append(sum(map(len, found)))
        return found

    monkeypatch.setattr(Tokenizer, "encode", counted)
    status, answer = whole.ask("/predict", {"inputs": "a " * 110_000})
    assert status == 422 and "truncate: true" in answer["error"]
    assert whole.answer("/predict", inputs=" " * 100_000 + "good " * 300_000, truncate=True) == tones(8)
    assert max(counts) <= 10_000


def test_a_text_that_is_too_long_once_cut_is_not_told_to_truncate(start):
    status, answer = start("tone", max_input_tokens=4).ask("/predict", {"inputs": LONG, "truncate": True})
    assert status == 422 and "--max-input-tokens" in answer["error"] and "truncate" not in answer["error"]


def test_a_large_body_gets_413_before_it_has_all_come(one):
    assert one.ask("/predict", b'{"inputs": "good"}'.ljust(4000)) == (200, tones(1))
    unfinished = {("Content-Length", "4001"): b"", ("Transfer-Encoding", "chunked"): b"fa1\r\n" + b" " * 4001 + b"\r\n"}
    for header, body in unfinished.items():
        with closing(http.client.HTTPConnection(one.address.removeprefix("http://"), timeout=60)) as connection:
            connection.putrequest("POST", "/predict")
            connection.putheader(*header)
            connection.endheaders(body)
            response = connection.getresponse()
            assert response.status == 413 and "4000 bytes" in json.load(response)["error"]


def test_waiting_requests_are_joined_by_tokens_and_a_full_queue_gives_429(one, held):
    def meanwhile():
        status, answer = one.ask("/predict", {"inputs": "good"})
        assert (status, answer["error_type"]) == (429, "Overloaded")
        assert one.ask("/health")[0] == 200

    replies, batches = held(["good", "bad bad", "good " * 4, "bad", "good " * 6], meanwhile)
    assert batches == [[1], [2, 4], [1], [6]]
    assert replies == [(200, tones(lead)) for lead in (1, -2, 4, -1, 6)]
    assert one.metric("glot_queue_requests") == 0
    assert one.metric("glot_requests_total", route="/predict", status="429") == 1


def test_a_bad_request_does_not_fail_its_neighbours(one, held, caplog):
    def meanwhile():
        assert one.ask("/predict", {"inputs": "\ud800"})[0] == 422

    replies, batches = held(["good", "bad", f"fails on {SECRET}", "good good"], meanwhile)
    assert batches == [[1], [1, 3, 2], [1], [3], [2]]
    status, failure = replies.pop(2)
    assert status == 500 and replies == [(200, tones(lead)) for lead in (1, -1, 2)]
    assert "RuntimeError" in caplog.text and SECRET not in caplog.text + str(failure)


def test_a_score_that_is_not_a_number_is_an_error(one, monkeypatch):
    monkeypatch.setattr(one.model._graph, "run", lambda _, names, __: [np.array([[np.nan, 1]])] * len(names))
    assert one.ask("/predict", {"inputs": "good"})[0] == 500


def test_the_key_guards_all_but_health_and_the_page(start, monkeypatch):
    served = start("tone", key="sesame")
    assert served.hub(key="sesame").text_classification("good")[0].label == "good"
    assert served.embeddings(key="sesame", model="tone", input="good").data
    with pytest.raises(openai.AuthenticationError):
        served.embeddings(key="Sesame", model="tone", input="good")
    for route in ("/", "/predict", "/embed", "/rerank", "/unfamiliarity", "/info", "/metrics", "/nowhere"):
        assert served.ask(route)[0] == served.ask(route, b"{")[0] == 401
    assert served.ask("/health")[0] == served.ask("/docs/files/swagger-ui.css")[0] == 200
    assert served.answer("/openapi.json")["security"] == [{"key": []}]

    compared, compare = [], hmac.compare_digest
    monkeypatch.setattr(hmac, "compare_digest", lambda a, b: compared.append(len(a) == len(b)) or compare(a, b))
    for wrong in ("Bearer ", "Bearer sesam", "Bearer sesame2", "Bearer sésame", "Basic sesame", "sesame"):
        assert served.ask("/info", headers={"Authorization": wrong})[0] == 401
    assert compared == [True] * 4


def test_the_openapi_page_loads_only_from_the_server(one):
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", one.answer("/docs"))
    assert len(links) == 4 and all(link.startswith("/") for link in links)
    assert all(one.ask(link)[0] == 200 for link in links)
    assert {"/predict", "/embed", "/rerank", "/v1/embeddings"} <= one.answer("/openapi.json")["paths"].keys()
