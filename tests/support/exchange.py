"""Exchange on a loopback port, in a thread of the test's process."""

import asyncio
import ssl
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cached_property

import httpx2

from flux.auth.sign_in_settings import Issuer
from flux_exchange.app import serving
from flux_exchange.deployment import Deployment
from flux_exchange.storage.keys import make_key_file
from tests.support.oidc import AUDIENCE

# Each client would otherwise load every trusted certificate.
_NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def cookies_set_by(reply):
    """As a `Cookie` header. Unlike a browser, httpx sends no Secure cookie to plain loopback."""
    pairs = [line.partition(";")[0] for line in reply.headers.get_list("set-cookie")]
    return {"cookie": "; ".join(pair for pair in pairs if not pair.endswith('=""'))}


class Running:
    def __init__(self, url, deployment, issuer, stack):
        self.url, self.deployment, self._issuer, self._stack = url, deployment, issuer, stack

    def client(self, token=None):
        """With no token it is a stranger or, if there is no issuer, the local user."""
        headers = {"authorization": f"Bearer {token}"} if token else {}
        client = httpx2.Client(
            base_url=self.url, headers=headers, trust_env=False, verify=_NO_TRUST, timeout=60
        )
        client.token = token
        return self._stack.enter_context(client)

    @cached_property
    def http(self):
        """As the operator; of several, the first by name."""
        return self.sign_in(min(self.deployment.operators)) if self._issuer else self.client()

    def account(self, id="agent", by=None):
        asked = {"id": id, "expires_at": int(time.time()) + 3600}
        reply = (by or self.http).post("/api/service-accounts", json=asked)
        assert reply.status_code == 201, reply.text
        return self.client(reply.json()["token"])

    def consent(self, url, subject):
        """The address that the issuer sends the browser back to."""
        if isinstance(self._issuer, str):
            return self.client().post(url, data={"sub": subject}).headers["location"]
        return self._issuer.consent(url, sub=subject)

    def come_back(self, subject, start="/api/signin"):
        """Exchange's answer to a browser that has been to the issuer."""
        browser = self.client()
        begun = browser.get(start)
        back = self.consent(begun.headers["location"], subject)
        return browser.get(back, headers=cookies_set_by(begun))

    def sign_in(self, subject):
        reply, client = self.come_back(subject), self.client()
        assert reply.status_code == 200, reply.text
        client.headers.update(cookies_set_by(reply))
        return client


@contextmanager
def exchange(folder, providers=(), database=None, issuer=None, network=None, **settings):
    """`issuer` is the stand-in, or the real one's URL. The same folder gives the same store."""
    usual = {
        "database": database or f"sqlite:///{folder}/exchange.db",
        "key_file": folder / "exchange.key",
        "bind": "127.0.0.1:0",
        "providers": tuple(providers),
        "private_hosts": ("127.0.0.1",),
    }
    if issuer:
        make_key_file(usual["key_file"])
        usual["issuer"] = Issuer(getattr(issuer, "url", issuer), AUDIENCE, "the-client-secret")
        usual |= {"operators": frozenset({"operator"}), "tenant": "acme"}
    else:
        usual["no_auth"] = True
    deployment, ready, stop = Deployment(**usual | settings), Future(), Future()
    ended = Future()

    async def serve():
        async with serving(deployment, network) as url:
            ready.set_result(url)
            await asyncio.wrap_future(stop)

    def run():
        try:
            ended.set_result(asyncio.run(serve()))
        except BaseException as error:
            (ended if ready.done() else ready).set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    url = ready.result()
    try:
        with ExitStack() as stack:
            yield Running(url, deployment, issuer, stack)
    finally:
        stop.set_result(None)
        ended.result()
