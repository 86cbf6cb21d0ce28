"""A client of A2A 1.0 and 0.3 over JSON-RPC. Every request goes the way of an `http.request`.

A card may name an endpoint at another origin. That one is judged as a call of its own would be,
and gets no token.
"""

import asyncio
import time
from contextlib import suppress
from itertools import takewhile
from typing import TypeVar
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from flux.envelope.operation import Call
from flux.exceptions import Denied, Interrupted, InvalidValue, RunError
from flux.journal.records import Subject
from flux.net.messages import Fetched
from flux.net.urls import Url, parse_url
from flux.ops.web import redirects, requests
from flux.values import Json, Object, excerpt, to_json

T = TypeVar("T")

_CARD_PATH = "/.well-known/agent-card.json"
_NEW, _OLD = "1.0", "0.3"
_TIMEOUT, _SHORT_TIMEOUT = 300, 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5
_HISTORY_LENGTH = 20
_UNDER_WAY = ("submitted", "working")
_NOT_SPOKEN = (-32601, -32009)  # No such method, and no such version.


class _Shape(msgspec.Struct, frozen=True, rename="camel"):
    """What we read of the protocol's objects, in either version."""


class _Interface(_Shape, frozen=True):
    url: str
    protocol_binding: str = ""
    transport: str = ""
    protocol_version: str = _OLD
    tenant: str = ""


class _Card(_Shape, frozen=True):
    supported_interfaces: list[_Interface] = []
    additional_interfaces: list[_Interface] | None = None
    url: str = ""
    preferred_transport: str = "JSONRPC"


class _Part(_Shape, frozen=True):
    text: str | None = None
    data: Json = None

    def __str__(self) -> str:
        if self.text is not None:
            return self.text
        return "[a file, which is left out]" if self.data is None else to_json(self.data)


class _Content(_Shape, frozen=True):
    """A message or an artifact."""

    parts: list[_Part] = []
    role: str = ""
    task_id: str | None = None
    context_id: str | None = None

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    @property
    def is_users(self) -> bool:
        return self.role.lower() in ("user", "role_user")

    @property
    def has_text(self) -> bool:
        return any((part.text or "").strip() or part.data is not None for part in self.parts)


class _Status(_Shape, frozen=True):
    state: str
    message: _Content | None = None


class _Task(_Shape, frozen=True):
    id: str
    status: _Status
    context_id: str | None = None
    artifacts: list[_Content] | None = None
    history: list[_Content] | None = None

    @property
    def state(self) -> str:
        """As 0.3 spells it."""
        return self.status.state.removeprefix("TASK_STATE_").lower().replace("_", "-")

    @property
    def text(self) -> str:
        """The answer, or the question, wherever the agent has put it."""
        artifacts = self.artifacts or []
        made, said = "\n".join(map(str, artifacts)), str(self.status.message or "")
        # What the agent said before the user's last message does not answer that message.
        replies = takewhile(lambda each: not each.is_users, reversed(self.history or []))
        if self.state != "completed":
            return _first_text(said, made, *map(str, replies))
        said = _first_text(said, *map(str, replies))
        if any(each.has_text for each in artifacts):
            return made
        return "\n".join(text for text in (said, made) if text.strip())  # The notes of files.


class _Error(_Shape, frozen=True):
    code: int
    message: str = ""


class _Reply(_Shape, frozen=True):
    result: Object = {}
    error: _Error | None = None


class _NotSpoken(InvalidValue):
    """The agent does not know this version, so it has done nothing."""


class _Endpoint(msgspec.Struct, frozen=True):
    call: Call
    url: Url
    version: str
    tenant: str = ""

    async def send(self) -> Object:
        given, is_new = self.call.arguments, self.version == _NEW
        message: Object = {"messageId": str(uuid4())}
        message |= {f"{key}Id": given[key] for key in ("task", "context") if given.get(key)}
        if is_new:
            message |= {"role": "ROLE_USER", "parts": [{"text": given["message"]}]}
            result = await self._ask("SendMessage", {"message": message}, _TIMEOUT)
        else:
            part = {"kind": "text", "text": given["message"]}
            message |= {"kind": "message", "role": "user", "parts": [part]}
            params = {"message": message, "configuration": {"blocking": True}}
            result = await self._ask("message/send", params, _TIMEOUT)
        result = result.get("task") or result.get("message") or result
        if isinstance(result, dict) and "parts" in result:
            said = _read(self.url, result, _Content)
            return _value(str(said), "completed", said.task_id, said.context_id)
        task = await self._settled(_read(self.url, result, _Task))
        if not (task.text or task.history or task.state in _UNDER_WAY):
            # Some agents give the history only when asked. The task has ended, whatever this does.
            with suppress(RunError):
                task = await self._get(task, historyLength=_HISTORY_LENGTH)
        return _value(task.text, task.state, task.id, task.context_id)

    async def _settled(self, task: _Task) -> _Task:
        """An agent need not wait for the end, though it was asked to."""
        pause, deadline = _FIRST_PAUSE, time.monotonic() + _TIMEOUT
        while task.state in _UNDER_WAY and time.monotonic() < deadline:
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
            try:
                task = await self._get(task)
            except RunError as error:
                # As an ordinary failure, it would have `retry` send the message again.
                raise Interrupted(f"task {task.id} was begun, and then: {error}") from None
        return task

    async def _get(self, task: _Task, **more: Json) -> _Task:
        method = "GetTask" if self.version == _NEW else "tasks/get"
        result = await self._ask(method, {"id": task.id, **more}, _SHORT_TIMEOUT)
        return _read(self.url, result, _Task)

    async def _ask(self, method: str, params: Object, timeout: float) -> Object:
        params = params | ({"tenant": self.tenant} if self.tenant else {})
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"a2a-version": self.version}
        response = await _request(self.call, self.url, timeout, headers, method="POST", body=body)
        if response.status in (401, 403):
            raise InvalidValue(f"{self.url} answered HTTP {response.status}; check its token")
        if response.status >= 300 and b'"jsonrpc"' not in response.body:
            raise RunError(f"{self.url} answered HTTP {response.status}; is an A2A agent there?")
        reply = _read(self.url, response.body, _Reply)
        if error := reply.error:
            kind = _NotSpoken if error.code in _NOT_SPOKEN else RunError
            raise kind(f"{self.url} answered error {error.code}: {excerpt(error.message, 500)}")
        return reply.result


async def send(call: Call) -> Object:
    url = parse_url(call.arguments["url"])
    is_card = url.path.endswith(".json")
    at = url if is_card else replace(url, path=url.path.rstrip("/") + _CARD_PATH)
    response = await _request(call, at, _SHORT_TIMEOUT, {"a2a-version": _NEW})
    if response.status == 200:
        return await _endpoint(call, at, _read(at, response.body, _Card)).send()
    if is_card or response.status >= 500:
        raise RunError(f"the card at {at} gave HTTP {response.status}")
    # With no card beneath it, the URL is the endpoint itself.
    try:
        return await _Endpoint(call, url, _NEW).send()
    except _NotSpoken:
        return await _Endpoint(call, url, _OLD).send()


def _endpoint(call: Call, at: Url, card: _Card) -> _Endpoint:
    older = [_Interface(card.url, card.preferred_transport), *(card.additional_interfaces or ())]
    usable = (
        (version, each)
        for version in (_NEW, _OLD)
        for each in card.supported_interfaces or older
        if each.url and "JSONRPC" in (each.protocol_binding, each.transport)
        if each.protocol_version.partition(".")[0] == version[0]
    )
    if (found := next(usable, None)) is None:
        raise InvalidValue(f"the card at {at} offers no JSON-RPC endpoint for A2A 1.0 or 0.3")
    version, interface = found
    url = parse_url(interface.url, at)
    if url.origin != at.origin:
        verdict = call.run.gate.decide(call.operation, [Subject("host", url.host)])
        elsewhere = f"the card at {at.authority} points to {url}, which"
        if verdict.decision == "deny":
            raise Denied(f"{elsewhere} is denied ({verdict.rule})")
        if call.arguments.get("secret"):
            raise Denied(f"{elsewhere} is another origin; to send the token there, use that URL")
        if verdict.decision == "ask" and not call.run.approvals.assume_yes:
            raise Denied(f"{elsewhere} needs its own approval; to ask, use that URL")
    return _Endpoint(call, url, version, interface.tenant)


async def _request(call: Call, url: Url, timeout: float, headers: Object, **rest: Json) -> Fetched:
    if name := call.arguments.get("secret"):
        headers = headers | {"authorization": {"$secret": name, "prefix": "Bearer "}}
    arguments = {"url": str(url), "headers": headers | {"accept": "application/json"}, **rest}
    request = requests.prepare(replace(call, arguments=arguments))
    return await redirects.follow(call, request, timeout)


def _read(url: Url, given: Json | bytes, shape: type[T]) -> T:
    try:
        if isinstance(given, bytes):
            return msgspec.json.decode(given, type=shape)
        return msgspec.convert(given, shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidValue(f"what {url} sent is not A2A: {error}") from None


def _first_text(*texts: str) -> str:
    return next(filter(str.strip, texts), "")


def _value(text: str, state: str, task: str | None, context: str | None) -> Object:
    return {"text": text, "state": state, "task": task, "context": context}
