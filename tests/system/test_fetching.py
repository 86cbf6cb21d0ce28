"""One exchange: against the test's own loopback server, or a web that opens no socket."""

import asyncio
import gzip
import threading
import tracemalloc
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from flux.exceptions import Denied, InDoubt, Interrupted, InvalidValue, LimitReached, RunError
from flux.net.fetching import MAX_BODY_BYTES, fetch
from flux.net.messages import Fetch
from flux.net.network import Network, NetworkError
from flux.net.urls import parse_url
from tests.support.web import PUBLIC, Web

MEGABYTE = gzip.compress(bytes(1 << 20))
ENCODED = {
    "/gzip": ("gzip", gzip.compress(b"unpacked")),
    "/full": ("gzip", MEGABYTE * (MAX_BODY_BYTES >> 20)),
    "/bomb": ("gzip", MEGABYTE * 200),
    "/twice": ("gzip, gzip", gzip.compress(MEGABYTE)),
    "/corrupt": ("gzip", b"not gzip"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.command, self.path, self.headers["x-note"], body))
        with suppress(ConnectionError):
            if self.path in ENCODED:
                encoding, content = ENCODED[self.path]
                self.reply(200, {"Content-Encoding": encoding}, content)
            elif self.path == "/endless":
                self.reply(200, {})
                while True:
                    self.wfile.write(bytes(1 << 16))
            elif self.path == "/drip":
                self.reply(200, {})
                while not self.server.closing.wait(0.02):
                    self.wfile.write(b".")
            elif self.path == "/short":
                self.reply(200, {"Content-Length": "9"}, b"half")
            elif self.path != "/drop":
                self.reply(302, {"Location": "/gzip"}, b"moved")

    do_POST = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.closing = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def send(system, server):
    def send(method, path, grants=("127.0.0.1",), **options):
        return asyncio.run(system.fetch(Fetch(method, server.url + path, grants=grants, **options)))

    return send


def get(web, url, method="GET", **options):
    return asyncio.run(fetch(web.network, Fetch(method, url, **options)))


def test_one_exchange_is_made_and_no_redirect_followed(send, server):
    got = send("POST", "/a b?c=é#d", headers={"X-Note": "hi"}, body=b"data")
    assert (got.status, got.headers, got.body) == (302, {"location": "/gzip"}, b"moved")
    assert server.seen == [("POST", "/a%20b?c=%C3%A9", "hi", b"data")]


def test_loopback_needs_a_grant_and_the_refusal_names_the_key(send, server):
    with pytest.raises(Denied, match=r"127\.0\.0\.1 is not a public.*`web` under \[private_net\]"):
        send("GET", "/", grants=())
    assert server.seen == []


def test_proxy_variables_are_ignored(send, server, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, server.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    send("GET", "/direct")
    assert server.seen[0][1] == "/direct"  # A proxy is sent the whole URL.


def test_a_body_is_decompressed_up_to_the_limit(send):
    assert send("GET", "/gzip").body == b"unpacked"
    assert len(send("GET", "/full").body) == MAX_BODY_BYTES


@pytest.mark.parametrize("path", ["/endless", "/bomb"])
def test_a_body_past_the_limit_is_refused_without_being_held(send, path):
    tracemalloc.start()
    try:
        with pytest.raises(LimitReached, match="larger than 10 MiB"):
            send("GET", path)
        assert tracemalloc.get_traced_memory()[1] < 3 * MAX_BODY_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("path", "cause"), [("/twice", "more than once"), ("/corrupt", "cannot be decompressed")]
)
def test_a_badly_compressed_body_is_refused(send, path, cause):
    with pytest.raises(InvalidValue, match=cause):
        send("POST", path)


def test_a_drip_meets_the_timeout_which_interrupts_only_an_unsafe_request(send):
    with pytest.raises(RunError, match=r"timed out after 0\.3 s") as raised:
        send("GET", "/drip", timeout=0.3)
    assert raised.value.kind == "failed"
    with pytest.raises(Interrupted, match="may have taken effect"):
        send("POST", "/drip", timeout=1)


@pytest.mark.parametrize("path", ["/drop", "/short"])
def test_a_broken_connection_leaves_only_an_unsafe_request_in_doubt(send, server, path):
    with pytest.raises(RunError, match="broke"):
        send("GET", path)
    with pytest.raises(InDoubt, match="POST was sent"):
        send("POST", path)
    assert len(server.seen) == 2


def test_an_unsafe_request_that_never_left_simply_fails():
    async def hang(*_):
        await asyncio.Event().wait()

    async def connecting(request):
        await request.extensions["trace"]("connection.connect_tcp.started", {})
        await hang()

    unresolved = Web()
    unresolved.network = Network(hang, lambda scheme: httpx2.MockTransport(unresolved.handle))
    for web in (Web(httpx2.ConnectError("refused")), Web(connecting), unresolved):
        with pytest.raises(NetworkError):
            get(web, "https://site.test/", "POST", timeout=0.05)


@pytest.mark.parametrize(
    ("spelling", "host"),
    [
        *((s, "127.0.0.1") for s in ("2130706433", "0177.0.0.01", "0x7F000001", "0x7f.1", "127.1")),
        *((s, "127.0.0.1") for s in ("127.0.0.1.", "[::FFFF:7f00:1]", "[::ffff:127.0.0.1]")),
        ("\uff11\uff12\uff17\u30020\u30020\u30021", "127.0.0.1"),
        ("site.test:80@127.0.0.1", "127.0.0.1"),
        ("a@site.test@10.1:8080", "10.0.0.1"),
        ("10.0.0.1#@site.test", "10.0.0.1"),
        ("0", "0.0.0.0"),
        ("[0:0::0001]", "::1"),
        ("[FE80::1]", "fe80::1"),
        ("INSIDE.test.", "inside.test"),
        ("Bücher.test", "xn--bcher-kva.test"),
        ("zoned.test", "zoned.test"),
    ],
)
def test_a_private_host_has_one_name_however_it_is_spelt(spelling, host):
    names = {"inside.test": ["10.0.0.1"], "xn--bcher-kva.test": [PUBLIC, "::1"]}
    web = Web(names=names | {"zoned.test": ["fe80::1%eth0"]})
    assert parse_url(f"HTTP://{spelling}/").host == host
    with pytest.raises(Denied, match="not a public address"):
        get(web, f"HTTP://{spelling}/")
    assert web.sent == []
    assert get(web, f"HTTP://{spelling}/", grants=(host,)).body == b"ok"


@pytest.mark.parametrize(
    ("grant", "granted"),
    [
        *((g, True) for g in ("Wiki.corp.test.", "*.corp.test", "*.test", "10.0.0.0/8")),
        *((g, False) for g in ("corp.test", "*.orp.test", "*.wiki.corp.test", "10.1.0.0/16")),
        *((g, False) for g in ("10.0.0.1", "::/0", "*.0.1", "no host")),
    ],
)
def test_a_grant_names_the_host_or_covers_every_address(grant, granted):
    web = Web(names={"wiki.corp.test": ["10.0.0.1", "::ffff:10.0.0.2"]})
    with suppress(Denied):
        get(web, "http://wiki.corp.test/", grants=(grant,))
    assert (len(web.sent), web.looked_up) == (granted, ["wiki.corp.test"])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        *((url, "must start with") for url in ("", "site.test", "file:///a", "http:///a")),
        *((f"http://site.test:{port}/", "port") for port in ("0", "65536", "x", "-1", "8:8")),
        *((f"http://{host}/", "valid name") for host in ("a b", "a..b", "%31.1", "[::1", "a@")),
        *((f"http://{host}/", "IPv4") for host in ("1.2.3.4.5", "256.1.1.1", "4294967296", "09")),
        ("http://[fe80::1%25eth0]/", "zone"),
        ("http://\u2603.test/", "international"),
        ("http://site.test\\@other.test/", "backslash"),
        ("http://site.test/\r\nX: y", "control character"),
        pytest.param("http://site.test/" + "a" * 40_000, "longer than", id="long"),
    ],
)
def test_a_malformed_url_is_refused_with_its_cause(url, cause):
    with pytest.raises(InvalidValue, match=f"malformed URL: .*{cause}"):
        get(Web(), url)


@pytest.mark.parametrize(
    "options",
    [
        *({"headers": {name: "1"}} for name in ("Host", "content-length", "Transfer-Encoding")),
        *({"headers": {name: "1"}} for name in ("Connection", "Upgrade", "a\r\nb", "a: b", "")),
        *({"headers": {"a": value}} for value in ("hidden\r\nb: c", "hidden\n", "hidden\0", "é")),
        *({"method": method} for method in ("connect", "TRACE", "GET / HTTP/1.1\r\n", "")),
    ],
)
def test_a_request_cannot_be_reframed(options):
    web = Web()
    with pytest.raises(InvalidValue) as raised:
        get(web, "https://site.test/", **options)
    assert web.sent == []
    assert "hidden" not in str(raised.value)
