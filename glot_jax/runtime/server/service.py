"""The routes: from a checked request, through the queue, to the answer that its client expects."""

import base64
import time
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from fastapi import Query, Response
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from glot_jax.errors import GlotError
from glot_jax.runtime.model import ExportedModel, Result
from glot_jax.runtime.server import protocol
from glot_jax.runtime.server.admission import Admission
from glot_jax.runtime.server.batching import Batcher, Results
from glot_jax.runtime.server.limits import Limits
from glot_jax.runtime.server.metrics import Metrics
from glot_jax.text.answers import HeadAnswers
from glot_jax.version import __version__

Choice = Annotated[protocol.HeadChoice, Query()]

_PREDICTORS = ("classification", "tags", "regression")
_ONLY_OF_EMBED = protocol.Embed.model_fields.keys() - protocol.Predict.model_fields.keys()
_ONLY_OF_PREDICT = protocol.Predict.model_fields.keys() - protocol.Embed.model_fields.keys()


class Service:
    """The docstrings of the routes are shown on the OpenAPI page."""

    def __init__(self, model: ExportedModel, name: str, limits: Limits, metrics: Metrics) -> None:
        self._model, self._name, self._limits, self._metrics = model, name, limits, metrics
        self._started = int(time.time())
        self._admission = Admission(model, limits)
        self._batcher = Batcher(model, limits.max_batch_tokens, metrics)
        self._queued = 0
        metrics.queue.set_function(lambda: self._queued)

    async def predict(self, body: protocol.Predict, choice: Choice) -> Response:
        """Each label with its score, the likeliest first. A regressor gives one score."""
        names = self._predictors(self._chosen(body, choice))
        parameters = body.parameters or protocol.Parameters()
        if body.parameters is not None:
            _only(names, "add ?head=NAME to the address")
        raw = body.raw_scores or parameters.function_to_apply == "none"
        own_function = "none" if raw else self._model.heads[names[0]].activation
        if parameters.function_to_apply not in (None, own_function):
            raise GlotError(f"function_to_apply cannot be {parameters.function_to_apply} here; it is {own_function}")
        inputs, is_one = self._listed(body.inputs)
        results, _ = await self._run(inputs, body)
        found = {name: _predictions(self._model.heads[name], results[name], raw, parameters.top_k) for name in names}
        return _by_head(found, is_one and body.parameters is None)

    async def unfamiliarity(self, body: protocol.Unfamiliarity, choice: Choice) -> Response:
        """How unlike the training texts each input is."""
        names = self._predictors(self._chosen(body, choice))
        inputs, is_one = self._listed(body.inputs)
        results, _ = await self._run(inputs, body)
        return _by_head({name: results[name].unfamiliarity().tolist() for name in names}, is_one)

    async def embed(self, body: protocol.Embed, choice: Choice) -> Response:
        """A list with each text's vector."""
        names = self._encoders(self._chosen(body, choice))
        texts = [body.inputs] if isinstance(body.inputs, str) else body.inputs
        prompt = {}
        if body.prompt_name is not None:
            prompt = {"prompt_name": body.prompt_name, "head": _only(names, "add ?head=NAME to the address")}
        results, _ = await self._run(texts, body, self._are_pooled(names), **prompt)
        return _by_head({name: list(_vectors(results[name], body.normalize, body.dimensions)) for name in names})

    async def rerank(self, body: protocol.Rerank, choice: Choice) -> Response:
        """Each text's place in the request and its score beside the query, the best first."""
        if not self._model.takes_pairs:
            raise GlotError("/rerank needs a model that was trained on pairs of texts, and this one was not")
        names = self._predictors(self._chosen(body, choice))
        columns = {name: _ranked_column(self._model.heads[name], body.label) for name in names}
        self._admission.check_count(len(body.texts))
        results, _ = await self._run([[body.query, text] for text in body.texts], body)
        found = {}
        for name, column in columns.items():
            scores = _relevance(self._model.heads[name], results[name], column, body.raw_scores)
            found[name] = [
                {"index": row, "score": scores[row].item()} | ({"text": body.texts[row]} if body.return_text else {})
                for row in np.argsort(-scores, kind="stable")[: body.top_n].tolist()
            ]
        return _by_head(found)

    async def embeddings(self, body: protocol.Embeddings, _: Annotated[protocol.Options, Query()]) -> Response:
        """Unit vectors, in OpenAI's form."""
        head = self._chosen(body, protocol.HeadChoice())
        names = self._encoders(head)
        name = _only(names, "give its name as model")
        texts = [body.input] if isinstance(body.input, str) else body.input
        results, tokens = await self._run(texts, body, self._are_pooled(names))
        vectors = _vectors(results[name], True, body.dimensions)
        encoded = map(_base64, vectors) if body.encoding_format == "base64" else vectors
        data = [{"object": "embedding", "index": row, "embedding": x} for row, x in enumerate(encoded)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return _json({"object": "list", "data": data, "model": head or self._name, "usage": usage})

    async def models(self) -> dict[str, Any]:
        """The folder's name and its heads' names, in OpenAI's form."""
        names = dict.fromkeys([self._name, *self._model.heads])
        data = [{"id": name, "object": "model", "created": self._started, "owned_by": "glot"} for name in names]
        return {"object": "list", "data": data}

    async def infer(self, body: dict[str, Any], choice: Choice) -> Response:
        """Takes the body of /predict, /embed or /rerank. huggingface_hub's client posts here."""
        asked = {name for name, value in body.items() if value is not None}
        if "query" in asked:
            return await self.rerank(protocol.Rerank.model_validate(body), choice)
        head = self._chosen(protocol.Reading(model=body.get("model")), choice)
        if asked & _ONLY_OF_EMBED or (not asked & _ONLY_OF_PREDICT and self._heads(head, ["embedding"])):
            return await self.embed(protocol.Embed.model_validate(body), choice)
        return await self.predict(protocol.Predict.model_validate(body), choice)

    async def info(self) -> dict[str, Any]:
        """The model, its heads and the server's limits."""
        model, limits = self._model, self._limits
        return {
            "model_id": self._name,
            "served_model_name": self._name,
            "model_dtype": "int8" if model.graph.get("int8") else "float32",
            "model_type": _model_type(next(iter(model.heads.values())), model.takes_pairs),
            "max_input_length": model.max_length,
            "auto_truncate": not model.reads_whole,
            "max_client_batch_size": limits.max_request_texts,
            "max_concurrent_requests": limits.max_queue,
            "tokenization_workers": 1,
            "version": __version__,
            # The names above are Text Embeddings Inference's.
            "backbone": model.backbone,
            "takes_pairs": model.takes_pairs,
            "heads": {name: {"kind": head.kind, "labels": _labels(head)} for name, head in model.heads.items()},
            **asdict(limits),
        }

    def _chosen(self, body: protocol.Reading, choice: protocol.HeadChoice) -> str | None:
        """Many clients must send a model's name, and have one of their own by default."""
        if choice.head is None and body.model in self._model.heads:
            return body.model
        return choice.head

    def _heads(self, name: str | None, kinds: Collection[str]) -> list[str]:
        names = self._model.heads if name is None else [self._model.head_named(name)]
        return [name for name in names if self._model.heads[name].kind in kinds]

    def _predictors(self, name: str | None) -> list[str]:
        if not (names := self._heads(name, _PREDICTORS)):
            raise GlotError("a sentence encoder gives only vectors; post to /embed")
        return names

    def _encoders(self, name: str | None) -> list[str]:
        """Failing a sentence encoder, a classifier or regressor gives its pooled vectors."""
        if self._model.takes_pairs:
            raise GlotError("a model of pairs gives no vector for one text; post to /predict or /rerank")
        return self._heads(name, ["embedding"]) or self._heads(name, _PREDICTORS)

    def _are_pooled(self, names: list[str]) -> bool:
        return self._model.heads[names[0]].kind != "embedding"

    def _listed(self, inputs: Any) -> tuple[list[Any], bool]:
        """The inputs as a list, and whether they were one text or pair."""
        is_flat = isinstance(inputs, str) or any(isinstance(row, str) for row in inputs)
        if self._model.takes_pairs:
            rows = [inputs] if is_flat else inputs
            if any(isinstance(row, str) or len(row) != 2 for row in rows):
                raise GlotError('this model reads pairs; inputs must be ["a", "b"], or a list of such pairs')
            return rows, is_flat
        if is_flat:
            return ([inputs], True) if isinstance(inputs, str) else (inputs, False)
        if any(len(row) != 1 for row in inputs):
            raise GlotError("this model reads single texts; inputs must be a text, or a list of texts")
        return [text for (text,) in inputs], False

    async def _run(
        self, inputs: list[Any], reading: protocol.Reading, wants_vectors: bool = False, **prompt: str
    ) -> tuple[Results, int]:
        """Every head's results, and the number of tokens."""
        limits = self._limits
        if self._queued >= limits.max_queue:
            raise HTTPException(429, f"the queue is full, at {limits.max_queue} requests", {"Retry-After": "1"})
        self._queued += 1
        try:
            admitted = await self._admission.admit(inputs, reading, **prompt)
            results = await self._batcher.run(admitted.parts, wants_vectors)
        finally:
            self._queued -= 1
        self._metrics.texts.inc(len(inputs))
        self._metrics.texts_cut.inc(admitted.cut)
        return results, sum(part.tokens for part in admitted.parts)


def _only(names: list[str], advice: str) -> str:
    if len(names) > 1:
        raise GlotError(f"this request is for one head, of {', '.join(names)}; {advice}")
    return names[0]


def _labels(head: HeadAnswers) -> list[str]:
    return ["score"] if head.kind == "regression" else list(map(str, head.labels))


def _scores(head: HeadAnswers, result: Result, raw: bool) -> np.ndarray:
    """[inputs, labels]. A score with no activation is raw as it is, in its targets' units."""
    if raw and head.activation != "none":
        return result.outputs
    return result.predict()[:, None] if head.kind == "regression" else result.predict_proba()


def _predictions(head: HeadAnswers, result: Result, raw: bool, top_k: int | None) -> list[list[dict[str, Any]]]:
    labels, scores = _labels(head), _scores(head, result, raw)
    found = [[{"label": label, "score": x} for label, x in zip(labels, row, strict=True)] for row in scores.tolist()]
    if head.kind == "tags":
        for (row, column), is_chosen in np.ndenumerate(result.decisions()):
            found[row][column]["chosen"] = bool(is_chosen)
    return [sorted(row, key=lambda prediction: -prediction["score"])[:top_k] for row in found]


def _ranked_column(head: HeadAnswers, label: str | None) -> int:
    """Names do not tell which class is the good one: "match" sorts before "no match", and "no" before "yes"."""
    labels = _labels(head)
    if label is None and labels in (["score"], ["0", "1"], ["False", "True"], ["LABEL_0", "LABEL_1"]):
        return len(labels) - 1
    if label not in labels:
        raise GlotError(f"give the class to rank by as label, which must be one of {', '.join(labels)}")
    return labels.index(label)


def _relevance(head: HeadAnswers, result: Result, column: int, raw: bool) -> np.ndarray:
    scores = _scores(head, result, raw)
    if raw and head.kind == "classification":  # One class's logit would rank otherwise than its probability does.
        return scores[:, column] - np.logaddexp.reduce(np.delete(scores, column, axis=1), axis=1)
    return scores[:, column]


def _vectors(result: Result, normalise: bool, dimensions: int | None) -> np.ndarray:
    vectors = result.encode(normalise=normalise, truncate_dim=dimensions)
    if dimensions is not None and dimensions > vectors.shape[1]:
        raise GlotError(f"dimensions must be at most {vectors.shape[1]}; got {dimensions}")
    return vectors


def _base64(vector: np.ndarray) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _model_type(head: HeadAnswers, takes_pairs: bool) -> dict[str, Any]:
    if head.kind == "embedding":
        return {"embedding": {"pooling": "in_graph"}}
    labels = _labels(head)
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: place for place, label in enumerate(labels)}}
    return {"reranker" if takes_pairs and len(labels) <= 2 else "classifier": names}


def _by_head(found: Mapping[str, list[Any]], is_one: bool = False) -> Response:
    answers = {name: rows[0] if is_one else rows for name, rows in found.items()}
    return _json(answers if len(answers) > 1 else next(iter(answers.values())))


def _json(contents: Any) -> Response:
    """FastAPI's own encoder would visit every number in Python. Arrays become lists one at a time, to save memory."""
    return Response(to_json(contents, fallback=np.ndarray.tolist), media_type="application/json")
