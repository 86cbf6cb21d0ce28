"""Flux against a stand-in for Exchange, which can say what the real one never would."""

import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from flux.envelope.site import CallSite, Scope
from flux.exceptions import UserError
from flux.integrations.exchange.client import Link
from flux.net.urls import parse_url
from flux.testing import ScriptedApprover
from tests.support.project import call, reply

TOKEN_VARIABLE, TOKEN = "FLUX_EXCHANGE_SERVICE_ACCOUNT_TOKEN", "fxsa_" + "5e" * 32
CUT = "cut"
MAYBE = 502, {"refusal": "transport", "sent": "maybe", "retryable": False, "message": "it broke"}
UNSENT = 502, {"refusal": "transport", "sent": "no", "retryable": True, "message": "no route"}


def entry(id, direction="read", **more):
    reads = direction == "read"
    return {
        "id": id,
        "connector": "kiln",
        "direction": direction,
        "risk": "low" if reads else "high",
        "idempotency": "idempotent" if reads else "not_idempotent",
        "input_schema": {"type": "object"},
        "admitted": True,
        "connection": None,
    } | more


def vendors(status):
    return 200, {"content": json.dumps({"status": status, "headers": {}, "body": "hot"})}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        usual = {"generation": "sha256:" + "0" * 64, "idempotency_keys": True}
        self.answer(self.server.status, usual | self.server.listing)

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.calls.append((self.path, self.headers["idempotency-key"]))
        answer = self.server.answers.pop(0) if self.server.answers else vendors(200)
        if answer != CUT:
            self.answer(*answer)

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("retry-after", "0")
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *words):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def stand_in(server, project):
    server.status, server.calls, server.answers = 200, [], []
    server.listing = {"operations": [entry("kiln-get"), entry("kiln-fire", "write")]}
    url = f"http://127.0.0.1:{server.server_port}"
    project.env |= {"FLUX_EXCHANGE_URL": url, TOKEN_VARIABLE: TOKEN}
    return server


def on_host(project, work, **options):
    async def run():
        async with project.host(**options) as host:
            return await work(host)

    return asyncio.run(run())


def flow(project, body, **options):
    return on_host(project, lambda host: host.run_flow(f"flow f\n  {body}\n"), **options)


def resume(project, outcome, **answer):
    return on_host(project, lambda host: host.resume(outcome.session, **answer), assume_yes=True)


def offered(project):
    async def names(host):
        await host.prepare()
        return [name for name in host.operations if "kiln" in name]

    return on_host(project, names)


def test_reads_run_writes_ask_and_destructive_ones_ask_whatever_the_rules(project, stand_in):
    stand_in.listing["operations"].append(entry("kiln-melt", "write", risk="destructive"))
    assert flow(project, "kiln-get()").result == {"status": 200, "headers": {}, "body": "hot"}
    assert flow(project, "kiln-fire()").status == "awaiting_approval"
    assert flow(project, "kiln-melt()", allow=["kiln-*"]).status == "awaiting_approval"
    assert stand_in.calls == [("/api/operations/kiln-get/invoke", None)]
    assert flow(project, "kiln-fire()", allow=["kiln-*"]).status == "done"


def test_always_offers_a_rule_that_a_config_can_hold(project, stand_in):
    approver = ScriptedApprover([True])
    flow(project, "kiln-fire()", approver=approver)
    assert approver.requests[0].always == ("kiln-fire",)


def test_no_spelling_and_no_second_connection_gets_past_a_denial(project, stand_in):
    done = flow(project, "kiln.get()")
    assert on_host(project, lambda host: host.replay(done.session)) == done
    assert flow(project, "kiln.get()", deny=["kiln-get"]).status == "denied"
    assert flow(project, "kiln-get()", deny=["kiln.get"]).status == "denied"
    stand_in.listing["operations"] = [entry("kiln-get", connection=c) for c in ("a-1", "b")]
    assert offered(project) == ["kiln-get__a_1", "kiln-get__b"]
    assert flow(project, "kiln-get__b()", deny=["kiln-get"]).status == "denied"
    flow(project, "kiln-get__a_1()")
    assert [path for path, _ in stand_in.calls[1:]] == [
        "/api/operations/kiln-get/invoke?connection=a-1"
    ]


def test_a_model_gets_only_what_is_exposed(project, stand_in):
    stand_in.listing["operations"].append(entry("kiln-hidden", expose=False))
    intent = reply(call("declare_intent", summary="Look", capabilities=["exchange.kiln"]))
    model = project.script(intent, reply(call("kiln-get")), reply(call("kiln-hidden")), "Hot.")
    outcome = on_host(project, lambda host: host.run_turn("Go", model=model))
    assert outcome.result == "Hot."
    assert [path for path, _ in stand_in.calls] == ["/api/operations/kiln-get/invoke"]
    (declared,) = (r for r in project.records(outcome.session) if getattr(r, "view", None))
    assert declared.value["tools"] == ["kiln-get", "kiln-fire"]
    assert flow(project, "kiln-hidden()").status == "done"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([entry("../session")], "operations[1].id"),
        ([entry("..")], "operations[1].id"),
        ([entry("kiln-x\n")], "operations[1].id"),
        ([entry("kiln-x", connection="a&tenant=b")], "operations[1].connection"),
        ([entry("kiln-x", risk="\x1b[2J")], "operations[1].risk"),
        ([entry("Write")], "already an operation called Write"),
        ([entry("web-fetch")], "already an operation called web-fetch"),
        ([entry("Kiln.get")], "two operations"),
        ([entry("kiln-x", connection=c) for c in ("a-b", "a_b")], "two operations"),
        ([entry("kiln-x", admitted=False)], "not admitted"),
        ([entry("kiln-x", credential=None)], "names its credential"),
        ([entry("kiln-x", input_schema={"required": 1})], "not a valid JSON Schema"),
        ([entry(f"kiln-{n}") for n in range(2000)], "length <= 2000"),
        ([entry("kiln-x", description="x" * 2**21)], "larger than 2 MiB"),
    ],
)
def test_a_hostile_catalogue_is_refused_whole(project, stand_in, caplog, bad, cause):
    stand_in.listing["operations"] = [entry("kiln-get"), *bad]
    assert offered(project) == []
    (warning,) = caplog.messages
    assert cause in warning
    assert warning.isprintable()


@pytest.mark.parametrize(
    ("url", "cause"),
    [("http://exchange.invalid", "must use https"), ("http://127.0.0.1:1/api", "bare origin")],
)
def test_a_wrong_url_is_never_used(project, stand_in, caplog, url, cause):
    project.env["FLUX_EXCHANGE_URL"] = url
    assert offered(project) == []
    assert cause in caplog.text


def test_the_origin_is_resolved_once(stand_in):
    asked = []

    async def resolver(host, port):
        asked.append(host)
        return ["127.0.0.1"]

    async def twice():
        link = Link(parse_url(f"http://localhost:{stand_in.server_port}"), TOKEN, resolver)
        return [(await link.ask("/", 9999)).status for _ in range(2)]

    assert (asyncio.run(twice()), asked) == ([200, 200], ["localhost"])


def test_operations_are_withdrawn_with_one_warning_and_come_back(project, stand_in, caplog):
    async def work(host):
        seen = []
        for stand_in.status in (200, 503, 307, 200):
            await host.prepare()
            seen.append("kiln-get" in host.operations)
        return seen

    assert on_host(project, work) == [True, False, False, True]
    assert len(caplog.messages) == 1


def test_a_parked_turn_stays_resumable_while_exchange_is_away(project, stand_in):
    model = project.script(reply(call("kiln-fire")), "Lit.")
    parked = on_host(project, lambda host: host.run_turn("Go", model=model))
    stand_in.status, before = 503, project.records(parked.session)
    with pytest.raises(UserError, match="needs kiln-fire, and can be resumed when Exchange is"):
        resume(project, parked, approve=True)
    assert project.records(parked.session) == before
    stand_in.status = 200
    assert resume(project, parked, approve=True).result == "Lit."
    assert len(stand_in.calls) == 1


@pytest.mark.parametrize(
    ("op", "answers", "status", "keys"),
    [
        ("get", [vendors(404)], "done", [0, 0]),
        ("get", [vendors(503), MAYBE], "done", [0, 0, 0]),
        ("get", [(403, {"refusal": "not_granted", "sent": "no"})], "denied", [0]),
        ("get", [(307, {})], "failed", [0]),
        ("fire", [vendors(429), UNSENT], "done", [0, 1, 2]),
        ("fire", [(429, {"error": "slow down"})], "done", [0, 0]),
        ("fire", [vendors(500)], "failed", [0]),
        ("fire", [(200, {"content": "x" * 2**19})], "failed", [0]),
        ("fire", [MAYBE], "in_doubt", [0]),
        ("fire", [CUT], "done", [0, 0]),
        ("fire", [(504, "a gateway's page"), CUT], "in_doubt", [0, 0]),
        ("fire", [CUT, (503, {"error": "the store is away"})], "in_doubt", [0, 0]),
    ],
)
def test_retry_repeats_only_what_cannot_have_happened(project, stand_in, op, answers, status, keys):
    stand_in.answers = list(answers)
    outcome = flow(project, f"retry 3, delay: 1ms\n    kiln-{op}()", assume_yes=True)
    sent = [key for _, key in stand_in.calls]
    assert (outcome.status, list(map(sent.index, sent))) == (status, keys)


def test_a_refusal_is_an_error_that_a_flow_can_read(project, stand_in):
    body = {"error": f"no connection for {TOKEN}", "code": "disconnected"}
    stand_in.answers = [(409, body)]
    error = flow(project, "kiln-get()").error
    said = json.loads(error[error.index("{") :])
    assert [said[key] for key in ("source", "kind", "status", "sent", "retryable")] == [
        *("exchange", "disconnected", 409, "no", False)
    ]
    assert TOKEN.encode() not in project.stored_bytes()


def test_a_resume_asks_under_the_same_key_and_a_persons_retry_under_a_new_one(project, stand_in):
    stand_in.answers = [MAYBE, MAYBE]
    parked = flow(project, "kiln-fire()", assume_yes=True)
    assert resume(project, parked).status == "in_doubt"
    assert resume(project, parked, resolve="retry").status == "done"
    first, again, anew = (key for _, key in stand_in.calls)
    assert first == again != anew


@pytest.mark.parametrize("change", ["account", "had no keys", "has no keys"])
def test_a_key_is_trusted_only_where_it_was_given(project, stand_in, change):
    stand_in.answers, stand_in.listing["idempotency_keys"] = [MAYBE], change != "had no keys"
    parked = flow(project, "kiln-fire()", assume_yes=True)
    stand_in.listing["idempotency_keys"] = change != "has no keys"
    project.env[TOKEN_VARIABLE] += "0" * (change == "account")
    assert (resume(project, parked).status, len(stand_in.calls)) == ("in_doubt", 1)


def test_a_write_that_may_no_longer_be_asked_about_stays_in_doubt(project, stand_in):
    stand_in.answers = [MAYBE]
    parked = flow(project, "kiln-fire()", assume_yes=True)
    project.configure('[permissions]\ndeny = ["kiln-fire"]')
    assert (resume(project, parked).status, len(stand_in.calls)) == ("in_doubt", 1)
    assert resume(project, parked, resolve="done").status == "done"


def test_no_process_gets_the_token(project, stand_in):
    project.configure(f'[process]\nenv = ["{TOKEN_VARIABLE}", "FLUX_EXCHANGE_URL"]')
    printed = flow(project, 'proc.run(program: "env")', allow=["proc.run"]).result["stdout"]
    assert "FLUX_EXCHANGE_URL" in printed
    assert TOKEN_VARIABLE not in printed


def test_the_commands_know_the_operations(project, stand_in):
    listed = [op["name"] for op in project.json("ops") if "kiln" in op["name"]]
    assert listed == ["kiln-get", "kiln-fire"]
    file = project.flow_file("flow f\n  kiln-get()\n  kiln.fire()\n")
    assert project.flux("flow", "check", file).returncode == 0
    (finding,) = (each for each in project.json("doctor") if each["topic"] == "exchange")
    assert finding["detail"].endswith("grants 2 operations")


def test_without_exchange_none_of_the_client_is_imported(project):
    script = (
        "import asyncio, sys, flux; asyncio.run(flux.Flux().run_flow('flow f'));"
        "print([name for name in sys.modules if 'exchange' in name or name == 'httpx2'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=project.env, cwd=project.root, capture_output=True
    )
    assert done.stdout == b"[]\n", done.stderr


def test_a_call_is_judged_by_its_invoke_url_and_is_no_web_request(project, stand_in):
    assert flow(project, "kiln-get()", deny=["web.fetch", "http.request"]).status == "done"
    stand_in.listing["operations"] = [entry("kiln-fire", "write", connection="eu")]
    approver = ScriptedApprover([True])
    flow(project, "kiln-fire()", approver=approver)
    url = f"{project.env['FLUX_EXCHANGE_URL']}/api/operations/kiln-fire/invoke?connection=eu"
    assert [each.name for each in approver.requests[0].actions[0].subjects] == [url]
    assert flow(project, "kiln-fire()", allow=["*(*connection=eu)"]).status == "done"
    assert flow(project, "kiln-fire()", allow=["*(*connection=us)"]).status != "done"
    assert flow(project, "kiln-fire()", deny=["*(127.0.0.1)"]).status == "denied"


def test_a_rule_that_allows_may_spell_the_name_as_a_flow_does(project, stand_in):
    assert flow(project, "kiln.fire()", allow=["kiln.fire"]).status == "done"
    assert flow(project, "kiln.fire()", allow=["kiln.*"]).status == "awaiting_approval"


def test_an_apps_denial_of_an_id_holds_each_connection(project, stand_in):
    stand_in.listing["operations"] = [entry("kiln-get", connection=c) for c in ("a", "b")]

    async def operation(host):
        await host.prepare()
        return host.operations["kiln-get__a"]

    labelled = on_host(project, operation)
    assert CallSite().permits(labelled)
    assert not CallSite(scope=Scope(denied=frozenset({"kiln.get"}))).permits(labelled)


@pytest.mark.parametrize("name", ["kiln-get", "kiln.get", "kiln-fire__a"])
def test_a_files_own_op_wins_and_is_held_by_the_same_rules(project, stand_in, name):
    stand_in.listing["operations"][1:] = [entry("kiln-fire", connection=c) for c in "ab"]
    body = f'return {name}()\nop {name}()\n  return "mine"'
    assert (flow(project, body).result, stand_in.calls) == ("mine", [])
    for rules in (["kiln-get", "kiln-fire"], ["kiln.get", "kiln.fire"]):
        assert flow(project, body, deny=rules).status == "denied"


def test_an_unknown_operation_may_lack_a_grant_or_a_label(project, stand_in):
    stand_in.listing["operations"] += [entry("kiln-list", connection=c) for c in "ab"]
    with pytest.raises(UserError, match=r"'kiln-get'\? \(Exchange may not grant it"):
        flow(project, "kiln-set()")
    with pytest.raises(UserError, match=r"name one: 'kiln\.list__a', 'kiln\.list__b'"):
        flow(project, "kiln.list()")


@pytest.mark.parametrize("has_keys", [True, False])
def test_a_doubt_says_whether_a_resume_asks_again(project, stand_in, has_keys):
    stand_in.answers, stand_in.listing["idempotency_keys"] = [MAYBE], has_keys
    (doubt,) = flow(project, "kiln-fire()", assume_yes=True).pending
    assert doubt["why"].endswith("asks Exchange again" if has_keys else "(it broke)")


def test_a_result_past_the_limit_is_an_error(project, stand_in):
    stand_in.answers = [(200, {"content": "x" * 512 * 1024})]
    assert "larger than 512 KiB" in flow(project, "kiln-get()").error
