import base64
import hmac
import json
from urllib.parse import urlencode

import msgspec
import pytest

from flux.exceptions import Denied, InvalidValue
from flux_connectors.definition import Channel, Event, Hmac, Provider, Selector, Signed
from flux_connectors.webhooks import Challenge, Delivery, Request, read_message, receive, verify

SECRET, NOW, URL = "a-signing-secret", 1_800_000_000, "https://hooks.example/in"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
HEX = {"algorithm": "sha256", "encoding": "hex", "secret": "s"}
GITHUB = Hmac(**HEX, header="X-Hub-Signature-256", prefix="sha256=", signed="{body}")
SLACK = Hmac(
    **HEX,
    header="X-Slack-Signature",
    prefix="v0=",
    signed="v0:{timestamp}:{body}",
    timestamp=Selector(source="header", name="X-Slack-Request-Timestamp"),
    tolerance="5m",
)
TWILIO = Hmac(
    algorithm="sha1",
    encoding="base64",
    secret="s",
    header="X-Twilio-Signature",
    signed="{url}{sorted_form}",
)
PROVIDER = Provider(
    id="p",
    base_url="https://p.example",
    events=(
        Event(name="push"),
        Event(name="issue", wire_value="issues"),
        Event(name="issue.opened", wire_value="issues", when={"action": "opened"}),
        Event(name="issue.bug", wire_value="issues", when={"labels[0].name": {"enum": ["bug"]}}),
    ),
)


def header(name):
    return Selector(source="header", name=name)


def place(name):
    return Selector(source="body", name=name)


def channel(terms, **keys):
    events = tuple(event.name for event in PROVIDER.events)
    verification = Signed(hmac=terms) if terms else "none"
    return Channel(name="c", transport="webhook", events=events, verification=verification, **keys)


def as_github(body, **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    signature = "sha256=" + hmac.digest(SECRET.encode(), body, "sha256").hex()
    return Request(URL, {GITHUB.header: signature} | headers, body)


def as_slack(body, at=NOW, **headers):
    body = json.dumps(body)
    signature = "v0=" + hmac.digest(SECRET.encode(), f"v0:{at}:{body}".encode(), "sha256").hex()
    headers |= {SLACK.header: signature, SLACK.timestamp.name: str(at)}
    return Request(URL, headers, body.encode())


def received(channel, request):
    return receive(PROVIDER, channel, request, SECRET, NOW)


_SLACK_BODY = (
    b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"
    b"&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="
    b"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmib"
    b"IGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
)
_TWILIO_BODY = (
    b"To=%2B18005551212&Digits=1234&From=%2B12349013030&Caller=%2B12349013030"
    b"&CallSid=CA1234567890ABCDE"
)


@pytest.mark.parametrize(
    ("terms", "secret", "body", "signature"),
    [
        (
            GITHUB,
            "It's a Secret to Everybody",
            b"Hello, World!",
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        ),
        (
            SLACK,
            "8f742231b10e8888abcd99yyyzzz85a5",
            _SLACK_BODY,
            "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
        ),
        (TWILIO, "12345", _TWILIO_BODY, "0/KCTR6DLpKmkAf8muzZqo1nDgQ="),
    ],
    ids=["github", "slack", "twilio"],
)
def test_the_vendors_published_examples_verify_and_nothing_near_them(
    terms, secret, body, signature
):
    def check(secret=secret, body=body, signature=signature):
        headers = {terms.header: signature, SLACK.timestamp.name: "1531420618"}
        request = Request("https://mycompany.com/myapp.php?foo=1&bar=2", headers, body)
        return verify(terms, request, secret, 1531420618)

    assert check()
    wrong = [{"signature": each} for each in ("", "é", signature[:-1], signature[1:])]
    for change in [*wrong, {"secret": "other"}, {"secret": None}, {"body": body + b"\xff"}]:
        with pytest.raises(Denied):
            check(**change)


def test_no_secret_is_not_the_empty_secret():
    request = Request(URL, {GITHUB.header: "sha256=" + hmac.digest(b"", b"", "sha256").hex()}, b"")
    with pytest.raises(Denied):
        verify(GITHUB, request, None, NOW)


def test_the_window_is_closed_on_both_sides_in_either_format():
    dated = msgspec.structs.replace(SLACK, timestamp_format="rfc3339")
    for terms, at in [(SLACK, NOW - 300), (SLACK, NOW + 300), (dated, "2027-01-15T09:01:00+01:00")]:
        assert verify(terms, as_slack({}, at), SECRET, NOW)
    late = [(SLACK, at) for at in (NOW - 301, NOW + 301, "nan", "", f"0{NOW}")]
    for terms, at in [*late, (dated, "2027-01-15T08:06:00Z"), (dated, "2027-01-15T08:00:00")]:
        with pytest.raises(Denied, match="time"):
            verify(terms, as_slack({}, at), SECRET, NOW)


def test_no_unsigned_header_makes_a_replay_new():
    hooks = channel(GITHUB, discriminator=header("Kind"), delivery_id=header("Id"))
    first = received(hooks, as_github({"n": 1}, Kind="push", Id="1"))
    for change in ({"Kind": "push", "Id": "2"}, {"Kind": "issues"}, {"Kind": "ping"}, FORM):
        assert received(hooks, as_github({"n": 1}, **change)).identity == first.identity
    assert received(hooks, as_github({"n": 2}, Kind="push", Id="1")).identity != first.identity


def test_an_honest_retry_is_the_same_delivery():
    by_header, by_body = (channel(SLACK, delivery_id=it) for it in (header("Id"), place("id")))
    first, again = as_slack({"id": 7}, NOW - 60, Id="1"), as_slack({"id": 7}, Id="1")
    assert received(by_header, first) == received(by_header, again)
    counted = received(by_body, as_slack({"id": 7, "attempt": 2}))
    assert received(by_body, first).identity == counted.identity


def test_a_sorted_form_that_is_cut_elsewhere_is_the_same_delivery():
    signature = base64.b64encode(hmac.digest(SECRET.encode(), f"{URL}id12zz".encode(), "sha1"))
    hooks, headers = channel(TWILIO, delivery_id=place("id")), {TWILIO.header: signature.decode()}
    one, other = (received(hooks, Request(URL, headers, it)) for it in (b"id=12&z=z", b"id=12zz"))
    assert (one.payload, one.identity) == ({"id": "12", "z": "z"}, other.identity)


@pytest.mark.parametrize(
    ("body", "event"),
    [
        ({"kind": "push"}, "push"),
        ({"kind": "issues", "action": "closed"}, "issue"),
        ({"kind": "issues", "action": "opened"}, "issue.opened"),
        ({"kind": "issues", "labels": [{"name": "bug"}]}, "issue.bug"),
        ({"kind": "issue"}, None),
        ({"kind": ["push"]}, None),
        (["push"], None),
    ],
)
def test_the_discriminator_and_the_conditions_choose_the_event(body, event):
    assert received(channel(GITHUB, discriminator=place("kind")), as_github(body)).event == event


def test_json_and_forms_are_mapped_alike():
    hooks = channel(GITHUB, payload={"who": "user.name", "tags": "tag", "absent": "a.b"})
    body = {"user": {"name": "Zoë"}, "tag": ["a", "b"]}
    text = json.dumps(body)
    for sent in (text.encode(), text.encode("utf-8-sig"), urlencode({"payload": text}).encode()):
        payload = received(hooks, as_github(sent, **FORM)).payload
        assert payload == {"who": "Zoë", "tags": ["a", "b"], "absent": None}
    assert received(hooks, as_github(b"tag=a&tag=b+c", **FORM)).payload["tags"] == ["a", "b c"]


@pytest.mark.parametrize("body", [b"", b"{", b'"\xff"', b"[" * 70 + b"]" * 70, b"[" * 5000])
def test_a_bad_body_is_read_only_once_it_is_verified(body):
    with pytest.raises(InvalidValue):
        received(channel(GITHUB), as_github(body))
    with pytest.raises(Denied):
        received(channel(GITHUB), Request(URL, {GITHUB.header: "sha256=00"}, body))


def test_a_challenge_is_answered_only_once_it_is_verified():
    request = as_slack({"type": "url_verification", "challenge": "abc"})
    assert received(channel(SLACK), request) == Challenge("abc")
    with pytest.raises(Denied):
        receive(PROVIDER, channel(SLACK), request, "other", NOW)


def test_what_is_unsigned_is_known_only_by_its_id():
    plain = channel(None, delivery_id=place("id"))
    assert read_message(PROVIDER, plain, b"{}") == Delivery("push", None, {})
    one, other = (read_message(PROVIDER, plain, it) for it in (b'{"id":1}', b'{"id":1,"n":2}'))
    assert one.identity == other.identity == received(plain, as_github({"id": 1})).identity
    assert one.identity


def test_a_signing_secret_may_have_the_line_end_that_it_was_saved_with():
    request = as_github({})
    assert verify(GITHUB, request, f"{SECRET}\r\n", NOW) == verify(GITHUB, request, SECRET, NOW)
    unkeyed = {GITHUB.header: "sha256=" + hmac.digest(b"", b"{}", "sha256").hex()}
    with pytest.raises(Denied):
        verify(GITHUB, Request(URL, unkeyed, b"{}"), "\n", NOW)
