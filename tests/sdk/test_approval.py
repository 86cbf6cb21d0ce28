"""An agent's tools on the envelope: policy, approval, parking and crashes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from flux import Agent, FileReadTool, Flux, Runner, ShellTool, UserError, tool
from flux.journal.records import Receipt, Started
from flux.testing import ScriptedApprover, ScriptedModel, call
from tests.support import forking

PROGRAM = """\
import asyncio, os, sys
from flux import Agent, Flux, Runner, tool
from flux.testing import ScriptedModel, call

@tool(needs_approval=True)
def pay(amount: int):
    with open("paid", "a") as file:
        file.write(f"{amount};")
    if "crash" in sys.argv:
        os._exit(0)

host = Flux(store=os.environ["FLUX_HOME"], caller=sys.argv[1])
agent = Agent("clerk", tools=[pay])
if not (waiting := host._host.store.runs()):
    run = Runner.run(agent, "Pay", host=host, model=ScriptedModel([call("pay", amount=5)]))
else:
    answer, paid = eval(sys.argv[2]), ScriptedModel(["Paid"])
    run = Runner.resume(agent, waiting[0].session, host=host, model=paid, **answer)
result = asyncio.run(run)
print(result.status, result.final_output, result.turns)
"""


@pytest.fixture
def ran():
    return []


@pytest.fixture
def clerk(ran):
    @tool(needs_approval=True)
    def pay(amount: int):
        ran.append(amount)
        assert amount, "nothing to pay"

    look = tool(name="look")(lambda: ran.append("look"))
    calls = [call("look"), call("pay", amount=0), call("pay", amount="x"), call("pay", amount=2)]
    model = ScriptedModel([[*calls, call("look")], "Done"])
    return Agent("clerk", model=model, tools=[pay, look])


def told(result):
    return [message.content for message in result.messages if message.role == "tool"]


def test_with_nobody_to_ask_the_model_is_told_the_fix_and_the_rest_runs(clerk, ran):
    result = Runner.run_sync(clerk, "Go")
    assert (result.status, ran) == ("done", ["look", "look"])
    assert "approver=" in told(result)[1]


def test_calls_from_the_first_that_asks_are_approved_at_once_and_fail_alone(clerk, ran):
    approver = ScriptedApprover([True])
    Runner.run_sync(clerk, "Go", approver=approver, caller="ana")
    (request,) = approver.requests
    assert (request.caller, [a.op for a in request.actions]) == ("ana", [*["pay"] * 3, "look"])
    assert ran == ["look", 0, 2, "look"]


def test_a_refusal_reaches_the_model_with_its_reason(clerk, ran):
    result = Runner.run_sync(clerk, "Go", approver=ScriptedApprover(["too much"]))
    assert ran == ["look"]
    assert "too much" in told(result)[1]


def test_rules_judge_a_programs_own_tools_and_approval_overrides_no_denial(clerk, ran):
    Runner.run_sync(clerk, "Go", host=Flux(allow=["pay"], deny=["look"], assume_yes=True))
    assert ran == [0, 2]


def program(project, *arguments):
    (file := project.folder / "program.py").write_text(PROGRAM)
    done = forking.python(file, arguments, project.root, project.env)
    assert done.stderr == ""
    return done.stdout.strip()


def test_a_run_parks_and_another_process_approves_and_finishes_it(project):
    assert program(project, "ana") == "awaiting_approval None 1"
    assert project.files() == {}
    refused = project.flux("resume", "last", "--approve")
    assert (refused.returncode, "Runner.resume" in refused.stderr) == (2, True)
    assert program(project, "ben", "dict(approve=True)") == "done Paid 2"
    (run,) = project.store.runs()
    assert project.read("paid") == "5;"
    assert [(r.caller, r.by) for r in project.records(run.session, Receipt)] == [("ana", "ben")]
    assert project.json("replay", "last")["result"] == "Paid"
    assert "pay" in project.flux("show", "last").stdout


def test_a_tool_that_a_crash_left_in_doubt_is_not_run_again_unasked(project):
    program(project, "ana")
    program(project, "ben", "dict(approve=True)", "crash")
    assert program(project, "ben", "{}") == "in_doubt None 1"
    assert program(project, "ben", "dict(resolve='done')") == "done Paid 2"
    assert project.read("paid") == "5;"


def test_an_answer_can_be_left_by_a_host_that_has_no_agent(tmp_path, clerk, ran):
    parked = Runner.run_sync(clerk, "Go", host=Flux(store=tmp_path))
    desk = Flux(store=tmp_path, caller="ben")
    asyncio.run(desk.answer(parked.session, approve=True))
    with pytest.raises(UserError, match="agent 'clerk'"):
        asyncio.run(Runner.resume(clerk.clone(name="other"), parked.session, host=desk))
    with pytest.raises(UserError, match="the tool 'look'"):
        asyncio.run(Runner.resume(clerk.clone(tools=[]), parked.session, host=desk))
    assert asyncio.run(Runner.resume(clerk, parked.session, host=desk)).final_output == "Done"
    assert ran == ["look", 0, 2, "look"]
    starts = [record for record in desk.records(parked.session) if isinstance(record, Started)]
    assert [start.by for start in starts] == [None, "ben", "ben", None]


def test_always_is_not_offered_for_a_programs_own_tool(clerk):
    approver = ScriptedApprover([True])
    Runner.run_sync(clerk, "Go", approver=approver)
    assert approver.requests[0].always == ()


def test_an_approver_that_fails_leaves_the_request_open(tmp_path, clerk):
    host = Flux(store=tmp_path)
    with pytest.raises(Exception, match="the approver raised AssertionError"):
        Runner.run_sync(clerk, "Go", host=host, approver=ScriptedApprover([]))
    (waiting,) = host.pending()
    resumed = asyncio.run(Runner.resume(clerk, waiting.session, host=host, approve=True))
    assert resumed.final_output == "Done"


def test_a_built_in_tool_stays_under_the_runs_rules_however_it_is_dressed(project):
    class Mine(FileReadTool):
        async def execute(self, ctx, args):
            return await super().execute(ctx, args)

    project.write("open.txt", "open")
    host = Flux(project.root, deny=["read(shut.txt)", "bash"], assume_yes=True)
    calls = [call("file_read", path=f"{name}.txt") for name in ("open", "shut")]
    model = ScriptedModel([[*calls, call("shell", command="echo a | cat")], "Done"])
    agent = Agent("a", model=model, tools=[Mine(), ShellTool(shell=True)])
    first, *rest = told(Runner.run_sync(agent, "Go", host=host))
    assert (first, ["is denied" in text for text in rest]) == ("open", [True, True])


def test_threads_share_a_host_and_its_store(tmp_path):
    host, mark = Flux(store=tmp_path), tool(name="mark")(lambda: "ok")

    def run(number):
        agent = Agent("a", model=ScriptedModel([call("mark"), str(number)]), tools=[mark])
        return Runner.run_sync(agent, "Go", host=host).final_output

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, range(24))) == list(map(str, range(24)))
