"""Request bodies and error responses. JSON that is accepted can be stored."""

from collections.abc import Mapping
from typing import Any, Self, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive

from flux.net.bodies import read_bounded
from flux.values import DEEPEST, is_too_deep, to_json, well_formed

T = TypeVar("T")


class RequestBody:
    """The chunks of a request's body. Unlike Starlette's stream, it goes on after a timeout."""

    def __init__(self, headers: Mapping[str, str], receive: Receive) -> None:
        self._headers, self._receive, self._has_more = headers, receive, True

    @property
    def stated_bytes(self) -> int:
        return int(self._headers.get("content-length", 0))

    async def read(self, most_bytes: int) -> bytes | None:
        """None if it is larger, or says that it will be. Raises `ClientDisconnect`."""
        if self.stated_bytes > most_bytes:
            return None
        return await read_bounded(self, most_bytes)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if not self._has_more:
            raise StopAsyncIteration
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self._has_more = message.get("more_body", False)
        return bytes(message.get("body", b""))


async def json_body(request: Request, type: type[T]) -> T:
    """Raises an HTTP 400 that says what is wrong with it."""
    body = await request.body()
    try:
        # Decoding to a type skips unknown fields, so only this pass sees all of it.
        if not is_too_deep(msgspec.json.decode(body.decode())):
            return msgspec.json.decode(body, type=type)
    except UnicodeDecodeError:
        raise HTTPException(400, "the body is not UTF-8") from None
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"the body is not as expected: {error}") from None
    except msgspec.DecodeError as error:
        reason = str(error).removeprefix("JSON is malformed: ") if body else "it is empty"
        raise HTTPException(400, f"the body is not JSON: {reason}") from None
    except RecursionError:
        pass
    raise HTTPException(400, f"the body is nested more than {DEEPEST} deep")


def error_response(error: Exception) -> Response:
    """`{"error": …}`. Only an `HTTPException`'s message was written for a client to read."""
    if not isinstance(error, HTTPException):
        error = HTTPException(500, "the server failed; its log has the cause")
    body = to_json({"error": well_formed(error.detail)})
    return Response(body, error.status_code, error.headers, "application/json")


async def _handle(request: Request, error: Exception) -> Response:
    return error_response(error)


ERROR_HANDLERS: Mapping[Any, Any] = {HTTPException: _handle, Exception: _handle}
"""The `exception_handlers` of a Starlette or FastAPI application."""
