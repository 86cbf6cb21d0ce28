"""The tool pack in a host, and the sender, against a vendor on loopback."""

import asyncio

import pytest
from msgspec.structs import replace

from flux import Agent, Flux, Runner
from flux.envelope.settings import Settings
from flux.exceptions import Denied
from flux.host.host import Host
from flux.net.network import Network
from flux.settings.config import default_config
from flux.testing import ScriptedApprover, ScriptedModel, call
from flux_connectors import Connection, calling, from_environment, load, tool_pack
from flux_connectors.calling.sending import sender
from tests.support.connectors import defined, setting
from tests.support.project import OpenHost
from tests.support.vendor import CREDENTIALS, KEY, OVENS, vendor

FIRE = 'flow main\n  return kiln.firing.start(oven: "a", peak: 900)'
LIST = "flow main\n  return kiln.oven.list().body"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with vendor() as kiln:
        kiln.provider, kiln.echoes = load(kiln.definition(tmp_path_factory.mktemp("kiln"))), True
        yield kiln


@pytest.fixture
def kiln(served):
    served.requests.clear()
    return served


def hosted(kiln, folder, work, private=("127.0.0.1",), environ=None, **options):
    store = from_environment(environ={"KILN_KEY": KEY} if environ is None else environ)
    config = replace(default_config(), settings=Settings(private_web=private))

    async def run():
        tools = tool_pack([kiln.provider], store)
        async with OpenHost(folder, operations=tools, config=config, **options) as flux:
            return await work(flux)

    return asyncio.run(run())


def test_a_turn_reads_at_once_and_writes_once_approved(kiln, tmp_path):
    model = ScriptedModel(
        [
            call("declare_intent", summary="Fire it.", capabilities=["kiln"]),
            [call("kiln.oven.get", oven="a"), call("kiln.firing.start", oven="a", peak=900)],
            "It is firing.",
        ]
    )

    async def work(flux):
        parked = await flux.run_turn("Fire oven a.")
        assert (parked.status, [each.method for each in kiln.requests]) == (
            "awaiting_approval",
            ["GET"],
        )
        assert (await flux.resume(parked.session, approve=True)).result == "It is firing."
        return repr([*flux.records(parked.session), model.requests])

    seen = hosted(kiln, tmp_path, work, model=model)
    assert kiln.requests[1].body == {"curve": {"peak": 900}}
    assert KEY not in seen
    assert "Bearer [redacted:kiln.key]" in seen
    assert "kiln.account.get" not in repr(model.requests)


def test_a_flow_gets_every_page(kiln, tmp_path):
    assert hosted(kiln, tmp_path, lambda flux: flux.run_flow(LIST)).result == OVENS


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"private": ()}, "private addresses need a grant"),
        ({"deny": ["kiln.oven.list"]}, "denied"),
        ({"deny": ["kiln-oven-list"]}, "denied"),
        ({"environ": {}}, "needs the credential kiln.key"),
    ],
)
def test_a_refused_call_sends_nothing(kiln, tmp_path, options, cause):
    assert cause in hosted(kiln, tmp_path, lambda flux: flux.run_flow(LIST), **options).error
    assert kiln.requests == []


def test_a_write_with_no_answer_parks_in_doubt(kiln, tmp_path):
    kiln.failures.append("cut")
    outcome = hosted(kiln, tmp_path, lambda flux: flux.run_flow(FIRE), assume_yes=True)
    assert (outcome.status, len(kiln.requests)) == ("in_doubt", 1)


def test_the_environment_gives_a_user_and_the_program_the_settings():
    auth = [{"name": "k", "scheme": "basic", "env": ["A", "B"], "user_env": ["U"]}]
    provider, _ = defined(auth=auth, config=[setting("team", "query.team")])
    store = from_environment({"kiln": {"team": "red"}}, {"A": "", "B": KEY, "U": "ann"})
    settings = {("default", "username.k"): "ann", ("default", "query.team"): "red"}
    assert store(provider) == Connection({"k": KEY}, settings)


def test_the_sender_needs_a_grant_and_keeps_connections_for_reads_alone(kiln):
    _, get, _, start = kiln.provider.operations
    connection = Connection(CREDENTIALS)

    async def run():
        send = sender(network := Network(), ["127.0.0.1"])
        with pytest.raises(Denied, match="need a grant"):
            await calling.call(kiln.provider, get, {"oven": "a"}, connection, sender(network))
        await calling.call(kiln.provider, get, {"oven": "a"}, connection, send)
        await calling.call(kiln.provider, start, {"oven": "a", "peak": 1}, connection, send)
        await network.aclose()

    asyncio.run(run())
    assert [each.headers.get("connection") for each in kiln.requests] == [None, "close"]


def test_a_python_agent_takes_the_pack_as_its_tools(kiln, tmp_path):
    calls = [call("kiln.oven.get", oven="a"), call("kiln.firing.start", oven="a", peak=900)]
    pack = tool_pack([kiln.provider], from_environment(environ={"KILN_KEY": KEY}))
    agent = Agent("Potter", model=ScriptedModel([calls, "It is firing."]), tools=[pack])
    approver = ScriptedApprover([True])
    config = replace(default_config(), settings=Settings(private_web=("127.0.0.1",)))

    async def run():
        async with Flux._around(Host(tmp_path, config=config)) as host:
            return await Runner.run(agent, "Fire oven a.", host=host, approver=approver)

    assert asyncio.run(run()).final_output == "It is firing."
    assert ([each.method for each in kiln.requests], len(approver.requests)) == (["GET", "POST"], 1)
