"""How the hosts that a confined command connects to are judged, asked about and recorded."""

import json
import os
import shutil
import socket
import sys
from functools import partial

import pytest

from flux.envelope.approval import Review
from flux.journal.records import Decided, Finished
from flux.system.local import LocalSystem
from flux.system.remote.client import RemoteSystem
from flux.testing import ScriptedApprover
from tests.support.internet import Internet
from tests.support.remote import TOKEN, served_in_a_thread
from tests.support.sandbox import needs_sandbox

pytestmark = [needs_sandbox, pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")]


@pytest.fixture
def internet(project):
    with Internet(project.folder / "served") as internet:
        yield internet


@pytest.fixture
def run(project, internet):
    def run(*scripts, **options):
        calls = [f'proc.run(program: "sh", args: ["-c", {json.dumps(it)}])' for it in scripts]
        source = "flow main\n" + "".join(f"  {it}\n" for it in calls[:-1])
        system = LocalSystem(project.root, [project.home], project.env, internet.network)
        source += f"  return {calls[-1]}.stdout\n"
        return project.run(source, system=system, assume_yes=True, **options)

    return run


def test_yes_approves_no_host_and_the_refusal_names_it_and_the_setting(project, run, internet):
    project.configure('[sandbox]\nhosts = ["a.example"]')
    outcome = run("curl -s a.example/hello; curl -sf b.example")
    (step,) = project.records(outcome.session, Finished)
    assert (outcome.result, internet.resolved) == ("hi", ["a.example"])
    assert 'add "b.example:80" to `hosts` under [sandbox]' in step.note
    (hosts,) = (it for it in project.records(outcome.session, Decided) if "hosts" in it.step)
    assert (hosts.value["reached"], hosts.value["refused"][0][0]) == (
        ["a.example:80"],
        "b.example:80",
    )


def test_a_persons_yes_holds_for_the_run_and_a_no_for_the_call(run):
    approver = ScriptedApprover([False, True])
    get = "curl -sf a.example/hello"
    assert run(f"{get}; {get}", get, get, approver=approver).result == "hi"
    assert [it.always for it in approver.requests] == [("sandbox.connect(a.example:80)",)] * 2


@pytest.mark.parametrize("rule", ["sandbox.connect(a.example)", "web.fetch(*.example)"])
def test_a_deny_rule_beats_the_setting_and_nobody_is_asked(project, run, internet, rule):
    project.configure(f'[sandbox]\nhosts = ["a.example"]\n[permissions]\ndeny = ["{rule}"]')
    assert f"deny {rule}" in run("curl -s a.example", approver=ScriptedApprover([])).result
    assert not internet.resolved


def test_always_on_a_private_address_opens_that_port_from_then_on(project, run, internet):
    class Always:
        async def review(self, request):
            self.request = request
            return Review(True, "person", always=True)

    get, approver = f"curl -s 127.0.0.1:{internet.port}/hello", Always()
    assert run(get, approver=approver).result == "hi"
    assert "private address" in approver.request.actions[0].rule
    project.configure(f"[permissions]\nallow = {json.dumps(approver.request.always)}")
    assert run(get).result == "hi"
    project.configure('[permissions]\nallow = ["sandbox.connect"]')
    assert run(get).result == ""


def test_in_auto_a_server_in_the_sandbox_is_queried_unasked(project):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    project.write("page", "served")
    project.configure('mode = "auto"')
    python, url = os.path.realpath(sys.executable), f"http://localhost:{port}/page"
    source = f"""
        flow main
          proc.start(program: "{python}", args: ["-m", "http.server", "-b", "127.0.0.1", "{port}"])
          proc.run(program: "sh", args: ["-c", "until curl -s {url}; do sleep 0.02; done"])
          return web.fetch("{url}")
    """
    assert project.run(source, approver=ScriptedApprover([])).result == "served"


def test_a_server_in_the_sandbox_is_sent_no_secret(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Held, so that nothing on the machine listens there.
        port = closed.getsockname()[1]
        project.env["KEY"] = "k81mzq02lwp7"
        project.configure('[private_net]\nweb = ["127.0.0.1"]\n[web.secrets]\nKEY = ["127.0.0.1"]')
        python, url = os.path.realpath(sys.executable), f"http://127.0.0.1:{port}/"
        args = json.dumps(["-m", "http.server", "-b", "127.0.0.1", str(port)])
        source = f"""
            flow main
              proc.start(program: "{python}", args: {args}, wait_for_port: {port})
              assert http.request(url: "{url}").status == 200, "it is served"
              return http.request(url: "{url}", headers: {{key: {{"$secret": "KEY"}}}}).status
        """
        assert "connection refused" in project.run(source, assume_yes=True).error


def test_a_deny_rule_on_localhost_covers_its_address(project, run, internet):
    project.configure(
        '[sandbox]\nhosts = ["127.0.0.1"]\n[permissions]\ndeny = ["web.fetch(localhost)"]'
    )
    assert (run(f"curl -s 127.0.0.1:{internet.port}/hello").result, internet.connected) == ("", [])


def test_a_host_is_asked_about_through_a_remote_system(project, internet):
    approver = ScriptedApprover([True])
    new_system = partial(LocalSystem, project.root, [project.home], project.env, internet.network)
    with served_in_a_thread(new_system) as url:
        source = 'flow main\n  return proc.run(program: "curl", args: ["a.example/hello"]).stdout'
        system = RemoteSystem(url, TOKEN)
        outcome = project.run(source, system=system, assume_yes=True, approver=approver)
    assert outcome.result == "hi"
    assert approver.requests[0].actions[0].input["host"] == "a.example:80"
