"""A subscription to the events that Exchange stores, from a cursor in the app's store.

The stored cursor never passes an event that is not on disk. It may lag, since an event that comes
again is known for a repeat.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
from msgspec import Struct

from flux.exceptions import ConfigurationError, FluxError, JournalError, RunError
from flux.extras import from_extra
from flux.integrations.exchange.client import link_from
from flux.net.network import NetworkError
from flux.present.terminal import err
from flux.services.apps.app import App
from flux.system.environment import EXCHANGE_URL
from flux.values import Json, Object, excerpt, to_json

with from_extra("server", "a connector channel", "websockets"):
    from flux.net.websockets import Socket, open_socket

_LARGEST_MESSAGE = 16 * 1024 * 1024
_MOST_UNSAVED = 100
_ACK_SECONDS = 30
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 30


class _Body(Struct):
    event: str
    received_at_ms: int
    payload: Json


class _Event(Struct, tag="event"):
    cursor: int
    event: _Body


class _Ack(Struct, tag="ack"):
    cursor: int


class _Gap(Struct, tag="gap"):
    cursor: int


class _Refusal(Struct, tag="refusal"):
    code: str


class Subscription:
    def __init__(self, app: App, name: str, settings: Object) -> None:
        if (link := link_from(app.host.environ)) is None:
            raise ConfigurationError(f"set {EXCHANGE_URL}, or give it an 'addr' to listen on")
        self._app, self._name, self._link = app, name, link
        keys = ("connector", "binding", "connection")
        self._wanted = {key: settings[key] for key in keys if key in settings}
        self._id = to_json(["cursor", link.origin, self._wanted])
        self._cursor: int | None = (app.noted(name, self._id) or {}).get("cursor")
        self._unsaved, self._delay = 0, _RETRY_SECONDS
        self._tried = asyncio.Event()

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """A refusal stops start-up. An Exchange that is only away is waited for."""
        task = asyncio.create_task(self._follow())
        task.add_done_callback(lambda task: self._tried.set())
        try:
            await self._tried.wait()
            if task.done():
                task.result()
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if self._unsaved:
                with suppress(JournalError):
                    self._save()

    async def _follow(self) -> None:
        link = self._link
        while True:
            try:
                async with open_socket(
                    link.network,
                    f"{link.origin}/api/subscribe",
                    link.headers,
                    grants=[link.host],
                    largest=_LARGEST_MESSAGE,
                ) as socket:
                    await self._listen(socket)
            except FluxError as error:
                is_away = isinstance(error, NetworkError) and error.transient
                if not (is_away or self._tried.is_set()):
                    raise
                self._tried.set()
                self._app.warn(f"channel {self._name} will try Exchange again: {error}")
            await asyncio.sleep(self._delay)
            self._delay = min(self._delay * 2, _LONGEST_RETRY_SECONDS)

    async def _listen(self, socket: Socket) -> None:
        after = {} if self._cursor is None else {"after": self._cursor}
        await socket.send(
            to_json({"action": "subscribe", "request_id": "1"} | self._wanted | after)
        )
        try:
            async with asyncio.timeout(_ACK_SECONDS):
                ack = await self._next(socket)
        except TimeoutError:
            raise NetworkError(f"no answer came in {_ACK_SECONDS} s") from None
        if self._cursor is None:
            self._cursor = ack.cursor
            self._save()
        err(f"Channel {self._name} is subscribed at {self._link.origin}")
        self._tried.set()
        while True:
            match await self._next(socket):
                case _Event() as event:
                    await self._take(event)
                case _Gap(cursor):
                    err(f"Channel {self._name} has missed events that Exchange no longer keeps")
                    self._cursor = cursor
                    self._save()

    async def _next(self, socket: Socket) -> _Event | _Ack | _Gap:
        try:
            message: _Event | _Ack | _Gap | _Refusal = msgspec.json.decode(
                await socket.receive(), type=_Event | _Ack | _Gap | _Refusal
            )
        except (ValueError, RecursionError) as error:
            raise RunError(f"Exchange's message cannot be read: {error}") from None
        if isinstance(message, _Refusal):
            raise RunError(f"Exchange refuses {to_json(self._wanted)}: {excerpt(message.code)}")
        return message

    async def _take(self, message: _Event) -> None:
        body = message.event
        id = f"{self._link.origin}/{message.cursor}/{body.received_at_ms}"
        try:
            await self._app.deliver(self._name, body.event, body.payload, id=id)
        except RunError as error:  # It would fail again, and hold up all that follow it.
            self._app.refused(f"channel {self._name}: {error}")
        self._cursor, self._delay = message.cursor, _RETRY_SECONDS
        self._unsaved += 1
        if self._unsaved >= _MOST_UNSAVED:
            self._save()

    def _save(self) -> None:
        self._app.note(self._name, self._id, {"cursor": self._cursor})
        self._unsaved = 0
