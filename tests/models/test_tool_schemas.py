"""Any tool's schema reaches any server, or the tool is left out with a warning."""

import json
import logging

import jsonschema_rs
import pytest

from flux import Agent, AgentSettings, Runner, tool
from flux.envelope.operation import Operation
from flux.exceptions import ProviderError
from flux.journal.records import Finished
from flux.journal.views.queries import is_model_call
from flux.models import OpenAIModel
from flux.models.base import Message, ModelRequest, ModelSettings, ToolDef
from flux.models.codecs.openai_chat import OpenAIChat
from tests.models.test_wires import USER, ask, sent
from tests.support import refusals
from tests.support.project import finish
from tests.support.providers import KEY, WIRES, StandIn

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def holding(**properties):
    return {"type": "object", "properties": properties}


def tagged(kind, **properties):
    return holding(kind={"const": kind}, **properties) | {"required": ["kind", *properties]}


def doubling(levels):
    names = [f"n{level}" for level in range(levels + 1)]
    references = [{"$ref": f"#/$defs/{name}"} for name in names]
    parts = [holding(left=reference, right=reference) for reference in references[1:]]
    return references[0] | {"$defs": dict(zip(names, [*parts, TEXT], strict=True))}


# Each schema that a server refuses, with arguments that it admits.
AWKWARD = {
    "unanchored": (holding(a=TEXT | {"pattern": r"\S"}), {"a": " x "}),
    "escapes": (holding(a=TEXT | {"pattern": r"^(?!x)\d+$"}), {"a": "12"}),
    "one_of": ({"oneOf": [tagged("a", x=TEXT), tagged("b", x=NUMBER)]}, {"kind": "b", "x": 1}),
    "either_key": (
        holding(id=NUMBER, slug=TEXT) | {"anyOf": [{"required": ["id"]}, {"required": ["slug"]}]},
        {"slug": "s"},
    ),
    "all_of": (
        {
            "allOf": [{"$ref": "#/definitions/a"}, holding(y=TEXT)],
            "definitions": {"a": tagged("a")},
        },
        {"kind": "a", "y": ""},
    ),
    "negated": (holding(a=TEXT) | {"not": {"required": ["b"]}}, {"a": ""}),
    "no_items": (holding(a={"type": ["array", "null"]}), {"a": [1, "b"]}),
    "booleans": (holding(a=True, b=False, c={"type": "array", "items": True}), {"a": 1}),
    "old_tuple": (holding(a={"type": "array", "items": [TEXT, NUMBER]}), {"a": ["x", 1]}),
    "old_bound": (holding(a=NUMBER | {"minimum": 1, "exclusiveMinimum": True}), {"a": 2}),
    "huge": (holding(a=TEXT | {"maxLength": 65_536}, b=NUMBER | {"maximum": 1e30}), {"b": 1}),
    "sibling": (holding(a=NUMBER, b={"$ref": "#/properties/a"}), {"b": 1}),
    "recursive": (holding(children={"type": "array", "items": {"$ref": "#"}}), {"children": [{}]}),
    "doubling": (doubling(30), {"left": {"right": {}}}),
}
BRACKETS = holding(
    **{"filter[name]": TEXT, "filter_name": NUMBER},
    rows={"type": "array", "items": holding(**{"$top": NUMBER})},
    free={"type": "object"},
) | {"required": ["filter[name]"]}
FOREIGN = holding(a={"$ref": "other.json"})


def offered(schema):
    encoded = OpenAIChat("m").encode(ModelRequest([USER], tools=[ToolDef("f", "", schema)]))
    return json.loads(encoded.body)["tools"][0]["function"]["parameters"]


@pytest.mark.parametrize("name", AWKWARD)
def test_a_refused_schema_is_rewritten_and_admits_the_same_arguments(name):
    schema, arguments = AWKWARD[name]
    before = json.dumps(schema)
    with pytest.raises(refusals.Invalid):
        refusals.tool_schema(schema)
    refusals.tool_schema(offered(schema))
    assert jsonschema_rs.is_valid(offered(schema), arguments)
    assert json.dumps(schema) == before


@pytest.mark.parametrize("wire", WIRES)
def test_every_wire_takes_them_all(wire):
    tools = [ToolDef(name, "", schema) for name, (schema, _) in AWKWARD.items()]
    body = sent(wire, ModelRequest([USER], tools=tools))
    assert len(body.get("toolConfig", body)["tools"]) == len(tools)


def test_the_model_still_reads_a_rule_that_was_taken_out():
    assert offered(AWKWARD["unanchored"][0])["properties"]["a"] == {
        "type": "string",
        "description": r'(pattern: "\\S")',
    }
    either = offered(AWKWARD["one_of"][0])
    assert either["description"] == 'Give one of: {kind="a", x} | {kind="b", x}.'
    assert either["required"] == ["kind", "x"]
    assert either["properties"]["x"] == {"anyOf": [TEXT, NUMBER]}


def test_a_schema_that_all_servers_take_is_sent_as_it_is():
    schema = holding(pattern=TEXT | {"pattern": "^[a-z]{2,8}$"}, n=NUMBER | {"default": 1})
    assert json.dumps(offered(schema)) == json.dumps(schema)


@pytest.mark.parametrize("wire", WIRES)
def test_property_names_map_back_and_forward_again(wire):
    free = {"top": 1, "$top": 2}
    written = {"filter_name_2": "Ada", "filter_name": 1, "rows": [{"top": 3}], "free": free}
    tools = [ToolDef("find", "", BRACKETS)]
    with StandIn(wire, [{"calls": [{"name": "find", "input": written}]}, "ok"]) as api:
        (call,) = ask(api, ModelRequest([USER], tools=tools)).tool_calls
        round = [Message("assistant", tool_calls=[call]), Message("tool", "Found", call.id)]
        ask(api, ModelRequest([USER, *round], tools=tools))
    meant = {"filter[name]": "Ada", "filter_name": 1, "rows": [{"$top": 3}], "free": free}
    assert json.loads(call.arguments) == meant
    compact = json.dumps(api.requests[1], separators=(",", ":")).replace("\\", "")
    assert json.dumps(written, separators=(",", ":")) in compact


@pytest.mark.parametrize("wire", WIRES)
def test_adding_tools_changes_none_of_those_before(wire):
    tools = [ToolDef(name, "", BRACKETS) for name in ("fs.read", "last", "fs_read", "fs/read")]
    few, many = (sent(wire, ModelRequest([USER], tools=tools[:n])) for n in (2, 4))
    assert few.get("toolConfig", few)["tools"][0] == many.get("toolConfig", many)["tools"][0]


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("schema", [FOREIGN, TEXT, holding(a={"type": "any"}), holding(a=5)])
def test_a_tool_that_cannot_be_adapted_is_left_out_with_a_warning(wire, schema):
    with StandIn(wire, ["ok"]) as api:
        reply = ask(api, ModelRequest([USER], tools=[ToolDef("odd", "", schema)]))
    assert "odd" not in json.dumps(api.requests[0])
    assert [warning.partition(",")[0] for warning in reply.warnings] == [
        "the tool odd was left out"
    ]


def test_a_forced_tool_that_is_left_out_is_an_error():
    tools = [ToolDef("odd", "", FOREIGN), ToolDef("fine", "", {})]
    with pytest.raises(ProviderError, match=r"tool_choice cannot be met.*other\.json"):
        sent("openai", ModelRequest([USER], tools=tools, settings=ModelSettings(tool_choice="odd")))


def test_too_many_tools_for_chat_is_said_before_anything_is_sent():
    tools = [ToolDef(f"tool{n}", "", {}) for n in range(129)]
    assert len(sent("openai", ModelRequest([USER], tools=tools[1:]))["tools"]) == 128
    assert len(sent("codex", ModelRequest([USER], tools=tools))["tools"]) == 129
    with StandIn("openai", []) as api, pytest.raises(ProviderError, match=r"129 .* offer fewer"):
        ask(api, ModelRequest([USER], tools=tools))
    assert not api.requests


def test_a_turn_validates_against_the_original_and_records_the_warning(project):
    given = []

    async def perform(call):
        given.append(call.arguments)

    schemas = {"find": holding(**{"q[x]": TEXT | {"pattern": r"\S"}}), "odd": TEXT}
    common = {"description": "", "group": "search", "effects": frozenset({"read"})}
    operations = [
        Operation(name=n, schema=s, perform=perform, **common) for n, s in schemas.items()
    ]
    intent = {"name": "declare_intent", "input": {"summary": "Find", "capabilities": ["search"]}}
    finds = [{"name": "find", "input": {"q_x": text}} for text in (" ", "Ada")]
    with StandIn("openai", [*({"calls": [call]} for call in (intent, *finds)), "Done"]) as api:
        project.env |= api.env
        outcome = finish(project.host(operations=operations).start_turn("Go", model=api.model))
    assert (outcome.result, given) == ("Done", [{"q[x]": "Ada"}])
    first, *_, last = filter(is_model_call, project.records(outcome.session, Finished))
    assert "warnings" not in first.value
    assert "the tool odd was left out" in last.value["warnings"][0]


def test_a_program_is_told_once_in_a_run(caplog):
    def now() -> str:
        return "noon"

    with StandIn("openai", [{"calls": [{"name": "now"}]}, "Noon"]) as api:
        model = OpenAIModel("gpt-5", KEY, api.env["OPENAI_BASE_URL"])
        settings = AgentSettings(model_settings=ModelSettings(temperature=0))
        agent = Agent(name="clock", model=model, tools=[tool(now)], settings=settings)
        with caplog.at_level(logging.WARNING, "flux"):
            assert Runner.run_sync(agent, "When?").final_output == "Noon"
    assert caplog.messages == ["clock: temperature was left out, as gpt-5 does not take it"]
