"""What every request passes: the API key, the limit on its body, the metrics, and errors in its client's own form."""

import hashlib
import hmac
import json
import logging
import time
import traceback
from collections.abc import Mapping
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glot_jax.runtime.server.metrics import Metrics

_LOG = logging.getLogger("glot_jax.server")
PAGE_FILES = "/docs/files"
# These say nothing of the model. A browser could not send a key for the page.
_OPEN = ("/health", "/docs", "/openapi.json")
# Text Embeddings Inference's names.
_ERROR_TYPES = {429: "Overloaded", 500: "Backend"}


def error_response(scope: Scope, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    body: dict[str, object] = {"error": message, "error_type": _ERROR_TYPES.get(status, "Validation")}
    if scope["path"].startswith("/v1/"):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        body = {"error": {"message": message, "type": kind, "param": None, "code": HTTPStatus(status).name.lower()}}
    return Response(json.dumps(body), status, headers, "application/json")


class Gate:
    def __init__(self, app: ASGIApp, api_key: str | None, max_body_bytes: int, metrics: Metrics) -> None:
        self._app, self._max_body_bytes, self._metrics = app, max_body_bytes, metrics
        self._key_digest = None if api_key is None else _digest(api_key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), None

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check_key(scope)
            self._check_size(int(Headers(scope=scope).get("content-length", 0)))
            await self._app(scope, self._limited(receive), send_and_note)
        except HTTPException as refusal:
            response = error_response(scope, refusal.status_code, refusal.detail, refusal.headers)
            await response(scope, receive, send_and_note)
        except Exception as error:
            # An exception's message may quote a text.
            _LOG.error("a request failed with %s at\n%s", type(error).__name__, _frames(error))
            if status is None:
                await error_response(scope, 500, "the model failed on this request")(scope, receive, send_and_note)
        route = getattr(scope.get("route"), "path", "none")
        self._metrics.requests.labels(route, status).inc()
        self._metrics.request_seconds.labels(route).observe(time.perf_counter() - began)

    def _check_key(self, scope: Scope) -> None:
        if self._key_digest is None or scope["path"] in _OPEN or scope["path"].startswith(f"{PAGE_FILES}/"):
            return
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(_digest(key), self._key_digest):
            advice = "send the server's API key in the header Authorization: Bearer KEY"
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HTTPException(413, f"the body is over the limit of {self._max_body_bytes} bytes; send less at once")

    def _limited(self, receive: Receive) -> Receive:
        """A body that comes in chunks has no stated length."""
        size = 0

        async def receive_and_count() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return receive_and_count


def _digest(key: str) -> bytes:
    """Digests have one length, so the time to compare them does not tell the key's."""
    return hashlib.sha256(key.encode()).digest()


def _frames(error: Exception) -> str:
    return "".join(traceback.format_tb(error.__traceback__)).rstrip()
