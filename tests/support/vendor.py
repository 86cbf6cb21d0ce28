"""Kiln, an invented vendor on loopback, and the definition of a connector that points at it."""

import asyncio
import hmac
import json
import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.websockets import WebSocket, WebSocketDisconnect

KEY = "kiln-key/4f9a+c27e81d0"
SIGNING_SECRET = "kiln-signing-77b1e0c4"
CREDENTIALS = {"kiln.key": KEY, "kiln.signing": SIGNING_SECRET}
OVENS = [{"id": f"oven-{number}"} for number in range(1, 6)]

CAUGHT = """flow f
  try
    retry 2, delay: 1ms
      kiln.firing.start(oven: "a", peak: 900)
  catch err
    return [err.status, err.body.error]
"""
_DEFINITION = """
id = "kiln"
vendor = "Kiln"
description = "Ovens and their firings."
authority = "example.kiln.api"
api_version = "v2"
base_url = "BASE_URL"
verify = "kiln-account-get"
default_auth = [{ credentials = ["kiln.key"] }]
auth = [
  { name = "kiln.key", scheme = "bearer", env = ["KILN_KEY"] },
  { name = "kiln.signing", scheme = "signing", env = ["KILN_SIGNING_SECRET"] },
]

[[operations]]
id = "kiln-account-get"
description = "The account that the key belongs to."
method = "GET"
path = "/account"
direction = "read"
risk = "low"
idempotency = "idempotent"
expose = false

[[operations]]
id = "kiln-oven-get"
description = "One oven."
method = "GET"
path = "/ovens/{ovenId}"
direction = "read"
risk = "low"
idempotency = "idempotent"
params.path = [{ name = "oven", wire = "ovenId", required = true, schema = { type = "string" } }]

[[operations]]
id = "kiln-oven-list"
description = "Every oven."
method = "GET"
path = "/ovens"
direction = "read"
risk = "low"
idempotency = "idempotent"
quirks.pagination.page = { page_param = "page", size_param = "size", page_size = 2, max_pages = 5 }

[[operations]]
id = "kiln-firing-start"
description = "Start a firing."
method = "POST"
path = "/ovens/{ovenId}/firings"
direction = "write"
risk = "high"
idempotency = "non_idempotent"
params.path = [{ name = "oven", wire = "ovenId", required = true, schema = { type = "string" } }]
params.body = [
  { name = "peak", wire = "curve.peak", required = true, schema = { type = "integer" } },
  { name = "note", schema = { type = "string" } },
]

[[events]]
name = "firing.done"

[[events]]
name = "firing.failed"

[[channels]]
name = "hooks"
transport = "webhook"
events = ["firing.done", "firing.failed"]
discriminator = { source = "body", name = "type" }
delivery_id = { source = "header", name = "Kiln-Delivery" }
payload_root = true
setup = { steps = ["Give Kiln the channel's address."] }

[channels.verification.hmac]
algorithm = "sha256"
encoding = "hex"
header = "Kiln-Signature"
prefix = "sha256="
secret = "kiln.signing"
signed = "{timestamp}.{body}"
timestamp = { source = "header", name = "Kiln-Timestamp" }
tolerance = "5m"

[[channels]]
name = "live"
transport = "socket"
events = ["firing.done", "firing.failed"]
discriminator = { source = "body", name = "type" }
payload_root = true
connect = { path = "/live" }
"""


def signed(event, delivery, *, at=None, secret=SIGNING_SECRET):
    """The `content` and `headers` of a webhook, as keywords for a client's `post`."""
    body = event if isinstance(event, str) else json.dumps(event)
    at = str(int(time.time() if at is None else at))
    signature = hmac.new(secret.encode(), f"{at}.{body}".encode(), "sha256").hexdigest()
    headers = {"Kiln-Signature": f"sha256={signature}", "Kiln-Timestamp": at}
    headers |= {"Kiln-Delivery": delivery, "Content-Type": "application/json"}
    return {"content": body, "headers": headers}


class Vendor:
    """`requests` holds each request's method, path, query, headers and body.

    `keys` are those that it accepts. With `echoes`, an answer repeats the credential. The next
    answers take their statuses from `failures`, where "cut" breaks the connection.
    """

    def __init__(self, url):
        self.url, self.requests, self.keys = url, [], {KEY}
        self.echoes, self.failures = False, []
        self._sockets, self._gate, self._loop = [], None, None

    def definition(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (path := folder / "kiln.toml").write_text(_DEFINITION.replace("BASE_URL", f"{self.url}/v2"))
        return path

    @contextmanager
    def stalled(self):
        """Answers wait until the block ends. It gives a function that waits for a request."""
        self._gate = arrived, opened = queue.Queue(), threading.Event()
        try:
            yield lambda: arrived.get(timeout=60)
        finally:
            self._gate = None
            opened.set()

    def push(self, event):
        """Send it on the open sockets, once there is one."""

        async def sending():
            while not self._sockets:
                await asyncio.sleep(0.01)
            for each in self._sockets:
                await each.send_json(event)

        asyncio.run_coroutine_threadsafe(sending(), self._loop).result(60)

    def hang_up(self):
        """Close the open sockets."""

        async def closing():
            while self._sockets:
                await self._sockets.pop().close(1012)

        asyncio.run_coroutine_threadsafe(closing(), self._loop).result(60)

    async def __call__(self, scope, receive, send):
        if scope["type"] == "websocket":
            return await self._listen(WebSocket(scope, receive, send))
        request = Request(scope, receive)
        seen = self._note(request, request.method, json.loads(await request.body() or "null"))
        if gate := self._gate:
            gate[0].put(seen)
            while not gate[1].is_set():
                await asyncio.sleep(0.01)
        status, body = self._answer(seen)
        if status == "cut":
            headers = [(b"content-length", b"9")]
            return await send({"type": "http.response.start", "status": 200, "headers": headers})
        echo = {"seen": seen.headers.get("authorization", "")} if self.echoes else {}
        body = body | echo if isinstance(body, dict) else body
        return await JSONResponse(body, status, echo)(scope, receive, send)

    def _note(self, request, method, body):
        query, headers = dict(request.query_params), dict(request.headers)
        path = request.scope["path"]
        seen = SimpleNamespace(method=method, path=path, query=query, headers=headers, body=body)
        self.requests.append(seen)
        return seen

    def _knows(self, seen):
        return seen.headers.get("authorization", "").removeprefix("Bearer ") in self.keys

    def _answer(self, seen):
        if self.failures:
            return self.failures.pop(0), {"ok": False, "error": "the kiln is cold"}
        if not self._knows(seen):
            return 401, {"error": "unknown key"}
        match seen.method, seen.path.split("/")[2:]:
            case "GET", ["account"]:
                return 200, {"studio": "north"}
            case "GET", ["ovens"]:
                page, size = int(seen.query.get("page", 1)), int(seen.query.get("size", 2))
                return 200, OVENS[(page - 1) * size : page * size]
            case "GET", ["ovens", oven]:
                return 200, {"id": oven, "heat": 20}
            case "POST", ["ovens", oven, "firings"]:
                number = sum(each.method == "POST" for each in self.requests)
                return 201, {"firing": number, "oven": oven} | seen.body
        return 404, {"error": "no such thing"}

    async def _listen(self, link):
        if not self._knows(self._note(link, "GET", None)):
            await link.close()
            return
        await link.accept()
        self._sockets.append(link)
        with suppress(WebSocketDisconnect, RuntimeError):
            while True:
                await link.receive_text()
        with suppress(ValueError):
            self._sockets.remove(link)


@contextmanager
def vendor():
    """A `Vendor` that is served by a thread of this process."""
    # asyncio turns Nagle's delay off only for a socket that names its protocol.
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen(128)
        kiln = Vendor(f"http://127.0.0.1:{listener.getsockname()[1]}")
        options = {"lifespan": "off", "log_config": None, "timeout_keep_alive": 600}
        server = uvicorn.Server(uvicorn.Config(kiln, access_log=False, **options))
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        kiln._loop = runner.get_loop()

        def serve():
            with runner:
                runner.run(server.serve([listener]))

        (thread := threading.Thread(target=serve, daemon=True)).start()
        try:
            yield kiln
        finally:
            server.should_exit = server.force_exit = True
            thread.join(10)


def connect(operator, label=None, **selector):
    """Store Kiln's credentials in an Exchange, and grant what the selector admits."""
    path = "/api/connections/kiln" + (f"/instances/{label}" if label else "")
    operator.post(path, json={"credentials": CREDENTIALS}).raise_for_status()
    operator.put("/api/grants/kiln", json={"selector": selector}).raise_for_status()
