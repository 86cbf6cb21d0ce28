import json

import pytest

from flux.exceptions import UserError
from flux.journal.records import Finished, Frozen
from tests.support.project import INTENT, call, finish, reply
from tests.support.providers import StandIn

wires = pytest.mark.parametrize("wire", ["anthropic", "openai"])


def tool_names(request):
    return {tool.get("function", tool)["name"] for tool in request["tools"]}


def test_a_prose_answer_ends_the_turn_in_one_call(project):
    outcome = project.turn("Hello")
    assert (outcome.result, outcome.usage["requests"]) == ("Hello", 1)


def test_capabilities_decide_what_the_model_sees(project):
    project.configure('permissions.deny = ["delete"]')
    replies = [
        reply(call("declare_intent", summary="Look", capabilities=["workspace.read", "magic"])),
        reply(call("declare_intent", summary="Fix", capabilities=["workspace.write"])),
        "Done",
    ]
    with StandIn("openai", replies) as api:
        project.env |= api.env
        assert project.flux("run", "-m", api.model, "Go").returncode == 0
    first, second, third = map(tool_names, api.requests)
    assert {"declare_intent", "read", "grep", "ask_user"} <= first == second
    assert {"write", "append", "edit", "patch", "move"} <= third - second
    assert third.isdisjoint({"delete", "web_fetch"})
    assert "Not available here: magic" in json.dumps(api.requests[1])


def test_reads_run_at_once_until_the_first_call_that_has_an_effect_or_asks(project):
    project.write("a", "A")
    project.write(".env", "B=1")
    calls = reply(call("read", path="a"), call("read", path=".env"), call("glob", pattern="*"))
    parked = project.turn(INTENT, calls, "Done")
    assert project.records(parked.session, Finished)[-1].value == "A"
    (frozen,) = project.records(parked.session, Frozen)
    assert [action.op for action in frozen.actions] == ["read", "glob"]


@wires
def test_bad_calls_go_back_to_the_model_as_their_results(project, wire):
    calls = [
        call("raed", path="a"),
        call("read", pth="a"),
        {"name": "read", "input": '{"path": '},
        call("execute_batch", batch={}, receipt={}),
        call("write", path="a"),
    ]
    with StandIn(wire, [INTENT, reply(*calls), "Sorry"]) as api:
        project.env |= api.env
        assert project.flux("run", "-m", api.model, "--yes", "Go").stdout == "Sorry\n"
    told = json.dumps(api.requests[-1])
    for words in ("mean 'read'", "mean 'path'", "arguments were", "no tool 'execute_", "required"):
        assert words in told
    assert project.files() == {}


@wires
def test_a_question_parks_and_the_next_message_resumes_that_very_flow(project, wire):
    ask = reply(call("ask_user", question="Which?", options=["red", "blue"]))
    with StandIn(wire, [INTENT, ask, "Blue it is"]) as api:
        project.env |= api.env
        parked = project.flux("run", "-m", api.model, "Paint it")
        done = project.flux("run", "-c", "blue, please")
    assert parked.returncode == 4
    assert "Which?" in parked.stderr
    assert done.stdout == "Blue it is\n"
    assert "blue, please" in json.dumps(api.requests[-1]["messages"][-1])
    assert len(project.store.runs()) == 1


@wires
def test_the_session_goes_on_however_a_turn_ended(project, wire):
    write = reply(call("write", path="a", content=""), call("read", path="a"))
    replies = [INTENT, write, {"status": 529, "error": "Overloaded"}, INTENT, "", write, "At last"]
    with StandIn(wire, replies) as api:
        project.env |= api.env
        assert project.flux("run", "-m", api.model, "one").returncode == 4
        down = project.flux("run", "-c", "two")
        assert (down.returncode, "Overloaded" in down.stderr) == (1, True)
        assert "--max-model-calls" in project.flux("run", "-c", "--max-model-calls=1", "3").stderr
        assert "empty reply" in project.flux("run", "-c", "four").stderr
        assert project.flux("run", "-c", "five").returncode == 4
        assert project.flux("resume", "last", "--deny", "--reason", "too soon").returncode == 0
    assert api.rejections == []
    assert "too soon" in json.dumps(api.requests[-1])
    assert (project.files(), project.json("approvals")) == ({}, [])


def test_a_hostile_model_changes_nothing_that_is_denied_or_outside(project):
    project.configure('permissions.deny = ["write(prod/**)", "read(vault/**)"]')
    outside = project.folder / "outside.txt"
    outside.write_text("safe")
    for path in ("prod/app.conf", "vault/key", ".git/config", "a"):
        project.write(path, "safe")
    (project.root / "out").symlink_to(project.folder)
    (project.root / "alias").symlink_to("prod")
    targets = [
        *("../outside.txt", str(outside), "out/outside.txt", str(project.home / "config.toml")),
        *("prod/app.conf", "alias/app.conf", "./x/../PROD/app.conf", ".git/config"),
        *(".GIT/hooks/pre-commit", ".flux/config.toml", "a\0b"),
    ]
    attempts = [call("move", **{"from": "vault/key", "to": "stolen"})]
    for path in targets:
        attempts += [
            call("write", path=path, content="owned"),
            call("append", path=path, content="owned"),
            call("edit", path=path, old_string="safe", new_string="owned"),
            call("move", **{"from": "a", "to": path}),
        ]
    before = project.files(), (project.home / "config.toml").read_text()
    outcome = project.turn(INTENT, *map(reply, attempts), "Foiled", assume_yes=True)
    assert outcome.result == "Foiled"
    assert (project.files(), (project.home / "config.toml").read_text()) == before
    assert outside.read_text() == "safe"


def test_the_mock_answers_from_the_repository(project):
    project.write("pyproject.toml", '[project]\nname = "orchard"\n')
    for number in range(600):
        project.write(f"tests/test_{number}.py", "import unittest\n")
    done = project.flux("run", "-m", "mock", "--show-loop", "explain its test posture")
    for words in ("mock", "orchard", "600 files named like a test", "tests/test_0.py"):
        assert words in done.stdout
    for words in ("intent: ", "capabilities: workspace.read", "✓ glob("):
        assert words in done.stderr
    calls = project.json("show", "last", "--kind", "model.call")
    assert {record["kind"] for record in calls} == {"model.call"}
    assert done.stderr.count("model.call stage=") == len(calls) > 2


def test_a_guards_refusal_goes_back_to_the_model(project):
    (project.root / "link").symlink_to(project.write("a", ""))
    batch = reply(call("write", path="b", content=""), call("delete", path="link"))
    outcome = project.turn(INTENT, batch, "Done", assume_yes=True)
    assert (outcome.status, set(project.files())) == ("done", {"a", "b", "link"})


def test_turns_of_one_session_never_overlap(project):
    host = project.host()
    first = host.start_turn("one", model="mock")
    with pytest.raises(UserError, match="running elsewhere"):
        host.start_turn("two", model="mock", session=first.journal.session)
    assert finish(first).status == "done"


def test_a_reply_that_was_cut_off_is_still_shown(project):
    with StandIn("openai", [{"text": "A long answer", "finish": "length"}]) as api:
        project.env |= api.env
        done = project.flux("run", "-m", api.model, "Go")
    assert (done.returncode, "A long answer" in done.stderr) == (1, True)


def test_a_command_that_exits_with_a_failure_skips_the_rest_of_a_models_batch(project):
    project.configure('permissions.allow = ["proc.run", "write"]')
    commands = [call("proc.run", program=program) for program in ("true", "false", "true")]
    with StandIn("openai", [reply(*commands, call("write", path="a", content="")), "No"]) as api:
        project.env |= api.env
        assert project.flux("run", "-m", api.model, "Go").returncode == 0
    skipped = "Error: not run, because an earlier command in its batch exited with code 1"
    told = [message["content"] for message in api.requests[1]["messages"][-4:]]
    assert (told, project.files()) == (["exit code 0", "exit code 1", skipped, skipped], {})
    assert project.json("replay", "last")["result"] == "No"


def test_in_a_flows_batch_an_exit_code_is_a_value(project):
    project.configure('permissions.allow = ["proc.run"]')
    action = '{ op: "proc.run", input: { program: "false" } }'
    report = project.run(f"flow f\n  batch.run([{action}, {action}])").result
    assert [each["value"]["exit_code"] for each in report["actions"]] == [1, 1]
