"""Two authorization servers on loopback: a strict stand-in, and the real oidc-provider-mock.

The real one accepts any PKCE verifier. The stand-in checks it, and honours a code or a refresh
token only once.
"""

import hashlib
import json
import os
import re
import subprocess
import threading
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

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
        }
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def consent(self, url, **changes):
        """The address that a browser is sent back to, once its user has agreed."""
        asked = query_of(url) | changes
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        code = os.urandom(8).hex()
        self._consents[code] = asked
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def token(self, form):
        with self._lock:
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
            }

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
        self._send(200, self.server.issuer.metadata)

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
