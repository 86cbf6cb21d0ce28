"""`flux system serve`, as a real process over TLS."""

import asyncio
import os
import socket
import sqlite3
import ssl
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from flux.envelope.settings import Settings
from flux.exceptions import Denied, InDoubt, Interrupted, RunError
from flux.http import Limits
from flux.net.messages import Fetch
from flux.secrets.registry import Secrets
from flux.surfaces.system_server.bounds import Bounds
from flux.surfaces.system_server.ledger import OUTCOME_SECONDS, Ledger
from flux.surfaces.system_server.redaction import redacted
from flux.surfaces.system_server.service import IDLE_SECONDS, Service
from flux.system.commands import Command, Exit, Killed, Output, Sandbox
from flux.system.local import LocalSystem
from flux.system.remote import TOKEN_VARIABLE, wire
from flux.system.remote.client import RemoteSystem
from flux.system.remote.link import Link, Lost
from tests.support.remote import TOKEN, Proxy, Server, served_in_a_thread

run = asyncio.run
needs_sandbox = pytest.mark.skipif(
    run(LocalSystem(".").sandbox_problem()) is not None, reason="there is no sandbox here"
)


def sh(script, **options):
    return Command(("sh", "-c", script), **options)


LINGER = sh("echo partial; echo $$ > pid; exec sleep 60")


async def written(file):
    async with asyncio.timeout(20):
        while not (file.exists() and file.read_text()):
            await asyncio.sleep(0.01)
    return file.read_text()


def is_alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


async def deliver(server, request):
    link = Link(server.url, server.token, str(server.ca), silence=30)
    try:
        return await link.exchange(wire.Message("tester", request))
    finally:
        await link.aclose()


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "far", "--no-sandbox") as server:
        yield server


@pytest.fixture(scope="module")
def confined(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("far"))
    server.key = server.root / "key.pem"
    server.env |= {"LISTED": "yes", "UNLISTED": "yes"}
    (server.home / "config.toml").write_text('[process]\nenv = ["LISTED"]')
    subprocess.run(["git", "init", "-q", server.root], check=True, env=server.env)
    with server:
        yield server


@pytest.mark.parametrize(
    ("token", "flags", "cause"),
    [
        ("", ["--bind", "127.0.0.1:0"], "set FLUX_REMOTE_SYSTEM_TOKEN"),
        (TOKEN, ["--bind", "far.invalid:0"], "needs TLS"),
        (TOKEN, ["--bind", "8443"], "HOST:PORT"),
        (TOKEN, ["--bind", "127.0.0.1:0", "--cert", __file__], "go together"),
        (TOKEN, ["--bind", "127.0.0.1:0", "--cert", __file__, "--key", __file__], "not a PEM"),
    ],
)
def test_a_bad_setting_stops_it_from_starting(project, token, flags, cause):
    project.env["FLUX_REMOTE_SYSTEM_TOKEN"] = token
    done = project.flux("system", "serve", "--workspace", ".", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_certificate_that_is_not_trusted_is_an_error(confined):
    with pytest.raises(RunError, match=r"certificate verify failed.*--remote-ca"):
        run(RemoteSystem(confined.url, TOKEN).run(sh("true")))


def test_a_delivery_runs_once_when_sent_together_and_after_a_crash(server):
    request = wire.Run("delivery", sh("echo ran >> count; sleep 0.2; echo $$"))

    async def together():
        return await asyncio.gather(*(deliver(server, request) for _ in range(3)))

    first, *others = run(together())
    server.crash()
    server.start()
    assert first.problem is None
    assert [*others, run(deliver(server, request))] == [first] * 3
    assert (server.root / "count").read_text() == "ran\n"
    files = list((server.home / "deliveries").iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert not any(b"echo ran" in file.read_bytes() for file in files)


def test_a_delivery_that_a_crash_cut_short_is_unknown(server):
    request = wire.Run("delivery", sh("echo ran >> count; sleep 2"))

    async def crash_meanwhile():
        sending = asyncio.create_task(deliver(server, request))
        await written(server.root / "count")
        server.crash()
        with pytest.raises(Lost):
            await sending

    run(crash_meanwhile())
    server.start()
    assert isinstance(run(deliver(server, request)).problem.error(), InDoubt)
    assert (server.root / "count").read_text() == "ran\n"


@pytest.mark.usefixtures("gives_up_soon")
def test_a_client_that_vanishes_does_not_abort_its_effect(server):
    async def scenario(proxy):
        command = sh("echo 1 > begun; until [ -e go ]; do sleep 0.01; done; echo 1 > ended")
        running = asyncio.create_task(server.client(proxy.url).run(command))
        await written(server.root / "begun")
        proxy.cut()
        with pytest.raises(InDoubt, match="was lost"):
            await running
        (server.root / "go").touch()
        await written(server.root / "ended")

    with Proxy(server.url) as proxy:
        run(scenario(proxy))


def test_cancelling_kills_the_remote_tree_and_keeps_its_output(server):
    async def scenario():
        running = asyncio.create_task(server.client().run(LINGER))
        pid = await written(server.root / "pid")
        running.cancel()
        with pytest.raises(Killed) as killed:
            await running
        assert (killed.value.exit.stdout.head, is_alive(pid)) == (b"partial\n", False)

    run(scenario())


def test_a_kill_that_overtakes_its_command_keeps_it_from_starting(server):
    killed = run(deliver(server, wire.Kill("delivery")))
    assert run(deliver(server, wire.Run("delivery", sh("touch ran")))) == killed
    assert not (server.root / "ran").exists()


def test_background_processes_belong_to_their_client_and_end_with_it(server):
    async def scenario():
        owner, other = server.client(), server.client()
        id = await owner.start(LINGER)
        pid = await written(server.root / "pid")
        assert await other.poll(id, stop=True) is None
        assert is_alive(pid)
        await owner.aclose()
        assert not is_alive(pid)

    run(scenario())


def test_the_processes_of_a_client_that_never_closes_end_in_time(root):
    async def scenario():
        bounds, ledger = Bounds(Settings(no_sandbox=True)), Ledger(sqlite3.connect(":memory:"))
        service = Service(partial(LocalSystem, root), bounds, ledger)
        await service.answer(wire.Message("tester", wire.Start("delivery", LINGER)))
        pid = await written(root / "pid")
        await service.sweep(time.time())
        assert is_alive(pid)
        await service.sweep(time.time() + IDLE_SECONDS + 1)
        assert not is_alive(pid)

    run(scenario())


def test_sigterm_ends_its_processes(server):
    async def scenario():
        client = server.client()
        await client.start(sh("echo $$ > background; exec sleep 60"))
        running = asyncio.create_task(client.run(LINGER))
        pids = [await written(server.root / name) for name in ("pid", "background")]
        server.process.terminate()
        with pytest.raises(Interrupted, match="stopped"):
            await running
        await client.aclose()
        assert (server.process.wait(20), any(map(is_alive, pids))) == (0, False)

    run(scenario())


def test_the_token_never_reaches_a_child_even_when_it_is_listed(tmp_path):
    server = Server(tmp_path, "--no-sandbox")
    (server.home / "config.toml").write_text(f'[process]\nenv = ["{TOKEN_VARIABLE}"]')
    with server:
        exit = run(server.client().run(Command(("env",), inherit=(TOKEN_VARIABLE,))))
    assert b"PATH=" in exit.stdout.head and TOKEN.encode() not in exit.stdout.head


@pytest.mark.parametrize("path", ["key.pem", "../home/config.toml"])
def test_its_key_and_home_cannot_be_read(confined, path):
    with pytest.raises(Denied):
        run(confined.client().read(path))


@needs_sandbox
def test_a_client_can_only_narrow_the_sandbox_and_the_environment(confined, tmp_path):
    script = f"touch inside {tmp_path}/outside; cat key.pem; echo $LISTED,$UNLISTED"
    for sandbox in (None, Sandbox(writable=(str(tmp_path),))):
        command = sh(script, sandbox=sandbox, inherit=("LISTED", "UNLISTED"))
        assert run(confined.client().run(command)).stdout.head == b"yes,\n"
    assert (confined.root / "inside").exists() and not (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    ("own", "asked", "given"), [(False, True, False), (True, False, False), (True, True, True)]
)
def test_a_command_has_the_network_only_if_both_ends_say_so(own, asked, given):
    bounds = Bounds(Settings(sandbox=Sandbox(network=own)))
    command = bounds.narrowed(sh("true", sandbox=Sandbox(network=asked)))
    assert command.sandbox == Sandbox(network=given, private_hosts=())


def test_a_grant_that_the_server_lacks_counts_for_nothing(confined):
    with pytest.raises(Denied, match="grant"):
        run(confined.client().fetch(Fetch("GET", confined.url, grants=("127.0.0.1",))))


@pytest.mark.parametrize(
    "command",
    [
        sh("true", git="write"),
        Command(("./git", "status"), git="read"),
        Command(("git", "-c", "alias.x=!true", "x"), git="push"),
        Command(("git", "push", "--receive-pack=true", "origin"), git="push"),
        Command(("git", "push"), env={"GIT_SSH_COMMAND": "true"}, git="push"),
        Command(("git", "push", "--", "unconfigured"), git="push"),
        Command(("git", "push"), git="read"),
    ],
)
def test_the_git_profile_is_for_the_git_operations_alone(confined, command):
    with pytest.raises(Denied, match="git operations"):
        run(confined.client().run(command))


@needs_sandbox
def test_every_git_operation_works_within_the_bounds(project, tmp_path):
    server = Server(tmp_path / "far")
    (server.folder / ".gitconfig").write_text("[user]\nname = Far\nemail = far@example.com\n")
    setup = "git init -q -b main; git init -q --bare ../hub; git remote add origin $HOME/hub"
    subprocess.run(["sh", "-c", setup], cwd=server.root, env=server.env, check=True)
    flow = """
        flow main
          write(path: "a", content: "one")
          git_stage(["a"])
          git_unstage(["a"])
          git_stage(["a"])
          git_diff(staged: true)
          git_commit("First")
          git_branch("spare")
          git_checkout("spare")
          git_checkout(branch: "topic", create: true)
          git_branch(name: "spare", delete: true)
          git_push()
          return [git_status(), git_log()]
    """
    with server:
        outcome = project.run(flow, system=server.client(), assume_yes=True)
    assert outcome.error is None
    assert outcome.result[0] == "## topic" and outcome.result[1].endswith("Far: First")
    assert (server.folder / "hub/refs/heads/topic").exists()
    assert not (server.root / ".git/commondir").exists()


def test_the_ledger_erases_outcomes_and_forgets_without_running_anything_again(tmp_path):
    ledger = Ledger(sqlite3.connect(tmp_path / "ledger"), capacity=2)
    for delivery in "abc":
        assert ledger.begin(delivery) is None
        ledger.finish(delivery, b"a secret outcome")
    ledger.sweep(time.time())
    assert ledger.begin("c") == b"a secret outcome"

    ledger.sweep(time.time() + OUTCOME_SECONDS + 1)
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.glob("ledger*"))
    for delivery in "abc":
        with pytest.raises(InDoubt):
            ledger.begin(delivery)
    assert ledger.begin("d") is None


def test_it_masks_its_own_secrets_and_strips_its_token(tmp_path):
    server = Server(tmp_path, "--no-sandbox")
    server.env |= {"FAR": "far-hush-value", TOKEN_VARIABLE: f"{TOKEN}\n"}
    (server.home / "config.toml").write_text('secrets = ["FAR"]\n[process]\nenv = ["FAR"]')
    with server:
        exit = run(
            server.client().run(sh(r"printf '\377%s' $FAR; echo $FAR >&2", inherit=("FAR",)))
        )
    assert (exit.stdout.head, exit.stderr.head) == (b"\xff[redacted:FAR]", b"[redacted:FAR]\n")


def test_no_part_of_a_secret_is_left_at_a_cut():
    secrets = Secrets()
    secrets.register("FAR", "far-hush-value")
    exit = Exit(None, Output(b"1 far-hu", 9, b"sh-value 2"), Output(b"3 far-hush"))
    assert redacted(exit, secrets) == Exit(None, Output(b"1 ", 9, b" 2"), Output(b"3 "))


@pytest.mark.usefixtures("gives_up_soon")
def test_plain_http_to_a_server_with_tls_suggests_https(confined):
    with pytest.raises(RunError, match=r"[^.]; if it has TLS, write https://"):
        run(RemoteSystem(confined.url.replace("https", "http"), TOKEN).describe())


@needs_sandbox
@pytest.mark.usefixtures("gives_up_soon")
def test_git_knows_that_the_server_confines_and_a_lost_change_is_in_doubt(project, tmp_path):
    server = Server(tmp_path / "far")
    (server.folder / ".gitconfig").write_text("[user]\nname = Far\nemail = far@example.com\n")
    setup = """
        git init -q -b main; echo API_KEY=old-hush-value > .env; git add .; git commit -qm First
        git remote add origin ../hub; git update-ref refs/remotes/origin/topic HEAD; : > .env
    """
    subprocess.run(["sh", "-c", setup], cwd=server.root, env=server.env, check=True)
    project.configure('[permissions]\nallow = ["git_*", "read(.env)"]')
    flow = 'flow main\n  $said = git_checkout("topic")\n  return [$said, git_diff()]\n'
    with server, Proxy(server.url) as proxy, ThreadPoolExecutor() as pool:
        said, diff = project.run(flow, system=server.client()).result
        assert "config" not in said and diff.endswith("-API_KEY=[redacted:API_KEY]")

        hook = server.root / ".git/hooks/pre-commit"
        hook.write_text("#!/bin/sh\necho 1 > begun; sleep 60\n")
        hook.chmod(0o755)
        pool.submit(lambda: (run(written(server.root / "begun")), proxy.cut()))
        outcome = project.run('flow main\n  git_commit("Lost")\n', system=server.client(proxy.url))
    assert outcome.status == "in_doubt"
    assert not (server.root / ".git/commondir").exists()


def test_only_so_many_clients_have_background_processes(root):
    async def scenario():
        bounds, ledger = Bounds(Settings(no_sandbox=True)), Ledger(sqlite3.connect(":memory:"))
        service = Service(partial(LocalSystem, root), bounds, ledger)
        starts = (wire.Message(f"c{n}", wire.Start(f"d{n}", sh("true"))) for n in range(65))
        replies = [await service.answer(start) for start in starts]
        await service.stop()
        return [b"64 clients already" in reply for reply in replies]

    assert run(scenario()) == [False] * 64 + [True]


def test_the_oldest_outcomes_give_way_past_64_mib():
    ledger, outcome = Ledger(sqlite3.connect(":memory:")), bytes(22 * 1024 * 1024)
    for delivery in "abc":
        ledger.begin(delivery)
        ledger.finish(delivery, outcome)
    assert ledger.begin("b") == ledger.begin("c") == outcome
    with pytest.raises(InDoubt):
        ledger.begin("a")


def test_a_client_that_sends_no_whole_head_is_dropped_and_a_slow_process_is_not(root, monkeypatch):
    monkeypatch.setattr("flux.http.listener.Limits", partial(Limits, read_seconds=0.5))

    async def slow(url):
        system = RemoteSystem(url, TOKEN)
        try:
            return await system.run(sh("sleep 1; echo done"))
        finally:
            await system.aclose()

    with served_in_a_thread(partial(LocalSystem, root)) as url:
        address = "127.0.0.1", int(url.rpartition(":")[2])
        clients = [socket.create_connection(address, timeout=30) for _ in range(3)]
        clients[1].sendall(b"POST / HT")
        clients[2].sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        assert clients[2].recv(12).startswith(b"HTTP/1.1 4")
        assert run(slow(url)).stdout.head == b"done\n"
        for client in clients:
            with client, client.makefile("rb") as rest:
                assert b"HTTP/1.1" not in rest.read()


def test_a_large_file_crosses_tls_both_ways_on_one_connection(server):
    content = os.urandom(3 * 1024 * 1024)
    (server.root / "large").write_bytes(content)

    async def scenario(proxy):
        client = server.client(proxy.url)
        assert await client.read("large") == content
        assert (await client.run(sh("cmp - large", stdin=content))).code == 0
        await client.aclose()

    with Proxy(server.url) as proxy:
        run(scenario(proxy))
    assert proxy.connections == 1


def test_it_stops_cleanly_though_a_refused_client_never_closes(server):
    context = ssl.create_default_context(cafile=server.ca)
    plain = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 401"
        assert server.stop() == 0
