"""The routes, and what every response goes through."""

import logging
import uuid
from datetime import date
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .. import __version__
from ..api import D1
from ..errors import D1Error, InvalidRequest, ModelError
from . import decisions, openapi, systemone
from .access import Access
from .endpoint import Endpoint
from .metrics import Metrics
from .pages import add_playground
from .refusal import Refusal, invalid

_ID_HEADERS = "x-typesafe-request-id", "x-request-id"
_log = logging.getLogger("d1gguf.server")


def create_app(model: D1, access: Access, max_queue: int) -> FastAPI:
    app = FastAPI(title="d1gguf", version=__version__, redoc_url=None)
    endpoint = Endpoint(model, max_queue)
    name = model.files.name
    keyed = [Depends(HTTPBearer(auto_error=False))]  # for the docs page; _Gate does the checking

    @app.post(systemone.PATH, responses=openapi.RESPONSES, dependencies=keyed)
    async def answer(request: Request) -> Response:
        return await endpoint.answer(request, systemone.parse)

    @app.post(decisions.PATH, responses=openapi.OPENAI_RESPONSES, dependencies=keyed)
    async def answer_as_openai(request: Request) -> Response:
        return await endpoint.answer(request, decisions.parse)

    @app.get("/v1/models", dependencies=keyed)
    async def models() -> dict[str, Any]:
        modified, about = model.files.modified, model.files.description
        listed = {"description": about, "release_date": date.fromtimestamp(modified).isoformat()}
        entry = {"id": name, "object": "model", "created": int(modified), "owned_by": "d1gguf"}
        return {"models": [{"name": name, **listed}], "object": "list", "data": [entry]}

    @app.get("/health")
    async def health() -> dict[str, str | bool]:
        model.files.check_unchanged()
        device, needs_key = model.runtime.device, access.key is not None
        return {"status": "ok", "model": name, "device": device, "needs_key": needs_key}

    @app.get("/metrics", response_class=Response, dependencies=keyed)
    async def metrics() -> Response:
        return Response(generate_latest(endpoint.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    add_playground(app)
    for kind in (Refusal, D1Error, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _respond_to_error)
    app.add_middleware(_Gate, access=access, metrics=endpoint.metrics)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],  # each SDK sends its own
            allow_private_network=True,
            expose_headers=["Retry-After", *_ID_HEADERS],
        )
    openapi.describe_requests(app.openapi())  # FastAPI keeps this description
    return app


async def _respond_to_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=499)
    response = _refusal_for(error).response(request.scope["path"])
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InvalidRequest):
        return invalid(error)
    if isinstance(error, HTTPException):
        kind = "not_found_error" if error.status_code == 404 else "invalid_request_error"
        return Refusal(error.status_code, kind, error.detail)
    _log.error("%s", error)
    if isinstance(error, ModelError):
        return Refusal(503, "api_error", "the model's files cannot be used; see the server's log")
    return Refusal(500, "api_error", "the evaluation failed; see the server's log")


class _Gate:
    """Checks access before a body is read, and gives each response an id."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app, self._access, self._metrics = app, access, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(dict.fromkeys(_ID_HEADERS, uuid.uuid4().hex))
                self._metrics.requests.labels(message["status"]).inc()
            await send(message)

        app = self._app
        try:
            self._access.check(scope["path"], Headers(scope=scope))
        except Refusal as refusal:
            app = refusal.response(scope["path"])
        await app(scope, receive, send_marked)
