"""Each model is sent only the options that it takes, its own limit, and a schema to enforce."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Literal, NotRequired, TypedDict

import jsonschema_rs
import pydantic
import pytest
from msgspec import Meta

from flux import Agent, ModelBehaviorError, Runner
from flux.models import OpenAIModel
from flux.models.base import Message, ModelRequest, ModelSettings, ToolDef
from flux.schemas import Shape
from tests.models.test_wires import USER, ask
from tests.support.project import finish
from tests.support.providers import KEY, StandIn

TOOLS = [ToolDef("fs.read", "", {})]
BEDROCK_SONNET = "aws/us.anthropic.claude-sonnet-4-6"


def exchange(model, reply="ok", messages=(USER,), tools=None, schema=None, **settings):
    """The request as the server got it, and the reply."""
    wire, _, name = model.partition("/")
    request = ModelRequest([*messages], None, tools, schema, ModelSettings(**settings))
    with StandIn(wire, [reply], name) as api:
        response = ask(api, request)
    return api.requests[0], response


@pytest.mark.parametrize(
    ("model", "wanted", "limit"),
    [
        ("anthropic/claude-opus-5-6", None, 128_000),
        ("anthropic/claude-haiku-4-5", None, 64_000),
        ("anthropic/claude-haiku-4-5", 100_000, 64_000),
        ("anthropic/claude-opus-4-1", None, 32_000),
        ("anthropic/claude-3-5-haiku-latest", None, 8_192),
        ("anthropic/local", None, 32_000),
        ("anthropic/local", 200_000, 200_000),
        (BEDROCK_SONNET, None, 128_000),
    ],
)
def test_a_wire_that_needs_a_limit_gets_the_models_own(model, wanted, limit):
    body, _ = exchange(model, max_tokens=wanted)
    assert (body.get("max_tokens") or body["inferenceConfig"]["maxTokens"]) == limit


def test_an_older_claude_is_left_room_for_its_input():
    long = [Message("user", "word " * 112_000)]
    body, _ = exchange("anthropic/claude-sonnet-4-20250514", messages=long)
    assert 10_000 < body["max_tokens"] < 60_000


@pytest.mark.parametrize(
    ("config", "most"),
    [("[max_output_tokens]\nanthropic = 5000", 5_000), ("[context_windows]\nanthropic = 30000", 0)],
)
def test_the_users_limit_and_window_apply(project, config, most):
    project.configure(config)
    with StandIn("anthropic", ["Hi"]) as api:
        project.env |= api.env
        assert finish(project.host().start_turn("Go", model=api.model)).result == "Hi"
    limit = api.requests[0]["max_tokens"]
    assert limit == most if most else 20_000 < limit < 30_000


@pytest.mark.parametrize(
    ("model", "effort", "kept"),
    [
        ("openai/gpt-4.1", "high", ["temperature", "top_p", "presence_penalty", "stop"]),
        ("openai/gpt-5", None, []),
        ("openai/o3", None, []),
        ("openai/gpt-5.4", None, ["temperature", "top_p", "presence_penalty"]),
        ("openai/gpt-oss-20b", "low", ["temperature", "top_p", "presence_penalty", "stop"]),
        ("codex/gpt-4o", "low", ["temperature", "top_p"]),
        ("codex/gpt-5.4", "low", []),
        ("codex/gpt-6.2-sol", None, []),
        ("codex/gpt-5.6-sol", "none", ["temperature", "top_p"]),
        ("anthropic/claude-haiku-4-5", None, ["temperature"]),
        ("anthropic/claude-opus-5-6", None, []),
    ],
)
def test_sampling_goes_only_to_models_that_take_it(model, effort, kept):
    settings = {"temperature": 0, "top_p": 0.5, "presence_penalty": 1, "stop": ["END"]}
    body, response = exchange(model, effort=effort, seed=1, **settings)
    assert [name for name in settings if name in body] == kept
    assert any("temperature" in each for each in response.warnings) == (not kept)


@pytest.mark.parametrize(
    ("model", "forced"),
    [
        ("anthropic/claude-opus-5-6", False),
        ("anthropic/claude-opus-5", True),
        ("anthropic/claude-haiku-5-5", True),
        ("aws/us.anthropic.claude-sonnet-5-6", False),
        ("aws/us.meta.llama4-maverick-17b-instruct-v1:0", False),
        ("openai/anthropic/claude-sonnet-5.5", False),
    ],
)
def test_a_model_that_cannot_be_forced_is_asked(model, forced):
    body, response = exchange(model, tools=TOOLS, tool_choice="fs.read")
    choice = body.get("tool_choice") or body["toolConfig"].get("toolChoice")
    assert ("fs_read" in json.dumps(choice)) == forced
    assert ("a call to the tool fs_read" in json.dumps(body)) != forced
    assert bool(response.warnings) != forced


@pytest.mark.parametrize("model", ["codex/m", "openai/gpt-5"])
@pytest.mark.parametrize(
    ("text", "kept", "calls"),
    [("Hello END more", "Hello ", 0), ("One\n\nEND", "One", 0), ("Not the EN", "Not the EN", 1)],
)
def test_a_stop_sequence_that_cannot_be_sent_still_ends_the_reply(model, text, kept, calls):
    reply = {"text": text, "calls": [{"name": "fs.read"}]}
    _, response = exchange(model, reply, stop=["END", "\n\n"])
    assert (response.content, len(response.tool_calls)) == (kept, calls)
    assert response.finish_reason == ("tool_calls" if calls else "stop")
    assert response.usage.total_tokens == 110


class Place(TypedDict):
    city: str
    street: NotRequired[str]


@dataclass
class Trip:
    days: Annotated[int, Meta(ge=1)]
    stops: list[Place]
    mode: Literal["rail", "road"] = "rail"
    note: str | None = "none"


class Review(pydantic.BaseModel):
    stars: int = pydantic.Field(ge=1, le=5)
    title: str = pydantic.Field(max_length=40, pattern=r"\S")
    tags: list[str] = pydantic.Field(default_factory=list)
    reply: "Reply | None" = None


class Reply(pydantic.BaseModel):
    text: str = ""


@dataclass
class Tree:
    children: "list[Tree]" = field(default_factory=list)


def enforced(model, kind):
    body, _ = exchange(model, schema=Shape(kind).schema)
    match body:
        case {"response_format": {"json_schema": found}} | {"text": {"format": found}}:
            return found["schema"] if found["strict"] else None
        case {"output_config": {"format": found}}:
            return found["schema"]
        case {"outputConfig": {"textFormat": found}}:
            return json.loads(found["structure"]["jsonSchema"]["schema"])
    assert "matches this schema" in json.dumps(body)
    return None


@pytest.mark.parametrize(
    "model", ["openai/gpt-5", "codex/gpt-6-sol", "anthropic/claude-opus-5-6", BEDROCK_SONNET]
)
def test_ordinary_types_are_enforced(model):
    trip = {"days": 2, "stops": [{"city": "Rome", "street": "A"}], "mode": "rail", "note": None}
    review = {"stars": 5, "title": "Good", "tags": [], "reply": {"text": ""}}
    for kind, value in ((Trip, trip), (Review, review)):
        schema = enforced(model, kind)
        assert jsonschema_rs.is_valid(schema, value)
        assert not jsonschema_rs.is_valid(schema, value | {"made_up": 1})
    assert "maxLength: 40" in json.dumps(schema)
    assert enforced(model, dict[str, int]) is None
    assert (enforced(model, Tree) is None) == ("claude" in model)


def test_a_model_that_may_not_enforce_a_schema_reads_it_in_the_prompt():
    assert enforced("anthropic/claude-sonnet-4-20250514", Trip) is None
    for model in ("anthropic/local", "codex/local"):
        assert "matches this schema" in json.dumps(exchange(model, schema=Shape(Trip).schema)[0])


def answered(kind, *answers):
    with StandIn("openai", list(map(json.dumps, answers))) as api:
        model = OpenAIModel("gpt-5", KEY, api.env["OPENAI_BASE_URL"])
        return Runner.run_sync(Agent(name="a", model=model, output_type=kind), "Go").final_output


def test_null_stands_for_an_optional_field_unless_it_is_a_value():
    given = {"days": 2, "stops": [{"city": "Rome", "street": None}], "mode": "rail", "note": None}
    assert jsonschema_rs.is_valid(enforced("openai/gpt-5", Trip), given)
    assert answered(Trip, given) == Trip(2, [{"city": "Rome"}], "rail", None)
    review = {"stars": 5, "title": "Good", "tags": None, "reply": None}
    assert answered(Review, review) == Review(stars=5, title="Good")


def test_the_answer_is_still_held_to_the_original_bounds():
    wrong = {"stars": 5, "title": "x" * 41}
    with pytest.raises(ModelBehaviorError, match="at most 40"):
        answered(Review, wrong, wrong)


@pytest.mark.parametrize(
    ("count", "length", "is_strict"), [(250, 70, True), (251, 70, False), (200, 700, False)]
)
def test_openai_is_not_asked_to_enforce_more_text_than_it_takes(count, length, is_strict):
    values = tuple(str(number).zfill(length) for number in range(count))
    assert (enforced("openai/gpt-5", Literal[values]) is not None) == is_strict
