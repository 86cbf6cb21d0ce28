"""`web.fetch`, `http.request` and `a2a.send`. Their subject is the host that is connected to.

Every command imports this module, so what makes a request is loaded by the first one.
"""

from collections.abc import Sequence
from functools import partial

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.envelope.policy import Verdict
from flux.envelope.services import RunServices
from flux.exceptions import RunError
from flux.journal.records import Subject
from flux.ops import views
from flux.values import Object

_TIMEOUT = 30
_LONGEST_TIMEOUT = 3600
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


async def _send(call: Call) -> Object:
    from flux.ops.web.a2a_client import send

    return await send(call)


async def _check(call: Call, earlier: Sequence[Call]) -> None:
    from flux.ops.web.requests import check

    check(call)


async def _refine(run: RunServices, arguments: Object, verdict: Verdict) -> Verdict:
    from flux.ops.web.private_addresses import refine

    return await refine(run, arguments, verdict)


def _host_of(arguments: Object) -> list[Subject]:
    from flux.net.urls import parse_url

    return [Subject("host", parse_url(arguments["url"]).host)]


shortened = partial(views.truncated, "request a smaller page or a narrower query")
_operation = partial(
    Operation, group="web", subjects=_host_of, check=_check, refine=_refine, view=shortened
)

OPERATIONS = (
    _operation(
        name="web.fetch",
        description="Get the text at a URL. HTML comes as Markdown. An error status fails.",
        schema=parameters(url=_URL, raw=optional("boolean", "Leave HTML as it is.")),
        perform=_fetch,
        returns="string",
        effects=frozenset({"network"}),
    ),
    _operation(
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
        effects=frozenset({"network", "send_external"}),
        risk="medium",
        idempotency="conditional",
    ),
    _operation(
        name="a2a.send",
        description=(
            "Send a message to another agent over A2A, and wait. Gives {text, state, task,"
            " context}. If the state is input-required, the text is a question: send the answer"
            " with that task."
        ),
        schema=parameters(
            url=typed("string", "The agent's URL, or that of its card.", minLength=1),
            message=typed("string", "What to say.", minLength=1),
            task=optional("string", "The task whose question this answers."),
            context=optional("string", "The conversation to go on with."),
            secret=optional("string", "The name of the secret to send as a bearer token."),
        ),
        perform=_send,
        returns="object",
        effects=frozenset({"network", "send_external"}),
        risk="medium",
        idempotency="non_idempotent",
    ),
)
