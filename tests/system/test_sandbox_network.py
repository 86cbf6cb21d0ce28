"""A session's sandbox: its proxy, its shared loopback and /tmp, and its caches."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from flux.envelope.settings import Settings
from flux.exceptions import Denied
from flux.net.destinations import Contact, Destination
from flux.net.messages import Fetch
from flux.surfaces.system_server.bounds import Bounds
from flux.system import sandbox_sessions
from flux.system.commands import Command, Sandbox
from flux.system.local import LocalSystem
from flux.system.process_tree import ProcessTree
from flux.system.processes import supervised
from tests.support.internet import PUBLIC, Internet
from tests.support.sandbox import needs_sandbox, until

pytestmark = [needs_sandbox, pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")]


@pytest.fixture
def internet(tmp_path):
    with Internet(tmp_path / "served") as internet:
        yield internet


@pytest.fixture
def environ(tmp_path):
    (tmp_path / "home").mkdir()
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}


@pytest.fixture
def system(open_system, root, tmp_path, environ, internet):
    system = open_system(root, [tmp_path / "flux"], environ, internet.network)
    yield system
    asyncio.run(system.aclose())


def sh(script, session="s", timeout=30, **sandbox):
    return Command(
        ("sh", "-c", script), sandbox=Sandbox(**sandbox), session=session, timeout=timeout
    )


def said(system, command, ask=None):
    return asyncio.run(system.run(command, ask=ask)).stdout.head.decode()


class Person:
    def __init__(self, refusal=None):
        self.asked, self._refusal = [], refusal

    async def __call__(self, destination):
        self.asked.append(destination)
        return self._refusal


def test_an_allowed_host_is_reached_plainly_and_by_a_tunnel(system, internet):
    script = "curl -s a.example/hello; curl -sp a.example/hello; curl -sd posted a.example/"
    exit = asyncio.run(system.run(sh(script, hosts=("*.example",))))
    assert (exit.stdout.head, exit.contacts) == (b"hihiposted", (Contact("a.example:80"),))
    assert set(internet.connected) == {(PUBLIC, 80)}
    assert not any("Proxy-Authorization" in headers for _, headers in internet.requests)


def test_a_refused_name_is_never_resolved_and_is_asked_about_once(system, internet):
    person = Person("no")
    script = "curl -s b.example & curl -s B.example. & wait; curl -s b.example"
    printed = said(system, sh(script, hosts=("a.example", "b.example:443")), person)
    assert printed == "Flux's sandbox: b.example:80 was refused: no\n" * 3
    assert (person.asked, internet.resolved) == ([Destination("b.example", 80)], [])


def test_there_is_no_way_round_the_proxy(system, internet):
    script = 'curl -sx "${http_proxy#*@}" -o /dev/null -w "%{http_code} " a.example'
    assert said(system, sh(script, hosts=("a.example",))).split()[0] == "407"
    assert said(system, sh("tail -n +2 /proc/net/route")) == ""
    assert not internet.connected


def test_no_wildcard_or_allowed_name_opens_a_private_address(system, internet):
    person = Person("no")
    said(system, sh("curl -s inner.example; curl -s 10.0.0.9:81", hosts=("*",)), person)
    assert person.asked == [
        Destination("10.0.0.5", 80, True, "inner.example"),
        Destination("10.0.0.9", 81, True),
    ]
    assert not internet.connected


def test_a_port_of_the_hosts_loopback_opens_only_when_it_is_approved(system, internet):
    command, person = sh(f"curl -s localhost:{internet.port}/hello"), Person()
    asyncio.run(system.start(sh("sleep 600", hosts=("127.0.0.1",))))
    assert (said(system, command, Person("no")), internet.connected) == ("", [])
    assert said(system, command, person) == "hi"
    assert person.asked == [Destination("127.0.0.1", internet.port, True)]


def test_the_timeout_stands_still_while_a_person_is_asked(root, advance):
    async def main():
        launch = supervised("/bin/sh", ["-c", "until [ -e go ]; do echo; sleep 0.02; done"], {})
        tree = ProcessTree(launch, str(root), b"", 600, ExitStack())
        with tree.timeout_paused():
            advance(3600)
            rounds = len(tree.exit().stdout.head)
            await until(lambda: not tree.running or len(tree.exit().stdout.head) > rounds + 1)
            (root / "go").touch()
            return await tree.wait()

    assert asyncio.run(main()).code == 0


def test_a_question_is_withdrawn_when_its_command_ends(system, root):
    withdrawn = []

    async def never(destination):
        (root / "asked").touch()
        try:
            await asyncio.Future()
        finally:
            withdrawn.append(destination.host)

    said(system, sh("curl -s a.example & until [ -e asked ]; do sleep 0.01; done"), never)
    assert withdrawn == ["a.example"]


def test_the_users_own_proxy_is_used_for_allowed_hosts_only(system, environ, internet):
    environ["http_proxy"] = "http://me:pw@proxy.example:3128"
    said(system, sh("curl -s a.example/hello b.example", hosts=("a.example",)), Person("no"))
    ((path, headers),) = internet.requests
    assert (path, headers["Proxy-Authorization"]) == ("http://a.example/hello", "Basic bWU6cHc=")
    assert internet.resolved == ["proxy.example"]


def test_a_tunnel_goes_through_the_users_own_proxy(system, environ, internet):
    environ["https_proxy"] = "http://me:pw@proxy.example:3128"
    command = sh('curl -spw " %{http_connect}" a.example/hello', hosts=("a.example",))
    assert said(system, command) == "hi 200"
    (target, headers), (path, inner) = internet.requests
    assert (target, headers["Proxy-Authorization"]) == ("a.example:80", "Basic bWU6cHc=")
    assert path == "/hello" and "Proxy-Authorization" not in inner
    environ["https_proxy"] = "http://proxy.example:3128"
    assert said(system, command) == " 502"
    assert internet.connected == [(PUBLIC, 3128)] * 2


def test_a_query_with_no_path_before_it_is_passed_on_whole(system, internet):
    script = "curl -s --request-target 'http://a.example?to=/hello' a.example"
    said(system, sh(script, hosts=("a.example",)))
    assert [path for path, _ in internet.requests] == ["/?to=/hello"]


def test_a_sessions_commands_share_a_loopback_and_a_tmp(system, root, internet):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    python = os.path.realpath(sys.executable)
    serve = f"echo kept >/tmp/f; exec {python} -m http.server -d /tmp -b 127.0.0.1 {port}"
    asyncio.run(system.start(sh(serve)))
    wait = f"until curl -s localhost:{port}/f; do sleep 0.02; done"
    assert said(system, sh(f"{wait}; cat /tmp/f")) == "kept\nkept\n"
    assert said(system, sh(f"curl -s localhost:{port}/f; cat /tmp/f", "other")) == ""
    url = f"http://127.0.0.1:{port}/f"
    assert asyncio.run(system.serves("s", port))
    assert not asyncio.run(system.serves("s", internet.port))
    assert asyncio.run(system.fetch(Fetch("GET", url, session="s"))).body == b"kept\n"
    with pytest.raises(Denied):
        asyncio.run(system.fetch(Fetch("GET", url, session="other")))


def test_caches_outlast_a_session_and_its_tmp_does_not(system, tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox_sessions, "MAX_IDLE_SESSIONS", 1)
    crashed = tmp_path / "flux/sandbox/tmp/crashed"
    crashed.mkdir(parents=True)
    said(system, sh('mkdir "$PIP_CACHE_DIR"; echo cached | tee /tmp/f >"$PIP_CACHE_DIR/f"'))
    for other in "ab":
        said(system, sh("true", other))
    assert said(system, sh('cat /tmp/f "$PIP_CACHE_DIR/f"')) == "cached\n"
    asyncio.run(system.aclose())
    assert not list(crashed.parent.iterdir())


def test_the_users_crates_can_be_read_and_not_changed(system, tmp_path):
    crate = tmp_path / "home/.cargo/registry/cache/r/a.crate"
    crate.parent.mkdir(parents=True)
    crate.write_text("own ")
    script = ': cargo; cd "$CARGO_HOME/registry/cache/r"; echo bad >a.crate; echo new >b; cat *'
    assert said(system, sh(script)) == "own new\n"
    assert (crate.read_text(), os.listdir(crate.parent)) == ("own ", ["a.crate"])


def test_git_clones_through_the_proxy(system, root, internet):
    commit = "git -c user.name=a -c user.email=a@b commit -qm one --allow-empty"
    script = f"git init -q; {commit}; git update-server-info"
    subprocess.run(script, shell=True, check=True, cwd=internet.folder)
    clone = "git clone -q http://a.example/.git copy; git -C copy log --format=%s"
    assert said(system, sh(clone, hosts=("a.example",))) == "one\n"


KILLED_AT_START = """
import asyncio, os, pathlib, sys, time
from flux.system.commands import Command, Sandbox
from flux.system.local import LocalSystem

system = LocalSystem(pathlib.Path.cwd(), [pathlib.Path(sys.argv[1])])
asyncio.run(system.run(Command(("true",), sandbox=Sandbox())))
for moment in range(16):
    if not os.fork():
        command = Command(("sleep", "600"), sandbox=Sandbox())
        asyncio.new_event_loop().run_until_complete(system.start(command))
        time.sleep(moment / 2000)
        os.kill(os.getpid(), 9)
    os.wait()
"""


def test_nothing_outlives_a_kill_at_any_moment_of_a_start(root, tmp_path):
    def left():
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.fsencode(root) in (process / "cmdline").read_bytes():
                    found.append(int(process.name))
        return found

    subprocess.run([sys.executable, "-c", KILLED_AT_START, tmp_path / "flux"], cwd=root, check=True)
    try:
        asyncio.run(until(lambda: not left()))
    finally:
        for pid in left():
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(("listed", "printed"), [((), ""), (("127.0.0.1",), "hi")])
def test_a_remote_system_bounds_private_addresses_whoever_approves(
    root, environ, internet, listed, printed
):
    bounds = Bounds(Settings(sandbox=Sandbox(hosts=listed)))
    command = bounds.narrowed(sh(f"curl -s localhost:{internet.port}/hello"))
    assert said(LocalSystem(root, (), environ, internet.network), command, Person()) == printed
