"""The JSON-RPC endpoint: the SDK's, with what the specification asks for and the SDK leaves out."""

import logging
import re
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from inspect import isasyncgen
from traceback import format_exception
from typing import Any, cast

from a2a.server.context import ServerCallContext
from a2a.server.jsonrpc_models import JSONParseError
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import DefaultServerCallContextBuilder, create_jsonrpc_routes
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from flux.exceptions import FluxError
from flux.http.bodies import json_body
from flux.services.a2a.card import RPC_PATH, VERSIONS, version_of
from flux.values import Json, Object, excerpt

_JSON = re.compile(r"application/([\w.-]+\+)?json\s*(;.*)?", re.IGNORECASE)
_SDK_LOGGERS = ("a2a.server.routes.jsonrpc_dispatcher", "a2a.compat.v0_3.jsonrpc_adapter")
_log = logging.getLogger("flux")


class Endpoint:
    def __init__(self, handler: RequestHandler, redact: Callable[[str], str]) -> None:
        for logger in _SDK_LOGGERS:
            logging.getLogger(logger).addFilter(_is_our_fault)
        guarded = cast(RequestHandler, _WithSafeErrors(handler, redact))
        (route,) = create_jsonrpc_routes(guarded, RPC_PATH, _Context(), enable_v0_3_compat=True)
        self._dispatch = route.endpoint

    async def respond(self, request: Request) -> Response:
        if not _JSON.fullmatch(request.headers.get("content-type", "application/json")):
            advice = "send the body as JSON, with Content-Type: application/json"
            return _refusal(None, errors.ContentTypeNotSupportedError(advice), 415)
        try:
            body = await json_body(request, object)
        except HTTPException as error:
            return _refusal(None, JSONParseError(message=error.detail), error.status_code)
        if isinstance(body, dict) and (problem := _problem(version_of(request), body)):
            return _refusal(body.get("id"), problem, 200)
        response: Response = await self._dispatch(request)
        if events := getattr(response, "body_iterator", None):
            vars(response)["body_iterator"] = _with_final(events)
        else:
            response.status_code = getattr(request.state, "failure_status", response.status_code)
        return response


class _Context(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["headers"]["a2a-version"] = version_of(request)
        context.state.update(principal=request.state.principal, request=request)
        return context


class _WithSafeErrors:
    """A handler whose failures are fit for a client. The SDK would send it any exception's text."""

    def __init__(self, handler: RequestHandler, redact: Callable[[str], str]) -> None:
        self._handler, self._redact = handler, redact

    def __getattr__(self, name: str) -> Callable[[object, ServerCallContext], object]:
        def call(params: object, context: ServerCallContext) -> object:
            work = getattr(self._handler, name)(params, context)
            return self._stream(work, context) if isasyncgen(work) else self._reply(work, context)

        return call

    async def _reply(self, work: Any, context: ServerCallContext) -> object:
        with self._translating(context):
            return await work

    async def _stream(
        self, work: AsyncGenerator[object, Any], context: ServerCallContext
    ) -> AsyncGenerator[object]:
        with self._translating(context):
            async with aclosing(work):
                async for update in work:
                    yield update

    @contextmanager
    def _translating(self, context: ServerCallContext) -> Iterator[None]:
        state = context.state["request"].state
        try:
            yield
        except errors.A2AError:
            raise
        except FluxError as error:
            state.failure_status = 503
            raise errors.InternalError(self._redact(str(error))) from None
        except Exception as error:
            state.failure_status = 500
            _log.error("an A2A request failed:\n%s", self._redact("".join(format_exception(error))))
            raise errors.InternalError("the server failed; its log has the cause") from None


def _problem(version: str, body: Object) -> errors.A2AError | None:
    """What the SDK would let by: any minor version, and an unknown state, as no filter at all."""
    if version not in VERSIONS:
        spoken = " and ".join(VERSIONS)
        return errors.VersionNotSupportedError(f"A2A {spoken} are spoken, not {excerpt(version)}")
    if body.get("method") == "ListTasks" and isinstance(params := body.get("params"), dict):
        names, numbers = a2a.TaskState.keys(), a2a.TaskState.values()
        if params.get("status") not in (None, *names, *numbers):
            return errors.InvalidParamsError(f"status must be one of {', '.join(names)}")
    return None


def _refusal(id: Json, error: errors.A2AError | JSONParseError, status: int) -> Response:
    return JSONResponse(build_error_response(id if type(id) in (str, int) else None, error), status)


async def _with_final(events: AsyncGenerator[dict[str, str]]) -> AsyncGenerator[dict[str, str]]:
    """In 0.3 a stream's last event is `final`, and the SDK leaves that false for a parked task.

    We send a status only last, and inside a text these quotes would be escaped.
    """
    async with aclosing(events):
        async for event in events:
            yield event | {"data": event["data"].replace('"final":false', '"final":true')}


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A client is told of its own mistake. The SDK would also log it, with a traceback."""
    is_malformed = str(record.msg).startswith(("Failed to validate", "Failed to parse"))
    return record.levelno >= logging.ERROR and not is_malformed
