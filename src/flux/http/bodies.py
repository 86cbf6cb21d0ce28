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

MOST_VALUES = 50_000
"""In one body's JSON. Each is checked, masked and recorded on the event loop."""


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
    """Raises an HTTP 400 or 413 that says what is wrong with it."""
    body = await request.body()
    if _has_too_many_values(body):
        problem = f"the body has more than {MOST_VALUES:,} JSON values; send bulk data as a string"
        raise HTTPException(413, problem)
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


def _has_too_many_values(body: bytes) -> bool:
    """Counts commas and opening brackets outside strings, since decoding is itself too slow."""
    if len(body) <= MOST_VALUES:
        return False
    most_quotes = 4 * MOST_VALUES  # A value may be a string, and have a key.
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes + 1)
    outside = b"".join(pieces[::2])
    return len(pieces) > most_quotes + 1 or sum(map(outside.count, b",[{")) > MOST_VALUES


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
