import asyncio
import time
from contextlib import aclosing

import pytest

from flux.auth.code_flow import challenge_of
from flux.auth.identity import Identity, LoginState
from flux.auth.sign_in_settings import Issuer as Client
from flux.auth.tickets import Tickets
from flux.net.proxies import configured_network
from tests.support.exchange import cookies_set_by, exchange
from tests.support.oidc import AUDIENCE, Issuer, needs_oidc, query_of, real_issuer

MEMBERS = {"ann": "acme", "bob": "acme", "eve": "other"}
NEW_ACCOUNT = {"id": "new", "expires_at": int(time.time()) + 86400}
VERIFIER = "v" * 43


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def e(tmp_path_factory, issuer):
    people = {"tenant": None, "members": MEMBERS, "operators": frozenset({"ann", "eve"})}
    with exchange(tmp_path_factory.mktemp("exchange"), issuer=issuer, **people) as running:
        yield running


def terminal_code(e, subject):
    back = e.come_back(subject, f"/api/signin?port=4321&challenge={challenge_of(VERIFIER)}")
    assert back.headers["location"].startswith("http://127.0.0.1:4321/?code=")
    assert "set-cookie" not in back.headers
    return query_of(back.headers["location"])["code"]


def redeem(e, code, verifier=VERIFIER):
    return e.client().post("/api/signin/token", json={"code": code, "verifier": verifier})


@needs_oidc
def test_a_browser_and_a_terminal_sign_in_at_a_real_provider(tmp_path):
    with real_issuer() as url, exchange(tmp_path, issuer=url) as e:
        assert e.sign_in("operator").get("/api/session").json() == {
            "principal": {"kind": "user", "id": "operator", "tenant": "acme"},
            "operator": True,
        }
        terminal = e.client(redeem(e, terminal_code(e, "guest")).json()["token"])
        assert terminal.get("/api/session").json()["operator"] is False


def test_the_session_cookie_is_strict_and_comes_with_a_page_and_not_a_redirect(e):
    reply = e.come_back("ann")
    name, *terms = reply.headers["set-cookie"].lower().split("; ")
    assert name.startswith("__host-flux_exchange_session=")
    assert {"secure", "httponly", "samesite=strict", "path=/"} <= set(terms)
    assert (reply.status_code, "url=/" in reply.text) == (200, True)


def test_a_sign_in_ends_once_and_only_in_the_browser_that_began_it(e):
    browser = e.client()
    begun, other = browser.get("/api/signin"), browser.get("/api/signin")
    back, own = e.consent(begun.headers["location"], "ann"), cookies_set_by(begun)
    tries = [{}, cookies_set_by(other), own, own]
    assert [browser.get(back, headers=each).status_code for each in tries] == [400, 400, 200, 400]


def test_a_code_from_another_sign_in_is_refused(e):
    browser = e.client()
    mine, theirs = browser.get("/api/signin"), browser.get("/api/signin")
    query = query_of(e.consent(theirs.headers["location"], "ann"))
    query["state"] = query_of(mine.headers["location"])["state"]
    reply = browser.get("/api/signin/callback", params=query, headers=cookies_set_by(mine))
    assert reply.status_code == 401
    assert query["code"] not in reply.text


@pytest.mark.parametrize(
    "claims",
    [
        {"nonce": "x"},
        {"nonce": None},
        {"aud": "x"},
        {"azp": "x"},
        {"iss": "x"},
        {"exp": 1},
        {"aud": [AUDIENCE, "x"]},
    ],
    ids=str,
)
def test_an_id_token_that_is_not_for_this_sign_in_is_refused(e, issuer, monkeypatch, claims):
    monkeypatch.setattr(issuer, "id_claims", claims)
    reply = e.come_back("ann")
    assert (reply.status_code, reply.headers.get("set-cookie")) == (401, None)


def test_sessions_tokens_and_sign_ins_end_at_their_time(e, monkeypatch):
    user, agent, browser = e.sign_in("bob"), e.account("brief"), e.client()
    begun = browser.get("/api/signin")
    back, now = e.consent(begun.headers["location"], "ann"), time.time()

    def after(seconds):
        monkeypatch.setattr(time, "time", lambda: now + seconds)
        monkeypatch.setattr(time, "time_ns", lambda: int((now + seconds) * 1e9))
        return [each.get("/api/session").status_code for each in (user, agent)]

    assert after(601) == [200, 200]
    assert browser.get(back, headers=cookies_set_by(begun)).status_code == 400
    assert after(3601) == [401, 401]


def test_signing_out_ends_the_session(e):
    user = e.sign_in("bob")
    assert user.delete("/api/session").status_code == 204
    assert user.get("/api/session").status_code == 401


def test_a_terminal_redeems_its_code_once_and_only_with_its_verifier(e):
    assert redeem(e, terminal_code(e, "ann"), "w" * 43).status_code == 401
    code = terminal_code(e, "ann")
    assert e.client(redeem(e, code).json()["token"]).get("/api/session").json()["operator"]
    assert redeem(e, code).status_code == 401


@pytest.mark.parametrize(
    "query", ["port=1", "port=x&challenge=y", "port=1@x&challenge=" + "c" * 43]
)
def test_a_terminal_must_give_a_port_and_a_challenge(e, query):
    assert e.client().get(f"/api/signin?{query}").status_code == 400


def test_a_user_of_no_tenant_cannot_sign_in(e):
    assert e.come_back("stranger").status_code == 403


def test_only_an_operator_makes_accounts_and_reads_changes(e):
    others = [e.client(), e.client("fxsa_" + "0" * 64), e.sign_in("bob"), e.account("ann")]
    made = [each.post("/api/service-accounts", json=NEW_ACCOUNT).status_code for each in others]
    assert made == [each.get("/api/changes").status_code for each in others] == [401, 401, 403, 403]


def test_a_bad_token_is_not_made_up_for_by_a_cookie(e):
    assert e.http.get("/api/session", headers={"authorization": "Bearer x"}).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [{"origin": "http://127.0.0.1:1"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}],
)
def test_a_cookie_changes_nothing_from_another_origin(e, headers):
    user = e.sign_in("bob")
    assert user.delete("/api/session", headers=headers).status_code == 403
    assert user.delete("/api/session", headers={"origin": e.url}).status_code == 204


def test_another_tenant_sees_neither_accounts_nor_changes(e):
    agent, eve = e.account("ours"), e.sign_in("eve")
    assert eve.delete("/api/service-accounts/ours").status_code == 404
    assert eve.get("/api/service-accounts").json() == {"service_accounts": []}
    assert eve.get("/api/changes").json() == {"changes": []}
    assert agent.get("/api/session").json()["principal"]["tenant"] == "acme"


def test_what_is_remembered_of_sign_ins_is_bounded():
    tickets = Tickets()
    tokens = [tickets.issue(number, time.time() + 600) for number in range(10_001)]
    assert [tickets.find(token) for token in tokens[:2]] == [None, 1]


def test_an_issuers_own_failure_is_not_a_refusal(e, issuer, monkeypatch):
    monkeypatch.setattr(issuer, "token", lambda form: (500, {"error": "server_error"}))
    assert e.come_back("ann").status_code == 503


def test_the_secret_goes_in_the_form_to_an_issuer_that_takes_only_that(e, issuer, monkeypatch):
    forms, token = [], issuer.token
    monkeypatch.setattr(issuer, "token", lambda form: forms.append(form) or token(form))
    assert e.come_back("ann").status_code == 200
    ways = "token_endpoint_auth_methods_supported"
    monkeypatch.setitem(issuer.metadata, ways, ["client_secret_post"])

    async def redeem_there():
        async with aclosing(configured_network({})) as network:
            identity = await Identity.of(Client(issuer.url, AUDIENCE, "s3cret"), network)
            proofs = LoginState("http://127.0.0.1/back", VERIFIER, "nonce")
            back = issuer.consent(identity.consent_url("state", proofs), sub="ann")
            return await identity.redeem(query_of(back)["code"], proofs)

    assert asyncio.run(redeem_there())[0] == "ann"
    assert [form.get("client_secret") for form in forms] == [None, "s3cret"]


def test_a_token_lasts_a_year_at_most(e):
    asked = NEW_ACCOUNT | {"expires_at": int(time.time()) + 366 * 86400}
    refused = e.http.post("/api/service-accounts", json=asked)
    assert refused.status_code == 422 and "365 days" in refused.json()["error"]
