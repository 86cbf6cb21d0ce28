"""The `System` of another machine. Nothing falls back to this one.

An effect whose reply is lost is sent again under the same delivery id, which the server runs once.
If that brings no outcome either, it is in doubt.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from flux.changes import FileChange
from flux.exceptions import InDoubt, RunError
from flux.net.destinations import AskHost, Destination
from flux.net.messages import Fetch, Fetched
from flux.system.base import (
    Copy,
    Differences,
    DryRun,
    FileAction,
    FileStat,
    Machine,
    Matches,
    SecretFiles,
    Settlement,
    System,
)
from flux.system.commands import Command, Exit, Killed, Watch
from flux.system.path_patterns import PathPattern
from flux.system.remote import wire
from flux.system.remote.link import Link, Lost

T = TypeVar("T")
P = ParamSpec("P")

_RESEND_SECONDS = 2
_RESEND_PAUSE = 0.2
_BRIEF_SECONDS = 5


class RemoteSystem:
    """A system server's client. `ca` is a PEM file, trusted in place of the machine's CAs.

    The link counts as lost after `silence` seconds without a heartbeat.
    """

    def __init__(self, url: str, token: str, ca: str | None = None, *, silence: float = 30) -> None:
        self._link = Link(url, token, ca, silence)
        self._name = os.urandom(16).hex()
        self._has_processes = False

    async def describe(self) -> Machine:
        return await self._call(wire.Describe(), Machine)

    async def resolve(
        self, path: str, *, follow: bool = True, assume: bool = False
    ) -> tuple[str, ...]:
        if assume and (path == "." or {"", ".", ".."}.isdisjoint(path.split("/"))):
            return (path,)
        return await self._ask(System.resolve, path, follow=follow, assume=False)

    async def read(self, path: str) -> bytes:
        return await self._ask(System.read, path)

    async def copy(self, path: str, *, any_kind: bool = False) -> Copy | None:
        return await self._ask(System.copy, path, any_kind=any_kind)

    async def snapshot(self, *, durable: bool, watched: Sequence[PathPattern] = ()) -> str:
        return await self._ask(System.snapshot, durable=durable, watched=watched)

    async def changes_since(self, snapshot: str) -> Differences:
        return await self._ask(System.changes_since, snapshot)

    async def hash(self, path: str, start: int, end: int) -> str:
        return await self._ask(System.hash, path, start, end)

    async def stat(self, path: str) -> FileStat:
        return await self._ask(System.stat, path)

    async def exists(self, path: str) -> bool:
        return await self._ask(System.exists, path)

    async def glob(self, path: str, pattern: str | None, *, ignored: bool = False) -> list[str]:
        return await self._ask(System.glob, path, pattern, ignored=ignored)

    async def grep(
        self,
        paths: Sequence[str],
        pattern: str,
        *,
        literal: bool,
        limit: int | None,
        first_only: bool = False,
    ) -> Matches:
        return await self._ask(
            System.grep, paths, pattern, literal=literal, limit=limit, first_only=first_only
        )

    async def secret_files(
        self, patterns: Sequence[str], known: Collection[bytes], *, quick: bool
    ) -> SecretFiles:
        request = wire.FindSecretFiles(tuple(patterns), frozenset(known), quick)
        return await self._call(request, SecretFiles)

    async def dry_run(self, actions: Sequence[FileAction], *, whole: bool) -> list[DryRun]:
        return await self._ask(System.dry_run, actions, whole=whole)

    async def apply(self, action: FileAction, changes: Sequence[FileChange]) -> None:
        request = wire.Apply(_delivery(), action, tuple(changes))
        try:
            await self._value(request, None)
        except asyncio.CancelledError:
            # Whoever settles it next must not find it still on its way.
            await self._ask_briefly(request, None)
            raise

    async def settle(self, changes: Sequence[FileChange]) -> Settlement:
        return await self._ask(System.settle, changes)

    async def check_program(self, command: Command) -> None:
        await self._ask(System.check_program, command)

    async def trusted_path(self, name: str, writable: Sequence[str]) -> str | None:
        return await self._ask(System.trusted_path, name, writable)

    async def sandbox_problem(self) -> str | None:
        return await self._ask(System.sandbox_problem)

    async def run(
        self, command: Command, watch: Watch | None = None, ask: AskHost | None = None
    ) -> Exit:
        delivery = _delivery()
        self._has_processes |= bool(command.session)
        try:
            return await self._run(wire.Run(delivery, command, 0 if ask else None), ask)
        except asyncio.CancelledError:
            if exit := await self._ask_briefly(wire.Kill(delivery), Exit):
                raise Killed(exit) from None
            raise

    async def _run(self, request: wire.Run, ask: AskHost | None) -> Exit:
        answers: list[asyncio.Task[None]] = []
        try:
            while (reply := await self._reply(request)).questions and ask:
                for destination in reply.questions[len(answers) :]:
                    answer = self._answer(request.delivery, len(answers), destination, ask)
                    answers.append(asyncio.create_task(answer))
                request = replace(request, seen=len(answers))
        except RunError as error:
            if answers:  # The command had started.
                raise self._unanswered(request, str(error)) from None
            raise
        finally:
            for task in answers:
                task.cancel()
            await asyncio.gather(*answers, return_exceptions=True)
        exit: Exit = self._decoded(request, reply, Exit)
        return exit

    async def _answer(self, delivery: str, number: int, host: Destination, ask: AskHost) -> None:
        answer = wire.Answer(delivery, number, await ask(host))
        while True:  # Until the command's own request ends, which cancels this.
            with suppress(RunError):
                await self._value(answer, None)
                return
            await asyncio.sleep(_RESEND_PAUSE)

    async def serves(self, session: str, port: int, *, on_host: bool = False) -> bool:
        return await self._ask(System.serves, session, port, on_host=on_host)

    async def start(self, command: Command) -> str:
        self._has_processes = True
        return await self._call(wire.Start(_delivery(), command), str)

    async def poll(self, id: str, *, stop: bool) -> Exit | None:
        request = wire.Stop(_delivery(), id) if stop else wire.Poll(id)
        exit: Exit | None = await self._value(request, Exit | None)
        return exit

    async def fetch(self, request: Fetch) -> Fetched:
        return await self._call(wire.Send(_delivery(), request), Fetched)

    async def aclose(self) -> None:
        if self._has_processes:
            self._has_processes = False
            await self._ask_briefly(wire.Close(), None)
        await self._link.aclose()

    async def _ask(
        self, method: Callable[Concatenate[System, P], Awaitable[T]], *args: P.args, **by: P.kwargs
    ) -> T:
        name: Any = method.__name__
        parameters, result = wire.signature(name)
        value: T = await self._value(wire.Call(name, parameters(*args, **by)), result)
        return value

    async def _call(self, request: wire.Request, result: type[T]) -> T:
        value: T = await self._value(request, result)
        return value

    async def _value(self, request: wire.Request, shape: Any) -> Any:
        return self._decoded(request, await self._reply(request), shape)

    async def _reply(self, request: wire.Request) -> wire.Reply:
        message = wire.Message(self._name, request)
        try:
            return await self._link.exchange(message)
        except Lost as lost:
            return await self._send_again(message, lost)

    def _decoded(self, request: wire.Request, reply: wire.Reply, shape: Any) -> Any:
        if reply.problem:
            raise reply.problem.error()
        try:
            return msgpack.decode(reply.value, type=shape)
        except DecodeError as error:
            raise self._unanswered(request, f"its reply is malformed: {error}") from None

    async def _send_again(self, message: wire.Message, lost: Lost) -> wire.Reply:
        deadline = time.monotonic() + _RESEND_SECONDS
        while time.monotonic() < deadline:
            # A refusal now says nothing about the first attempt.
            with suppress(RunError):
                return await self._link.exchange(message)
            await asyncio.sleep(_RESEND_PAUSE)
        raise self._unanswered(message.request, str(lost))

    async def _ask_briefly(self, request: wire.Request, shape: Any) -> Any:
        """Its value, or None if there is none soon: someone is waiting for us to stop."""
        with suppress(RunError, InDoubt, TimeoutError):
            async with asyncio.timeout(_BRIEF_SECONDS):
                return await self._value(request, shape)
        return None

    def _unanswered(self, request: wire.Request, why: str) -> RunError | InDoubt:
        error = InDoubt if isinstance(request, wire.Effect) else RunError
        return error(f"the link to {self._link.name} was lost: {why}")


def _delivery() -> str:
    return f"{time.time_ns():016x}{os.urandom(12).hex()}"
