"""The built-in tools are guarded in the same way alone and in a run."""

import asyncio
import json

import pytest

import flux
from flux.envelope.approval import Review
from flux.host.flux import Flux
from flux.journal.records import Started
from flux.models.base import ModelResponse, ToolCall
from flux.tools import ToolResult
from flux.tools.builtins import FileReadTool, FileWriteTool, ShellTool


class Caller:
    """A model that makes one call, and keeps the result that it is shown."""

    def __init__(self, name, args):
        self.call = ToolCall("1", name, json.dumps(args))

    async def complete(self, request):
        self.shown = request.messages[-1]
        return (
            ModelResponse("Done") if self.shown.role == "tool" else ModelResponse("", [self.call])
        )


class Approving:
    async def review(self, request):
        return Review(True, "tester")


def alone(make, host, args):
    return asyncio.run(make(host=host).execute(None, args))


def in_a_run(make, host, args):
    tool = make()
    model = Caller(tool.name, args)
    flux.Runner.run_sync(flux.Agent("worker", model=model, tools=[tool]), "Go", host=host)
    return ToolResult(model.shown.content, not model.shown.is_error)


def bash(**options):
    return ShellTool(shell=True, **options)


@pytest.fixture(autouse=True)
def in_the_workspace(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("FLUX_HOME", str(project.home))


@pytest.fixture(params=[alone, in_a_run])
def use(request):
    def use(make, rules=None, **args):
        return request.param(make, rules and Flux(**rules), args)

    return use


def test_a_file_is_read_exactly_as_stored(project, use):
    project.write("a.txt", "one\r\ntwo")
    result = use(FileReadTool, path="a.txt")
    assert (result.success, result.output) == (True, "one\r\ntwo")


def test_nothing_outside_the_workspace_is_read_or_written(project, use):
    outside = project.folder / "outside.txt"
    outside.write_text("private")
    read = use(FileReadTool, path="../outside.txt")
    written = use(FileWriteTool, {"allow": ["file_write"]}, path="../outside.txt", content="")
    for result in read, written:
        assert not result.success and "outside the workspace" in result.output
    assert outside.read_text() == "private"


def test_a_secret_is_redacted(project, use):
    project.write("a.txt", "key=hunter2-hunter2")
    result = use(FileReadTool, {"secrets": {"KEY": "hunter2-hunter2"}}, path="a.txt")
    assert result.output.startswith("key=") and "hunter2" not in result.output


def test_writing_and_running_are_refused_with_the_fix_when_nobody_can_approve(project, use):
    for result in use(FileWriteTool, path="a", content="x"), use(ShellTool, command="touch a"):
        assert not result.success and "approver" in result.output
    assert project.files() == {}


def test_rules_on_paths_apply(project, use):
    rules = {"allow": ["write(docs/**)"], "deny": ["read(docs/**)"]}
    assert use(FileWriteTool, rules, path="docs/a", content="x\r\n").success
    assert not use(FileWriteTool, rules, path="b", content="x").success
    assert "denied" in use(FileReadTool, rules, path="docs/a").output
    assert project.files() == {"docs/a": b"x\r\n"}


def test_a_write_without_content_leaves_the_file(project, use):
    project.write("a", "kept")
    result = use(FileWriteTool, {"allow": ["file_write"]}, path="a")
    assert not result.success and "content" in result.output
    assert project.read("a") == "kept"


def test_a_command_is_split_into_words_and_judged_by_them(project, use):
    rules = {"allow": ["proc.run(echo)"]}
    assert use(ShellTool, rules, command="""echo 'a  | $b' "c;" d!""").output == "a  | $b c; d!\n"
    assert not use(ShellTool, rules, command="touch a").success
    assert project.files() == {}


@pytest.mark.parametrize(
    "command", ["touch a; touch b", "echo x > a", 'touch "$USER"', "touch *", "X=1 touch a"]
)
def test_shell_syntax_is_refused_and_names_the_option(project, use, command):
    result = use(ShellTool, {"allow": ["shell"]}, command=command)
    assert not result.success and "shell=True" in result.output
    assert project.files() == {}


@pytest.mark.parametrize(("command", "cause"), [("echo 'a", "no closing quot"), (" ", "is empty")])
def test_a_command_that_has_no_words_is_refused(use, command, cause):
    assert cause in use(ShellTool, {"allow": ["shell"]}, command=command).output


def test_shell_syntax_runs_only_when_approved(use):
    assert not use(bash, {"allow": ["shell"]}, command="echo a | tr a b").success
    approver = {"approver": Approving()}
    assert use(bash, approver, command="echo a | tr a b").output == "b\n"


@pytest.mark.parametrize("make", [ShellTool, bash])
def test_a_non_zero_exit_fails_with_the_output(use, make):
    result = use(make, {"allow": ["shell"]}, command="ls absent")
    assert not result.success
    assert "exit code" in result.output and "No such file" in result.output


def test_what_a_model_sees_is_capped(project):
    project.write("big.txt", "x" * 150_000)
    shown = in_a_run(FileReadTool, None, {"path": "big.txt"}).output
    assert len(shown) <= 60_000 and "characters cut; read_result(" in shown
    assert shown.endswith("x\n[50,000 more characters not shown]")
    shown = in_a_run(ShellTool, Flux(allow=["shell"]), {"command": "cat big.txt"}).output
    assert len(shown) < 25_000 and "not shown" in shown


def test_a_call_outside_a_run_is_recorded(project):
    host = Flux(store=project.store, allow=["file_write"])
    result = alone(FileWriteTool, host, {"path": "a", "content": "x"})
    assert [r.op for r in project.records(result.metadata["session"], Started)] == ["file_write"]


@pytest.mark.parametrize(("is_shared", "sessions"), [(True, 1), (False, 2)])
def test_a_tool_with_the_runs_own_host_writes_in_the_runs_session(project, is_shared, sessions):
    host = project.host(assume_yes=True)
    tool = FileWriteTool(host=host if is_shared else project.host(assume_yes=True))
    agent = flux.Agent(
        "worker", model=Caller(tool.name, {"path": "a", "content": "1"}), tools=[tool]
    )
    result = flux.Runner.run_sync(agent, "Go", host=host)
    changes = [
        each for started in project.records(result.session, Started) for each in started.changes
    ]
    assert (len(project.store.runs()), len(changes)) == (sessions, int(is_shared))
    assert project.read("a") == "1"
