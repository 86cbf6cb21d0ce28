"""Reading a model's reply: each codec alone, over loopback HTTP, and up to a turn's listener."""

import asyncio
import json
import multiprocessing
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median
from typing import NamedTuple
from urllib.parse import urlsplit
from zlib import crc32

import httpx2

from benchmarks.measuring import Bench, Sample, expect, medians
from benchmarks.report import Row, Target
from flux.envelope.services import TextDelta
from flux.host.host import Host
from flux.journal.stores.sqlite import SQLiteStore
from flux.models.base import Message, ModelRequest
from flux.models.codecs.anthropic_messages import AnthropicMessages
from flux.models.codecs.base import Codec
from flux.models.codecs.bedrock import Bedrock
from flux.models.codecs.openai_chat import OpenAIChat
from flux.models.codecs.openai_responses import OpenAIResponses
from flux.models.credentials import ApiKey, Endpoint
from flux.models.provider import Provider
from flux.net.http_transport import HttpTransport
from flux.settings.config import load_config
from flux.system.local import LocalSystem
from flux.values import Json

EVENTS = 20_000
TURNS = 100
TOKEN = "Word "
KEY = "benchmark-key-0123456789"
HELLO = ModelRequest([Message("user", "Hello")])


class Wire(NamedTuple):
    """`token` is the event that carries one TOKEN."""

    codec: Codec
    opening: bytes
    token: bytes
    ending: bytes

    def reply(self, tokens: int) -> list[bytes]:
        return [self.opening, *[self.token] * tokens, self.ending]


def _named(kind: str, **fields: Json) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _chat(finish_reason: str | None = None, **delta: Json) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    chunk = {"id": "chatcmpl-" + "a" * 29, "object": "chat.completion.chunk", "created": 1}
    return f"data: {json.dumps({**chunk, 'model': 'm', 'choices': [choice]})}\n\n".encode()


def _frame(kind: str, **fields: Json) -> bytes:
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(fields).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", crc32(frame))


WIRES = {
    "Anthropic Messages": Wire(
        AnthropicMessages("anthropic", "m"),
        _named("message_start", message={"usage": {"input_tokens": 1}})
        + _named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        _named("content_block_delta", index=0, delta={"type": "text_delta", "text": TOKEN}),
        _named("content_block_stop", index=0)
        + _named("message_delta", delta={"stop_reason": "end_turn"})
        + _named("message_stop"),
    ),
    "OpenAI Chat": Wire(
        OpenAIChat("m"),
        _chat(role="assistant"),
        _chat(content=TOKEN),
        _chat("stop") + b"data: [DONE]\n\n",
    ),
    "OpenAI Responses": Wire(
        OpenAIResponses("codex", "m"),
        _named("response.output_item.added", output_index=0, item={"type": "message", "id": "m"}),
        _named(
            "response.output_text.delta",
            item_id="m",
            output_index=0,
            content_index=0,
            sequence_number=1,
            delta=TOKEN,
        ),
        _named("response.completed", response={"status": "completed"}),
    ),
    "Bedrock": Wire(
        Bedrock("aws", "m"),
        _frame("messageStart", role="assistant"),
        _frame("contentBlockDelta", contentBlockIndex=0, delta={"text": TOKEN}),
        _frame("messageStop", stopReason="end_turn")
        + _frame("metadata", usage={"inputTokens": 1, "outputTokens": 1}),
    ),
}


def measure_decoding(bench: Bench) -> list[Row]:
    samples = medians(*(partial(_decode, wire) for wire in WIRES.values()), rounds=5)
    return [
        Row(f"Decoding {name}", "events/s", sample["rate"], target=Target(80_000, at_least=True))
        for name, sample in zip(WIRES, samples, strict=True)
    ]


def measure_streaming(bench: Bench) -> list[Row]:
    rows, target = [], Target(15_000, at_least=True)
    for name, wire in WIRES.items():
        with _serving(wire.reply(EVENTS)) as (url, _):
            (sample,) = medians(partial(_stream, wire, url), rounds=3)
        rows.append(Row(f"{name} over loopback HTTP", "events/s", sample["rate"], target=target))
    return rows


def measure_first_token(bench: Bench) -> list[Row]:
    with _serving(WIRES["OpenAI Chat"].reply(1)) as (url, connections):
        ours, bare = asyncio.run(_first_tokens(bench, url))
        expect("the connections, Flux's and the bare client's", connections(), 2)
    return [
        Row("From a turn's start to its first token shown", "ms", ours, "httpx2 alone", bare),
        Row("Of that, added by Flux", "ms", ours - bare, target=Target(5)),
    ]


def _decode(wire: Wire) -> Sample:
    """An event to each read, which is how a live stream arrives and is the slower way."""
    decoder, events = wire.codec.encode(HELLO).decoder, wire.reply(EVENTS)
    since = time.perf_counter()
    text = "".join(chunk.delta_text or "" for data in events for chunk in decoder.feed(data))
    seconds = time.perf_counter() - since
    expect("the text", text, TOKEN * EVENTS)
    return {"rate": EVENTS / seconds}


def _stream(wire: Wire, url: str) -> Sample:
    async def call() -> Sample:
        async with aclosing(HttpTransport(environ={})) as transport:
            key, endpoint = ApiKey(KEY, "x-api-key", ""), Endpoint(urlsplit(url), configured=True)
            since = time.perf_counter()
            reply = await Provider("local", wire.codec, key, endpoint, transport).complete(HELLO)
            seconds = time.perf_counter() - since
        expect("the text", reply.content, TOKEN * EVENTS)
        return {"rate": EVENTS / seconds}

    return asyncio.run(call())


async def _first_tokens(bench: Bench, url: str) -> tuple[float, float]:
    """The median milliseconds of a turn in a new session, and of a bare request."""
    shown: list[float] = []

    def listen(event: object) -> None:
        if isinstance(event, TextDelta):
            shown.append(time.perf_counter())

    async def turn(host: Host) -> float:
        shown.clear()
        since = time.perf_counter()
        outcome = await host.start_turn("Hello", model="openai/m").execute()
        expect("the turn's error, and the tokens shown", (outcome.error, len(shown)), (None, 1))
        return (shown[0] - since) * 1000

    async def request(client: httpx2.AsyncClient) -> float:
        since = time.perf_counter()
        async with client.stream("POST", url, json={"messages": []}) as response:
            seen = [time.perf_counter() async for line in response.aiter_lines() if TOKEN in line]
        expect("the tokens read", len(seen), 1)
        return (seen[0] - since) * 1000

    with closing(SQLiteStore(bench.home)) as store:
        host = Host(
            str(bench.workspace),
            system=LocalSystem(bench.workspace),
            store=store,
            config=load_config(bench.home, bench.workspace),
            caller="benchmark",
            environ={"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": url},
            listener=listen,
        )
        async with aclosing(host), httpx2.AsyncClient(trust_env=False) as client:
            pairs = [(await turn(host), await request(client)) for _ in range(TURNS + 1)]
    ours, bare = zip(*pairs[1:], strict=True)  # The first pair opens the connections.
    return median(ours), median(bare)


@contextmanager
def _serving(events: list[bytes]) -> Iterator[tuple[str, Callable[[], int]]]:
    """The URL of a server in another process, and a count of its connections.

    It answers every POST with these events, each in an HTTP chunk of its own.
    """
    context = multiprocessing.get_context("fork")
    connections = context.Value("i", 0)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in [*events, b""])

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            connections.value += 1
            super().handle()

        def do_GET(self) -> None:
            """Flux asks a local server for its window. `send_error` would close the connection."""
            self.wfile.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n" + chunks)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        process = context.Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", lambda: connections.value
        finally:
            process.terminate()
            process.join()
