"""Which responses are failures, and the error that each one raises.

The error's message is a JSON object, so `catch` can read `err.status` and `err.body`. The journal
stores that message, so a resume and a replay read the same.
"""

import time
from collections.abc import Mapping

from flux.exceptions import Interrupted, InvalidValue, RunError
from flux.lang.semantics import lookup
from flux.net.retry_after import retry_after
from flux.secrets.registry import Secrets
from flux.values import Json, Object, to_json, to_text

_LONGEST_BODY = 50_000
_SUCCESSFUL_3XX = (303, 304)
"""See Other follows a write that was done, and Not Modified answers a conditional read."""
_GRAPHQL_FIELDS = frozenset({"data", "errors", "extensions"})
_EARLIEST_RESET = 1_000_000_000
"""A smaller `x-ratelimit-reset` is not a Unix time, as GitHub's is."""


def is_failure(reply: Object, *, idempotent: bool, error_at: str | None = None) -> bool:
    """Whether a `{status, headers, body}` reports an error, by its status or in its body."""
    status, body = reply["status"], reply.get("body")
    if status >= 300:
        return status not in _SUCCESSFUL_3XX
    if error_at is not None and pointed_at(body, error_at):
        return True
    if not isinstance(body, dict):
        return False
    if body.get("ok") is False or body.get("success") is False:
        # In what a read gives, the flag alone may be data, such as the state of a check.
        return not idempotent or bool(body.get("error") or body.get("errors"))
    return body.keys() <= _GRAPHQL_FIELDS and bool(pointed_at(body, "/errors/0/message"))


def failure_of(operation: str, reply: Object, secrets: Secrets, *, idempotent: bool) -> RunError:
    """The error for a failed reply. `retry` repeats it only if that cannot double an effect."""
    # Masked first: the escapes of the JSON message could hide a secret from a later redaction.
    status, body = reply["status"], secrets.redact(reply.get("body"))
    message = f"{operation} got HTTP {status}"
    if status < 300:
        message += ", with an error in its body"
    kind: type[RunError]
    if idempotent or is_rate_limited(status, reply["headers"], to_text(body)):
        kind = RunError
    elif status >= 500 or 300 <= status < 400:
        kind, message = Interrupted, f"{message}, and may have taken effect"
    else:
        kind = InvalidValue
    if note := reply.get("note"):
        message += f"; {note}"
    if len(text := to_text(body)) > _LONGEST_BODY:
        body, message = text[:_LONGEST_BODY], f"{message}; its body is cut short"
    fields = {"source": "vendor", "message": message, "status": status}
    return kind(to_json(fields | {"retryable": kind is RunError, "body": body}))


def is_rate_limited(status: int, headers: Mapping[str, str], body: str) -> bool:
    """A 429, or a 403 with the marks of GitHub's primary or secondary limit."""
    if status != 403:
        return status == 429
    return "retry-after" in headers or _is_spent(headers) or "secondary rate limit" in body.lower()


def retry_delay(headers: Mapping[str, str]) -> float | None:
    """The seconds that a rate-limited response asks the client to wait, if it says."""
    after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if not after and _is_spent(headers) and reset.isdecimal() and float(reset) >= _EARLIEST_RESET:
        return max(1, float(reset) - time.time())  # The server's clock may be behind ours.
    return retry_after(headers, if_past=0)


def pointed_at(value: Json, pointer: str) -> Json:
    """The value at a JSON Pointer, or null."""
    for step in pointer.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        value = lookup(value, key) if isinstance(value, dict | list) else None
    return value


def _is_spent(headers: Mapping[str, str]) -> bool:
    return headers.get("x-ratelimit-remaining") == "0"
