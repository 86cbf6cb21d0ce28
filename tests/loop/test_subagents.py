import asyncio
import json
import os
import pty
import subprocess
from itertools import count

import pytest
from msgspec.structs import replace

from flux.envelope.approval import Review
from flux.host.entrypoints import user_files
from flux.host.undo import start_undo
from flux.journal.records import ENDED, Finished, Started
from flux.journal.stores.memory import MemoryStore
from flux.loop.subagents import MOST_AT_ONCE
from flux.models.base import ModelResponse
from flux.models.scripted import ScriptFileModel
from tests.support.crashes import Crashing
from tests.support.project import FLUX, call, finish, reply
from tests.support.providers import StandIn

INTENT = reply(call("declare_intent", summary="Delegate", capabilities=["agents"]))
YES = Review(True, "ada")
WRITE = reply(call("write", path="a", content="A"))


def task(role, text="Go"):
    return call("task", role=role, task=text)


def role(project, name, *replies, more=""):
    """A project's role, which plays a script of its own."""
    project.write(f".flux/{name}.json", json.dumps(replies))
    head = f"description: Is {name}\nmodel: mock/.flux/{name}.json\n{more}"
    project.write(f".flux/agents/{name}.md", f"---\n{head}\n---\nBe {name}.")


def flow(name):
    return f'flow main\n  task(role: "{name}", task: "Go")'


def errors(project, outcome):
    return [f.error.message for f in project.records(outcome.session, Finished) if f.error]


def answers(records):
    done = (r for r in records if isinstance(r, Finished) and r.op == "task")
    return sorted(r.error.message if r.error else r.value for r in done)


def pair(project):
    """A turn in which one sub-agent only reads, and the other needs approval."""
    project.write("log", "0")
    project.write("notes", "N")
    role(project, "reader", reply(call("read", path="notes")), "It says N")
    adding = reply(call("append", path="log", content="1")) | {"text": "Adding"}
    role(project, "writer", adding, "Added")
    return INTENT, reply(task("writer"), task("reader"), call("read", path="notes")), "Both done"


def test_one_parks_its_parent_after_its_sibling_ends_and_goes_on_after_a_restart(project):
    parked = project.turn(*pair(project))
    assert (parked.status, len(parked.pending)) == ("awaiting_approval", 1)
    assert answers(project.records(parked.session)) == ["It says N"]

    project.write(".flux/agents/writer.md", "Broken since")
    done = project.resume(parked.session, YES)
    assert (done.result, project.read("log"), done.usage["requests"]) == ("Both done", "01", 7)
    assert answers(project.records(done.session)) == ["Added", "It says N"]

    host = project.host(assume_yes=True)
    assert asyncio.run(host.replay(done.session)).result == "Both done"
    assert finish(start_undo(host, project.store.runs(done.session)[0])).status == "done"
    assert project.read("log") == "0"


def test_a_crash_at_any_write_is_resumed_with_each_effect_once(project):
    replies = pair(project)
    for at in count():
        project.write("log", "0")
        store = MemoryStore()
        crashing = Crashing(store, at)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(project, "store", store)
            project.turn(*replies, store=crashing, assume_yes=True)
            (info,) = store.runs()
            if info.status not in ENDED:
                assert project.resume(info.session, assume_yes=True).result == "Both done", at
            assert answers(project.records(info.session)) == ["Added", "It says N"], at
            assert asyncio.run(project.host().replay(info.session)).result == "Both done"
        assert project.read("log") == "01", at
        if not crashing.crashed:
            break
    assert at > 25


class Crowd:
    """Sub-agents' requests wait until `size` of them are waiting. The parent's are scripted."""

    def __init__(self, size, *replies):
        self.parent, self.size = ScriptFileModel(replies), size
        self.full, self.inside, self.most, self.requests = asyncio.Event(), 0, 0, []

    async def complete(self, request):
        if "You are a sub-agent" not in request.system_prompt:
            self.requests.append(request)
            request.extra.clear()
            return await self.parent.complete(request)
        self.inside += 1
        self.most = max(self.most, self.inside)
        if self.inside == self.size:
            self.full.set()
        await self.hold()
        self.inside -= 1
        return ModelResponse(content=f"Did {request.messages[0].content}")

    async def hold(self):
        await self.full.wait()
        await asyncio.sleep(0.02)


def test_several_run_at_once_up_to_the_bound(project):
    tasks = [task("scout", str(number)) for number in range(MOST_AT_ONCE + 3)]
    model = Crowd(MOST_AT_ONCE, INTENT, reply(*tasks), "Done")
    assert asyncio.run(project.host().run_turn("Go", model=model)).result == "Done"
    assert model.most == MOST_AT_ONCE
    results = [message.content for message in model.requests[-1].messages[-len(tasks) :]]
    assert results == [f"Did {number}" for number in range(len(tasks))]


def test_those_in_parallel_arms_run_at_once_and_replay(project):
    source = """flow main
  parallel
    branch left
      task(role: "scout", task: "L")
    branch right
      task(role: "planner", task: "R")
  [left, right]
"""
    host = project.host()
    outcome = asyncio.run(host.run_flow(source, model=Crowd(2)))
    assert outcome.result == ["Did L", "Did R"]
    assert asyncio.run(host.replay(outcome.session)).result == outcome.result


def test_cancelling_stops_them_all_and_leaves_a_valid_history(project):
    model = Crowd(2, INTENT, reply(task("scout"), task("scout")), "Next")
    model.hold = asyncio.Event().wait

    async def cancel_and_go_on():
        host = project.host()
        turn = asyncio.create_task(host.run_turn("Go", model=model))
        await model.full.wait()
        turn.cancel()
        await asyncio.wait([turn])
        (info,) = project.store.runs()
        assert (info.status, (await host.replay(info.session)).status) == ("cancelled",) * 2
        return await host.run_turn("Again", model=model, session=info.session)

    assert asyncio.run(cancel_and_go_on()).result == "Next"
    *_, asking, first, second, _ = model.requests[-1].messages
    assert [first.tool_call_id, second.tool_call_id] == [c.id for c in asking.tool_calls]
    assert "Interrupted" in first.content


def test_two_that_change_one_file_meet_the_hash_check(project):
    project.write("a", "old")
    for name in ("one", "two"):
        role(project, name, reply(call("write", path="a", content=name)), "Tried")
    outcome = project.turn(INTENT, reply(task("one"), task("two")), "Done")
    first, second = outcome.pending
    project.resume(outcome.session, YES, step=first["step"])
    written = project.read("a")
    assert project.resume(outcome.session, YES, step=second["step"]).result == "Done"
    (refusal,) = errors(project, outcome)
    assert ("changed" in refusal, project.read("a")) == (True, written)


def test_scope_only_narrows_and_nobody_is_asked_a_question(project):
    project.write("w.flux", 'flow w\n  write(path: "a", content: "A")')
    role(project, "inner", WRITE, "No", more="tools: write")
    tries = [WRITE, reply(call("flow_run", path="w.flux")), reply(task("inner"))]
    question = reply(call("ask_user", question="?"))
    role(project, "outer", *tries, question, "No", more="tools: [Read, flows, agents]")
    outcome = project.run(flow("outer"), model="mock", assume_yes=True)
    *refusals, asked = errors(project, outcome)
    assert [("write is not among the tools" in text) for text in refusals] == [True] * 4
    assert "no tool 'ask_user'" in asked
    assert (outcome.result, "a" in project.files()) == ("No", False)


def test_it_has_its_parents_scope_meters_and_limits(project):
    role(project, "free", WRITE, "No")
    inside = 'flow main\n  {}\n    task(role: "free", task: "Go")'
    for guard, refusal in [('with_tools ["task"]', "not among"), ("budget 1", "budget")]:
        outcome = project.run(inside.format(guard), model="mock", assume_yes=True)
        assert refusal in errors(project, outcome)[0]
    assert "a" not in project.files()
    model = project.script(INTENT, reply(task("free")), "Done")
    host = project.host(assume_yes=True)
    turn = host.start_turn("Go", model=model, options=replace(host.options, max_model_calls=3))
    assert "stopped after 3 model calls" in finish(turn).error


def test_a_request_that_overflows_is_made_again(project):
    role(project, "long", {"error": "prompt is too long: 9 tokens > 8 maximum"}, "Fits")
    assert project.run(flow("long"), model="mock").result == "Fits"


def test_what_a_provider_is_sent(project):
    project.write("AGENTS.md", "Indent with tabs.")
    head = "\ufeff---\r\nname: x\r\nDescription :Looks\r\ntools: Grep, Glob\r\nmodel: inherit\r\n"
    project.write(".flux/agents/scout.md", f"{head}effort: Low\r\n---\r\nBe brief.\r\n")
    with StandIn("openai", [INTENT, reply(task("scout", "Look")), "Seen", "Done"]) as api:
        project.env |= api.env
        assert asyncio.run(project.host().run_turn("Go", model=api.model)).result == "Done"
    first, _, child, last = api.requests
    system, asked = (message["content"] for message in child["messages"])
    assert all(part in system for part in ("a sub-agent", "Be brief.", "Indent with tabs."))
    assert [tool["function"]["name"] for tool in child["tools"]] == ["read_result", "glob", "grep"]
    assert (asked, child["reasoning_effort"], "reasoning_effort" in last) == ("Look", "low", False)
    assert "`scout`: Looks" in first["messages"][0]["content"]
    assert last["messages"][-1]["content"] == "Seen"


def test_a_projects_role_hides_the_users_which_hides_a_shipped_one(project):
    (project.home / "agents").mkdir()
    head = f"description: Mine\nmodel: {project.script('The user')}"
    (project.home / "agents/scout.md").write_text(f"---\n{head}\n---\n")
    options = {"model": "mock", "user_files": lambda glob: user_files(project.home, glob)}
    assert project.run(flow("scout"), **options).result == "The user"
    role(project, "scout", "The project")
    assert project.run(flow("scout"), **options).result == "The project"


@pytest.mark.parametrize("name", ["scout", "planner", "worker", "reviewer"])
def test_only_the_worker_of_the_shipped_roles_can_write(project, name):
    outcome = project.run(flow(name), model=project.script(WRITE, "Done"), assume_yes=True)
    assert (outcome.result, "a" in project.files()) == ("Done", name == "worker")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (
            "model: anthropic/claude-sonnet-4-6",
            "bad.md:3: a sub-agent stays with its parent's provider",
        ),
        ("model: mock/../script.json", "outside the workspace"),
        ("model: mock/private.json", "is denied"),
        ("model: mock/.flux/agents/bad.md", "not valid JSON"),
        ("effort: huge", 'bad.md:3: effort: "huge" is not one of'),
        ("tools: {a: b}", "bad.md:3: tools: Expected"),
        ("tool: read", "bad.md:3: unknown key 'tool'; did you mean 'tools'?"),
        ("description: Again", "bad.md:3: 'description' is given twice"),
    ],
)
def test_a_broken_role_fails_before_any_request(project, line, problem):
    project.configure('permissions.deny = ["read(private.json)"]')
    project.write("private.json", '["Leaked"]')
    project.write(".flux/agents/bad.md", f"---\ndescription: Bad\n{line}\n---\n")
    outcome = project.run(flow("bad"), model=project.script("Leaked"))
    assert problem in outcome.error
    assert outcome.usage is None


def test_a_role_is_read_under_the_rules_and_a_broken_one_fails_only_its_task(project):
    project.configure('permissions.deny = ["read(.flux/agents/hidden.md)"]')
    role(project, "hidden", "Leaked")
    project.write(".flux/agents/bare.md", "No front matter")
    tasks = reply(task("hidden"), task("bare"), task("scuot"))
    outcome = project.turn(INTENT, tasks, "Done")
    bare, hidden, unknown = answers(project.records(outcome.session))
    assert ".flux/agents/bare.md:1: it needs `description:`" in bare
    assert ("is denied" in hidden, "did you mean 'scout'" in unknown) == (True, True)
    assert outcome.result == "Done"


def test_a_rule_can_make_a_task_ask(project):
    project.configure('permissions.ask = ["task"]')
    outcome = project.turn(INTENT, reply(task("scout")), "Seen", "Done")
    assert (outcome.status, project.records(outcome.session, Started)) == ("awaiting_approval", [])
    assert project.resume(outcome.session, YES).result == "Done"


def test_a_terminal_shows_who_does_what_and_only_the_parents_answer(project):
    command = [*FLUX, "run", "Go", "--yes", "-m", project.script(*pair(project))]
    screen, terminal = pty.openpty()
    done = subprocess.run(
        command, cwd=project.root, env=project.env, stdout=terminal, stderr=subprocess.PIPE
    )
    assert os.read(screen, 1000).split() == [b"Both", b"done"]
    os.close(screen)
    os.close(terminal)
    for shown in (done.stderr.decode(), project.flux("show", "last").stdout):
        lines = shown.splitlines()
        assert any("[writer]" in line and "append(" in line for line in lines)
        assert any("[reader]" in line and "It says N" in line for line in lines)
        assert "role." not in shown


def test_explain_says_that_a_task_may_call_all_in_its_scope(project):
    source = 'flow main\n  with_tools ["task", "write"]\n    task(role: "scout", task: "Go")'
    (report,) = project.json("flow", "explain", project.flow_file(source))
    assert {"model", "read", "write_file"} <= set(report["effects"])
    assert [opening["scope"] for opening in report["openings"]] == [["task", "write"]]
    assert report["model_calls"]["most"] == "unknown"


def test_a_child_that_fails_tells_of_the_effects_it_had(project):
    model = project.script(reply(call("append", path="log", content="a")), {"error": "overloaded"})
    outcome = project.run(
        'flow f\n  task(role: "worker", task: "Go")', model=model, assume_yes=True
    )
    assert "overloaded" in outcome.error
    assert 'append({"path":"log","content":"a"})' in outcome.error
