"""Two authorization servers on loopback: a strict stand-in, and the real oidc-provider-mock.

The real one accepts any PKCE verifier. The stand-in checks it, and honours a code or a refresh
token only once. For a service under test, `issuer.token_for(subject)` is a bearer token that is
meant for `AUDIENCE`, and `real_token` gets one from the real server.
"""

import hashlib
import json
import os
import re
import subprocess
import threading
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

AUDIENCE = "flux-tests"
_REAL = Path(__file__).parents[2] / ".venv/oidc/bin/oidc-provider-mock"

needs_oidc = pytest.mark.skipif(
    not _REAL.exists() and not os.environ.get("CI"),
    reason="oidc-provider-mock is not installed; run `make .venv/oidc/ready`",
)


@contextmanager
def real_issuer():
    command = [_REAL, "-H", "127.0.0.1", "-p", "0"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **output) as server:
        try:
            addresses = (re.search(r"http://127\.0\.0\.1:[1-9]\d*", line) for line in server.stdout)
            yield next(filter(None, addresses))[0]
        finally:
            server.kill()


def real_token(issuer, subject):
    """Logs in at `real_issuer()`, which asks for no password."""
    import httpx2

    client = {"client_id": AUDIENCE, "redirect_uri": "http://127.0.0.1/callback"}
    asked = {**client, "response_type": "code", "scope": "openid"}
    with httpx2.Client(base_url=issuer, trust_env=False, timeout=60) as http:
        back = http.post("/oauth2/authorize", params=asked, data={"sub": subject})
        code = query_of(back.headers["location"])["code"]
        form = {**client, "grant_type": "authorization_code", "code": code}
        return http.post("/oauth2/token", data=form, auth=(AUDIENCE, "secret")).json()["id_token"]


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


class Issuer:
    def __init__(self):
        self.lifetime = 3600
        """Of the next access token. Those after it last an hour."""
        self.issued = 0
        self.refused = 0
        self.refresh_token = None
        self.metadata = {}
        self.keys = {}
        """The private halves of those that it publishes, by id."""
        self.key_fetches = 0
        self.id_claims = {}
        """Changes to the ID tokens, which come with a consent that was given a `sub`."""
        self._consents = {}
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.issuer = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.metadata = {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "jwks_uri": f"{self.url}/keys",
        }
        self.add_key("first")
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add_key(self, kid):
        from cryptography.hazmat.primitives.asymmetric import ec

        self.keys[kid] = ec.generate_private_key(ec.SECP256R1())

    def token_for(self, subject, kid="first", **claims):
        """A claim that is None is left out."""
        import jwt

        usual = {"iss": self.url, "aud": AUDIENCE, "sub": subject, "exp": int(time.time()) + 3600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, self.keys[kid], "ES256", {"kid": kid})

    def key_set(self):
        from jwt.algorithms import ECAlgorithm

        self.key_fetches += 1
        public = {kid: key.public_key() for kid, key in self.keys.items()}
        keys = [ECAlgorithm.to_jwk(key, as_dict=True) | {"kid": kid} for kid, key in public.items()]
        return {"keys": keys}

    def consent(self, url, **changes):
        """The address that a browser is sent back to, once its user has agreed."""
        asked = query_of(url) | changes
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        code = os.urandom(8).hex()
        self._consents[code] = asked
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def token(self, form):
        with self._lock:
            asked = self._consents.get(form.get("code"), {})
            if not self._is_valid(form):
                self.refused += 1
                return 400, {"error": "invalid_grant", "error_description": " ".join(form.values())}
            self.issued += 1
            self.refresh_token = f"refresh-token-{self.issued}"
            lifetime, self.lifetime = self.lifetime, 3600
            return 200, {
                "access_token": f"access-token-{self.issued}",
                "refresh_token": self.refresh_token,
                "token_type": "Bearer",
                "expires_in": lifetime,
                **self._identity(asked),
            }

    def _identity(self, asked):
        if "sub" not in asked:
            return {}
        claims = {"nonce": asked.get("nonce")} | self.id_claims
        return {"id_token": self.token_for(asked["sub"], **claims)}

    def _is_valid(self, form):
        if form["grant_type"] == "refresh_token":
            return form["refresh_token"] == self.refresh_token
        asked = self._consents.pop(form["code"], {})
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        return (
            re.fullmatch(r"[\w.~-]{43,128}", form["code_verifier"])
            and asked.get("code_challenge") == urlsafe_b64encode(digest).decode().rstrip("=")
            and all(asked[key] == form[key] for key in ("client_id", "redirect_uri"))
        )


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        self._send(200, issuer.key_set() if self.path == "/keys" else issuer.metadata)

    def do_POST(self):
        form = self.rfile.read(int(self.headers["content-length"])).decode()
        self._send(*self.server.issuer.token(dict(parse_qsl(form))))

    def _send(self, status, reply):
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Tests read the issuer's counts, not a log."""
