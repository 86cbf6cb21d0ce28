"""The `Codec` protocol: a request to bytes, and reply bytes to chunks.

A codec does no IO, and never sends `request.extra`.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import msgspec

from flux.exceptions import FluxError
from flux.models.base import ModelRequest, StreamChunk
from flux.models.errors import OVERFLOW, ErrorBody, read_error
from flux.models.retries import is_exhausted
from flux.values import Json, Object, without_nulls

_TRANSIENT = {
    *("overloaded_error", "rate_limit_error", "api_error", "timeout_error", "unavailable_error"),
    *("server_error", "server_is_overloaded", "rate_limit_exceeded", "slow_down"),
}
_PERMANENT = {OVERFLOW, "invalid_prompt"}


class WireError(FluxError):
    """The stream reported an error, broke off, or is not what the wire promises."""

    def __init__(self, message: str, *, transient: bool = False, code: str | None = None) -> None:
        super().__init__(message)
        self.transient = transient
        """Whether the same request may well succeed later, as after an overload."""
        self.code = code
        """The provider's label for the error, if it gave one."""


class Decoder(Protocol):
    """Reads one reply. It ends with exactly one chunk that is `done`, or with a WireError."""

    def feed(self, data: bytes) -> Iterator[StreamChunk]: ...

    def close(self) -> Iterator[StreamChunk]:
        """No more bytes will come."""


class Encoded(msgspec.Struct, frozen=True):
    """An HTTP request that is ready to send, with the decoder for its reply."""

    path: str
    """Below the provider's base URL."""
    headers: Mapping[str, str]
    body: bytes
    decoder: Decoder
    """For the reply to this very request, whose tool names it maps back."""
    adapt: Callable[[str], bool] = lambda message: False
    """Given the message of a 400, it tells whether the codec will now encode the request better."""


class Codec(Protocol):
    model: str

    def encode(self, request: ModelRequest) -> Encoded: ...


def request_body(fields: Object) -> bytes:
    return msgspec.json.encode(without_nulls(fields))


def stream_error(error: Json) -> WireError:
    """An error inside a 200. It is permanent unless its type or code says otherwise."""
    fields = error if isinstance(error, dict) else {}
    code = str(fields.get("code"))
    labels = {code, str(fields.get("type"))}
    if len(code) == 3 and code.isdecimal():
        transient = code in ("408", "429") or (code >= "500" and code != "501")
    else:
        transient = bool(labels & _TRANSIENT)
    body = msgspec.json.encode(error)
    parsed = read_error(body) if error else ErrorBody("the server gave no reason")
    permanent = {*labels, parsed.code} & _PERMANENT or is_exhausted(body)
    return WireError(parsed.message, transient=transient and not permanent, code=parsed.code)
