"""The guard, with a resolver and a transport of the test's own. No socket is opened here."""

import asyncio
import socket

import httpx2
import pytest

from flux.exceptions import Denied, InvalidValue, ProviderError
from flux.models.base import Message, ModelRequest
from flux.models.catalog import resolve_model
from flux.net.http_transport import HttpTransport
from flux.net.network import Network, NetworkError

PUBLIC, PUBLIC_V6 = "93.184.216.34", "2606:2800:220:1::1"
PRIVATE = [
    *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
    *("169.254.0.7", "192.0.0.100", "224.0.0.1", "255.255.255.255"),
    *("::1", "::", "fe80::1", "fec0::1", "fd00::1", "ff0e::1", "2001::1"),
    *("::ffff:127.0.0.1", "::ffff:0:10.0.0.1", "::10.0.0.1"),
    *("64:ff9b::a00:1", "64:ff9b:1::1", "2002:7f00:1::"),
]


class World:
    """Answers each look-up with the next of `answers`, and each request with a redirect."""

    def __init__(self, *answers, failures=None):
        self.answers, self.failures = list(answers), failures or {}
        self.sent, self.pools = [], 0
        self.network = Network(self.resolve, self.new_pool)

    async def resolve(self, host, port):
        if not self.answers:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return self.answers.pop(0)

    def new_pool(self, scheme):
        self.pools += 1
        return httpx2.MockTransport(self.handle)

    def handle(self, request):
        self.sent.append(request)
        if failure := self.failures.get(request.url.host):
            raise failure
        return httpx2.Response(302, headers={"Location": "http://inside.test/"}, content=b"body")

    def get(self, *urls, **options):
        async def fetch(url):
            async with self.network.request("GET", url, {"Host": "x"}, **options) as response:
                return response.status, b"".join([data async for data in response.body])

        async def main():
            return [await fetch(url) for url in urls]

        return asyncio.run(main())

    @property
    def addresses(self):
        return [request.url.host for request in self.sent]


@pytest.mark.parametrize("address", PRIVATE)
def test_a_private_address_needs_a_grant_however_it_is_reached(address):
    world = World([PUBLIC, address], [address])
    for host in ("site.test", f"[{address}]" if ":" in address else address):
        with pytest.raises(Denied, match="not a public address"):
            world.get(f"http://{host}/")
    assert world.sent == []
    world.get("http://site.test/", allow_private=True)
    assert world.addresses == [address]


@pytest.mark.parametrize("address", [PUBLIC, PUBLIC_V6, f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}"])
def test_a_request_goes_to_the_vetted_address_under_its_name_and_no_further(address):
    world = World([address], ["127.0.0.1"])
    assert world.get("https://site.test:8443/a?b=1") == [(302, b"body")]
    [request] = world.sent
    assert (request.url.host, request.url.port, request.url.raw_path) == (address, 8443, b"/a?b=1")
    assert request.headers.get_list("host") == ["site.test:8443"]
    assert request.extensions["sni_hostname"] == "site.test"


def test_a_name_is_vetted_again_for_each_request():
    world = World([PUBLIC], ["10.0.0.1"])
    with pytest.raises(Denied):
        world.get("https://site.test/", "https://site.test/")
    assert world.addresses == [PUBLIC]


def test_the_next_address_is_tried_and_then_preferred():
    both = [PUBLIC_V6, PUBLIC]
    world = World(both, both, failures={PUBLIC_V6: httpx2.ConnectError("unreachable")})
    world.get("https://site.test/", "https://site.test/")
    assert world.addresses == [PUBLIC_V6, PUBLIC, PUBLIC]


def test_a_request_that_may_have_arrived_is_not_repeated():
    world = World([PUBLIC, PUBLIC_V6], failures={PUBLIC: httpx2.ReadError("reset")})
    with pytest.raises(NetworkError, match="broke: reset"):
        world.get("https://site.test/")
    assert world.addresses == [PUBLIC]


def test_two_names_at_one_address_share_no_connection():
    world = World([PUBLIC], [PUBLIC], [PUBLIC])
    world.get("https://a.test/", "https://b.test/", "https://a.test/")
    assert world.pools == 2


def test_a_new_event_loop_gets_new_connections():
    world = World([PUBLIC], [PUBLIC])
    world.get("https://a.test/")
    world.get("https://a.test/")
    assert world.pools == 2


def test_failures_name_the_host_and_the_cause():
    with pytest.raises(NetworkError, match=r"cannot resolve site\.test: Name or service"):
        World().get("https://site.test/")
    with pytest.raises(NetworkError, match=r"cannot connect to site\.test: timed out"):
        World([PUBLIC], failures={PUBLIC: httpx2.ConnectTimeout("")}).get("https://site.test/")
    with pytest.raises(InvalidValue, match="must start with http"):
        World().get("ftp://site.test/")


def test_a_vendors_default_address_must_be_public():
    world = World(["10.0.0.1"])
    model = resolve_model("openai/m", {"OPENAI_API_KEY": "k"}, HttpTransport(world.network))
    with pytest.raises(ProviderError, match=r"10\.0\.0\.1.*set the provider's base URL"):
        asyncio.run(model.complete(ModelRequest([Message("user", "Hi")])))
    assert world.sent == []
