"""What a call sends, and what comes back. The vendor here is a function."""

import asyncio
import json
from base64 import b64encode
from urllib.parse import quote

import pytest

from flux.exceptions import Denied, InDoubt, InvalidValue
from flux.net.messages import Fetched
from flux.net.network import NetworkError, Unreachable
from flux_connectors import calling
from flux_connectors.setting_values import Connection, check_setting
from tests.support.connectors import defined, parameter, setting

KEY = 'k/ey+"<-42'
HELD = Connection({"kiln.key": KEY}, {("default", "username.kiln.key"): "ann"})
IN_QUERY = {"query": {"name": "key"}}


def keyed(scheme="bearer", **keys):
    auth = [{"name": "kiln.key", "scheme": scheme, "env": ["KILN_KEY"], **keys}]
    return {"auth": auth, "default_auth": [{"credentials": ["kiln.key"]}]}


def reply(body=None, status=200, **headers):
    return Fetched(
        status, {"content-type": "application/json"} | headers, json.dumps(body).encode()
    )


def called(definition, *replies, arguments=(), connection=HELD):
    """The result or the error, and the requests."""
    sent, rest = [], list(replies or [reply()])

    async def send(request):
        sent.append(request)
        if isinstance(answer := rest.pop(0), Exception):
            raise answer
        return answer(request) if callable(answer) else answer

    try:
        return asyncio.run(calling.call(*definition, dict(arguments), connection, send)), sent
    except (InvalidValue, Denied, calling.SendError) as error:
        return error, sent


@pytest.mark.parametrize(
    ("auth", "wire"),
    [
        (keyed(), f"Bearer {KEY}"),
        (keyed({"header": {"name": "X-Key", "prefix": "Key "}}), f"Key {KEY}"),
        (keyed("basic", user_suffix="/t"), f"Basic {b64encode(f'ann/t:{KEY}'.encode()).decode()}"),
        (keyed(IN_QUERY), f"https://kiln.example/v2/ovens?key={quote(KEY, safe='')}"),
    ],
)
def test_a_credential_is_sent_and_its_echo_is_masked(auth, wire):
    def echo(request):
        escaped = "".join(f"\\u{ord(each):04x}" for each in KEY)
        body = f'[{json.dumps(wire)}, {json.dumps(json.dumps(wire))}, {{"{escaped}": 1}}]'
        headers = {"content-type": "application/json", "seen": wire, "set-cookie": "a=b"}
        return Fetched(200, headers, body.encode())

    result, [request] = called(defined(**auth), echo)
    assert wire in (request.url, *request.headers.values())
    masked = result["headers"]["seen"]
    assert masked.endswith((" [redacted:kiln.key]", "=[redacted:kiln.key]"))
    assert result["body"] == [masked, f'"{masked}"', {"[redacted:kiln.key]": 1}]
    assert "set-cookie" not in result["headers"]
    assert str(called(defined(**auth), NetworkError(wire))[0]) == masked


def test_the_first_alternative_that_is_fully_stored_is_sent():
    auth = [{"name": n, "scheme": {"header": {"name": n}}, "env": ["E"]} for n in "abc"]
    alternatives = [{"credentials": ["a", "b"]}, {"credentials": ["c"]}]
    definition = defined(auth=auth, default_auth=alternatives)
    for held, names in [("abc", "ab"), ("ac", "c")]:
        connection = Connection({name: f"{name * 6}\n" for name in held})
        _, [request] = called(definition, connection=connection)
        assert request.headers == {name: name * 6 for name in names}
    error, sent = called(definition, connection=Connection({"a": "aaaaaa"}))
    assert (error.lack.kind, error.lack.name, sent) == ("credential", "b", [])
    assert called(defined({"auth": []}, **keyed()))[1][0].headers == {}


@pytest.mark.parametrize("key", ["12345", "123", "abc\r\nX: 123456"])
def test_a_credential_that_is_unfit_refuses_the_call(key):
    error, sent = called(defined(**keyed()), connection=Connection({"kiln.key": key}))
    assert (type(error), sent) == (InvalidValue, [])
    assert key not in str(error)


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            {"id": each}
            for each in ["", ".", "..", None, [1], *(f"a{c}b" for c in "/?#%\\{} \n\0")]
        ),
        {"id": 1, "h": "a\r\nX-Other: b"},
        {"id": 1, "q": {"$secret": "HOME"}},
        {"id": 1, "h": 5},
        {"id": 1, "settings": {"studio": "other"}},
        {},
    ],
)
def test_bad_input_sends_nothing(arguments):
    params = {"path": [parameter("id", {})], "query": [parameter("q", {})]}
    definition = defined({"path": "/{id}", "params": params | {"header": [parameter("h")]}})
    error, sent = called(definition, arguments=arguments)
    assert (type(error), sent) == (InvalidValue, [])


def test_a_schema_can_refer_to_its_own_parts():
    schema = {"$defs": {"n": {"type": "integer"}}, "items": {"$ref": "#/$defs/n"}}
    definition = defined({"method": "PUT", "params": {"body_schema": schema}})
    assert called(definition, arguments={"body": [1]})[1][0].body == b"[1]"
    assert "body.0 must be" in str(called(definition, arguments={"body": ["a"]})[0])


def test_settings_fill_their_places():
    config = [
        setting("studio", "endpoint.studio", also_binds=["header.X-Studio", "path.studio"]),
        setting("unit", "query.unit", required=False, default="°C"),
        setting("team", "query.team", required=False),
        setting("room", "channel.live.query.room"),
    ]
    connect = {"path": "/{studio}/live", "query": {"v": "1"}, "subprotocols": ["kiln"]}
    provider, operation = definition = defined(
        {"path": "/{studio}/ovens"},
        base_url="https://{studio}.kiln.example/",
        config=config,
        channels=[{"name": "live", "transport": "socket", "connect": connect}],
        **keyed(),
    )
    lack = calling.lacking(provider, operation, HELD)
    assert (lack.kind, lack.service, lack.name) == ("setting", "default", "endpoint.studio")
    values = {("default", "endpoint.studio"): "north", ("default", config[3]["binds"]): "a b"}
    connection = Connection(HELD.credentials, values)
    assert calling.lacking(provider, operation, connection) is None
    _, [request] = called(definition, connection=connection)
    assert request.url == "https://north.kiln.example/north/ovens?unit=%C2%B0C"
    assert request.headers == {"x-studio": "north", "authorization": f"Bearer {KEY}"}
    assert calling.socket_request(provider, provider.channels[0], connection) == (
        "wss://north.kiln.example/north/live?v=1&unit=%C2%B0C&room=a%20b",
        request.headers,
        ("kiln",),
    )


def test_a_shared_setting_is_checked_against_each_address_that_it_fills():
    definition = defined(
        {"service": "files"},
        services=[{"name": "files", "base_url": "https://{zone}.files.example"}],
        config=[setting("zone", "endpoint.zone"), setting("zone", "query.z", service="files")],
    )
    for zone, urls in [("eu", ["https://eu.files.example/ovens?z=a%2F"]), ("other.example/", [])]:
        values = {("default", "endpoint.zone"): zone, ("files", "query.z"): "a/"}
        assert [
            each.url for each in called(definition, connection=Connection({}, values))[1]
        ] == urls


ORIGIN = {"format": "origin", "approval": "operator"}
CHOICES = {"choices": [{"value": f"{n}.example", "label": n} for n in ("eu", "us")]}


@pytest.mark.parametrize(
    ("base", "keys", "good", "bad"),
    [
        ("https://{x}.kiln.example", {}, "a.b", ["a@b", "a:1", "a/", "a#", "é", "a\n", "."]),
        ("https://{x}.kiln.example", {"format": "subdomain"}, "a", ["a.b", "-a"]),
        ("https://kiln.example/{x}", {}, "a", ["..", "a/b", "a?"]),
        ("https://{x}", CHOICES, "eu.example", ["EU.example", "other.example"]),
        ("https://{x}", {"format": "hostname"}, None, ["other.example"]),
        ("https://api.{x}/v1", {}, None, ["other.example"]),
        ("{x}/api", ORIGIN, "https://a.example:8/", ["http://a.example", "https://u@a.example"]),
        ("{x}/api", ORIGIN, "https://a.example", ["https://a.example/b", "a.example", "https://:"]),
    ],
)
def test_a_setting_cannot_lead_elsewhere(base, keys, good, bad):
    definition = defined(base_url=base, config=[setting("x", "endpoint.x", **keys)])
    for value in [*bad, *filter(None, [good])]:
        _, sent = called(definition, connection=Connection({}, {("default", "endpoint.x"): value}))
        expected = [f"{base.format(x=value.rstrip('/'))}/ovens"] if value == good else []
        assert [each.url for each in sent] == expected
    for value in bad:
        with pytest.raises(InvalidValue, match="the setting x of kiln must be"):
            check_setting(definition[0], definition[0].config[0], value)


@pytest.mark.parametrize("scheme", ["bearer", IN_QUERY])
def test_a_credential_follows_a_redirect_only_within_its_origin(scheme):
    hops = ["/moved", "https://files.example/a", "https://kiln.example/back"]
    replies = [reply(status=302, location=each) for each in hops]
    result, sent = called(defined(**keyed(scheme)), *replies, reply("here"))
    assert result["body"] == "here"
    assert [bool(each.headers) or "key=" in each.url for each in sent] == [True, True, False, False]


@pytest.mark.parametrize(
    ("location", "requests", "cause"),
    [
        ("http://kiln.example/", 1, "from https to http"),
        (f"https://files.example/?u={quote(quote(KEY))}", 1, "with a credential"),
        ("file:///a", 1, "malformed"),
        ("/again", 6, "more than 5 times"),
    ],
)
def test_a_redirect_can_break_a_call(location, requests, cause):
    error, sent = called(defined(**keyed()), *[reply(status=307, location=location)] * 9)
    assert (error.sent, len(sent)) == (True, requests)
    assert cause in str(error)


def test_a_post_follows_no_redirect():
    result, sent = called(defined({"method": "POST"}), reply(status=307, location="/b"))
    assert (result["status"], len(sent)) == (307, 1)


@pytest.mark.parametrize(
    ("method", "failure", "sent"),
    [
        ("GET", Unreachable("down"), False),
        ("GET", NetworkError("cut"), True),
        ("POST", NetworkError("no handshake"), False),
        ("POST", InDoubt("cut"), True),
        ("POST", InvalidValue("cannot be decompressed"), True),
    ],
)
def test_a_failure_says_whether_the_request_may_have_left(method, failure, sent):
    assert called(defined({"method": method}), failure)[0].sent is sent


def test_a_binary_answer_keeps_its_status():
    result, _ = called(defined(), Fetched(201, {}, b"\0\xff"))
    assert (result["status"], result["body"], "binary" in result["note"]) == (201, None, True)


def paged(kind, rule, **operation):
    return defined({"quirks": {"pagination": {kind: {"max_pages": 3, **rule}}}, **operation})


PAGES = {"page_param": "p", "size_param": "n", "page_size": 2}
CURSORS = {"cursor_param": "after", "next_cursor_pointer": "/meta/a~1b"}


@pytest.mark.parametrize(
    ("replies", "body"),
    [
        ([reply([1, 2]), reply([3])], [1, 2, 3]),
        ([reply([1, 2]), reply([])], [1, 2]),
        ([reply([])], []),
        ([reply([1, 2]), reply([3, 4]), reply([3, 4])], [1, 2, 3, 4]),
        ([reply([1], link='<x>; rel="next"'), reply([2, 3], link='<x>; rel="prev"')], [1, 2, 3]),
        (
            [reply({"d": {"xs": xs}, "unit": ["C"], "p": len(xs)}) for xs in ([1, 2], [3])],
            {"d": {"xs": [1, 2, 3]}, "unit": ["C"], "p": 1},
        ),
    ],
)
def test_pages_are_merged(replies, body):
    result, sent = called(paged("page", PAGES), *replies)
    assert (result["body"], list(result)) == (body, ["status", "headers", "body"])
    queries = [each.url.partition("?")[2] for each in sent]
    assert queries == [f"p={number}&n=2" for number in range(1, len(replies) + 1)]


def test_the_bound_on_pages_is_told():
    definition = paged("page", PAGES, params={"query": [parameter("page", {}, wire="p")]})
    result, sent = called(definition, *(reply([n, n]) for n in range(9)), arguments={"page": 4})
    assert (result["body"], result["truncated"]) == ([0, 0, 1, 1, 2, 2], True)
    assert result["note"] == "stopped after 3 pages; there may be more, from page 7"
    assert sent[-1].url.endswith("?p=6&n=2")


def test_paging_stops_at_10_mib():
    definition = paged("page", PAGES, params={"query": [parameter("page", {}, wire="p")]})
    result, _ = called(definition, *(reply([letter * 3 * 1024 * 1024] * 2) for letter in "abc"))
    assert result["note"] == "stopped after 2 pages; there may be more, from page 3"


@pytest.mark.parametrize("last", ["", None, "c/1"])
def test_a_cursor_is_followed_in_the_body_too(last):
    definition = paged("cursor", CURSORS, method="POST", params={"body": [parameter("after")]})
    pages = [{"xs": [1], "meta": {"a/b": "c/1"}}, {"xs": [2], "meta": {"a/b": last}}]
    result, sent = called(definition, *map(reply, pages))
    assert result["body"] == {"xs": [1, 2], "meta": {"a/b": last}}
    assert [each.body for each in sent] == [b"{}", b'{"after":"c/1"}']


@pytest.mark.parametrize(
    ("kind", "rule", "name", "place"),
    [("page", PAGES, "p", 4), ("cursor", CURSORS, "after", 4), ("cursor", CURSORS, "after", "4")],
)
def test_a_caller_can_go_on_by_a_parameter_that_is_not_declared(kind, rule, name, place):
    _, (sent,) = called(paged(kind, rule), reply([]), arguments={name: place})
    assert f"?{name}=4" in sent.url


def test_a_page_that_fails_is_not_hidden_and_a_write_is_never_paged():
    result, _ = called(paged("page", PAGES), reply([1, 2]), reply("slow down", 429))
    assert (result["status"], result["body"]) == (429, "slow down")
    assert called(paged("page", PAGES), reply([1, 2]), Unreachable("down"))[0].sent
    assert len(called(paged("page", PAGES, direction="write"), reply([1, 2]))[1]) == 1


@pytest.mark.parametrize(
    "echo",
    [
        "k/ey+&quot;&lt;-42",
        "k/ey+&#34;&lt;-42",
        "k/ey&#43;&#34;&lt;-42",
        "k&#x2F;ey+&quot;&lt;-42",
        "k/ey&#x2B;&quot;&lt;-42",
    ],
)
def test_an_error_page_that_echoes_the_credential_is_masked(echo):
    page = Fetched(401, {"content-type": "text/html"}, f"<p>{echo}</p>".encode())
    assert called(defined(**keyed()), page)[0]["body"] == "<p>[redacted:kiln.key]</p>"
