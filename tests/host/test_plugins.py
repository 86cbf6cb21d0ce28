"""Plugins, against real MCP servers over stdio and HTTP."""

import asyncio
import json
import os
import sys
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner

from flux.exceptions import FluxError
from flux.settings.config import load_config
from flux.surfaces.cli.main import flux
from tests.support import forking
from tests.support import tracker as tracker_module
from tests.support.project import call, reply
from tests.support.sandbox import needs_sandbox
from tests.support.tracker import serving, tracker

TOKEN = "tracker-token-0123456789"
STDIO = [sys.executable, tracker_module.__file__]
BARE = [sys.executable, "-S", str(Path(tracker_module.__file__).with_name("bare_mcp.py"))]
WANT = reply(call("declare_intent", summary="File it", capabilities=["tracker"]))


@pytest.fixture
def cli(project, monkeypatch):
    """The command, in this process. It gives the output, or the error."""
    project.env["TRACKER_TOKEN"] = TOKEN
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(os, "environ", project.env)

    def run(*args):
        try:
            return CliRunner().invoke(flux, args, catch_exceptions=False).output
        except FluxError as error:
            return f"error: {error}"

    return run


@pytest.fixture
def url(project):
    with serving(tracker(project.root), TOKEN) as url:
        yield url


def configure(project, **keys):
    entry = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    project.configure(f'[permissions]\nallow = ["tracker.*"]\n[plugins.tracker]\n{entry}')


def tool(name, **schema):
    return {"name": name, "inputSchema": {"type": "object", **schema}}


def bare(project, *tools, **keys):
    project.write("tools.json", json.dumps(tools or [tool("act")]))
    configure(project, command=BARE, workspace=True, **keys)


def calls(project, *expressions, **options):
    """The outcome of each, on one host."""

    async def main():
        async with project.host(**options) as host:
            return [await host.run_flow(f"flow f\n  {each}\n") for each in expressions]

    return asyncio.run(main())


def eventually(is_so):
    while not is_so():
        time.sleep(0.01)


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def is_zombie(pid):
    """An orphan that has ended stays until init reaps it, which a container's may be slow to do."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"


def approve_and_replay(project, stop_the_server):
    async def turn():
        model = project.script(WANT, reply(call("tracker.create_issue", title="Leak")), "Filed.")
        async with project.host() as host:
            await host.prepare()
            parked = await host.start_turn("Go", model=model).execute()
            # The server's hint that the tool only reads counts for nothing.
            assert parked.status == "awaiting_approval" and "events" not in project.files()
            return await host.resume(parked.session, approve=True)

    done = asyncio.run(turn())
    assert (done.status, done.result) == ("done", "Filed.")
    stop_the_server()
    assert asyncio.run(project.host().replay(done.session)).result == "Filed."
    assert project.read("events") == "created Leak\n"


def test_a_stdio_server_is_called_through_approval_and_replays_without_it(project):
    script = project.write("server.py", Path(STDIO[1]).read_text())
    command = json.dumps([STDIO[0], str(script)])
    project.configure(f"[plugins.tracker]\ncommand = {command}\nworkspace = true")
    approve_and_replay(project, script.unlink)


def test_an_http_server_is_called_through_approval_and_replays_without_it(project, cli):
    with ExitStack() as running:
        url = running.enter_context(serving(tracker(project.root), TOKEN))
        said = cli("plugin", "add", "tracker", "--url", url, "--token-variable", "TRACKER_TOKEN")
        assert "new     tracker.create_issue  File an issue." in said
        approve_and_replay(project, running.close)
    assert "tracker.create_issue(title)" in cli("ops")
    assert cli("ops", "tracker.chart").endswith("  size (integer)\n")
    assert cli("policy", "explain", "tracker.die").startswith("ask")
    assert cli("policy", "explain", "tracker.die", "--allow", "tracker.*").startswith("allow")
    assert "no subject" in cli("policy", "explain", "tracker.die", "--allow", "tracker.die(x)")
    file = project.flow_file('flow f\n  return tracker.create_issue("Leak")\n')
    assert "0 errors" in cli("flow", "check", file)
    assert "tracker.create_issue" in cli("flow", "explain", file)
    assert "connection refused" in calls(project, "tracker.refuse()", assume_yes=True)[0].error


def test_a_stdio_server_has_a_clean_environment_and_its_death_is_told(project, capfd):
    project.env |= {"TRACKER_TOKEN": TOKEN, "OTHER": "private"}
    (project.root / ".venv/bin").mkdir(parents=True)
    configure(project, command=STDIO, env=["TRACKER_TOKEN"])
    place, died = calls(project, "tracker.place()", "tracker.die()")
    env = place.result["env"]
    assert place.result["cwd"] == str(project.home) and env["PATH"] == project.env["PATH"]
    assert env["FLUX_WORKSPACE"] == str(project.root)
    assert "OTHER" not in env and "FLUX_HOME" not in env and "TRACKER_TOKEN" in env
    assert "may have taken effect" in died.error and "lost " in died.error
    assert "\x1b" not in died.error and capfd.readouterr().err == ""
    assert TOKEN not in died.error + env["TRACKER_TOKEN"]
    assert TOKEN.encode() not in project.stored_bytes()


def test_results_errors_and_a_changed_tool(project, cli, url):
    configure(project, url=url, token_variable="TRACKER_TOKEN")
    create = 'tracker.create_issue("Leak")'
    retried = "retry 2, delay: 1ms\n    tracker.refuse()"
    made, chart, refused, _, changed = calls(
        project, create, "tracker.chart(1000001)", retried, "tracker.change()", create
    )
    assert made.result == {"number": 7, "title": "Leak"}
    assert len(chart.result) == 1_000_000
    (note,) = [r.note for r in project.records(chart.session) if getattr(r, "note", None)]
    assert note.startswith("left out: image (image/png); cut to the first 1,000,000")
    (parts,) = [r.parts for r in project.records(chart.session) if getattr(r, "parts", None)]
    assert [part["media_type"] for part in parts] == ["image/gif"]
    assert refused.status == "failed" and "no such project" in refused.error
    assert "flux plugin refresh tracker" in changed.error
    assert project.read("events") == "created Leak\nrefused\n"
    assert cli("plugin", "refresh", "tracker").splitlines()[1:] == [
        "  changed tracker.create_issue  File an issue, and mail it."
    ]
    assert calls(project, create)[0].status == "done"


def test_calls_run_together_and_one_is_cancelled_alone(project, cli, url):
    configure(project, url=url, token_variable="TRACKER_TOKEN")

    async def main():
        async with project.host() as host:
            hanging = asyncio.create_task(host.run_flow("flow f\n  tracker.hang()\n"))
            while "events" not in project.files():
                await asyncio.sleep(0.01)
            meet = "flow f\n  return tracker.meet()\n"
            first = asyncio.create_task(host.run_flow(meet))
            hanging.cancel()
            while "cancelled" not in project.read("events"):
                await asyncio.sleep(0.01)
            return await asyncio.gather(first, host.run_flow(meet))

    assert [each.result for each in asyncio.run(main())] == [{"result": "met"}] * 2


def test_a_server_that_hangs_is_replaced_and_the_call_not_repeated(project, cli):
    bare(project, timeout_secs=1)
    act = "tracker.act()"
    first, hung, second = calls(project, act, 'tracker.act(do: "wedge")', act)
    assert "no answer within 1 s" in hung.error and "may have taken effect" in hung.error
    assert first.result != second.result and is_gone(int(first.result))
    assert project.read("heard").count("wedge") == 1


def test_a_message_that_is_too_large_fails_only_its_call(project):
    bare(project)
    flooded, next_one = calls(project, 'tracker.act(do: "flood")', "tracker.act()")
    assert "more than 16 MiB" in flooded.error and next_one.status == "done"


def test_a_server_that_died_between_calls_is_started_again(project):
    bare(project)

    async def main():
        async with project.host() as host:
            source = "flow f\n  return tracker.act()\n"
            pid = int((await host.run_flow(source)).result)
            os.kill(pid, 9)
            return pid, int((await host.run_flow(source)).result)

    first, second = asyncio.run(main())
    assert first != second and is_gone(second)


def test_a_turn_survives_a_failed_call_and_the_server_gets_nothing_of_ours(project, cli):
    bare(project)
    assert "error" in json.loads(calls(project, 'tracker.act(do: "ask")')[0].result)
    heard = map(json.loads, project.read("heard").splitlines())
    assert [m["params"]["capabilities"] for m in heard if m["method"] == "initialize"] == [{}]
    project.write("tools.json", "[]")
    outcome = project.turn(WANT, reply(call("tracker.act")), "It is gone.")
    assert outcome.result == "It is gone." and b"has withdrawn it" in project.stored_bytes()


def test_a_server_dies_with_a_flux_that_is_killed(project):
    bare(project)
    file = project.flow_file('flow f\n  tracker.act(do: "wedge")\n')
    with forking.start(["flow", "run", file], project.root, project.env) as run:
        eventually(lambda: project.files().get("pid") or run.poll() is not None)
        run.kill()
    pid = int(project.read("pid"))
    eventually(lambda: is_gone(pid) or is_zombie(pid))


def test_names_are_made_legal_and_unfit_tools_are_left_out(project, cli):
    bare(
        project,
        tool("2fa.réset") | {"description": "long " * 1000},
        tool("a-b"),
        tool("A.b"),
        tool("huge", description="x" * 40_000),
        tool("ref", properties={"a": {"$ref": "other.json"}}),
        tool("loop", **{"$ref": "#"}, properties={"any": True}),
    )
    said = cli("plugin", "refresh", "tracker")
    assert "2 tools, 4 left out" in said and said.count("another tool would be called") == 2
    (described,) = json.loads(cli("ops", "tracker._2fa_r_set", "--json"))
    assert len(described["description"]) == 2000
    assert cli("ops", "tracker.loop").endswith("  any (any)\n")
    done = calls(project, "tracker._2fa_r_set()", "tracker.loop(any: 1)")
    assert [each.status for each in done] == ["done", "done"]


def test_the_run_that_discovers_an_unfit_tool_says_why_it_is_left_out(project, caplog):
    bare(project, tool("fine"), tool("ref", properties={"a": {"$ref": "other.json"}}))
    for _ in range(2):
        assert calls(project, "tracker.fine()")[0].status == "done"
    assert caplog.text.count('the plugin tracker: left out "ref": ') == 1


def test_a_failed_discovery_is_reported_and_not_repeated(project, cli, caplog):
    configure(project, command=["sh", "-c", "echo start >> starts; echo no licence >&2"])
    for _ in range(2):
        caplog.clear()
        assert calls(project, "1")[0].result == 1
        assert "no licence" in caplog.text and "flux plugin refresh tracker" in caplog.text
    assert (project.home / "starts").read_text() == "start\n"
    assert "problem  plugins" in cli("doctor")


def test_a_stored_list_starts_nothing_and_loads_no_client(project, cli):
    bare(project)
    cli("plugin", "refresh", "tracker")
    heard = project.read("heard")
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = project.flux("flow", "run", project.flow_file("flow f\n  return 1\n"))
    assert done.stdout == "1\n" and " mcp" not in done.stderr and project.read("heard") == heard


def test_a_projects_plugin_waits_for_trust(project, cli):
    project.write("tools.json", json.dumps([tool("act")]))
    project.write(".flux/config.toml", f"[plugins.tracker]\ncommand = {json.dumps(BARE)}")
    assert "tracker.act" not in cli("ops") and "heard" not in project.files()
    assert f"run, outside the sandbox, {' '.join(BARE)} as the plugin" in cli("trust", "--yes")
    assert "tracker.act" in cli("ops")
    assert json.loads(cli("plugin", "list", "--json"))[0]["origin"] == "project"


def test_adding_and_removing_keep_the_files_comments(project, cli):
    (project.home / "tools.json").write_text(json.dumps([tool("act")]))
    mine = '# Mine.\n[plugins.old]\ncommand = ["old"]\n\n# Careful.\n[permissions]\nask = [] #No\n'
    project.configure(mine)
    assert "1 tool" in cli("plugin", "add", "tracker", "--env", "TRACKER_TOKEN", "--", *BARE)
    assert "1 tool" in cli("plugin", "add", "tracker", "--timeout-secs", "9", "--", *BARE)
    saved = load_config(project.home, project.root).plugins["tracker"]
    assert (saved.command, saved.env, saved.timeout_secs) == (BARE, [], 9)
    assert cli("plugin", "remove", "old") + cli("plugin", "remove", "tracker") == (
        "Removed old.\nRemoved tracker.\n"
    )
    left = (project.home / "config.toml").read_text().split()
    assert left == ["#", "Mine.", "#", "Careful.", "[permissions]", "ask", "=", "[]", "#No"]
    assert not list(project.home.glob("plugins/*"))


def test_a_server_that_will_not_do_is_not_added(project, cli, url):
    token = ("--token-variable", "TRACKER_TOKEN")
    for args, problem in [
        (("web", "--", "x"), "takes a built-in name"),
        (("My.Tracker", "--", "x"), "needs a name such as"),
        (("t", "--url", url, "--in-workspace"), "go with a command"),
        (("t",), "either a command or a url"),
        (("t", "--", "no-such-server"), "there is no such program"),
        (("t", "--url", url), "HTTP 401"),
        (("t", "--url", url, "--token-variable", "UNSET"), "needs its token in UNSET"),
        (("t", "--url", url.replace("/mcp", "/moved"), *token), "http://localhost:"),
    ]:
        assert problem in cli("plugin", "add", *args)
    assert not (project.home / "config.toml").exists()


def test_a_token_never_travels_in_the_clear(project):
    configure(project, url="http://tracker.invalid/mcp", token_variable="TRACKER_TOKEN")
    with pytest.raises(FluxError, match="must use https://, unless it is on loopback"):
        load_config(project.home, project.root)


def test_a_repository_supplies_a_users_plugin_only_if_that_is_asked_for(project, cli):
    project.write("tools.json", json.dumps([tool("act")]))
    project.write("supplied.py", Path(BARE[-1]).read_text())
    command = [sys.executable, "-m", "supplied"]
    configure(project, command=command)
    assert "tracker.act" not in cli("ops") and "heard" not in project.files()
    assert "1 tool" in cli("plugin", "add", "tracker", "--in-workspace", "--", *command)
    assert calls(project, "tracker.act()")[0].status == "done"


def test_a_relative_command_is_added_with_its_paths_made_absolute(project, cli):
    (project.home / "tools.json").write_text(json.dumps([tool("act")]))
    script = project.write("server.py", Path(BARE[-1]).read_text())
    (project.root / "python").symlink_to(sys.executable)
    assert "1 tool" in cli("plugin", "add", "tracker", "--", "./python", "server.py", ".", "python")
    saved = load_config(project.home, project.root).plugins["tracker"]
    assert saved.command == [str(project.root / "python"), str(script), str(project.root), "python"]


def test_a_call_that_meets_a_gateways_error_is_not_retried(project):
    info = {"name": "gateway", "version": "1"}
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info},
        "tools/list": {"tools": [tool("pay")]},
    }
    heard = []

    class Gateway(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            heard.append(method := request["method"])
            if method not in results:
                self.send_error(504 if method == "tools/call" else 404)
                return
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            answer = {"jsonrpc": "2.0", "id": request["id"], "result": results[method]}
            self.wfile.write(json.dumps(answer).encode())

    async def main():
        async with project.host() as host:
            return await host.run_flow("flow f\n  retry 3\n    tracker.pay()\n")

    with HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        configure(project, url=f"http://127.0.0.1:{server.server_port}/mcp")
        outcome = asyncio.run(main())
        server.shutdown()
    assert "HTTP 504; the call may have taken effect" in outcome.error
    assert heard.count("tools/call") == 1


@pytest.mark.parametrize("stop", ["timeout", "cancel"])
def test_a_call_over_http_that_is_given_up_is_cancelled_before_the_session_ends(
    project, monkeypatch, stop
):
    from flux.integrations.mcp import client, transports

    info = {"name": "slow", "version": "1"}
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info},
        "tools/list": {"tools": [tool("pay")]},
    }
    heard, called, ended, timers = {}, threading.Event(), threading.Event(), []

    class Slow(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            heard[method := request["method"]] = request
            if method == "tools/call":
                called.set()
                ended.wait()
                return
            self.send_response(200 if method in results else 404 if "id" in request else 202)
            self.send_header("content-type", "application/json")
            self.send_header("mcp-session-id", "s")
            self.end_headers()
            if method in results:
                answer = {"jsonrpc": "2.0", "id": request["id"], "result": results[method]}
                self.wfile.write(json.dumps(answer).encode())

        def do_DELETE(self):
            heard["the end"] = None
            self.send_error(405)

    def timeout(seconds, real=asyncio.timeout):
        timer = real(seconds)
        timers.extend([timer] * (seconds == 777))
        return timer

    async def main():
        async with project.host() as host:
            running = asyncio.create_task(host.run_flow("flow f\n  tracker.pay()\n"))
            await asyncio.to_thread(called.wait, 30)
            timers[-1].reschedule(0) if stop == "timeout" else running.cancel()
            await asyncio.wait([running])

    monkeypatch.setattr(asyncio, "timeout", timeout)
    monkeypatch.setattr(transports, "_FLUSH_SECONDS", 30)
    monkeypatch.setattr(client, "_GOODBYE_SECONDS", 30)
    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server, ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        stack.callback(ended.set)
        configure(project, url=f"http://127.0.0.1:{server.server_port}/mcp", timeout_secs=777)
        asyncio.run(main())
    assert list(heard)[-2:] == ["notifications/cancelled", "the end"]
    assert heard["notifications/cancelled"]["params"]["requestId"] == heard["tools/call"]["id"]


@needs_sandbox
def test_always_confines_a_server(project):
    for name in ("private/pay.csv", ".env", "open.txt"):
        project.write(name, f"{name} ")
    project.write("tools.json", json.dumps([tool("act")]))
    (outside := project.folder / "outside").write_text("outside ")
    script = f'cat private/* .env {outside} open.txt >seen; exec "$@"'
    command = ["sh", "-c", script, "sh", os.path.realpath(sys.executable), *BARE[1:]]
    project.configure(f"""
        [permissions]
        allow = ["tracker.*"]
        [sandbox]
        always = true
        [plugins.tracker]
        command = {json.dumps(command)}
        workspace = true
    """)
    (outcome,) = calls(project, "return tracker.act()", deny=["read(private/**)"])
    assert outcome.result.isdigit()
    assert (project.root / "seen").read_text() == "open.txt "


@needs_sandbox
def test_a_confined_server_starts_after_its_watchdog_and_uses_the_proxy(project, monkeypatch):
    from flux.integrations.mcp import transports

    def late_watchdog(group, watchdog=transports.watchdog):
        sent.append(len(feeds))
        return watchdog(group)

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\npage")

    def feed(loop, *arguments, connect=asyncio.BaseEventLoop.connect_write_pipe):
        feeds.extend(it for it in arguments if it is asyncio.Protocol)
        return connect(loop, *arguments)

    sent, feeds = [], []
    monkeypatch.setattr(asyncio.BaseEventLoop, "connect_write_pipe", feed)
    monkeypatch.setattr(transports, "watchdog", late_watchdog)
    project.write("tools.json", json.dumps([tool("act")]))
    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        script = f'curl -s --noproxy "" -x "$HTTP_PROXY" http://{host}/ >seen; exec "$@"'
        command = ["sh", "-c", script, "sh", os.path.realpath(sys.executable), *BARE[1:]]
        project.configure(f"""
            permissions.allow = ["tracker.*"]
            sandbox = {{always = true, hosts = ["{host}"]}}
            plugins.tracker = {{command = {json.dumps(command)}, workspace = true}}
        """)
        calls(project, "return tracker.act()")
        server.shutdown()
    assert (project.read("seen"), sent[0], bool(feeds)) == ("page", 0, True)
