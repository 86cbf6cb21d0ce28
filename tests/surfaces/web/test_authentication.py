import asyncio
import logging
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from flux.auth.verifier import Verifier
from flux.exceptions import ConfigurationError, Denied, UserError
from flux.http import Oidc, OneToken
from tests.support.guarded import bearer, served
from tests.support.oidc import AUDIENCE, Issuer, needs_oidc, real_issuer, real_token

pytestmark = pytest.mark.anyio
LOGOUT = "http://schemas.openid.net/event/backchannel-logout"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


async def test_open_mode_serves_programs_and_its_own_pages():
    async with served() as site:
        own = {"origin": site.listener.url, "sec-fetch-site": "same-origin"}
        typed = {"sec-fetch-site": "none"}
        for headers in ({}, own, typed, {"host": "LocalHost:9"}, {"host": "[::1]"}):
            assert (await site.http.get("/who", headers=headers)).json() == ["ada", True]


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "127.0.0.1.rebound.example:80"},
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ],
)
async def test_open_mode_is_closed_to_other_sites(headers):
    async with served() as site:
        for path in ("/who", "/health"):
            assert (await site.http.get(path, headers=headers)).status_code == 403


async def test_open_mode_does_not_start_off_loopback():
    with pytest.raises(ConfigurationError, match=r"not on loopback.*--no-auth"):
        async with served(bind="0.0.0.0:0"):
            pass


async def test_only_the_token_gets_past_public_paths_and_nothing_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    async with served(OneToken("s3cret", "ada")) as site:
        for headers in ({}, bearer("s3cre"), bearer("s3cret2"), {"authorization": b"Bearer \xff"}):
            reply = await site.http.get("/who?input=s3cret", headers=headers)
            assert reply.status_code == 401
            assert reply.headers["www-authenticate"].startswith("Bearer")
        assert (await site.http.get("/health/../who")).status_code == 401
        assert (await site.http.get("/health")).json() is None
        assert (await site.http.get("/who", headers=bearer("s3cret"))).json() == ["ada", True]
    ours = [r.getMessage() for r in caplog.records if not r.name.startswith("http")]
    assert "s3cre" not in str(ours)


@pytest.mark.parametrize("token", ["", "two words", "naïve"])
def test_a_token_that_no_client_could_send_is_refused(token):
    with pytest.raises(ConfigurationError, match="printable ASCII"):
        OneToken(token, "ada")


async def test_approving_is_a_right_of_its_own(issuer):
    async with served(Oidc(issuer.url, AUDIENCE, ["ada"])) as site:
        for subject, may_approve in [("ada", True), ("bob", False), ("Ada", False)]:
            reply = await site.http.get("/who", headers=bearer(issuer.token_for(subject)))
            assert reply.json() == [subject, may_approve]
    assert issuer.key_fetches == 1


async def test_a_bad_token_is_told_why(issuer):
    now = int(time.time())
    claims = {"iss": issuer.url, "aud": AUDIENCE, "sub": "ada", "exp": now + 60}
    with Issuer() as other:
        forged = other.token_for("ada", iss=issuer.url)
    cases = [
        (issuer.token_for("ada", exp=now - 60), "has expired"),
        (issuer.token_for("ada", exp=None), "no `exp`"),
        (issuer.token_for("ada", exp=[]), "malformed"),
        (issuer.token_for("ada", nbf=now + 600), "not valid yet"),
        (issuer.token_for("ada", aud="another"), "another audience"),
        (issuer.token_for("ada", aud=None), "no `aud`"),
        (issuer.token_for("ada", iss=issuer.url[:-1]), "another issuer"),
        (issuer.token_for(None), "no `sub`"),
        (issuer.token_for(7), "malformed"),
        (issuer.token_for(""), "not a name"),
        (issuer.token_for("a\nb"), "not a name"),
        (issuer.token_for("ada", events={LOGOUT: {}}), "signs nobody in"),
        (forged, "not signed by"),
        (jwt.encode(claims, None, "none"), "asymmetric"),
        (jwt.encode(claims, "k" * 32, "HS256", {"kid": "first"}), "asymmetric"),
        ("a.b.c", "not a JWT"),
    ]
    async with served(Oidc(issuer.url, AUDIENCE)) as site:
        for token, reason in cases:
            reply = await site.http.get("/who", headers=bearer(token))
            assert (reply.status_code, reason in reply.json()["error"]) == (401, True), reason


async def test_a_new_key_is_fetched_but_unknown_keys_cannot_flood_the_issuer(issuer):
    verifier = Verifier(issuer.url, AUDIENCE, retry_seconds=600)
    await verifier.fetch_keys()
    issuer.add_key("second")
    tokens = [issuer.token_for("ada", "second")] * 20
    assert {c["sub"] for c in await asyncio.gather(*map(verifier.verify, tokens))} == {"ada"}
    for kid in "abc":
        issuer.add_key(kid)
        with pytest.raises(Denied, match="not signed by"):
            await verifier.verify(issuer.token_for("ada", kid))
    assert issuer.key_fetches == 2


async def test_a_withdrawn_key_stops_working_and_the_rest_outlast_an_outage(issuer):
    verifier = Verifier(issuer.url, AUDIENCE, keep_seconds=0, retry_seconds=0)
    issuer.add_key("second")
    old, new = issuer.token_for("ada"), issuer.token_for("ada", "second")
    assert await verifier.verify(old)
    del issuer.keys["first"]
    with pytest.raises(Denied):
        await verifier.verify(old)
    issuer.metadata = {}
    assert await verifier.verify(new)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"issuer": "https://other.example"}, "describes another issuer"),
        ({"jwks_uri": None}, "does not describe an issuer"),
        ({"jwks_uri": "http://localhost:PORT/keys"}, "private addresses need a grant"),
    ],
)
async def test_an_unusable_issuer_stops_start_up(issuer, changes, problem):
    port = issuer.url.rpartition(":")[2]
    issuer.metadata |= {name: url and url.replace("PORT", port) for name, url in changes.items()}
    with pytest.raises(UserError, match=problem):
        async with served(Oidc(issuer.url, AUDIENCE)):
            pass
    assert issuer.key_fetches == 0


def test_an_issuer_off_loopback_needs_https():
    with pytest.raises(ConfigurationError, match="must use https"):
        Oidc("http://issuer.example", AUDIENCE)


@needs_oidc
async def test_a_real_issuers_token_names_its_subject():
    with real_issuer() as url:
        async with served(Oidc(url, AUDIENCE)) as site:
            reply = await site.http.get("/who", headers=bearer(real_token(url, "bob")))
    assert reply.json() == ["bob", False]


async def test_an_rsa_key_that_names_no_algorithm_has_those_that_the_issuer_declares(issuer):
    key = rsa.generate_private_key(65537, 2048)
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
    issuer.key_set = lambda: {"keys": [public]}
    issuer.metadata["id_token_signing_alg_values_supported"] = ["PS256", "HS256", "none"]
    claims = {"iss": issuer.url, "aud": AUDIENCE, "sub": "ada", "exp": int(time.time()) + 60}
    verifier = Verifier(issuer.url, AUDIENCE)
    for algorithm in ("RS256", "PS256"):
        assert await verifier.verify(jwt.encode(claims, key, algorithm)) == claims
    with pytest.raises(Denied, match="not signed by"):
        await verifier.verify(jwt.encode(claims, key, "RS512"))


async def test_a_key_that_is_too_short_or_not_for_signatures_is_not_used(issuer):
    short = rsa.generate_private_key(65537, 1024).public_key()
    (good,) = issuer.key_set()["keys"]
    keys = [jwt.algorithms.RSAAlgorithm.to_jwk(short, as_dict=True)]
    keys += [good | {"key_ops": ["deriveKey"]}, good | {"use": "enc"}]
    issuer.key_set = lambda: {"keys": keys}
    with pytest.raises(UserError, match="no public key for signatures"):
        await Verifier(issuer.url, AUDIENCE).fetch_keys()
    keys.append(good | {"key_ops": ["verify"]})
    assert await Verifier(issuer.url, AUDIENCE).verify(issuer.token_for("ada"))
