"""A running app. All that it has promised is in the store, so a restart goes on from there.

Nothing is awaited between looking for an event in the store and recording it.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flux.envelope.operation import Call
from flux.exceptions import FluxError, InvalidValue, UserError
from flux.host.driver import Driver
from flux.host.host import Host, new_session
from flux.host.options import RunOptions
from flux.host.run import Outcome, Run
from flux.journal.cancel import CleanUpDue, record_cancel
from flux.journal.records import Cause, Closed, RequestKey
from flux.journal.store import Owned, RunInfo
from flux.lang.semantics import check_size
from flux.ops.apps import fields_of
from flux.present.terminal import err
from flux.services.apps.config import AppConfig, naming
from flux.services.apps.deliveries import Deliveries, Delivery
from flux.services.apps.pool import Key, Pool
from flux.services.apps.unfinished import Unfinished, Waiting
from flux.values import Json, Object, suggestion

if TYPE_CHECKING:
    from flux.http import Principal

TERMINAL = "terminal"
"""The one conversation of a cli channel."""

_POLL_SECONDS = 0.5


def origin_of(file: str) -> str:
    return f"app:{file}"


class App:
    """A running app, and the `AppBus` of its runs. `ended` is told of each that ends or parks."""

    def __init__(
        self,
        host: Host,
        driver: Driver,
        config: AppConfig,
        ended: Callable[[Outcome], None] = lambda outcome: None,
        *,
        options: RunOptions | None = None,
        no_auth: bool = False,
    ) -> None:
        self.no_auth = no_auth
        """Whether a channel with no `token` is open to every user of the machine."""
        self.host, self.driver, self.config, self._on_ended = host, driver, config, ended
        file, self.datasources = config.program.file, config.datasources
        self.options = replace(options or host.options, origin=origin_of(file), app=self)
        host.code.add_app(file, replace(self.options, caller=host.caller))
        if host.catalogue.exchange:
            host.catalogue.exchange.keep()
        self.pool, self.waiting = Pool(driver, self._ended), Waiting(host, origin_of(file))
        self._deliveries = Deliveries(host, self.options, config, self.waiting)
        kinds, self.cli = config.channel_kinds, config.cli
        self._schedules = {name for name, kind in kinds.items() if kind in ("schedule", "cron")}
        self._has_others = bool({*kinds.values()} - {"cli"})
        self.started, self._is_stopping = asyncio.Event(), False
        self.input_ended = asyncio.Event()
        """Set when the cli channel has read its last line."""
        self._changed, self._holds_messages = asyncio.Event(), False
        self._is_behind = False
        self.warn = lru_cache(maxsize=256)(self._warn)
        """Says a problem on stderr, and not again while it is among the latest."""

    @asynccontextmanager
    async def running(self, drain_seconds: float = 0) -> AsyncIterator[None]:
        """No event is taken until every channel listens. Leaving drains the runs under way."""
        await self.config.check()
        async with AsyncExitStack() as stack:
            try:
                for name, channel in self.config.channels.items():
                    with naming(f"channel {name}"):
                        await stack.enter_async_context(channel.listen(self))
                await self._start()
                stack.callback(asyncio.create_task(self._retry_waiting()).cancel)
                yield
            finally:
                self._is_stopping = True
                self.started.set()
                await self.pool.close(drain_seconds)

    async def deliver(
        self,
        channel: str,
        event: str,
        payload: Json,
        *,
        id: str | None = None,
        reply_to: Json = None,
        conversation: str | None = None,
    ) -> list[Key]:
        """Returns once the event is on disk, with its runs. A repeated `id` gives the first's.

        A message in a `conversation` waits for that to be free, and may answer a question there.
        An agent's answer is sent back only if there is a conversation or a `reply_to`.
        """
        await self.started.wait()
        if self._is_stopping:
            raise UserError("the app is stopping; deliver that again later")
        check_size(payload)
        await self.host.catalogue.refresh()
        root = self._deliveries.root_id(channel, new_session() if id is None else id)
        if known := await self._repeat(root):
            return known
        has_deleted = getattr(self.host.store, "has_deleted", None)
        if id is not None and has_deleted and has_deleted(root):
            return []  # It has run, and its sessions are gone.
        if event == "tick" and channel in self._schedules and self._is_busy_with(channel):
            self.warn(f"channel {channel} skips {id}: the run of an earlier tick is still going")
            return []
        cause = Cause(root, event, channel, conversation, self.host.secrets.redact(reply_to), True)
        delivery = Delivery(cause, fields_of(payload), may_repeat=id is not None)
        if not (conversation and any(self._holds_up(run, cause) for run in self.waiting.runs())):
            try:
                return await self._run(self._deliveries.record(delivery))
            except CleanUpDue as due:
                self._cancel(due.info, "a new message took its place")
        self._deliveries.hold(delivery)
        self._holds_messages = True
        self._changed.set()
        return await self._repeat(root)

    def note(self, channel: str, id: str, fields: Object) -> None:
        """Keep something for a channel. A delivery with that `id` is a repeat from then on."""
        cause = Cause(self._deliveries.root_id(channel, id), "note", channel)
        self._deliveries.note(Delivery(cause, fields), Closed("done"), event=None)

    def noted(self, channel: str, id: str) -> Object | None:
        """The latest of its notes under that `id`."""
        runs = self.host.store.runs(self._deliveries.root_id(channel, id))
        return self.host.store.opened(runs[-1].session, runs[-1].run).inputs if runs else None

    def start_turn(
        self,
        agent: str,
        principal: Principal,
        text: str,
        session: str | None,
        key: RequestKey | None,
    ) -> Run:
        """For a channel whose protocol has sessions, and carries the answer itself."""
        cause = Cause(self._deliveries.root_id(None, new_session()), "message")
        options = replace(self.options, caller=principal.name, request=key)
        return self._deliveries.turn(options, agent, text, cause, session or new_session())

    async def settled(self, matters: Callable[[Cause], bool] = lambda cause: True) -> None:
        """Returns when every run that matters has ended or parked, and no message can go on."""
        await self.pool.settled(matters)
        while await self._catch_up():
            await self.pool.settled(matters)

    def refused(self, problem: str) -> None:
        """Tell of an event that got no run, and whose sender cannot be told."""
        self._on_ended(Outcome(None, "failed", error=self.host.secrets.redact(problem)))

    async def finished(self) -> None:
        """Returns when no channel can bring another event, and all work has ended or parked."""
        if self._has_others:
            await asyncio.Event().wait()
        if self.cli:
            await self.input_ended.wait()
        await self.settled()

    async def emit(self, call: Call, event: str, payload: Json) -> None:
        journal = call.run.journal
        assert journal.opened.cause is not None
        step = [journal.session, journal.run, call.site.step]
        cause = self._deliveries.sequel(journal.opened.cause, event, step)
        if not await self._repeat(cause.id):
            self._deliveries.check_bounds(cause)
            await self._run(self._deliveries.record(Delivery(cause, fields_of(payload))))

    async def send(self, call: Call, channel: str, message: str) -> None:
        channels, cause = self.config.channels, call.run.journal.opened.cause
        if channel not in channels:
            hint = suggestion(channel, channels)
            raise InvalidValue(f"the app declares no channel '{channel}'{hint}")
        reply_to = cause.reply_to if cause and cause.channel == channel else None
        await channels[channel].send(self, message, reply_to)

    async def _start(self) -> None:
        root = self._deliveries.root_id(None, new_session())
        cause = Cause(root, "startup", self.cli, self.cli and TERMINAL)
        for run in self.waiting.runs():
            self._holds_messages |= run.is_message
            if run.is_startup_that_asks and self._deliveries.triggers(cause):
                self._cancel(run.info, "the app was started again")
            # This start's rules, --yes or terminal may answer what the last one's could not.
            elif run.info.status in ("running", "awaiting_approval"):
                self.pool.resume(run.key, run.cause)
        await self._run(self._deliveries.record(Delivery(cause, {}, may_repeat=False)))
        self.started.set()
        self._changed.set()

    def _cancel(self, info: RunInfo, why: str) -> None:
        """End a run that nobody has. If it has a clean-up due, the pool runs that."""
        store, key = self.host.store, (info.session, info.run)
        with suppress(Owned):
            due = record_cancel(store, *key, self.options.caller, why)
            if due and due.status == "running" and (cause := store.opened(*key).cause):
                self.pool.resume(key, cause)

    async def _run(self, runs: list[Run]) -> list[Key]:
        try:
            await self.pool.start(runs)
        except FluxError:
            self._changed.set()  # So that `_retry_waiting` tries again.
            raise
        return [(run.journal.session, run.journal.run) for run in runs]

    async def _repeat(self, id: str) -> list[Key]:
        """The runs that a delivery already has, each in somebody's hands."""
        if runs := self.host.store.runs(id):
            await self.pool.start_again(runs)
        return [(info.session, info.run) for info in runs]

    def _is_busy_with(self, channel: str) -> bool:
        return any(
            run.cause.is_message and run.cause.channel == channel and self._is_under_way(run)
            for run in self.waiting.runs()
        )

    def _is_under_way(self, run: Unfinished) -> bool:
        is_running = run.info.status == "running"
        return run.key in self.pool or (is_running and self.driver.is_under_way(*run.key))

    def _holds_up(self, run: Unfinished, message: Cause) -> bool:
        return run.cause.place == message.place and (run.is_message or self._is_under_way(run))

    async def _release_messages(self) -> bool:
        """Go on with the first message of each free conversation. Tells if there was one."""
        if not self._holds_messages or self._is_stopping:
            return False
        unfinished = self.waiting.runs()
        busy = {run.cause.place for run in unfinished if self._is_under_way(run)}
        messages = [run for run in unfinished if run.is_message]
        self._holds_messages, runs, has_moved = bool(messages), [], False
        for message in messages:
            if message.cause.place not in busy:
                busy.add(message.cause.place)
                try:
                    runs += self._deliveries.record(self._deliveries.held(message), message)
                    has_moved = True
                except FluxError as error:
                    if isinstance(error, CleanUpDue):
                        self._cancel(error.info, "a new message took its place")
                    self.warn(f"{message.key[0]} must wait: {error}")
        await self._run(runs)
        return has_moved

    async def _catch_up(self) -> bool:
        """As `_release_messages`, but outlasts a store or a Temporal that fails for a while."""
        self._is_behind = False
        try:
            await self.pool.wake()
            return await self._release_messages()
        except FluxError as error:
            self.warn(f"waiting work will be tried again: {error}")
            self._is_behind = True
            return False

    async def _retry_waiting(self) -> None:
        """What holds a message up may end in another process, which tells nobody here."""
        while True:
            self._changed.clear()
            if not await self._catch_up():
                polls = self._holds_messages or self._is_behind
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS if polls else None):
                        await self._changed.wait()

    def _warn(self, problem: str) -> None:
        err(self.host.secrets.redact(problem), "yellow")

    def _ended(self, outcome: Outcome) -> None:
        self._changed.set()
        self._on_ended(outcome)
