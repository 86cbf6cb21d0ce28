"""Models that repeat themselves, quote their numbers or misspell a path."""

import asyncio
import json

import pytest

from flux import Agent, Runner, testing, tool
from flux.journal.records import Finished, Replied
from flux.loop.arguments import read_arguments
from tests.support.project import call, reply
from tests.support.providers import StandIn

APPEND = call("append", path="log", content="x")
GLOB = call("glob", pattern="*.py")


def told(project, outcome):
    """The result of each of the model's calls."""
    finished = [record for record in project.records(outcome.session, Finished) if record.use]
    return [record.error.message if record.error else record.value for record in finished]


def test_a_repeated_call_is_warned_of_at_the_third_time_and_stopped_at_the_sixth(project):
    with StandIn("openai", [reply(APPEND)] * 49) as api:
        project.env |= api.env
        done = project.flux("run", "-m", api.model, "--yes", "Go")
        assert project.json("replay", "last")["error"] in done.stderr
    warned = ["same call" in request["messages"][-1]["content"] for request in api.requests]
    assert warned == [False, False, False, True, True, True]
    assert (done.returncode, project.read("log"), api.rejections) == (1, "x" * 6, [])
    assert "called append(" in done.stderr
    earlier, later = (request["messages"] for request in api.requests[-2:])
    assert later[: len(earlier)] == earlier


@pytest.mark.parametrize(
    "replies",
    [
        [reply(APPEND), reply(GLOB)] * 9,
        [reply(APPEND, call("now"), call("read", path="log"))] * 9,
        [reply(APPEND, call("path_exists", path=str(n))) for n in range(9)],
    ],
    ids=["in a cycle", "beside results that change", "beside new reads"],
)
def test_other_calls_do_not_hide_a_repeated_effect(project, replies):
    outcome = project.turn(*replies, "Done", assume_yes=True)
    assert (outcome.status, project.read("log")) == ("failed", "x" * 6)


def test_a_repeated_failure_stays_a_failure_and_is_stopped(project):
    with StandIn("anthropic", [reply(call("read", path="nothing"))] * 9) as api:
        project.env |= api.env
        assert project.flux("run", "-m", api.model, "Go").returncode == 1
    (result,) = api.requests[-1]["messages"][-1]["content"]
    assert (len(api.requests), result["is_error"]) == (6, True)
    assert "does not exist\n[You have now made this same call 5 times" in result["content"]


@pytest.mark.parametrize(
    "replies",
    [
        [reply(call("now"))] * 9,
        [reply(call("proc.output", id="1"))] * 9,
        [reply(call("proc.run", program="sleep", args=["0"]), GLOB)] * 7,
        [reply(call("proc.run", program="sh", args=["-c", "/bin/sleep 0; echo wait"]))] * 7,
        [reply(call("write", path="a", content=str(n)), GLOB) for n in range(9)],
        [reply(*[APPEND] * 9)],
    ],
    ids=["a clock", "a process", "after a sleep", "in a shell", "after new edits", "in one reply"],
)
def test_polling_and_progress_are_no_repeats(project, replies):
    project.configure('permissions.allow = ["proc.run", "write", "append"]')
    outcome = project.turn(*replies, "Done")
    assert (outcome.result, project.records(outcome.session, Replied)) == ("Done", [])


def test_the_count_outlives_the_process_and_starts_again_with_the_next_turn(project):
    model = project.script(*[reply(APPEND)] * 8, "Done")
    project.flux("run", "-m", model, "Go")
    codes = [project.flux("resume", "last", "--approve").returncode for _ in range(6)]
    assert codes == [4, 4, 4, 4, 4, 1]
    assert project.flux("run", "-c", "--yes", "Go on").stdout == "Done\n"


def test_a_segment_and_a_sub_agent_are_stopped_too(project):
    flow = 'flow f\n  return ai_segment(goal: "Look", tools: ["glob"], max_rounds: 20)'
    outcome = project.run(flow, model=project.script(*[reply(GLOB)] * 20))
    assert outcome.result == {"result": "", "stopped": "repeating", "rounds": 6}
    task = reply(call("task", role="scout", task="Look"))
    outcome = project.turn(task, *[reply(GLOB)] * 6, "Done")
    assert "scout was stopped, as it kept repeating" in told(project, outcome)[-1]


def test_quoted_numbers_and_lists_are_taken_as_their_types(project):
    project.write("a", "1\n2\n3\n")
    edits = json.dumps([{"old_string": "3", "new_string": "4"}])
    calls = [
        call("read", path="a", offset="1", limit=" 1 "),
        call("read_many", paths='["a"]'),
        call("patch", path="a", edits=edits),
        call("write", path="2", content="[1]"),
    ]
    outcome = project.turn(reply(*calls), "Done", assume_yes=True)
    assert told(project, outcome)[:2] == ["2\n", "==> a <==\n1\n2\n3\n"]
    assert project.files() == {"a": b"1\n2\n4\n", "2": b"[1]"}
    assert project.json("replay", outcome.session)["status"] == "done"


@pytest.mark.parametrize(
    ("schema", "given", "taken"),
    [
        ({"type": "boolean"}, "False", False),
        ({"type": "number"}, "2.5", 2.5),
        ({"type": ["integer", "null"]}, "None", None),
        ({"enum": [1, 2]}, "2", 2),
        ({"$ref": "#/$defs/count"}, "2", 2),
        (
            {"anyOf": [{"type": "null"}, {"type": "array", "items": {"type": "integer"}}]},
            '["1"]',
            [1],
        ),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, {"a": "1"}, {"a": 1}),
        # Each of these could mean something else, or nothing.
        ({"type": ["integer", "string"]}, "2", "2"),
        ({"anyOf": [{"type": "integer"}, {}]}, "2", "2"),
        ({}, "2", "2"),
        ({"$ref": "#text"}, "{}", "{}"),
        ({"type": "integer"}, "2.5", "2.5"),
        ({"type": "integer"}, "007", "007"),
        ({"type": "integer"}, "true", "true"),
        ({"type": "boolean"}, "1", "1"),
        ({"type": "number"}, "1,000", "1,000"),
        ({"type": "array"}, "-q tests", "-q tests"),
    ],
)
def test_text_is_converted_only_where_it_has_one_meaning(schema, given, taken):
    named = {"count": {"type": "integer"}, "text": {"$anchor": "text", "type": "string"}}
    whole = {"type": "object", "properties": {"it": schema}, "$defs": named}
    got = read_arguments(json.dumps({"it": given}), whole, None)["it"]
    assert (got, type(got)) == (taken, type(taken))


def test_text_is_converted_under_alternatives_at_the_top():
    schema = {"anyOf": [{"properties": {name: {"type": "integer"}}} for name in "ab"]}
    assert read_arguments('{"b": "2"}', schema, None) == {"b": 2}


def test_a_python_tool_gets_its_declared_type_and_a_flow_gets_no_conversion(project):
    @tool
    def double(n: int) -> int:
        return n * 2

    model = testing.ScriptedModel([testing.call("double", n="21"), "Done"])
    asyncio.run(Runner.run(Agent("a", model=model, tools=[double]), "Go"))
    assert model.requests[-1].messages[-1].content == "42"
    project.write("a", "")
    outcome = project.run('flow f(n: Any)\n  return read(path: "a", offset: n)', {"n": "2"})
    assert "offset must be" in outcome.error


@pytest.mark.parametrize(
    ("wrong", "nearest"),
    [
        (call("read", path="src/ordres.py"), "'src/shop/orders.py'"),
        (call("read", path="orders.py"), "'src/shop/orders.py' or 'tests/test_orders.py'"),
        (call("read_many", paths=["README.md", "readme.MD"]), "'README.md'"),
        (call("grep", pattern="x", path="shop"), "'src/shop'"),
        (call("edit", path="shop/orders.py", old_string="a", new_string="b"), "'src/shop/orders"),
    ],
)
def test_a_missing_path_gets_the_nearest_ones(project, wrong, nearest):
    for path in ("README.md", "src/shop/orders.py", "tests/test_orders.py"):
        project.write(path, "a")
    outcome = project.turn(reply(wrong), "Done", assume_yes=True)
    assert f"does not exist; did you mean {nearest}" in told(project, outcome)[0]


@pytest.mark.parametrize("rule", ["read(private/**)", "glob"])
def test_no_path_is_suggested_that_glob_would_not_list(project, rule):
    project.configure(f'permissions.deny = ["{rule}"]')
    project.write("private/salaries.csv", "")
    outcome = project.turn(reply(call("read", path="salaries.csv")), "Done")
    assert told(project, outcome) == ["'salaries.csv' does not exist"]


def test_a_turn_that_runs_out_of_calls_says_what_was_done_and_how_to_go_on(project):
    edits = [call("write", path=path, content="") for path in ("a", "b")]
    failing = call("proc.run", program="false")
    model = project.script(reply(GLOB, *edits, failing), reply(APPEND), "Done")
    stopped = project.flux("run", "-m", model, "--yes", "--no-sandbox", "--max-model-calls=2", "Go")
    assert stopped.returncode == 1
    assert stopped.stderr.splitlines()[-4:-1] == [
        "  - changed a, b, log",
        '  - called proc.run({"program":"false"}), which exited with 1',
        "  - made 1 call that changed nothing",
    ]
    assert "flux run --continue" in stopped.stderr
    assert project.flux("run", "--continue", "go on").stdout == "Done\n"


def test_a_path_that_its_batch_deletes_is_not_suggested_for_itself(project):
    project.write("a.txt", "a")
    edit = call("edit", path="a.txt", old_string="a", new_string="b")
    outcome = project.turn(reply(call("delete", path="a.txt"), edit), "Done", assume_yes=True)
    assert told(project, outcome)[-1] == "'a.txt' does not exist"
