"""A provider on loopback. It plays a script as real SSE, and refuses what a vendor would refuse.

    with StandIn("openai", [{"calls": [{"name": "glob", "input": {"pattern": "*"}}]}, "Hi"]) as api:
        run(model=api.model, env=api.env)
        assert len(api.requests) == 2

A reply is written as in a `mock/FILE.json` script. Its `error` arrives inside the stream, or with
a `status` as an HTTP error. `{"raw": bytes}` is a body sent as it is, with any `status` and
`headers`. `"then": "stall"` or `"then": "drop"` leaves a body unfinished, and `"finish"` may be
"length" or "refusal". A `thought` comes signed, and must return so. With `"transient": True`, an
error inside the stream is one that a retry may cure. Every reply reports 100 tokens in and 10 out.
A call's `extra` fields are attached to it, and on the Chat wire `deltas` come before the text.
Both must return with the call.
"""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from tests.support import refusals
from tests.support.bedrock import BEDROCK, Bedrock
from tests.support.wires import Anthropic, Invalid, OpenAI, Responses

KEY = "stand-in-key-0123456789"
WIRES = {"anthropic": Anthropic(), "openai": OpenAI(), "codex": Responses(), "aws": BEDROCK}


class StandIn:
    def __init__(self, wire: str, replies: Sequence[Any], model: str | None = None) -> None:
        self.wire = Bedrock(model) if model and wire == "aws" else WIRES[wire]
        self.model = f"{wire}/{model or 'stand-in'}"
        self.requests: list[Any] = []
        self.rejections: list[str] = []
        """Why each invalid request got its 400. Such a request uses up no reply."""
        self.connections = 0
        self.closing = threading.Event()
        self._replies: Iterator[tuple[int, Any]] = enumerate(replies)
        self._with_attachments: list[dict[str, Any]] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.port = self._server.server_port
        self.env = self.wire.env(f"http://127.0.0.1:{self.port}", KEY)
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path: str, headers: Any, request: Any) -> dict[str, Any]:
        with self._lock:
            self.requests.append(request)
            if path != self.wire.path:
                return {"status": 404, "error": f"no such path: {path}"}
            if not self.wire.authorized(headers, KEY):
                return {"status": 401, "error": "invalid API key"}
            try:
                self.wire.validate(request)
                refusals.attachments(request, self._with_attachments)
            except Invalid as problem:
                self.rejections.append(str(problem))
                return {"status": 400, "error": str(problem)}
            number, reply = next(self._replies, (None, None))
        if number is None:
            return {"status": 400, "error": "the stand-in has run out of replies"}
        reply = {"text": reply} if isinstance(reply, str) else reply
        calls = [_call(call, f"call_{number}_{n}") for n, call in enumerate(reply.get("calls", ()))]
        reply = reply | {"calls": calls}
        if "deltas" in reply or any("extra" in call for call in calls):
            self._with_attachments.append(reply)
        return reply


def _call(call: dict[str, Any], default_id: str) -> dict[str, Any]:
    given = call.get("input", "")
    return {
        "id": call.get("id", default_id),
        "name": call["name"].replace(".", "_"),
        "arguments": given if isinstance(given, str) else json.dumps(given),
        **({"extra": call["extra"]} if "extra" in call else {}),
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.stand_in.connections += 1
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        stand_in = self.server.stand_in
        size = int(self.headers["content-length"])
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionAbortedError
        reply = stand_in.answer(self.path, self.headers, json.loads(body))
        status = reply.get("status", 200)
        if "raw" in reply:
            pieces = [reply["raw"]]
        elif status == 200:
            pieces = stand_in.wire.stream(reply)
        else:
            pieces = [json.dumps(stand_in.wire.error(reply.get("error", ""))).encode()]
        self._send(status, reply.get("headers", {}), pieces)
        if reply.get("then") == "stall":
            stand_in.closing.wait()
        if "then" in reply:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _send(self, status: int, headers: dict[str, str], pieces: Any) -> None:
        stream = getattr(self.server.stand_in.wire, "content_type", "text/event-stream")
        kind = stream if status == 200 else "application/json"
        self.send_response(status)
        for name, value in {
            "content-type": kind,
            "transfer-encoding": "chunked",
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, pieces):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def log_message(self, *_: object) -> None:
        """Tests read `requests`, not a log."""
