"""Reads a provider's error: its message, its code, and the cause that a gateway passes on."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from flux.regexes import lazy_regex
from flux.values import Json, Object, to_text

_CODE = lazy_regex(r"[A-Za-z][\w.-]{0,63}", re.ASCII)
_GENERIC_CODES = {"error", "invalid_request_error", "invalid_request", "api_error", "server_error"}
_MOST_CAUSES = 3

OVERFLOW = "context_length_exceeded"
TOO_MANY_TOOLS = "too_many_tools"
"""The code of a request that offers more tools than its wire takes."""
OVERFLOW_CODES = {
    OVERFLOW,
    "exceed_context_size_error",
    "model_context_window_exceeded",
    "request_too_large",
}


class ErrorBody(NamedTuple):
    message: str
    """The provider's own words and those of the cause, on one line."""
    code: str | None = None
    """The most specific label that it gave, such as `context_length_exceeded`."""


def read_error(body: bytes) -> ErrorBody:
    try:
        return _read(msgspec.json.decode(body), _MOST_CAUSES)
    except (ValueError, RecursionError):
        return ErrorBody(_one_line(body.decode(errors="replace")))


def _read(error: Json, causes: int) -> ErrorBody:
    if isinstance(error, list) and len(error) == 1:  # Gemini's compatible route.
        error = error[0]
    code, metadata = None, Object()
    for key in ("error", "detail", "message"):
        if isinstance(error, dict):
            if isinstance(error.get("metadata"), dict):
                metadata = error["metadata"]
            code = _code(error, "code", "status", "type") or code
            error = error.get(key) or error
    message, code = _one_line(error), _code(metadata, "error_type") or code
    if not (raw := metadata.get("raw")) or not causes:
        return ErrorBody(message, code)
    if isinstance(raw, str):
        with suppress(ValueError):
            raw = msgspec.json.decode(raw)
    cause, upstream = _read(raw, causes - 1), metadata.get("provider_name") or "the provider"
    message = f"{message.rstrip('.')}; {_one_line(upstream)} said: {cause.message}"
    return ErrorBody(message, code if code in OVERFLOW_CODES else cause.code or code)


def _code(fields: Object, *keys: str) -> str | None:
    labels = (label for key in keys if isinstance(label := fields.get(key), str))
    return next((it for it in labels if _CODE.fullmatch(it) and it not in _GENERIC_CODES), None)


def _one_line(value: Json) -> str:
    return " ".join(to_text(value).split())
