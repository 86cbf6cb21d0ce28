"""One host serves runs that differ, and is neither copied nor assigned to."""

import asyncio
import copy

import pytest
from msgspec.structs import replace

import flux
from flux.host import kinds
from flux.host.driver import Driver
from flux.host.host import Host
from flux.journal.records import Opened
from flux.sdk.hosting import register_agent
from flux.testing import ScriptedApprover
from flux.tools.builtins import FileWriteTool
from tests.sdk.test_builtin_tools import Caller
from tests.support.project import finish

WRITE = 'flow f\n  write(path: "a", content: "1")\n'


def test_nothing_assigns_to_a_host_or_its_options(tmp_path):
    host = Host(tmp_path)
    for name in {*dir(host), "approver", "origin"}:
        if not name.startswith("_"):
            with pytest.raises(AttributeError, match="a host is not assigned to"):
                setattr(host, name, None)
    with pytest.raises(AttributeError, match="immutable"):
        host.options.caller = "another"
    with pytest.raises(TypeError, match="a host is not copied"):
        copy.copy(host)


def test_one_runs_options_do_not_reach_the_next(project):
    host = project.host()
    program = host.load(WRITE, "test.flux")
    options = replace(host.options, caller="lead", approver=ScriptedApprover([True]))
    outcomes = [finish(host.start_flow(program, {}, options=each)) for each in (options, None)]
    assert [(o.status, project.records(o.session, Opened)[0].caller) for o in outcomes] == [
        ("done", "lead"),
        ("awaiting_approval", "tester"),
    ]


def test_a_driver_resumes_a_python_agents_run_once_its_host_has_the_agent(project):
    model = Caller("file_write", {"path": "a", "content": "1"})
    agent = flux.Agent("worker", model=model, tools=[FileWriteTool()])
    assert flux.Runner.run_sync(agent, "Go", host=project.host()).status == "awaiting_approval"
    (info,) = project.store.runs()

    async def main():
        driver = Driver(host := project.host(assume_yes=True), "test")
        with pytest.raises(kinds.MissingCode, match="belongs to the agent 'worker'"):
            await driver.resume(info)
        register_agent(host, agent)
        await driver.resume(info)
        return await driver.outcome(info.session, info.run)

    assert (asyncio.run(main()).result, project.read("a")) == ("Done", "1")
