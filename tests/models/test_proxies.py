"""Proxies and certificates. Only the test's own proxy knows where `provider.test` is."""

import asyncio
import ssl
import subprocess
from base64 import b64encode
from contextlib import AsyncExitStack, aclosing, suppress

import pytest
import trustme

from flux.exceptions import InvalidValue, ProviderError
from flux.models.base import Message, ModelRequest
from flux.models.catalog import resolve_model
from flux.net.http_transport import HttpTransport
from flux.net.network import Network
from flux.net.proxies import proxy_for
from flux.net.urls import parse_url
from tests.support.providers import StandIn

HELLO = ModelRequest([Message("user", "Hello")])
PASSWORD = "hunter2/@"
LOGIN = "me:hunter2%2F%40"


async def pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


async def splice(reader, writer, port, first=b""):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    far_writer.write(first)
    await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))


class Office:
    """A stand-in, TLS in front of it, and a proxy that leads only to those two."""

    def __init__(self, api, folder):
        self.api, self.asked, self.refusals = api, [], []
        authority, self.bundle = trustme.CA(), str(folder / "ca.pem")
        authority.cert_pem.write_to_path(self.bundle)
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("provider.test", "127.0.0.1").configure_cert(self.tls)

    async def front(self, reader, writer):
        await splice(reader, writer, self.api.port)

    async def proxy(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.asked.append(head.decode().partition(" HTTP/")[0])
        if b64encode(f"me:{PASSWORD}".encode()) not in head:
            self.refusals.append(407)
        if self.refusals:
            status = self.refusals.pop()
            writer.write(f"HTTP/1.1 {status} {PASSWORD}\r\ncontent-length: 0\r\n\r\n".encode())
            writer.close()
        elif head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await splice(reader, writer, self.ports["front"])
        else:
            await splice(reader, writer, self.api.port, head.replace(b"http://provider.test", b""))

    def ask(self, base, calls=1, **variables):
        async def main():
            async with AsyncExitStack() as stack:
                self.ports = {}
                for name, handler, tls in [
                    ("front", self.front, self.tls),
                    ("proxy", self.proxy, None),
                    ("tls_proxy", self.proxy, self.tls),
                ]:
                    server = await asyncio.start_server(handler, "127.0.0.1", 0, ssl=tls)
                    stack.callback(server.close)
                    self.ports[name] = server.sockets[0].getsockname()[1]
                given = self.api.env | variables | {"OPENAI_BASE_URL": f"{base}/v1"}
                environ = {name: text.format(**self.ports) for name, text in given.items()}
                transport = await stack.enter_async_context(aclosing(HttpTransport(None, environ)))
                model = resolve_model(self.api.model, environ, transport)
                return [(await model.complete(HELLO)).content for _ in range(calls)]

        return asyncio.run(main())


@pytest.fixture
def office(tmp_path):
    with StandIn("openai", ["One", "Two"]) as api:
        yield Office(api, tmp_path)


PROXY = f"http://{LOGIN}@127.0.0.1:{{proxy}}"
TLS_PROXY = f"https://{LOGIN}@127.0.0.1:{{tls_proxy}}"


@pytest.mark.parametrize(
    "proxy", [{"HTTPS_PROXY": PROXY}, {"all_proxy": PROXY[7:]}, {"https_proxy": TLS_PROXY}]
)
def test_calls_share_one_tunnel(office, proxy):
    replies = office.ask("https://provider.test", 2, SSL_CERT_FILE=office.bundle, **proxy)
    assert replies == ["One", "Two"]
    assert office.asked == ["CONNECT provider.test:443"]


def test_plain_http_is_forwarded(office):
    assert office.ask("http://provider.test", HTTP_PROXY=PROXY) == ["One"]
    assert office.asked == ["POST http://provider.test/v1/chat/completions"]


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_loopback_is_reached_directly_under_the_named_authority(office, variable):
    trust = {variable: office.bundle}
    assert office.ask("https://127.0.0.1:{front}", HTTPS_PROXY=PROXY, **trust) == ["One"]
    assert office.asked == []


def test_a_folder_of_certificates_is_trusted(office, tmp_path):
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    assert office.ask("https://127.0.0.1:{front}", SSL_CERT_DIR=str(tmp_path)) == ["One"]


def test_a_bad_certificate_is_not_tried_again(office):
    with pytest.raises(ProviderError, match=r"certificate verify failed.*SSL_CERT_FILE$"):
        office.ask("https://provider.test", HTTPS_PROXY=PROXY)
    with pytest.raises(ProviderError, match="mismatch"):
        office.ask("https://other.test", HTTPS_PROXY=PROXY, SSL_CERT_FILE=office.bundle)
    assert (len(office.asked), office.api.requests) == (2, [])


@pytest.mark.parametrize(
    ("path", "cause"), [("/no/such.pem", "No such file"), (__file__, "no PEM")]
)
def test_a_bad_bundle_names_its_variable(office, path, cause):
    with pytest.raises(ProviderError, match=f"REQUESTS_CA_BUNDLE names: .*{cause}"):
        office.ask("https://127.0.0.1:{front}", REQUESTS_CA_BUNDLE=path)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_refused_password_is_not_shown_or_tried_again(office, scheme):
    with pytest.raises(ProviderError, match=r"\(ALL_PROXY\).*HTTP 407") as caught:
        office.ask(f"{scheme}://provider.test", ALL_PROXY="me:hunter2@127.0.0.1:{proxy}")
    assert "hunter2" not in str(caught.value)
    assert len(office.asked) == 1


def test_a_busy_proxy_is_tried_again(office):
    office.refusals.append(503)
    replies = office.ask("https://provider.test", HTTPS_PROXY=PROXY, SSL_CERT_FILE=office.bundle)
    assert (replies, len(office.asked)) == (["One"], 2)


@pytest.mark.parametrize(
    "proxy",
    ["socks5://me:hunter2@p.test", "ftp://me:hunter2@p.test", "me:hunter2@", "hunter2:1/x@p.test"],
)
def test_a_malformed_proxy_names_only_its_variable(proxy):
    with pytest.raises(InvalidValue, match=r"^HTTPS_PROXY .*expected a URL") as caught:
        proxy_for({"HTTPS_PROXY": proxy}, parse_url("https://provider.test"))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "exempt", "proxied"),
    [
        ("api.site.test", "site.test", "ite.test"),
        ("site.test", "a.test, .SITE.test", "api.site.test"),
        ("api.site.test", "*.site.test", ""),
        ("site.test", "*", "."),
        ("site.test:8443", "site.test:8443", "site.test:443"),
        ("10.1.2.3", "10.0.0.0/8", "2.3"),
        ("[fd00::1]", "[fd00::1]:443", "fd00::2"),
    ],
)
def test_no_proxy(host, exempt, proxied):
    url = parse_url(f"https://{host}")
    for variable in ("no_proxy", "NO_PROXY"):
        assert not proxy_for({"HTTPS_PROXY": "p.test", variable: exempt}, url)
        assert proxy_for({"HTTPS_PROXY": "p.test", variable: proxied}, url)


def test_the_scheme_and_then_lower_case_choose_the_variable():
    environ = {"https_proxy": "a.test", "HTTPS_PROXY": "b.test", "ALL_PROXY": "c.test"}
    assert proxy_for(environ, parse_url("https://site.test")).host == "a.test"
    assert proxy_for(environ, parse_url("http://site.test")).host == "c.test"
    assert proxy_for(environ, parse_url("http://localhost:11434")) is None


def test_the_network_of_operations_ignores_proxies(monkeypatch):
    async def resolve(host, port):
        return ["127.0.0.1"]

    async def main(port):
        async with aclosing(Network(resolve)) as network:
            url = f"http://site.test:{port}/"
            async with network.request("POST", url, {}, b"{}", allow_private=True):
                pass

    with StandIn("openai", []) as site, StandIn("openai", []) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        asyncio.run(main(site.port))
    assert (site.connections, proxy.connections) == (1, 0)
