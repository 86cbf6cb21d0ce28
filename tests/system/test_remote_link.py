"""What a client sees when the link, or the other end, is not what it should be."""

import asyncio
import http.client
import http.server
import socket
import threading
from contextlib import closing
from functools import partial

import pytest

from flux.exceptions import ConfigurationError, InDoubt, InvalidValue, RunError
from flux.journal.records import Asked, Doubt, Finished
from flux.system.commands import Command
from flux.system.local import LocalSystem
from flux.system.remote import wire
from flux.system.remote.client import RemoteSystem
from tests.support.remote import TOKEN, Proxy, served_in_a_thread

COUNT = Command(("sh", "-c", "echo ran >> count; echo done"))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "far").mkdir()
    return tmp_path / "far"


@pytest.fixture
def url(root):
    with served_in_a_thread(partial(LocalSystem, root), pulse=0.1) as url:
        yield url


@pytest.fixture
def proxy(url):
    with Proxy(url) as proxy:
        yield proxy


@pytest.fixture
def remote(proxy):
    return RemoteSystem(proxy.url, TOKEN)


@pytest.mark.parametrize(
    ("url", "token", "ca", "cause"),
    [
        ("127.0.0.1:1", TOKEN, None, "malformed"),
        ("https://", TOKEN, None, "malformed"),
        ("https://127.0.0.1:port", TOKEN, None, "malformed"),
        ("https://127.0.0.1:99999", TOKEN, None, "malformed"),
        ("https://me:secret@127.0.0.1", TOKEN, None, "not in the URL"),
        ("http://far.invalid", TOKEN, None, "not on loopback"),
        ("https://127.0.0.1", "", None, "needs a token"),
        ("https://127.0.0.1", "two\nlines", None, "printable ASCII"),
        ("https://127.0.0.1", TOKEN, "missing.pem", "cannot read the CA file"),
        ("https://127.0.0.1", TOKEN, "", "cannot read the CA file"),
        ("https://127.0.0.1", TOKEN, __file__, "no PEM certificate"),
    ],
)
def test_a_bad_setting_is_refused_before_connecting(url, token, ca, cause):
    with pytest.raises(ConfigurationError, match=cause):
        RemoteSystem(url, token, ca)


def test_a_wrong_token_runs_nothing(url, root):
    with pytest.raises(RunError, match="refused the token; check FLUX_REMOTE_SYSTEM_TOKEN"):
        asyncio.run(RemoteSystem(url, "wrong").run(COUNT))
    assert not list(root.iterdir())


@pytest.mark.parametrize(
    ("token", "version", "length", "status"),
    [("wrong", wire.VERSION, 10, 401), (TOKEN, "0", 10, 400), (TOKEN, wire.VERSION, 2**40, 413)],
)
def test_a_request_is_refused_before_its_body_is_read(url, token, version, length, status):
    headers = {"authorization": f"Bearer {token}", "flux-protocol": version}
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=10)) as connection:
        connection.request("POST", "/", headers=headers | {"content-length": str(length)})
        assert connection.getresponse().status == status


def test_a_request_past_the_limit_is_not_sent(remote, proxy, monkeypatch):
    monkeypatch.setattr(wire, "MAX_REQUEST_BYTES", 1000)
    with pytest.raises(InvalidValue, match="too large"):
        asyncio.run(remote.run(Command(("cat",), stdin=bytes(1000))))
    assert proxy.connections == 0


def test_a_dead_server_is_an_error_and_not_a_doubt():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        remote = RemoteSystem(f"http://127.0.0.1:{unheard.getsockname()[1]}", TOKEN)
        with pytest.raises(RunError, match="connection refused"):
            asyncio.run(remote.run(COUNT))


@pytest.mark.parametrize(
    ("header", "cause"), [("flux-protocol", "protocol version 99"), ("etag", "not a Flux system")]
)
def test_another_protocol_is_an_error(header, cause):
    class Other(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(400)
            self.send_header(header, "99")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Other) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(RunError, match=cause):
            asyncio.run(RemoteSystem(f"http://127.0.0.1:{server.server_port}", TOKEN).describe())


def test_a_lost_reply_is_asked_for_again_and_the_effect_runs_once(remote, proxy, root):
    proxy.lose = 2
    assert asyncio.run(remote.run(COUNT)).stdout.head == b"done\n"
    assert (proxy.connections, (root / "count").read_text()) == (3, "ran\n")


@pytest.mark.usefixtures("gives_up_soon")
def test_a_link_lost_mid_effect_parks_the_run_in_doubt(project, remote, proxy, root):
    async def cut_once_it_is_sent(action, changes, apply=remote.apply):
        proxy.lose = 1000
        await apply(action, changes)

    remote.apply = cut_once_it_is_sent
    flow = 'flow main\n  append(path: "log", content: "once")'
    outcome = project.run(flow, system=remote, assume_yes=True)
    (asked,) = project.records(outcome.session, Asked)
    assert isinstance(asked.request, Doubt)
    assert ((root / "log").read_text(), project.files()) == ("once", {})


@pytest.mark.usefixtures("gives_up_soon")
def test_a_silent_link_does_not_hang_a_call(proxy):
    proxy.mute = True
    with pytest.raises(InDoubt, match="stalled"):
        asyncio.run(RemoteSystem(proxy.url, TOKEN, silence=0.2).run(COUNT))


def test_heartbeats_keep_a_long_command_on_one_connection(proxy):
    remote = RemoteSystem(proxy.url, TOKEN, silence=1)
    assert asyncio.run(remote.run(Command(("sleep", "1.5")))).code == 0
    assert proxy.connections == 1


def test_each_read_of_a_flow_is_one_round_trip_on_one_connection(project, remote, proxy, put):
    put("notes/a.txt", b"far away")

    def cost(reads):
        before = proxy.round_trips, proxy.connections
        flow = "flow main\n" + '  text = read("notes/a.txt")\n' * reads + "  return text"
        assert project.run(flow, system=remote).result == "far away"
        return proxy.round_trips - before[0], proxy.connections - before[1]

    (few, _), (many, connections) = cost(1), cost(11)
    assert (many - few, connections) == (10, 1)


@pytest.mark.parametrize(
    "call",
    [
        'read("link")',
        'read("folder/key")',
        'read_many(["open", "link"])',
        'file_stat("link")',
        'path_exists("folder/key")',
        'glob(pattern: "*", path: "folder")',
        'grep(pattern: ".", path: "link")',
    ],
)
def test_policy_judges_where_a_link_leads(project, remote, put, root, call):
    put("open", b"open")
    (root / "link").symlink_to(put("private/key", b"hush"))
    (root / "folder").symlink_to("private")
    flow = f"flow main\n  return {call}"
    assert project.run(flow, system=remote).error is None

    project.configure('[permissions]\ndeny = ["read(private/**)", "read(private)"]')
    (step,) = project.records(project.run(flow, system=remote).session, Finished)
    assert (step.error.kind, step.rule) == ("denied", None)
    assert "read(private" in step.error.message


def test_a_read_that_asks_through_a_link_resumes(project, remote, put, root):
    (root / "link").symlink_to(put(".env", b"plain"))
    parked = project.run('flow main\n  return read("link")', system=remote)
    assert len(project.records(parked.session, Asked)) == 1
    assert project.resume(parked.session, system=remote, assume_yes=True).result == "plain"
