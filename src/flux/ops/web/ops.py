"""`web.fetch` and `http.request`. Their subject is the host, as the code that connects reads it.

Every command imports this module, so what makes a request is loaded by the first one.
"""

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.exceptions import RunError
from flux.journal.records import Subject
from flux.values import Json, Object, count, to_text

_TIMEOUT = 30
_LONGEST_TIMEOUT = 3600
_MOST_CHARACTERS = 50_000
_URL = typed("string", "An http:// or https:// URL.")
_SECRET = 'A value may be {"$secret": "NAME"}, with an optional "prefix" such as "Bearer ".'


async def _fetch(call: Call) -> str:
    from flux.ops.web import bodies, redirects, requests

    response = await redirects.follow(call, requests.prepare(call), _TIMEOUT)
    if response.status >= 400:
        raise RunError(f"web.fetch of {call.arguments['url']} got HTTP {response.status}")
    if call.arguments.get("raw"):
        return bodies.as_text(response)
    return await bodies.as_page(response, call.run.secrets)


async def _request(call: Call) -> Object:
    from flux.net.urls import SAFE_METHODS
    from flux.ops.web import bodies, failures, redirects, requests

    request, check = requests.prepare(call), call.arguments.get("fail_on_error", False)
    response = await redirects.follow(call, request, call.arguments.get("timeout", _TIMEOUT))
    if check is not False:
        reply, idempotent = bodies.as_reply(response), request.method.upper() in SAFE_METHODS
        error_at = None if check is True else check
        if failures.is_failure(reply, idempotent=idempotent, error_at=error_at):
            sent = f"{request.method} {request.url.authority}"
            raise failures.failure_of(sent, reply, call.run.secrets, idempotent=idempotent)
    body = bodies.as_value(response)
    return {"status": response.status, "headers": response.headers, "body": body}


def host_of(arguments: Object) -> list[Subject]:
    from flux.net.urls import parse_url

    return [Subject("host", parse_url(arguments["url"]).host)]


def shortened(value: Json, arguments: Object) -> str:
    text = to_text(value)
    if len(text) <= _MOST_CHARACTERS:
        return text
    rest = count(len(text) - _MOST_CHARACTERS, "more character")
    return f"{text[:_MOST_CHARACTERS]}\n[{rest}; request a smaller page or a narrower query]"


OPERATIONS = (
    Operation(
        name="web.fetch",
        description="Get the text at a URL. HTML comes as Markdown. An error status fails.",
        schema=parameters(url=_URL, raw=optional("boolean", "Leave HTML as it is.")),
        perform=_fetch,
        returns="string",
        group="web",
        effects=frozenset({"network"}),
        subjects=host_of,
        view=shortened,
    ),
    Operation(
        name="http.request",
        description="Send an HTTP request. Any status gives {status, headers, body}, JSON parsed.",
        schema=parameters(
            url=_URL,
            method=optional("string", "GET by default."),
            query=optional("object", f"Added to the URL; nulls are dropped. {_SECRET}"),
            headers=optional("object", f"By name. {_SECRET}"),
            body=optional(None, "Text is sent as it is, and anything else as JSON."),
            timeout=optional(
                "number",
                f"Seconds for the whole exchange; {_TIMEOUT} by default.",
                exclusiveMinimum=0,
                maximum=_LONGEST_TIMEOUT,
            ),
            fail_on_error=optional(
                None,
                "true fails on an error. So does a JSON Pointer to where a 2xx body may hold one.",
                anyOf=[{"type": "boolean"}, {"type": "string", "pattern": "^(/|$)"}],
            ),
        ),
        perform=_request,
        returns="object",
        group="web",
        effects=frozenset({"network", "send_external"}),
        risk="medium",
        idempotency="conditional",
        subjects=host_of,
        view=shortened,
    ),
)
