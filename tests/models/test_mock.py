"""The mock, driven by a small loop over a workspace that is a dict."""

import asyncio
import json
import re
from collections import Counter
from fnmatch import fnmatchcase

import pytest
from jsonschema_rs import validator_for

from flux.exceptions import ProviderError
from flux.models.base import Message, ModelRequest, ToolDef
from flux.models.mock import MockModel

GROUPS = {"workspace.read": ["glob", "read", "grep"], "workspace.write": ["write", "append"]}
INSPECT = "inspect this repository and explain its test posture"


def matches(path, pattern):
    if braces := re.fullmatch(r"(.*)\{(.*)\}", pattern):
        return any(matches(path, braces[1] + option) for option in braces[2].split(","))
    if pattern.startswith("/"):
        return "/" not in path and fnmatchcase(path, pattern[1:])
    return fnmatchcase(f"/{path}" if "/" in pattern else path.rpartition("/")[2], pattern)


class Loop:
    def __init__(self, files=None, tools=("declare_intent",), errors=None):
        self.files, self.first_tools, self.errors = files or {}, tools, errors or {}
        self.messages, self.replies = [], []

    def turn(self, prompt):
        self.tools = list(self.first_tools)
        self.messages.append(Message("user", prompt))
        for _ in range(6):
            request = ModelRequest(self.messages, tools=[ToolDef(n, "", {}) for n in self.tools])
            reply = asyncio.run(MockModel().complete(request))
            self.messages.append(Message("assistant", reply.content, tool_calls=reply.tool_calls))
            if not reply.tool_calls:
                assert "mock" in reply.content
                return reply.content
            self.replies.append([call.name for call in reply.tool_calls])
            for call in reply.tool_calls:
                assert call.name in self.tools
                error = self.errors.get(call.name)
                view = error or getattr(self, call.name)(**json.loads(call.arguments))
                self.messages.append(
                    Message("tool", view, call.id, call.name, is_error=bool(error))
                )
        pytest.fail("the mock never answered")

    def declare_intent(self, summary, capabilities):
        self.tools += [name for group in capabilities for name in GROUPS[group]]
        return "ok"

    def glob(self, pattern):
        found = sorted(path for path in self.files if matches(path, pattern))
        lines = ["1 file" if len(found) == 1 else f"{len(found)} files", *found[:500]]
        if len(found) > 500:
            folders = Counter(path.split("/")[0] if "/" in path else "." for path in found)
            counts = ", ".join(f"{name}/ {count}" for name, count in folders.most_common(40))
            lines += ["[the rest are not shown]", f"[by folder: {counts}]"]
        return "\n".join(lines)

    def read(self, path, limit=None):
        lines = self.files[path].splitlines()[:limit]
        return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))

    def write(self, path, content):
        self.files[path] = content
        return f"wrote {len(content)} bytes"

    def append(self, path, content):
        return self.write(path, self.files.get(path, "") + content)


def test_it_declares_explores_and_answers_from_what_came_back():
    loop = Loop(
        {
            "README.md": "```\n# not this\n```\n# Kestrel [![ci](a)](b)\n",
            "pyproject.toml": '[tool.x]\nname = "no"\n[project]\nname = "kestrel-py"\n',
            "[id].py": "",
            "src/a.py": "",
            "tests/conftest.py": "",
            "tests/test_a.py": "import pytest\n",
        }
    )
    answer = loop.turn(INSPECT)
    assert loop.replies == [["declare_intent"], ["glob"] * 4, ["read"] * 3]
    for claim in (
        'README.md is titled "Kestrel"',
        'pyproject.toml names it "kestrel-py"',
        "I found 6 files.",
        "top level, 3 files: README.md, [id].py, pyproject.toml",
        "tests/ has 2 files",
        "1 file named like a test",
        "tests/test_a.py imports pytest",
    ):
        assert claim in answer


@pytest.mark.parametrize(
    ("path", "text", "claim"),
    [
        ("package.json", '{"author": {"name": "no"},\n"name": "@a/b"}', 'names it "@a/b"'),
        ("package.json", "{", "no name in package.json"),
        ("Cargo.toml", '[package]\nname = "crab"', 'names it "crab"'),
        ("Cargo.toml", "[workspace]", "no name in Cargo.toml"),
        ("go.mod", "module example.com/go\n", 'names it "example.com/go"'),
        ("README.rst", "=====\nHeron\n=====\n", 'titled "Heron"'),
        ("README", "Some words.", "no name in README"),
    ],
)
def test_the_name_is_what_the_file_says(path, text, claim):
    assert claim in Loop({path: text}).turn(INSPECT)


def test_counts_are_true_when_listings_are_cut():
    paths = [f"m{n}.py" for n in range(600)] + [f"test/test_{n}.py" for n in range(900)]
    answer = Loop(dict.fromkeys([*paths, "zoo, b/a.py", "test/README"], "")).turn(INSPECT)
    for claim in (
        "no README and no manifest",
        "I found 1502 files.",
        "top level, 600 files",
        "test/ has 901 files",
        "zoo, b/ has 1 file",
        "900 files named like a test",
        "- test/test_0.py",
        "- and 870 more",
    ):
        assert claim in answer


def test_an_empty_folder_is_called_empty_and_a_failed_listing_is_not():
    assert "Layout: I found no files." in Loop().turn(INSPECT)
    answer = Loop(errors={"glob": "denied by rule 3"}).turn(INSPECT)
    assert "denied by rule 3" in answer
    assert "I found" not in answer


def test_it_works_without_an_intent_call_without_a_grant_and_without_tools():
    assert "I found 1 file." in Loop({"a": ""}, tools=["glob", "read"]).turn(INSPECT)
    assert "seen no files" in Loop(errors={"declare_intent": "not permitted"}).turn(INSPECT)
    assert "not changed a.txt" in Loop(tools=[]).turn("create a.txt")


@pytest.mark.parametrize(
    ("prompt", "path", "content"),
    [
        ('write "hello" to notes.txt', "notes.txt", "hello\n"),
        ("Please write hello world into docs/a.md.", "docs/a.md", "hello world\n"),
        ('write "go to a.b" to "my notes"', "my notes", "go to a.b\n"),
        ("create foo.txt with a link to b.md", "foo.txt", "a link to b.md\n"),
        ("create a file named .env containing 'A=1'", ".env", "A=1\n"),
        ("append a line to LOG.md", "LOG.md", "old\nA line from Flux's mock model.\n"),
        ("append the line 'new' to the end of LOG.md", "LOG.md", "old\nnew\n"),
        ("add a line to LOG.md saying new", "LOG.md", "old\nnew\n"),
    ],
)
def test_it_makes_the_edit_that_was_asked_for(prompt, path, content):
    loop = Loop({"LOG.md": "old\n"})
    assert f"to {path} is done" in loop.turn(prompt)
    assert loop.files == {"LOG.md": "old\n", path: content}


@pytest.mark.parametrize(
    "prompt", ["what would write to a.txt?", "look, but do not write to a.txt", "write a poem"]
)
def test_it_edits_nothing_unasked(prompt):
    loop = Loop()
    loop.turn(prompt)
    assert loop.files == {}


@pytest.mark.parametrize(
    ("error", "outcome"), [("denied by the user", "was denied"), ("it is a folder", "failed")]
)
def test_it_reports_an_edit_that_did_not_happen(error, outcome):
    answer = Loop(errors={"write": error}).turn("create a.txt")
    assert f"The write to a.txt {outcome}. The result said: {error}" in answer


def test_the_task_is_the_last_message_and_ids_never_repeat():
    loop = Loop()
    assert "I found no files." in loop.turn(INSPECT)
    loop.turn("create a.txt")
    assert "I found 1 file." in loop.turn(INSPECT)
    ids = [message.tool_call_id for message in loop.messages if message.role == "tool"]
    assert len(ids) == len(set(ids))


def structured(schema):
    request = ModelRequest([Message("user", "Go")], output_schema=schema)
    return json.loads(asyncio.run(MockModel().complete(request)).content)


@pytest.mark.parametrize(
    "field",
    [
        True,
        {"enum": [3, 4]},
        {"const": None},
        {"type": ["null", "string"]},
        {"type": "string", "minLength": 90, "maxLength": 95},
        {"type": "string", "format": "date-time"},
        {"type": "string", "pattern": r"^(?:BUG|TASK)-\d{3,}(\.[a-z]+)?$"},
        {"type": "integer", "exclusiveMinimum": 100, "multipleOf": 7},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "integer", "exclusiveMaximum": -20},
        {"type": "array", "items": {"type": "string"}, "minItems": 3, "uniqueItems": True},
        {"type": "array", "prefixItems": [{"type": "boolean"}], "minItems": 2},
        {"type": "object", "minProperties": 2, "additionalProperties": {"type": "integer"}},
        {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        {"oneOf": [{"type": "integer"}, {"type": "number"}, {"type": "boolean"}]},
        {"allOf": [{"$ref": "#/$defs/named"}, {"required": ["other"]}]},
        {"not": {"type": "string"}},
    ],
    ids=json.dumps,
)
def test_an_output_schema_gets_a_valid_instance(field):
    named = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    schema = {"properties": {"x": field}, "required": ["x"], "$defs": {"named": named}}
    validator_for(schema, validate_formats=True).validate(structured(schema))


def test_a_schema_that_nothing_meets_is_an_error():
    with pytest.raises(ProviderError, match="found no value"):
        structured({"type": "integer", "minimum": 2, "maximum": 1})
