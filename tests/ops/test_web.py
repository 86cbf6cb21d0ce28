"""The web operations, over a web that opens no socket."""

import json
import subprocess
import sys
from urllib.parse import quote

import httpx2
import pytest
from httpx2 import Response

from flux.envelope.approval import Review
from flux.journal.records import Finished
from flux.system.local import LocalSystem
from tests.support.project import call, reply
from tests.support.web import Web

URL = "https://site.test/a"
TOKEN = "t0p_s3cret/+ =value"
ENCODED = quote(TOKEN, safe="")
SECRET = {"$secret": "TOKEN"}
SECRETS = 'web.secrets.TOKEN = ["site.test"]'
OK = Response(200, text="ok")


def moved(location, status=302):
    return Response(status, headers={"location": location})


def typed(media, content, status=200):
    return Response(status, headers={"content-type": media}, content=content)


def over(project, web):
    return LocalSystem(project.root, hidden=[project.home], network=web.network)


@pytest.fixture
def run(project):
    def run(web, op="http.request", *, config="", yes=True, retry=False, **arguments):
        project.env["TOKEN"] = TOKEN
        project.configure(config)
        arguments = {"url": URL} | arguments
        line = f"{op}({', '.join(f'{name}: given.{name}' for name in arguments)})"
        body = f"retry 2, delay: 1ms\n    {line}" if retry else line
        source = f"flow main(given: Any)\n  {body}"
        return project.run(source, {"given": arguments}, system=over(project, web), assume_yes=yes)

    return run


def test_html_becomes_markdown_unless_raw(run):
    web = Web(typed("text/html", b"<h1>Hi</h1><script>x()</script>"))
    assert run(web, "web.fetch").result == "# Hi"
    assert run(web, "web.fetch", raw=True).result == "<h1>Hi</h1><script>x()</script>"


@pytest.mark.parametrize(
    ("media", "content"),
    [
        ('text/plain; Charset="ISO-8859-1"', b"caf\xe9"),
        ("text/plain; charset=utf-16", "café".encode("utf-16")),
        ("text/html", b'<meta charset="windows-1252">caf\xe9'),
        ("application/octet-stream", "\ufeffcafé".encode()),
        *((f"text/plain; charset={c}", "café".encode()) for c in ("nope", "hex", "unicode_escape")),
    ],
)
def test_text_is_decoded_by_its_charset(run, media, content):
    assert run(Web(typed(media, content)), "web.fetch").result == "café"


@pytest.mark.parametrize("op", ["web.fetch", "http.request"])
@pytest.mark.parametrize(("media", "content"), [("image/png", b"\x89PNG"), ("text/plain", b"a\0")])
def test_a_binary_response_is_an_error(run, op, media, content):
    assert f"binary, not text (HTTP 200, {media}" in run(Web(typed(media, content)), op).error


def test_an_error_status_fails_a_fetch_and_is_a_requests_result(run):
    web = Web(typed("application/problem+json", b'{"why": "gone"}', 404))
    assert "HTTP 404" in run(web, "web.fetch").error
    result = run(web).result
    assert (result["status"], result["body"]) == (404, {"why": "gone"})
    assert result["headers"]["content-type"] == "application/problem+json"


@pytest.mark.parametrize("text", ["", "{oops", "[" * 600 + "]" * 600], ids=len)
def test_json_that_cannot_be_a_value_stays_text(run, text):
    assert run(Web(typed("application/json", text.encode()))).result["body"] == text


def test_a_request_carries_its_query_headers_and_body(run):
    web, query = Web(), {"q": "a b&c", "none": None, "n": [1, True]}
    run(web, url=f"{URL}?x=1", method="post", query=query, headers={"X-N": 2}, body={"a": 1})
    run(web, url="https://ada:p%40ss@site.test/", method="PUT", body="as it is")
    first, second = web.sent
    assert (first.method, first.url.raw_path) == ("POST", b"/a?x=1&q=a%20b%26c&n=1&n=true")
    assert (first.headers["x-n"], first.headers["content-type"]) == ("2", "application/json")
    assert (json.loads(first.content), second.content) == ({"a": 1}, b"as it is")
    assert second.headers["authorization"] == "Basic YWRhOnBAc3M="
    assert "the value of 'q' must be text" in run(web, query={"q": {"a": 1}}).error


def test_a_host_asks_and_a_malformed_url_fails_before_anyone_is_asked(run):
    web = Web()
    assert run(web, "web.fetch", yes=False).pending
    malformed = run(web, "web.fetch", url="http://a b/", yes=False)
    assert ("malformed URL" in malformed.error, malformed.pending, web.sent) == (True, [], [])


@pytest.mark.parametrize("host", ["A.Bad.test.:8", "ok.test@a.bad.test", "0x5db8d822"])
def test_no_spelling_dodges_a_rule_directly_or_by_redirect(run, host):
    config = 'permissions.deny = ["web.fetch(*.bad.test)", "web.fetch(93.184.216.34)"]'
    web = Web(moved(f"https://{host}/"), OK)
    assert "is denied" in run(web, "web.fetch", config=config, url=f"https://{host}/").error
    assert "is denied" in run(web, "web.fetch", config=config).error
    assert web.hosts == ["site.test"]


def test_a_redirect_is_vetted_again(run):
    web = Web(moved("//wiki.test/"), moved("//wiki.test/"), OK, names={"wiki.test": ["10.0.0.1"]})
    assert "[private_net]" in run(web, "web.fetch").error
    assert run(web, "web.fetch", config='private_net.web = ["wiki.test"]').result == "ok"


def test_an_approval_covers_redirects_to_its_own_host_only(run, project):
    web = Web(moved("b"), moved("https://other.test/c?d=1"), OK)
    parked = run(web, "web.fetch", yes=False)
    outcome = project.resume(parked.session, Review(True, "ada"), system=over(project, web))
    assert "GET https://other.test/c?d=1" in outcome.error
    assert [request.url.path for request in web.sent] == ["/a", "/b"]


def test_redirects_end(run):
    web = Web(moved("/again"))
    assert "more than 10 times" in run(web).error
    assert len(web.sent) == 11
    assert "redirects to a malformed URL" in run(Web(moved("file:///a"))).error


@pytest.mark.parametrize(
    ("method", "status", "then"),
    [
        *(("POST", status, "GET") for status in (301, 302, 303)),
        *(("POST", status, "POST") for status in (307, 308)),
        *(("PUT", 302, "PUT"), ("PUT", 303, "GET")),
    ],
)
def test_methods_change_as_in_a_browser(run, method, status, then):
    web = Web(moved("/b", status), OK)
    run(web, method=method, body=[1])
    last, kept = web.sent[1], then != "GET"
    assert (last.method, bool(last.content), "content-type" in last.headers) == (then, kept, kept)


@pytest.mark.parametrize("other", ["https://b.test/", "https://site.test:8/"])
def test_credentials_and_bodies_stay_at_their_origin(run, other):
    web = Web(moved("/same"), moved(other), moved(URL), OK)
    headers = {"X-Key": "k", "Accept": "text/x", "Accept-Language": SECRET}
    run(web, url="https://u:p@site.test/", headers=headers, config=SECRETS)
    private = {"x-key", "authorization", "accept-language"}
    assert [len(private & set(request.headers)) for request in web.sent] == [3, 3, 0, 0]
    assert web.sent[-1].headers["accept"] == "text/x"
    web = Web(moved(other, 307), OK)
    assert "a body never follows" in run(web, method="POST", body="b").error
    assert len(web.sent) == 1


@pytest.mark.parametrize("op", ["web.fetch", "http.request"])
def test_no_redirect_leads_from_https_to_http(run, op):
    web = Web(moved("https://site.test/b"), moved("http://site.test/c"), OK)
    assert "from https to http" in run(web, op, url="http://site.test/", retry=True).error
    assert [request.url.path for request in web.sent] == ["/", "/b"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"retry-after": "0"}, 200),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1700000000"}, 200),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": "99999999999"}, 403),
        ({"x-ratelimit-remaining": "9", "x-ratelimit-reset": "1700000000"}, 403),
    ],
)
def test_a_403_for_a_rate_limit_is_waited_out(run, headers, status):
    assert run(Web(Response(403, headers=headers), OK)).result["status"] == status


def test_an_error_response_is_a_value_unless_it_is_to_fail(run):
    web = Web(Response(402, text=f"{json.dumps(TOKEN)} {'x' * 50_000}"))
    assert run(web).result["status"] == 402
    outcome = run(web, fail_on_error=True, query={"k": SECRET}, config=SECRETS)
    error = json.loads(outcome.error.partition(" ")[2])
    assert (error["status"], len(error["body"])) == (402, 50_000)
    assert error["body"].startswith('"[redacted:TOKEN]" x')


def test_a_secret_reaches_its_host_and_no_record(run, project):
    web = Web(Response(200, text=f"{TOKEN} {ENCODED}"))
    headers = {"Authorization": SECRET | {"prefix": "Bearer "}}
    outcome = run(web, headers=headers, query={"key": SECRET}, config=SECRETS)
    (sent,) = web.sent
    assert (sent.headers["authorization"], sent.url.params["key"]) == (f"Bearer {TOKEN}", TOKEN)
    assert outcome.result["body"] == "[redacted:TOKEN] [redacted:TOKEN]"
    assert b"s3cret" not in project.stored_bytes()


def test_a_secret_goes_nowhere_else(run):
    web, options = Web(), {"query": {"key": SECRET}, "config": SECRETS}
    refused = run(web, url="https://a.site.test/", **options)
    assert 'TOKEN = ["a.site.test"] under [web.secrets]' in refused.error
    assert "only over https" in run(web, url="http://site.test/", **options).error
    assert "may not go" in run(web, query={"key": SECRET}, config='secrets = ["TOKEN"]').error
    unset = run(web, query={"key": {"$secret": "NONE"}}, config='web.secrets.NONE = ["site.test"]')
    assert "has no value" in unset.error
    assert web.sent == []
    options["config"] += '\nprivate_net.web = ["site.test"]'
    assert run(web, url="http://site.test/", **options).result["status"] == 200


@pytest.mark.parametrize(
    "answer",
    [
        moved(f"https://other.test/?key={ENCODED}"),
        moved(f"ftp://other.test/?key={ENCODED}"),
        httpx2.RemoteProtocolError(f"illegal status line: GET /?key={ENCODED}"),
    ],
)
def test_an_echoed_secret_is_neither_passed_on_nor_shown(run, answer):
    web = Web(answer, OK)
    assert "s3cret" not in run(web, query={"key": SECRET}, config=SECRETS).error
    assert len(web.sent) == 1


def test_markdown_does_not_hide_a_secret_from_redaction(run):
    web = Web(typed("text/html", f"<p>{TOKEN}".encode()))
    assert run(web, "web.fetch", config=SECRETS).result == "[redacted:TOKEN]"


@pytest.mark.parametrize(
    ("after", "status"),
    [("0", 200), ("Sun, 06 Nov 1994 08:49:37 GMT", 200), ("6", 429), ("soon", 429), ("", 429)],
)
def test_429_is_retried_if_its_wait_fits_the_timeout(run, after, status):
    web = Web(Response(429, headers={"retry-after": after}), OK)
    assert run(web, timeout=5).result["status"] == status


def test_endless_429s_are_given_up(run):
    web = Web(Response(429, headers={"retry-after": "0"}))
    assert (run(web).result["status"], len(web.sent)) == (429, 6)


@pytest.mark.parametrize(
    "replies",
    [[httpx2.ReadError("reset")], [httpx2.ReadTimeout("")], [moved("/b"), httpx2.ReadError("x")]],
)
def test_retry_never_repeats_a_post_that_may_have_arrived(run, replies):
    web = Web(*replies, OK)
    outcome = run(web, method="POST", retry=True)
    assert outcome.status != "done"
    assert [request.method for request in web.sent].count("POST") == 1
    assert run(Web(*replies, OK), retry=True).status == "done"


def test_a_model_sees_a_cut_that_says_so(project):
    project.turn(
        reply(call("declare_intent", summary="Read", capabilities=["web"])),
        reply(call("web.fetch", url=URL)),
        {"text": "Done"},
        system=over(project, Web(Response(200, text="x" * 50_007))),
        assume_yes=True,
        session="s",
    )
    (fetched,) = (record for record in project.records("s", Finished) if record.op == "web.fetch")
    assert (len(fetched.value), "[7 more characters;" in fetched.view) == (50_007, True)


def test_the_http_client_is_not_loaded_with_the_operations():
    code = "import sys, flux.ops.web.ops; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
