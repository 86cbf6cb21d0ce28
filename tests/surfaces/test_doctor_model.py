"""`flux doctor -m`, against a stand-in on each wire."""

import json

import pytest

from tests.support.project import call, reply
from tests.support.providers import KEY, WIRES, StandIn

READ = reply(call("read", path="word.txt"))
WORKS = ["Hello", READ | {"thought": "Look."}, "It is marmalade.", "Marmalade"]
STEPS = ["text", "tool call", "follow-up", "next turn"]


def doctor(project, replies, wire="anthropic", **env):
    """The exit code, the findings by topic, and the requests."""
    with StandIn(wire, replies) as api:
        project.env |= api.env | env
        done = project.flux("doctor", "-m", api.model, "--json")
    assert api.rejections == []
    return done.returncode, {each["topic"]: each for each in json.loads(done.stdout)}, api.requests


def problems(findings):
    return {
        topic: each["detail"] for topic, each in findings.items() if each["status"] == "problem"
    }


@pytest.mark.parametrize("wire", WIRES)
def test_a_model_that_works_gets_each_step_the_window_and_the_cache_reads(project, wire):
    project.configure(f"[context_windows]\n{wire} = 64000")
    code, findings, requests = doctor(project, WORKS, wire)
    assert (code, list(findings), len(requests)) == (0, [*STEPS, "window", "cache"], 4)
    assert {each["status"] for each in findings.values()} == {"ok"}
    assert findings["window"]["detail"].startswith("64,000 tokens")
    assert findings["cache"]["detail"] == "120 of 400 input tokens were read from the cache (30%)"


def test_the_real_tools_are_on_offer_in_a_prefix_that_a_vendor_would_cache(project):
    project.configure('[permissions]\ndeny = ["read"]')
    code, _, requests = doctor(project, WORKS)
    first = requests[0]
    assert {"read", "edit", "task", "proc_run"} <= {tool["name"] for tool in first["tools"]}
    assert all((r["tools"], r["system"]) == (first["tools"], first["system"]) for r in requests)
    assert (code, len(json.dumps(first)) > 4 * 4096) == (0, True)


def test_the_users_files_and_store_are_neither_sent_nor_changed(project):
    project.write("AGENTS.md", "private notes")
    (project.home / "AGENTS.md").write_text("private notes")
    project.configure('[permissions]\nallow = ["write"]')
    (temporary := project.folder / "tmp").mkdir()
    store, before = project.folder / "store", project.files()
    writes = ["Hello", reply(call("write", path=str(project.root / "a"), content="")), "No"]
    env = {"FLUX_STORE": str(store), "TMPDIR": str(temporary)}
    code, _, requests = doctor(project, writes, **env)
    assert (code, project.files(), store.exists()) == (1, before, False)
    assert (project.store.runs(), list(temporary.iterdir())) == ([], [])
    assert "private notes" not in json.dumps(requests)


@pytest.mark.parametrize(
    ("replies", "step", "words"),
    [
        ([{"status": 400, "error": "bad schema"}], "text", "bad schema"),
        (["Hello", "I have no tools."], "tool call", "trained to call tools"),
        (["Hello", reply(call("write", path="a", content=""))], "tool call", "does not allow"),
        (["Hello", READ, {"status": 400, "error": "no signature"}], "follow-up", "no signature"),
        (["Hello", *[READ] * 4], "follow-up", "no answer in 4 calls"),
        (["Hello", READ, "It is jam."], "follow-up", "context window"),
        ([*WORKS[:3], "Which file?"], "next turn", "'Which file?'"),
    ],
)
def test_the_exchange_stops_at_the_step_that_fails_and_says_why(project, replies, step, words):
    code, findings, requests = doctor(project, replies)
    assert (code, list(problems(findings)), len(requests)) == (1, [step], len(replies))
    assert words in problems(findings)[step]
    assert [topic for topic in findings if topic in STEPS] == STEPS[: STEPS.index(step) + 1]


def test_a_retry_is_announced_and_is_no_problem(project):
    busy = {"status": 503, "error": "overloaded", "headers": {"retry-after": "0"}}
    with StandIn("anthropic", [busy, *WORKS]) as api:
        project.env |= api.env | {"FLUX_MAX_RETRIES": "1"}
        done = project.flux("doctor", "-m", api.model)
    assert (done.returncode, "overloaded; trying again" in done.stderr) == (0, True)


def test_a_key_that_the_server_echoes_is_not_printed(project):
    _, findings, _ = doctor(project, [{"status": 401, "error": f"{KEY} is wrong"}])
    assert "is wrong" in problems(findings)["text"]
    assert KEY not in json.dumps(findings)


@pytest.mark.parametrize(
    ("model", "remedy"), [("sonnet", "ANTHROPIC_API_KEY is not set"), ("sonet", "'sonnet'")]
)
def test_a_model_that_is_not_set_up_gets_the_remedy(project, model, remedy):
    done = project.flux("doctor", "-m", model)
    assert (done.returncode, done.stdout.split()[:2]) == (1, ["problem", "model"])
    assert remedy in done.stdout
