import asyncio
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

import pytest

from flux.exceptions import UserError
from flux.http import Oidc
from tests.support.guarded import bearer, served
from tests.support.oidc import AUDIENCE, Issuer

pytestmark = pytest.mark.anyio

POST = b"POST /echo HTTP/1.1\r\nhost: localhost\r\n"


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


def get(path):
    return f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode()


@asynccontextmanager
async def connected(site, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", site.http.base_url.port)
    with closing(writer):
        writer.write(data)
        yield reader, writer


async def test_a_bad_body_is_a_400_that_names_the_cause():
    cases = [
        (b"", "it is empty"),
        (b'{"input": "a"', "not JSON"),
        (b'{"input": "a"} x', "trailing characters"),
        (b'{"input": 1}', "Expected `str`, got `int` - at `$.input`"),
        (b"{}", "missing required field `input`"),
        (b'{"input": "\\udc00 and more"}', "not JSON"),
        (b'{"input": "a", "unknown": "\xff"}', "not UTF-8"),
        (b'{"input": "a", "extra": 1e999}', "out of range"),
        (b'{"input": "a", "extra": %s}' % (b"[" * 64 + b"]" * 64), "more than 64 deep"),
        (b"[" * 40_000, "more than 64 deep"),
    ]
    async with served() as site:
        for body, cause in cases:
            reply = await site.http.post("/echo", content=body)
            assert reply.status_code == 400
            assert cause in reply.json()["error"]
        deepest = b'{"input": "\\ud83d\\ude00", "extra": %s}' % (b"[" * 63 + b"]" * 63)
        assert (await site.http.post("/echo", content=deepest)).json() == "😀"


async def test_every_error_is_json_and_a_crash_tells_nothing():
    async with served() as site:
        assert (await site.http.get("/nowhere")).json() == {"error": "Not Found"}
        crash = await site.http.get("/crash")
        assert crash.status_code == 500
        assert "private" not in crash.json()["error"]
        async with connected(site, b"\x16\x03\x01 hello") as (reader, _):
            assert (await reader.read()).endswith(b'{"error":"the request is not valid HTTP"}')


async def test_a_large_body_is_refused_by_its_length_or_as_it_streams():
    async with served() as site:
        largest = "x" * (1024 * 1024 - len('{"input":""}'))
        assert (await site.http.post("/echo", json={"input": largest})).json() == largest
        declared = POST + b"content-length: 1048577\r\n\r\n"
        unending = POST + b"transfer-encoding: chunked\r\n\r\nfffffff\r\n" + bytes(1048577)
        for request in (declared, unending):
            async with connected(site, request) as (reader, _):
                assert b" 413 " in await reader.readline()


async def test_a_client_that_sends_everything_before_it_reads_still_gets_its_413():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    async with served() as site:
        with pytest.raises(urllib.error.HTTPError, match="413"):
            await asyncio.to_thread(opener.open, f"{site.listener.url}/echo", bytes(20_000_000))


async def test_a_large_head_is_refused():
    async with served() as site:
        assert (await site.http.get("/who", params={"input": "x" * 60_000})).status_code == 200
        async with connected(site, (POST + b"x: ").ljust(65_536, b"x")) as (reader, _):
            assert b" 431 " in await reader.readline()


async def test_each_principal_has_a_rate_of_its_own():
    with Issuer() as issuer:
        ada, bob = bearer(issuer.token_for("ada")), bearer(issuer.token_for("bob"))
        async with served(Oidc(issuer.url, AUDIENCE), per_second=0.01) as site:
            replies = [await site.http.get("/who", headers=who) for who in (ada, ada, bob)]
            public = [await site.http.get("/health") for _ in range(2)]
    assert [reply.status_code for reply in replies + public] == [200, 429, 200, 200, 429]
    assert 60 < int(replies[1].headers["retry-after"]) <= 100


@pytest.mark.parametrize("limit", ["at_once", "total_at_once"])
async def test_a_place_is_held_until_its_client_goes(limit):
    async with served(**{limit: 1}) as site:
        async with site.http.stream("GET", "/held"):
            refused = await site.http.get("/who")
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert (await site.http.get("/health")).status_code == 200
        while (await site.http.get("/who")).status_code != 200:
            await asyncio.sleep(0.01)


async def test_the_defaults_let_one_principal_hold_200_streams_and_go_on_asking():
    async with served() as site, AsyncExitStack() as streams:
        for _ in range(200):
            reader, _ = await streams.enter_async_context(connected(site, get("/held")))
            assert b" 200 " in await reader.readline()
        assert {(await site.http.get("/who")).status_code for _ in range(200)} == {200}


@pytest.mark.parametrize("start", [b"", POST + b"x: ", get("/who")])
async def test_a_client_that_trickles_is_cut_off(start):
    async with served(read_seconds=0.05) as site, connected(site, start) as (reader, writer):
        closed = asyncio.create_task(reader.read())
        while start and not (closed.done() or writer.is_closing()):
            writer.write(b"x" if start.endswith(b" ") else b"\r\n")
            await asyncio.sleep(0.01)
        with suppress(ConnectionError):
            await closed


async def test_a_body_that_does_not_come_is_a_408():
    request = POST + b"content-length: 9\r\n\r\n{"
    async with served(read_seconds=0.2) as site, connected(site, request) as (reader, _):
        assert b" 408 " in await reader.readline()


async def test_a_client_that_stops_reading_is_cut_off():
    async with served(write_seconds=0.05) as site, connected(site, get("/flood")):
        await site.flood_ended.wait()


async def test_requests_cannot_pile_up_behind_a_stream():
    async with served() as site, connected(site, get("/held") + get("/who") * 40) as (reader, _):
        with suppress(ConnectionError):
            assert b"ada" not in await reader.read()


async def test_a_quiet_stream_outlasts_the_deadlines_and_the_end_of_accepting():
    async with (
        served(read_seconds=0.2, write_seconds=0.05) as site,
        site.http.stream("GET", "/held") as reply,
    ):
        site.listener.stop_accepting()
        await asyncio.sleep(0.3)
        site.release.set()
        assert await reply.aread() == b"begun ended"


async def test_leaving_cuts_off_a_reply_that_does_not_end(caplog, monkeypatch):
    monkeypatch.setattr("flux.http.listener._SHUTDOWN_SECONDS", 0.01)
    async with AsyncExitStack() as client:
        async with served() as site:
            reader, _ = await client.enter_async_context(connected(site, get("/held")))
            await reader.readuntil(b"begun")
        with suppress(ConnectionError):
            assert b"ended" not in await reader.read()
    assert not caplog.records


async def test_a_bad_or_taken_address_is_named():
    async with served() as site:
        taken = site.listener.url.removeprefix("http://")
        for bind, problem in [(taken, f"cannot listen on {taken}"), ("8080", "HOST:PORT")]:
            with pytest.raises(UserError, match=problem):
                async with served(bind=bind):
                    pass


def test_a_signal_asks_a_service_to_stop_and_a_second_ends_it():
    program = """
import asyncio, sys
sys.modules.update(uvloop=None, starlette=None)
from flux.http import run_service

async def main(stopping):
    print("ready", flush=True)
    await stopping.wait()
    print("draining", flush=True)
    await asyncio.sleep(60)

run_service(main)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as service:
        for line in (b"ready\n", b"draining\n"):
            assert service.stdout.readline() == line
            service.terminate()
        assert service.wait() == -signal.SIGTERM
