"""Puts the routes behind the gate, and runs them on uvicorn."""

import ipaddress
import socket
import sys
from collections.abc import Mapping
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from glot_jax.errors import GlotError
from glot_jax.runtime.model import ExportedModel
from glot_jax.runtime.server.gate import PAGE_FILES, Gate, error_response
from glot_jax.runtime.server.limits import Limits
from glot_jax.runtime.server.metrics import Metrics
from glot_jax.runtime.server.protocol import Entity, Prediction, Rank
from glot_jax.runtime.server.service import Service
from glot_jax.version import __version__


def build_app(model: ExportedModel, name: str, limits: Limits, api_key: str | None, abstain: float = 0.0) -> FastAPI:
    metrics = Metrics()
    service = Service(model, name, limits, metrics, abstain)
    app = FastAPIOffline(
        title="glot serve",
        version=__version__,
        redoc_url=None,
        static_url=PAGE_FILES,
        # FastAPI's OpenTelemetry records would hold exceptions' messages and addresses' queries.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    predictions = list[Prediction] | list[list[Prediction]] | list[Entity] | list[list[Entity]]
    app.post("/predict", response_model=predictions)(service.predict)
    app.post("/embed", response_model=list[list[float]])(service.embed)
    app.post("/rerank", response_model=list[Rank])(service.rerank)
    app.post("/unfamiliarity", response_model=float | list[float])(service.unfamiliarity)
    app.post("/v1/embeddings")(service.embeddings)
    app.get("/v1/models")(service.models)
    app.post("/")(service.infer)
    app.get("/info")(service.info)

    @app.get("/health")
    async def health() -> Response:
        """200 for as long as the server takes requests. It needs no key."""
        return Response()

    @app.get("/metrics")
    async def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for kind in (HTTPException, GlotError, RequestValidationError, ValidationError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Gate, api_key, limits, metrics)
    if api_key is not None:
        _ask_for_the_key(app)
    return app


def serve(app: FastAPI, listener: socket.socket, limits: Limits) -> None:
    """Until SIGTERM or SIGINT, and then until the requests in flight are answered or their time is up."""
    host, port = listener.getsockname()[:2]
    print(f"serving on http://{f'[{host}]' if ':' in host else host}:{port}", file=sys.stderr, flush=True)
    uvicorn.Server(server_config(app, limits)).run([listener])


def server_config(app: FastAPI, limits: Limits) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        # httptools would keep headers of any size in memory.
        http="h11",
        ws="none",
        # An access log would hold whatever a client puts in an address.
        access_log=False,
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=limits.max_stop_seconds,
    )


def listen(host: str, port: int, *, may_leave_loopback: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        *_, address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0]
        if not may_leave_loopback and not ipaddress.ip_address(address[0]).is_loopback:
            raise GlotError(
                f"anyone who can reach {host} could use the model; set GLOT_API_KEY, or pass --no-key if that is meant"
            )
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise GlotError(f"cannot listen on {host}, port {port}: {error.strerror}; see --host and --port") from error
    # Its connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error.__cause__, UnicodeDecodeError):  # FastAPI's own message names no cause.
        return error_response(request.scope, 400, "the body is not UTF-8; send it in that encoding")
    if isinstance(error, HTTPException):
        return error_response(request.scope, error.status_code, error.detail, error.headers)
    is_invalid = isinstance(error, RequestValidationError | ValidationError)
    return error_response(request.scope, 422, _in_words(error.errors()[0]) if is_invalid else str(error))  # type: ignore[attr-defined]


def _in_words(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "json_invalid" or problem["loc"] == ("body",):
        return "the body must be a JSON object, sent with Content-Type: application/json"
    place = ".".join(map(str, problem["loc"])).removeprefix("body.")
    if problem["type"] == "extra_forbidden":
        advice = "add ?head=NAME to the address" if place == "head" else "/docs lists those that there are"
        return f"{place:.100} is not an option here; {advice}"
    return f"{place}: {problem['msg']}"


def _ask_for_the_key(app: FastAPI) -> None:
    """Gives the OpenAPI page its button for the key."""
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}]
