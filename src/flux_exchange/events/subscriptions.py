"""A WebSocket subscriber. Its identity and its grant are checked again for each event.

Old and new events alike are read from the store by cursor, so none falls between the two.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from flux.values import Object, without_nulls
from flux_exchange.events import channels, store
from flux_exchange.events.channels import Channel
from flux_exchange.events.store import Gap, Stored
from flux_exchange.exchange import Exchange
from flux_exchange.grants import grants_of
from flux_exchange.principals import Principal
from flux_exchange.storage.database import Transaction

_MOST_WAITING = 32
_RECHECK_SECONDS = 30


class TooSlow(Exception):
    pass


class _Refused(Exception):
    """Its argument is the refusal's code."""


class _WithRequestId(Struct):
    request_id: str | int | None = None


class _Command(_WithRequestId, kw_only=True, forbid_unknown_fields=True):
    action: Literal["subscribe", "unsubscribe"]
    channel_id: str | None = None
    connector: str | None = None
    binding: str | None = None
    connection: str | None = None
    after: Annotated[int, Meta(ge=0)] | None = None

    def wanted(self) -> dict[str, str]:
        names = {"connector": self.connector, "binding": self.binding, "label": self.connection}
        given = without_nulls(names)
        if self.channel_id is not None and not given:
            return {"id": self.channel_id}
        if self.channel_id is None and self.connector and self.binding:
            return given
        raise _Refused("invalid_command")


class _Subscription(Struct):
    request_id: str | int | None
    cursor: int


class Subscriber:
    """One client's subscriptions. `identify` raises Problem once its principal is invalid."""

    def __init__(
        self,
        exchange: Exchange,
        identify: Callable[[], Awaitable[Principal]],
        send: Callable[[Object], Awaitable[None]],
    ) -> None:
        self._exchange, self._run = exchange, exchange.database.run
        self._identify, self._send = identify, send
        self._active: dict[str, _Subscription] = {}
        self._lock, self._changed = asyncio.Lock(), asyncio.Event()
        self._sending: asyncio.Timeout | None = None
        self._waiting = 0

    async def handle(self, text: str | bytes) -> None:
        request_id = None
        async with self._lock:
            try:
                request_id = msgspec.json.decode(text, type=_WithRequestId).request_id
                await self._apply(msgspec.json.decode(text, type=_Command))
                return
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                code = "invalid_command"
            except _Refused as refused:
                code = str(refused)
            await self._emit(type="refusal", request_id=request_id, code=code)

    async def deliver(self) -> None:
        """It ends only by raising."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            if not self._active:
                await self._identify()
            for id in list(self._active):
                async with self._lock:
                    if id in self._active and await self._advance(id, self._active[id]):
                        self._changed.set()

    def close(self) -> None:
        for id in list(self._active):
            self._unsubscribe(id)

    async def _apply(self, command: _Command) -> None:
        wanted = command.wanted() | {"tenant": (await self._identify()).tenant}
        ack = {"type": "ack", "request_id": command.request_id}
        if command.action == "unsubscribe":
            found = [each.id for each in await self._run(channels.find, **wanted)]
            if not (id := next((each for each in found if each in self._active), None)):
                raise _Refused("no_such_subscription")
            cursor = self._unsubscribe(id).cursor
            await self._emit(**ack, channel_id=id, subscribed=False, cursor=cursor)
            return
        id, last = await self._run(_start, wanted)
        subscription = self._active.get(id) or _Subscription(None, last)
        is_foreign = (command.after or 0) > last
        if command.after is not None:
            subscription.cursor = 0 if is_foreign else command.after
        subscription.request_id, self._active[id] = command.request_id, subscription
        self._exchange.listeners[id].add(self._wake)
        self._changed.set()
        await self._emit(**ack, channel_id=id, subscribed=True, cursor=subscription.cursor)
        if is_foreign:
            await self._emit(type="gap", channel_id=id, cursor=0)

    async def _advance(self, id: str, subscription: _Subscription) -> bool:
        """Whether there was something to send."""
        wanted = {"id": id, "tenant": (await self._identify()).tenant}
        try:
            channel, found = await self._run(_next, self._exchange, wanted, subscription.cursor)
        except _Refused as refused:
            self._unsubscribe(id)
            code, request_id = str(refused), subscription.request_id
            await self._emit(type="refusal", request_id=request_id, code=code, channel_id=id)
            return False
        match found:
            case None:
                return False
            case Gap(cursor):
                await self._emit(type="gap", channel_id=id, cursor=cursor)
            case Stored(cursor, name, received_at_ms, payload):
                source = {"connector": channel.connector, "binding": channel.binding}
                event = {"event": name, "received_at_ms": received_at_ms, "payload": payload}
                await self._emit(type="event", channel_id=id, cursor=cursor, event=source | event)
        subscription.cursor = cursor
        return True

    async def _emit(self, **message: object) -> None:
        """A send waits only for a client that is not reading, and `_wake` counts meanwhile."""
        try:
            async with asyncio.timeout(None) as self._sending:
                await self._send(message)
        except TimeoutError:
            raise TooSlow from None
        finally:
            self._sending, self._waiting = None, 0

    def _wake(self) -> None:
        self._changed.set()
        if self._sending:
            self._waiting += 1
            if self._waiting == _MOST_WAITING + 1:
                self._sending.reschedule(0)

    def _unsubscribe(self, id: str) -> _Subscription:
        self._exchange.listeners[id].discard(self._wake)
        return self._active.pop(id)


def _granted(db: Transaction, wanted: dict[str, str]) -> Channel:
    found = channels.find(db, **wanted)
    if len(found) != 1:
        raise _Refused("ambiguous_channel" if found else "no_such_channel")
    channel = found[0]
    grant = grants_of(db, channel.tenant).get(channel.connector)
    if not (grant and grant.admits_events(channel.binding, channel.events)):
        raise _Refused("not_granted")
    return channel


def _start(db: Transaction, wanted: dict[str, str]) -> tuple[str, int]:
    channel = _granted(db, wanted)
    return channel.id, store.last_cursor(db, channel)


def _next(
    db: Transaction, exchange: Exchange, wanted: dict[str, str], cursor: int
) -> tuple[Channel, Stored | Gap | None]:
    channel = _granted(db, wanted)
    return channel, store.following(db, exchange.vault, channel, cursor)
