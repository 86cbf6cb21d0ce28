"""One call through Exchange.

A write that may have happened never fails with an error that `retry` would repeat. Under a key
it is asked for again, which only learns its outcome, and otherwise it is in doubt.
"""

from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from flux.envelope.operation import Call
from flux.exceptions import Denied, InDoubt, Interrupted, InvalidValue, LimitReached, RunError
from flux.integrations.exchange.client import Answer, Link
from flux.integrations.exchange.listing import Entry
from flux.lang.semantics import from_json
from flux.net.network import Progress
from flux.ops.web.failures import failure_of, is_failure
from flux.values import Json, Object, to_json

_MOST_BYTES = 512 * 1024
_UNAVAILABLE = "exchange_unavailable"
_KINDS = {401: "authentication", 403: "grant_refusal", 409: "runtime_refusal"}
_KINDS |= dict.fromkeys((502, 503, 504), _UNAVAILABLE)


class _Failure(Struct, frozen=True, kw_only=True):
    source: str = "exchange"
    kind: str
    status: int | None = None
    refusal: Json = None
    code: Json = None
    sent: Literal["no", "maybe"]
    retryable: bool = False
    message: str
    body: Json = None


async def invoke(link: Link, entry: Entry, call: Call) -> Json:
    is_harmless, is_repeat = call.operation.idempotency == "idempotent", call.is_repeat
    got = await _ask(link, entry, call)
    is_lost = isinstance(got, _Failure) and got.sent == "maybe" and not got.refusal
    if is_lost and (call.key or is_harmless):
        got, is_repeat = await _ask(link, entry, call), True
    if isinstance(got, Answer):
        return _value(call, entry, got, is_harmless)
    # Only Exchange's own try at the vendor shows that no earlier request had used the key.
    if not is_harmless and (got.sent == "maybe" or (is_repeat and got.refusal != "transport")):
        why = f"it may have reached the vendor, and Exchange cannot tell ({got.message})"
        raise InDoubt(f"{why}. A plain `flux resume` asks Exchange again" if call.key else why)
    error = RunError if got.retryable else Denied if got.status in (401, 403) else InvalidValue
    raise error(to_json(asdict(got)))


def said_in(answer: Answer) -> tuple[Object, str]:
    """The body of a refusal, and its reason in words."""
    body = _object(answer.body)
    return body, str(body.get("message") or body.get("error") or f"HTTP {answer.status}")


async def _ask(link: Link, entry: Entry, call: Call) -> Answer | _Failure:
    progress = Progress()
    sent: Literal["no", "maybe"]
    try:
        arguments = to_json(call.arguments).encode()
        answer = await link.ask(entry.path, _MOST_BYTES, arguments, call.key, progress)
    except RunError as error:
        sent = "maybe" if progress.sent else "no"
        return _Failure(kind=_UNAVAILABLE, sent=sent, retryable=True, message=str(error))
    if (status := answer.status) == 200:
        return answer
    body, message = said_in(answer)
    # A gateway's 5xx says nothing of what Exchange did behind it.
    is_early = 300 <= status < 500 or (status == 503 and "error" in body)
    sent = "no" if body.get("sent", "no" if is_early else "maybe") == "no" else "maybe"
    return _Failure(
        kind=str(body.get("refusal") or body.get("code") or _KINDS.get(status, "exchange_refusal")),
        status=status,
        refusal=body.get("refusal"),
        code=body.get("code"),
        sent=sent,
        retryable=status == 429 or status >= 500,
        message=message,
        body=body or None,
    )


def _value(call: Call, entry: Entry, answer: Answer, is_harmless: bool) -> Json:
    name = call.operation.name

    def failure(kind: type[RunError], problem: str) -> RunError:
        if is_harmless:
            return kind(f"{name}: {problem}")
        return Interrupted(f"{name} was sent, and may have taken effect: {problem}")

    if answer.body is None:
        raise failure(LimitReached, f"its result is larger than {_MOST_BYTES >> 10} KiB")
    result = _object(answer.body)
    if not isinstance(content := result.get("content"), str):
        raise failure(InvalidValue, "Exchange's answer holds no result")
    value: Json = content
    with suppress(InvalidValue):
        value = from_json(content)
    match value:
        case {"status": int(), "headers": dict()} if not entry.id.startswith("workflow."):
            if result.get("is_error") or is_failure(value, idempotent=is_harmless):
                raise failure_of(name, value, call.run.secrets, idempotent=is_harmless)
        case _ if result.get("is_error"):
            raise failure(RunError, content)
    return value


def _object(body: bytes | None) -> Object:
    with suppress(InvalidValue):
        if isinstance(value := from_json((body or b"").decode(errors="replace")), dict):
            return value
    return {}
