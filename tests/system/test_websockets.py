import asyncio
import logging
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.server import serve

from flux.exceptions import Denied, InvalidValue
from flux.net.network import Network, NetworkError
from flux.net.websockets import Rejected, open_socket

LOOPBACK = ["127.0.0.1"]


async def at_loopback(host, port):
    return LOOPBACK


@asynccontextmanager
async def echoing():
    """Its URL, under a name that only the injected resolver knows, and the handshakes it saw."""
    seen = []

    def look(connection, request):
        seen.append(request)
        if request.path != "/moved":
            return None
        reply = connection.respond(302, "")
        reply.headers["Location"] = "/"
        return reply

    async def echo(connection):
        await connection.send(await connection.recv())

    quiet = logging.Logger("server", logging.CRITICAL)
    async with serve(echo, "127.0.0.1", 0, process_request=look, logger=quiet) as server:
        yield f"ws://vendor.test:{server.sockets[0].getsockname()[1]}", seen


def test_it_goes_to_the_vetted_address_past_any_proxy_and_logs_nothing(monkeypatch, caplog):
    async def story():
        async with echoing() as (url, seen), echoing() as (proxy, proxied):
            monkeypatch.setenv("no_proxy", "")
            monkeypatch.setenv("http_proxy", proxy.replace("ws://vendor.test", "http://127.0.0.1"))
            headers = {"Key": "a-credential"}
            async with open_socket(Network(at_loopback), url, headers, grants=LOOPBACK) as socket:
                await socket.send("é")
                assert await socket.receive() == "é".encode()
                with pytest.raises(NetworkError, match="closed with code 1000"):
                    await socket.receive()
            assert (seen[0].headers["host"], proxied) == (url.removeprefix("ws://"), [])

    caplog.set_level(logging.DEBUG)
    asyncio.run(story())
    assert "a-credential" not in caplog.text


@pytest.mark.parametrize(
    ("path", "headers", "grants", "error", "handshakes"),
    [
        ("/", {}, [], Denied, 0),
        ("/", {"Key": "a\r\nOther: b"}, LOOPBACK, InvalidValue, 0),
        ("/moved", {}, LOOPBACK, Rejected, 1),
        ("/", {}, LOOPBACK, NetworkError, 1),
    ],
    ids=["private", "header", "redirect", "large"],
)
def test_what_it_refuses(path, headers, grants, error, handshakes):
    async def talk(url):
        network = Network(at_loopback)
        async with open_socket(network, url, headers, grants=grants, largest=10) as socket:
            await socket.send("x" * 11)
            await socket.receive()

    async def story():
        async with echoing() as (url, seen):
            with pytest.raises(error, match="large" if error is NetworkError else "."):
                await talk(url + path)
            assert len(seen) == handshakes

    asyncio.run(story())
