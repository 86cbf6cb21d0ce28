"""Answers requests. An effect runs once, in a task of its own that outlives its connection."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import assert_never

from msgspec import Struct, convert, msgpack
from msgspec.structs import asdict, replace

from flux.envelope.secret_files import known_files, register_found
from flux.exceptions import InDoubt, Interrupted, LimitReached, RunError
from flux.secrets.registry import Secrets
from flux.surfaces.system_server.bounds import Bounds
from flux.surfaces.system_server.ledger import Ledger
from flux.surfaces.system_server.questions import Questions
from flux.surfaces.system_server.redaction import redacted
from flux.system.base import SecretFiles, System
from flux.system.commands import Exit, Killed
from flux.system.remote import wire

IDLE_SECONDS = 3600
MAX_CLIENTS = 64

_NEVER_STARTED = Exit(128 + signal.SIGKILL)


class _Client(Struct):
    """A client with processes or sandboxes, in a system that no other client can reach."""

    system: System
    seen: float
    has_background: bool = False


class _Delivery(Struct):
    attempt: asyncio.Task[bytes]
    reply: asyncio.Task[bytes]
    client: str
    questions: Questions


def _is_git_read(request: wire.Request) -> bool:
    return isinstance(request, wire.Run) and request.command.git == "read"


class Service:
    def __init__(
        self,
        new_system: Callable[[], System],
        bounds: Bounds,
        ledger: Ledger,
        secrets: Secrets | None = None,
    ) -> None:
        self._secrets = secrets or Secrets()
        self._inside: set[bytes] = set()
        """The digests of the workspace's own secret files, which are the client's to mask."""
        self._new_system, self._bounds, self._ledger = new_system, bounds, ledger
        self._system = new_system()
        self._clients: dict[str, _Client] = {}
        self._under_way: dict[str, _Delivery] = {}
        self._stopping = False

    async def answer(self, message: wire.Message) -> bytes:
        request = message.request
        self._see(message.client)
        if not isinstance(request, wire.Effect):
            return await self._attempt(message)
        if delivery := self._under_way.get(request.delivery):
            if isinstance(request, wire.Kill) and not delivery.attempt.cancelling():
                delivery.attempt.cancel()
            return await self._next_reply(request, delivery)
        try:
            if reply := self._ledger.begin(request.delivery):
                return reply
        except (RunError, InDoubt) as error:
            return wire.failure(error)
        attempt = asyncio.create_task(self._attempt(message))
        recorded = asyncio.create_task(self._record(request.delivery, attempt))
        delivery = _Delivery(attempt, recorded, message.client, Questions())
        self._under_way[request.delivery] = delivery
        return await self._next_reply(request, delivery)

    async def _next_reply(self, request: wire.Effect, delivery: _Delivery) -> bytes:
        if isinstance(request, wire.Run) and request.seen is not None:
            await delivery.questions.wait(request.seen, delivery.reply)
            if not delivery.reply.done():
                return msgpack.encode(wire.Reply(questions=tuple(delivery.questions.asked)))
        return await asyncio.shield(delivery.reply)

    async def sweep(self, now: float) -> None:
        """Erase old outcomes, and end what a client that never closed has left running."""
        self._ledger.sweep(now)
        busy = {delivery.client for delivery in self._under_way.values()}
        for name, client in list(self._clients.items()):
            if name not in busy and now - client.seen > IDLE_SECONDS:
                await self._close(name)

    async def stop(self) -> None:
        """End every process, and take on no more effects."""
        self._stopping = True
        deliveries = list(self._under_way.values())
        for delivery in deliveries:
            delivery.attempt.cancel()
        await asyncio.gather(*(delivery.reply for delivery in deliveries))
        await asyncio.gather(*map(self._close, list(self._clients)), self._system.aclose())

    async def _record(self, delivery: str, attempt: asyncio.Task[bytes]) -> bytes:
        await asyncio.wait([attempt])
        reply = self._cancelled(_NEVER_STARTED) if attempt.cancelled() else attempt.result()
        self._ledger.finish(delivery, reply)
        self._see(self._under_way.pop(delivery).client)
        return reply

    async def _attempt(self, message: wire.Message) -> bytes:
        try:
            if self._stopping:
                raise RunError("the remote system is stopping")
            value = await self._perform(message.client, message.request)
            if isinstance(value, Exit) and not _is_git_read(message.request):
                await self._register_outside(value)
            return self._success(value)
        except Killed as killed:
            await self._register_outside(killed.exit)
            return self._cancelled(killed.exit)
        except (RunError, InDoubt) as error:
            return wire.failure(error)
        except Exception as error:
            kind = InDoubt if isinstance(message.request, wire.Effect) else RunError
            return wire.failure(kind(f"the remote system raised {type(error).__name__}: {error}"))

    def _cancelled(self, exit: Exit) -> bytes:
        if self._stopping:
            return wire.failure(Interrupted("the remote system stopped while this was under way"))
        return self._success(exit)

    def _success(self, value: object) -> bytes:
        if isinstance(value, Exit):
            value = redacted(value, self._secrets)
        return wire.success(value)

    async def _register_outside(self, exit: Exit) -> None:
        """Learn the secrets that a process may have printed and that no client may be sent."""
        if exit.stdout.head or exit.stderr.head:
            known = known_files(self._secrets) | self._inside
            search = asyncio.create_task(self._system.secret_files((), known, quick=False))
            while not search.done():
                with suppress(asyncio.CancelledError):  # The process has ended: its outcome stands.
                    await asyncio.wait([search])
            files = search.result().files
            register_found(self._secrets, (file for file in files if file.outside))
            self._inside.update(file.digest for file in files if not file.outside)

    async def _secret_files(self, request: wire.FindSecretFiles) -> SecretFiles:
        found = await self._system.secret_files(
            request.patterns, request.known, quick=request.quick
        )
        return replace(found, files=tuple(file for file in found.files if not file.outside))

    async def _perform(self, name: str, request: wire.Request) -> object:
        system, bounds = self._system, self._bounds
        own = self._clients[name].system if name in self._clients else system
        match request:
            case wire.Describe():
                return await bounds.describe(system)
            case wire.Call(method, given):
                arguments = convert(given, wire.signature(method)[0])
                return await getattr(own if method == "serves" else system, method)(
                    **asdict(arguments)
                )
            case wire.FindSecretFiles():
                return await self._secret_files(request)
            case wire.Apply(action=action, changes=changes):
                await system.apply(action, changes)
            case wire.Run(delivery, command, seen):
                ask = None if seen is None else self._under_way[delivery].questions.ask
                own = (await self._client(name)).system if command.session else system
                return await bounds.run(command, own, ask)
            case wire.Answer(delivery, number, refusal):
                if asking := self._under_way.get(delivery):
                    asking.questions.answer(number, refusal)
            case wire.Kill():
                return _NEVER_STARTED
            case wire.Start(command=command):
                starter = await self._client(name)
                starter.has_background = True
                return await bounds.start(command, starter.system)
            case wire.Poll(id=id) | wire.Stop(id=id):
                if client := self._clients.get(name):
                    return await client.system.poll(id, stop=isinstance(request, wire.Stop))
            case wire.Send(fetch=fetch):
                return await bounds.fetch(fetch, own)
            case wire.Close():
                await self._close(name)
            case _:
                assert_never(request)
        return None

    async def _client(self, name: str) -> _Client:
        if name not in self._clients and len(self._clients) >= MAX_CLIENTS:
            busy = {delivery.client for delivery in self._under_way.values()}
            idle = [n for n, it in self._clients.items() if not (it.has_background or n in busy)]
            if idle:
                await self._close(min(idle, key=lambda each: self._clients[each].seen))
        if name not in self._clients:
            if len(self._clients) >= MAX_CLIENTS:
                raise LimitReached(f"{MAX_CLIENTS} clients already have background processes there")
            self._clients[name] = _Client(self._new_system(), time.time())
        return self._clients[name]

    def _see(self, name: str) -> None:
        if client := self._clients.get(name):
            client.seen = time.time()

    async def _close(self, name: str) -> None:
        if client := self._clients.pop(name, None):
            await client.system.aclose()
