"""Flux and its apps, against a real Exchange and the stand-in vendor."""

import asyncio
import hmac
import re
from contextlib import asynccontextmanager
from functools import partial

import httpx2
import pytest

from flux import Agent, Flux, Runner
from flux.exceptions import ConfigurationError
from flux.host.driver import Driver
from flux.services.apps.app import App
from flux.services.apps.config import AppConfig
from flux.system.local import LocalSystem
from flux.system.remote.client import RemoteSystem
from flux.testing import ScriptedModel, call
from flux_connectors.building.manifest import manifest_of
from flux_connectors.loading import load
from tests.support import forking
from tests.support.exchange import exchange
from tests.support.remote import TOKEN, served_in_a_thread
from tests.support.vendor import CAUGHT, CREDENTIALS, KEY, SIGNING_SECRET, signed, vendor

FIRE = 'flow f\n  kiln-firing-start(oven: "one", peak: 900)\n'
APP = """\
channel ovens
  kind "connector"
  {}

trigger cooled
  on "ovens.{}"
  run look

journey look
  flow
    {}
"""
KILN = 'connector "kiln"\n  binding "hooks"'
SUBSCRIBED = APP.format(KILN, "firing.done", "kiln.oven.get(oven: oven).body.id")


@pytest.fixture(scope="module")
def kiln():
    with vendor() as running:
        yield running


def set_up(e):
    """Gives the variables for Flux, and the path of the webhook."""
    inbound = [{"binding": "hooks", "events": ["firing.done", "firing.failed"]}]
    e.http.post("/api/connections/kiln", json={"credentials": CREDENTIALS}).raise_for_status()
    grants = {"grants": [{"connector": "kiln", "inbound": inbound}]}
    e.http.put("/api/grants", json=grants).raise_for_status()
    channel = e.http.post("/api/channels", json={"connector": "kiln", "binding": "hooks"}).json()
    token = e.account().token
    variables = {"FLUX_EXCHANGE_URL": e.url, "FLUX_EXCHANGE_SERVICE_ACCOUNT_TOKEN": token}
    return variables, f"/api/webhooks/{channel['id']}"


@pytest.fixture(scope="module")
def shared(kiln, tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    with exchange(folder, [kiln.definition(folder / "providers")]) as e:
        e.variables, e.hook = set_up(e)
        yield e


@pytest.fixture
def linked(shared, kiln, project):
    kiln.requests.clear()
    project.env |= shared.variables
    return shared


@asynccontextmanager
async def running(project, source):
    """Gives the app, with `result`, which waits for the next run to end."""
    async with project.host() as host:
        await host.prepare()
        ended, program = asyncio.Queue(), host.load(source, str(project.root / "app.flux"))
        app = App(host, Driver(host, "app"), AppConfig(host, program), ended.put_nowait)

        async def result():
            outcome = await asyncio.wait_for(ended.get(), 60)
            return outcome.error or outcome.result

        app.result = result
        async with app.running():
            yield app


def cooled(oven, **options):
    return signed({"type": "firing.done", "oven": oven}, oven, **options)


def test_a_run_killed_mid_invoke_learns_the_outcome_and_replays_offline(project, linked, kiln):
    command = ["flow", "run", project.flow_file(FIRE), "--yes"]
    with (
        kiln.stalled() as arrival,
        forking.start(command, project.root, project.env) as process,
    ):
        try:
            arrival()
        finally:
            process.kill()
    (info,) = project.store.runs()
    outcome = project.json("resume", info.session, "--yes")
    assert (outcome["status"], outcome["result"]["body"]["firing"]) == ("done", 1)
    assert len(kiln.requests) == 1
    del project.env["FLUX_EXCHANGE_URL"]
    assert asyncio.run(project.host().replay(info.session)).result == outcome["result"]


def test_a_write_that_exchange_lost_is_in_doubt_until_a_person_retries(project, linked, kiln):
    async def story():
        async with project.host(assume_yes=True) as host:
            session = (await host.run_flow(FIRE)).session
            assert ((await host.resume(session)).status, len(kiln.requests)) == ("in_doubt", 1)
            assert (await host.resume(session, resolve="retry")).result["body"]["firing"] == 2

    kiln.failures.append("cut")
    asyncio.run(story())


@pytest.mark.parametrize("status", [402, 200, 503])
def test_a_vendors_error_fails_the_step(project, linked, kiln, status):
    async def story():
        async with project.host(assume_yes=True) as host:
            return await host.run_flow(CAUGHT)

    kiln.failures.append(status)
    assert asyncio.run(story()).result == [status, "the kiln is cold"]
    assert len(kiln.requests) == 1


def test_with_a_remote_system_the_call_leaves_from_here(project, linked):
    class Offline(LocalSystem):
        fetch = None

    async def read(url):
        async with project.host(system=RemoteSystem(url, TOKEN)) as host:
            return await host.run_flow('flow f\n  kiln-oven-get(oven: "one").body.heat\n')

    with served_in_a_thread(partial(Offline, project.root)) as url:
        assert asyncio.run(read(url)).result == 20
    assert KEY.encode() not in project.stored_bytes()


def test_a_subscriber_gets_what_came_while_it_was_down_and_each_event_once(
    project, linked, kiln, monkeypatch
):
    def post(oven):
        linked.http.post(linked.hook, **cooled(oven)).raise_for_status()

    async def story():
        post("before-its-time")
        async with running(project, SUBSCRIBED):
            pass
        post("a")
        async with running(project, SUBSCRIBED) as app:
            assert await app.result() == "a"
            monkeypatch.setattr(app, "note", lambda *lost: None)  # As a crash would leave it.
        post("b")
        async with running(project, SUBSCRIBED) as app:
            assert await app.result() == "b"

    asyncio.run(story())
    assert [each.path for each in kiln.requests] == ["/v2/ovens/a", "/v2/ovens/b"]


def test_an_app_outlasts_exchange_going_away(project, kiln, tmp_path):
    providers = [kiln.definition(tmp_path / "providers")]

    async def story():
        with exchange(tmp_path, providers) as first:
            variables, hook = set_up(first)
            project.env |= variables
            app = await (life := running(project, SUBSCRIBED)).__aenter__()
        try:
            await app.deliver("ovens", "firing.done", {"oven": "lost"})
            assert "exchange_unavailable" in await app.result()
            assert app.host.operations["kiln-oven-get"].group is None
            with exchange(tmp_path, providers, bind=first.url.removeprefix("http://")) as second:
                second.http.post(hook, **cooled("back")).raise_for_status()
                assert await app.result() == "back"
        finally:
            await life.__aexit__(None, None, None)

    asyncio.run(story())


def listening(project, kiln, more='credentials { "kiln.signing": secret "SIGNING" }'):
    manifest = manifest_of(load(kiln.definition(project.folder)), "default")
    project.write("kiln.connector.toml", manifest)
    project.env["SIGNING"] = SIGNING_SECRET
    keys = f'{KILN}\n  manifest "kiln.connector.toml"\n  addr "127.0.0.1:0"\n  {more}'
    return APP.format(keys, "firing.done", "oven")


def statuses(project, source, capsys, *requests):
    async def story():
        async with running(project, source) as app:
            url = re.search(r"http://\S+", capsys.readouterr().err)[0]
            async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
                replies = [await http.post(url, **request) for request in requests]
            await app.settled()
            return [reply.status_code for reply in replies]

    return asyncio.run(story())


def journeys(project):
    runs = [info for info in project.store.runs() if info.mode == "flow"]
    return [project.records(info.session)[-1].result for info in runs]


def test_with_an_address_only_a_signed_fresh_event_starts_a_journey_once(project, kiln, capsys):
    forged, stale = cooled("forged", secret="not-the-secret"), cooled("stale", at=1)
    requests = cooled("a"), cooled("a"), forged, stale, signed({"type": "other"}, "1")
    assert statuses(project, listening(project, kiln), capsys, *requests) == [
        *(202, 202, 401, 401, 204)
    ]
    assert journeys(project) == ["a"]


def test_a_replay_cannot_pass_for_another_event_of_a_shipped_connector(project, capsys):
    def github(event, body):
        mac = hmac.new(SIGNING_SECRET.encode(), body, "sha256").hexdigest()
        headers = {"x-github-event": event, "x-github-delivery": event}
        return {"content": body, "headers": headers | {"x-hub-signature-256": f"sha256={mac}"}}

    project.env["SIGNING"] = SIGNING_SECRET
    keys = 'connector "github"\n  binding "webhook"\n  addr "127.0.0.1:0"\n'
    keys += '  credentials { webhook_secret: secret "SIGNING" }'
    requests = [github(e, b'{"n": 1}') for e in ("issues", "push")] + [github("push", b'{"n": 2}')]
    assert statuses(project, APP.format(keys, "push", "n"), capsys, *requests) == [202] * 3
    assert journeys(project) == [2]


@pytest.mark.parametrize("event", ["firing.done", "firing.dome"])
def test_a_trigger_on_a_misspelt_event_gets_a_warning(project, kiln, capsys, event):
    async def start():
        async with running(project, listening(project, kiln).replace("firing.done", event)):
            return capsys.readouterr().err

    warning = re.search(r"never brings .*; did you mean '\w+\.firing\.done'", asyncio.run(start()))
    assert bool(warning) == (event == "firing.dome")


def refusal(project, source):
    async def start():
        async with running(project, source):
            pass

    with pytest.raises(ConfigurationError) as refused:
        asyncio.run(start())
    return str(refused.value)


def test_a_channel_that_cannot_work_stops_start_up(project, linked, kiln):
    assert "no_such_channel" in refusal(project, SUBSCRIBED.replace("hooks", "live"))
    source = listening(project, kiln, more="")
    assert 'credentials { "kiln.signing"' in refusal(project, source)
    assert "it has hooks, live" in refusal(project, source.replace("hooks", "hook"))
    assert "is no webhook" in refusal(project, source.replace("hooks", "live"))
    assert "needs 'addr'" in refusal(project, source.replace("addr", "path"))


def test_an_unsigned_binding_needs_a_token_off_loopback(project, kiln, capsys):
    source, definition = listening(project, kiln, more=""), kiln.definition(project.folder)
    unsigned = re.sub(
        r"(?s)\[channels.verif.*?\n\n", 'verification = "none"\n\n', definition.read_text()
    )
    definition.write_text(unsigned)
    project.write("kiln.connector.toml", manifest_of(load(definition), "default"))
    assert "needs authentication" in refusal(project, source.replace("127.0.0.1", "0.0.0.0"))
    source = source.replace("  addr", '  token "the-hook-token"\n  addr')
    event = {"json": {"type": "firing.done", "oven": "a"}}
    with_token = event | {"headers": {"authorization": "Bearer the-hook-token"}}
    assert statuses(project, source, capsys, event, with_token) == [401, 202]


@pytest.mark.parametrize("name", ["kiln-firing-start", "kiln.firing.start", "exchange.kiln"])
def test_a_python_agent_calls_exchange_with_one_approval(linked, kiln, tmp_path, name):
    model = ScriptedModel([call("kiln-firing-start", oven="one", peak=900), "It is firing."])
    agent = Agent("Potter", model=model, tools=[name])

    async def story():
        async with Flux(store=tmp_path / "store", environ=linked.variables) as host:
            parked = await Runner.run(agent, "Fire it.", host=host)
            assert (len(parked.pending), kiln.requests) == (1, [])
        async with Flux(store=tmp_path / "store", environ=linked.variables) as host:
            return await Runner.resume(agent, parked.session, host=host, approve=True)

    assert (asyncio.run(story()).final_output, len(kiln.requests)) == ("It is firing.", 1)
