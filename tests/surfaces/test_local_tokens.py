"""A server that is given no token makes its own, and only its owner's commands find it."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Barrier, Thread

import pytest

from flux.exceptions import ConfigurationError
from flux.http import LocalTokens
from tests.support.serving import started, until

SERVE = ("serve", "--bind", "127.0.0.1:0")
SAVE = 'flow save\n  write(path: "a.txt", content: "one")\n  await "More?"\n'
APP = """\
agent helper
  description "Helps."

channel a2a
  addr "127.0.0.1:0"

channel webhook
  addr "127.0.0.1:0"
  path "/hook"
"""


def bearer(file):
    assert file.stat().st_mode & 0o777 == 0o600
    return {"authorization": f"Bearer {file.read_text().strip()}"}


def approve(server, approval, **options):
    decision = {"fingerprint": approval["fingerprint"], "decision": "allow"}
    return server.http.post(f"/approvals/{approval['id']}", json=decision, **options).status_code


def sent_to_a_successor(server, command):
    """The credentials that `command` sends to whoever has the port after the server is killed."""
    sent = set()

    class Successor(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.add(self.headers["authorization"])
            self.send_error(500)

    server.kill()
    server.wait()
    with HTTPServer(("127.0.0.1", int(server.url.rpartition(":")[2])), Successor) as successor:
        Thread(target=successor.serve_forever, args=(0.01,)).start()
        try:
            command()
        finally:
            successor.shutdown()
    return sent


def test_by_default_only_the_bearer_of_the_private_token_acts_or_approves(project):
    project.write(".flux/flows/save.flux", SAVE)
    with started(project, *SERVE, "-m", project.script("Hello", "Hello")) as server:
        assert server.http.post("/flows/save").status_code == 401
        owner = bearer(project.home / "server.token")
        (approval,) = server.http.post("/flows/save", headers=owner).json()["pending"]
        assert approve(server, approval) == 401
        assert approve(server, approval, headers=owner) == 200
        token, usage = owner["authorization"][7:], [server.stderr.readline() for _ in range(2)]
        assert token not in "".join(usage)
        if shutil.which("curl"):
            assert subprocess.check_output(usage[1], shell=True).startswith(b'{"approvals"')
        by_name = server.url.replace("127.0.0.1", "localhost")
        assert project.flux("a2a", by_name, "Hi").stdout == "Hello\n"
        assert server.http.post("/webhook", json={"input": token}, headers=owner).is_success
        assert sent_to_a_successor(server, lambda: project.flux("a2a", server.url, "Hi")) == {None}
    assert token.encode() not in project.stored_bytes()
    assert LocalTokens(project.home, "server").lasting() == token


def test_no_auth_is_open_and_records_no_answer_as_the_owners(project):
    project.write(".flux/flows/save.flux", SAVE)
    with started(project, *SERVE, "--no-auth", "--caller", "ada") as server:
        parked = server.http.post("/flows/save").json()
        assert approve(server, *parked["pending"]) == 200
        session = f"/sessions/{parked['session_id']}"
        until(lambda: server.http.get(session).json()["status"] == "awaiting")
        (question,) = server.http.get(session).json()["pending"]
        answered = server.http.post(f"/questions/{question['id']}", json={"value": "no"})
        assert answered.json()["status"] == "done"
    opened, *rest = project.records(parked["session_id"])
    assert opened.caller == "ada"
    assert {each.by for each in rest if getattr(each, "by", None)} == {"anonymous (--no-auth)"}


def test_no_auth_never_overrides_a_token(project):
    project.env["FLUX_SERVER_TOKEN"] = "the-servers-token"
    assert "does not go with" in project.flux(*SERVE, "--no-auth").stderr


def test_channels_with_no_token_take_that_of_the_flux_home(project):
    command = "app", "run", project.write("app.flux", APP), "-m", project.script("Hello")
    with started(project, *command, ready=r"http://[\d.:]+(?=/hook)") as app:
        assert [app.http.post(path, json={}).status_code for path in ("/hook", "/a2a")] == [401] * 2
        assert app.http.post(
            "/hook", json={}, headers=bearer(project.home / "channel.token")
        ).is_success
        assert "securitySchemes" in app.http.get("/.well-known/agent-card.json").json()
        assert project.flux("a2a", app.url, "Hi").stdout == "Hello\n"


def test_exchanges_dev_operator_is_whoever_has_its_token(project):
    with started(project, "exchange", "serve", "--dev", "--bind", "127.0.0.1:0") as server:
        for path in ("/api/grants", f"/api/signin?port=1&challenge={'a' * 43}"):
            assert server.http.get(path).status_code == 401
        operator = bearer(project.home / "exchange/dev.token")
        assert server.http.get("/api/session", headers=operator).json()["operator"]
        project.env["FLUX_EXCHANGE_URL"] = server.url
        assert project.flux("exchange", "grant", "list", "--json").stdout == "[]\n"
        assert sent_to_a_successor(server, lambda: project.flux("exchange", "executions")) == {None}


def test_servers_that_start_at_once_agree_on_one_token(tmp_path):
    together = Barrier(8)

    def start(_):
        together.wait()
        return LocalTokens(tmp_path, "server").lasting()

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(start, range(8)))) == 1
    assert [file.name for file in tmp_path.iterdir()] == ["server.token"]


def test_a_token_file_that_is_open_or_empty_is_refused_and_an_edited_one_is_read(tmp_path):
    file = LocalTokens(tmp_path, "server").file
    file.touch(0o600)
    file.write_bytes(b"\xef\xbb\xbfa-token-of-my-own-choice\r\n")
    assert LocalTokens(tmp_path, "server").lasting() == "a-token-of-my-own-choice"
    for text, mode, problem in [("a" * 64, 0o640, "others can use"), ("\n", 0o600, "no token")]:
        file.write_text(text)
        file.chmod(mode)
        with pytest.raises(ConfigurationError, match=problem):
            LocalTokens(tmp_path, "server").lasting()


def test_a_servers_token_is_a_secret_in_every_run_of_its_home(project):
    token = LocalTokens(project.home, "server").lasting()
    assert project.run("flow f(text: String)\n  return text", {"text": token}).result == (
        "[redacted:FLUX_SERVER_TOKEN]"
    )
