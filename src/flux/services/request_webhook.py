"""The webhook that announces each request, signed as Standard Webhooks specifies.

A request is sent until the receiver takes it or it no longer waits. Each one that was taken is
noted in the store, so a restart sends only the rest. No argument or message is ever sent.
"""

import asyncio
import hmac
import logging
import time
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from urllib.parse import urlencode

from flux.exceptions import ConfigurationError, FluxError
from flux.journal.records import Closed, Opened
from flux.net.proxies import configured_network
from flux.net.urls import parse_url
from flux.services.sessions import Sessions
from flux.settings.config_file import oauth_url_problem
from flux.values import Object, digest, to_json

SECRET_VARIABLE = "FLUX_APPROVAL_WEBHOOK_SECRET"
FIRST_RETRY_SECONDS = 5.0
_LONGEST_RETRY_SECONDS = 900
_TIMEOUT_SECONDS = 15
_AT_ONCE = 8
_SHORTEST_KEY = 24
_SENT_FIELDS = ("id", "kind", "session_id", "caller", "tool", "expires_at")
_log = logging.getLogger("flux")


class RequestWebhook:
    def __init__(self, sessions: Sessions, url: str, secret: str, page_url: str) -> None:
        """`page_url` is that of the approvals page, or empty if the server does not know it."""
        if problem := oauth_url_problem(url):
            raise ConfigurationError(f"the approval webhook {problem}")
        host = sessions.host
        self._key = _key_of(secret)
        host.secrets.register(SECRET_VARIABLE, secret.strip().removeprefix("whsec_"))
        self._store, self._redact = host.store, host.secrets.redact
        self._url, self._page_url = parse_url(url), page_url
        self._network = configured_network(host.environ)
        self._log_session = digest(["approval webhook", sessions.driver.origin])[-24:]
        """The session that has an empty run, titled with its id, for each request delivered."""
        self._delivered = {info.title for info in self._store.runs(self._log_session)}
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    def announce(self, requests: Sequence[Object]) -> None:
        """Given all that wait, start to send the new ones, and give up those that are gone."""
        waiting = {request["id"]: request for request in requests}
        for id in self._sending.keys() - waiting.keys():
            self._sending.pop(id).cancel()
        for id, request in waiting.items():
            if id not in self._sending and id not in self._delivered:
                self._sending[id] = asyncio.create_task(self._deliver(request))

    async def aclose(self) -> None:
        for task in self._sending.values():
            task.cancel()
        await asyncio.gather(*self._sending.values(), return_exceptions=True)
        await self._network.aclose()

    async def _deliver(self, request: Object) -> None:
        id, body, delay = request["id"], self._body(request), FIRST_RETRY_SECONDS
        while problem := await self._post(id, body):
            # The rest of a webhook's URL is often a credential.
            problem = f"the webhook at {self._url.authority} did not take request {id}: {problem}"
            _log.warning("%s; trying again in %g s", self._redact(problem), delay)
            await asyncio.sleep(delay)
            delay = min(delay * 2, _LONGEST_RETRY_SECONDS)
        self._delivered.add(id)
        with suppress(FluxError):  # Then a restart sends it again, under the same id.
            self._note_delivery(id)

    def _body(self, request: Object) -> bytes:
        data = {name: request[name] for name in _SENT_FIELDS if name in request}
        if self._page_url:
            data["url"] = f"{self._page_url}?{urlencode({'request': request['id']})}"
        asked_at = datetime.fromtimestamp(request["since"] / 1000, UTC)
        event = {"type": "request.created", "timestamp": asked_at.isoformat(), "data": data}
        return to_json(self._redact(event)).encode()

    async def _post(self, id: str, body: bytes) -> str | None:
        """What went wrong, if anything did. The user chose the host, so it may be private."""
        url = self._url
        try:
            async with (
                self._slots,
                asyncio.timeout(_TIMEOUT_SECONDS),
                self._network.request(
                    "POST", str(url), self._headers(id, body), body, grants=[url.host]
                ) as response,
            ):
                return None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except TimeoutError:
            return f"no answer in {_TIMEOUT_SECONDS} s"
        except FluxError as error:
            return str(error)

    def _headers(self, id: str, body: bytes) -> dict[str, str]:
        now = int(time.time())
        signature = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
        return {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }

    def _note_delivery(self, id: str) -> None:
        opened = Opened(
            mode="session",
            file="",
            source="",
            entry=id,
            inputs={},
            caller="",
            workspace="",
            catalogue="{}",
            origin="approval webhook",
        )
        with ExitStack() as owning, self._store.atomically():
            lease = self._store.begin(self._log_session, opened)
            owning.callback(lease.release)
            lease.append(Closed("done"), sync=True)


def _key_of(secret: str) -> bytes:
    with suppress(ValueError):
        key = b64decode(secret.strip().removeprefix("whsec_"), validate=True)
        if len(key) >= _SHORTEST_KEY:
            return key
    raise ConfigurationError(
        f"the approval webhook needs {SECRET_VARIABLE}, with {_SHORTEST_KEY} bytes or more in"
        " base64; make one with: echo whsec_$(openssl rand -base64 32)"
    )
