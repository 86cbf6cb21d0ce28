import json

from flux.envelope.approval import Review
from flux.journal.records import Finished
from tests.support.project import call, reply
from tests.support.providers import StandIn

WRITE = reply(call("write", path="a", content="A"))


def segment(more=""):
    return f'flow main\n  ai_segment(goal: "Go", tools: ["read", "write"], max_rounds: 3{more})'


def errors(project, outcome):
    return [f.error.message for f in project.records(outcome.session, Finished) if f.error]


def test_a_segment_parks_for_approval_and_resumes(project):
    parked = project.run(segment(), model=project.script(WRITE, "Done"))
    assert (parked.status, project.files()) == ("awaiting_approval", {})
    done = project.resume(parked.session, Review(True, "ada"))
    assert done.result == {"result": "Done", "stopped": "answered", "rounds": 2}
    assert (project.read("a"), done.usage["requests"]) == ("A", 2)


def test_a_refused_batch_goes_back_to_the_model(project):
    parked = project.run(segment(), model=project.script(WRITE, "Not allowed"))
    assert project.resume(parked.session, Review(False, "ada")).result["result"] == "Not allowed"
    assert project.files() == {}


def test_only_the_named_tools_run_and_nobody_is_asked_a_question(project):
    project.write("a", "A")
    calls = reply(
        call("ask_user", question="?"),
        call("declare_intent", summary="More", capabilities=["workspace.write"]),
        call("delete", path="a"),
    )
    outcome = project.run(segment(), model=project.script(calls, "Done"), assume_yes=True)
    declared, asked, deleted = errors(project, outcome)
    assert "no tool 'ask_user'" in asked
    assert "no tool 'declare_intent'" in declared
    assert "not among the tools allowed" in deleted
    assert (outcome.result["stopped"], project.read("a")) == ("answered", "A")


def test_until_sees_the_last_successful_call_and_the_text(project):
    missing = call("read", path="missing")
    second = reply(*WRITE["calls"], call("read", path="a"), missing) | {"text": "Checking"}
    until = """, until: "contains(it, 'A') && text == 'Checking'" """
    model = project.script(reply(missing), second)
    outcome = project.run(segment(until), model=model, assume_yes=True)
    assert outcome.result == {"result": "Checking", "stopped": "until", "rounds": 2}


def test_a_missing_field_in_until_is_an_error_once_a_call_has_a_value(project):
    project.write("a", '{"status": "busy"}')
    model = project.script(reply(call("read", path="missing")), reply(call("read", path="a")))
    outcome = project.run(segment(""", until: "it.stauts != 'busy'" """), model=model)
    assert "until: no field 'stauts'" in outcome.error
    assert outcome.usage["requests"] == 2


def test_a_wrong_until_is_refused_before_any_call(project):
    outcome = project.run(segment(', until: "it =="'), model="mock")
    assert (outcome.status, outcome.usage) == ("failed", None)


def test_a_failed_model_call_fails_the_segment(project):
    assert (
        "overloaded" in project.run(segment(), model=project.script({"error": "overloaded"})).error
    )


def test_each_segment_has_its_own_conversation_and_only_permitted_tools(project):
    project.configure('permissions.deny = ["grep"]')
    source = """
        flow main
          ai_segment(goal: "First", tools: ["read", "grep"], max_rounds: 1)
          ai_segment(goal: "Second", tools: ["read"], max_rounds: 2)
    """
    project.write("a", "the content")
    look = reply(call("read", path="a"))
    with StandIn("anthropic", [look, look, "Done"]) as api:
        project.env |= api.env
        outcome = project.json("flow", "run", project.flow_file(source), "-m", api.model)
    first, _, last = api.requests
    assert outcome["result"]["result"] == "Done"
    assert [tool["name"] for tool in first["tools"]] == ["read_result", "read"]
    assert "one goal" in json.dumps(first["system"])
    told = json.dumps(last["messages"])
    assert ("First" in told, "Second" in told, told.count("the content")) == (False, True, 1)


def test_segments_in_parallel_arms_park_and_resume_apart(project):
    source = """
        flow main
          parallel
            branch left
              ai_segment(goal: "write 'L' to l.txt", tools: ["write"], max_rounds: 2)
            branch right
              ai_segment(goal: "write 'R' to r.txt", tools: ["write"], max_rounds: 2)
          [left.result, right.result]
    """
    outcome = project.run(source, model="mock")
    assert len(outcome.pending) == 2
    for request in outcome.pending:
        outcome = project.resume(outcome.session, Review(True, "ada"), step=request["step"])
    left, right = outcome.result
    assert "l.txt is done" in left
    assert "r.txt is done" in right
    assert project.files() == {"l.txt": b"L\n", "r.txt": b"R\n"}
