"""What every request passes: the API key, the limits on its body, the metrics, and errors in its client's own form."""

import asyncio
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
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glot_jax.runtime.server.limits import Limits
from glot_jax.runtime.server.metrics import Metrics

_LOG = logging.getLogger("glot_jax.server")
PAGE_FILES = "/docs/files"
# These say nothing of the model. A browser could not send a key for the page.
_OPEN = ("/health", "/docs", "/openapi.json")
# Text Embeddings Inference's names.
_ERROR_TYPES = {429: "Overloaded", 500: "Backend", 503: "Unhealthy"}
# nginx's status, for the metrics alone.
_CLIENT_HAS_GONE = 499


def error_response(scope: Scope, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    body: dict[str, object] = {"error": message, "error_type": _ERROR_TYPES.get(status, "Validation")}
    if scope["path"].startswith("/v1/"):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        body = {"error": {"message": message, "type": kind, "param": None, "code": HTTPStatus(status).name.lower()}}
    return Response(json.dumps(body), status, headers, "application/json")


class Gate:
    def __init__(self, app: ASGIApp, api_key: str | None, limits: Limits, metrics: Metrics) -> None:
        self._app, self._limits, self._metrics = app, limits, metrics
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
            body = await self._read_body(receive)
            await self._answer_while_connected(scope, body, receive, send_and_note)
        except ClientDisconnect:
            status = status or _CLIENT_HAS_GONE
        except asyncio.CancelledError:  # The server is stopping, and its time is up.
            if status is None:
                await error_response(scope, 503, "the server is stopping; send it again")(scope, receive, send_and_note)
        except HTTPException as refusal:
            response = error_response(scope, refusal.status_code, refusal.detail, refusal.headers)
            await response(scope, receive, send_and_note)
        except Exception as error:
            # An exception's message may quote a text.
            cause = error.__cause__ or error
            _LOG.error("a request failed with %s at\n%s", type(cause).__name__, _frames(cause))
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
        most = self._limits.max_body_bytes
        if size > most:
            raise HTTPException(413, f"the body is over the limit of {most} bytes; send less at once")

    async def _read_body(self, receive: Receive) -> bytes:
        seconds, body = self._limits.max_silence_seconds, bytearray()
        while True:
            try:
                async with asyncio.timeout(seconds):
                    message = await receive()
            except TimeoutError:
                cause = f"no more of the body came for {seconds} seconds; send it again"
                raise HTTPException(408, cause, {"Connection": "close"}) from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message.get("body", b"")
            self._check_size(len(body))  # A body that comes in chunks has no stated length.
            if not message.get("more_body"):
                return bytes(body)

    async def _answer_while_connected(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        answering = asyncio.ensure_future(self._app(scope, messages.get, send))
        # After the body, the only message is that the client has gone.
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not answering.done():
                raise ClientDisconnect
            answering.result()
        finally:
            answering.cancel()
            leaving.cancel()


def _digest(key: str) -> bytes:
    """Digests have one length, so the time to compare them does not tell the key's."""
    return hashlib.sha256(key.encode()).digest()


def _frames(error: BaseException) -> str:
    return "".join(traceback.format_tb(error.__traceback__)).rstrip()
