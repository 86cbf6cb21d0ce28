"""A vendor's error fails the step, through the tool pack and through the emitted Flux."""

import asyncio

import pytest
from httpx2 import Response

from flux.host.answers import Value
from flux.system.local import LocalSystem
from flux_connectors import Connection, tool_pack
from flux_connectors.building.emitter import flux_of
from tests.support.connectors import defined
from tests.support.web import Web

WRITE = {"method": "POST", "direction": "write", "risk": "medium", "idempotency": "non_idempotent"}
ENVELOPE = {"message_pointer": "/message"}
PAID = Response(200, json={"paid": True})
RETRIED = "flow main\n  retry 2, delay: 1ms\n    kiln-get()\n"
SAGA = """flow main
  try
    saga
      step
        write(path: "seat", content: "held")
      undo
        write(path: "seat", content: "free")
      step
        kiln-get()
    return "Paid"
  catch err
    await go = "go"
    return [err.status, err.body]
"""


def packed(project, web, operation):
    system = LocalSystem(project.root, hidden=[project.home], network=web.network)
    tools = tool_pack([defined(operation)[0]], lambda provider: Connection({}))
    return {"system": system, "operations": tools, "assume_yes": True}


@pytest.fixture(params=["pack", "emitted"])
def program(request, project):
    """Gives the source to run, and the host's options."""

    def program(flow, web, operation):
        options = packed(project, web, operation)
        if request.param == "pack":
            return flow.replace("kiln-get", "kiln.get"), options
        del options["operations"]
        return f"{flux_of(*defined(operation))}\n{flow}", options

    return program


def test_a_402_undoes_a_saga_and_is_caught_alike_in_a_resume_and_a_replay(project, program):
    web = Web(Response(402, json={"code": "declined"}))
    source, options = program(SAGA, web, WRITE)
    session = project.run(source, **options).session
    assert project.read("seat") == "free"
    resumed = project.resume(session, Value("now"), **options)
    replayed = asyncio.run(project.host(**options).replay(session))
    assert resumed.result == replayed.result == [402, {"code": "declined"}]
    assert len(web.sent) == 1


@pytest.mark.parametrize(
    ("operation", "response", "is_repeated"),
    [
        ({}, Response(503), True),
        ({}, Response(404, content=b"\0"), True),
        ({}, Response(200, json={"ok": False, "error": "not_authed"}), True),
        (WRITE, Response(429), True),
        (WRITE, Response(403, headers={"x-ratelimit-remaining": "0"}), True),
        (WRITE, Response(403, json={"message": "You have exceeded a secondary rate limit."}), True),
        (WRITE, Response(403), False),
        (WRITE, Response(503), False),
        (WRITE, Response(301), False),
        (WRITE, Response(200, json={"ok": False}), False),
        (WRITE, Response(200, json={"data": None, "errors": [{"message": "no"}]}), False),
        (
            WRITE | {"quirks": {"error_envelope": ENVELOPE | {"any_status": True}}},
            Response(200, json={"message": "no"}),
            False,
        ),
    ],
)
def test_an_error_is_retried_only_if_no_effect_can_double(
    project, program, operation, response, is_repeated
):
    source, options = program(RETRIED, web := Web(response, PAID), operation)
    outcome = project.run(source, **options)
    assert len(web.sent) == 1 + is_repeated
    if is_repeated:
        assert outcome.result["body"] == {"paid": True}
    else:
        assert f'"status":{response.status_code}' in outcome.error


@pytest.mark.parametrize(
    ("operation", "status", "body"),
    [
        (WRITE | {"quirks": {"error_envelope": ENVELOPE}}, 200, {"message": "Merged"}),
        ({}, 200, {"ok": False}),
        ({}, 200, {"id": 1, "errors": [{"message": "what an event recorded"}]}),
        ({}, 304, {}),
    ],
)
def test_data_that_looks_like_an_error_is_a_result(project, program, operation, status, body):
    source, options = program(RETRIED, Web(Response(status, json=body)), operation)
    assert project.run(source, **options).result["body"] == body


@pytest.mark.parametrize(
    "second",
    [
        Response(500),
        Response(200, json={"ok": False, "error": "invalid_cursor"}),
        Response(200, content=b"\0"),
    ],
)
def test_a_bad_later_page_fails_the_read(project, second):
    cursor = {"cursor_param": "at", "next_cursor_pointer": "/next", "max_pages": 3}
    web = Web(Response(200, json={"items": [1], "next": "b"}), second)
    options = packed(project, web, {"quirks": {"pagination": {"cursor": cursor}}})
    assert "page 2" in project.run("flow main\n  kiln.get()\n", **options).error
