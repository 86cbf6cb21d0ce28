"""The server's handles on its runs. Whatever a run's process does, it ends with one outcome."""

import asyncio
import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from flux.exceptions import UserError
from flux.surfaces.docs.workbench.limits import MIB, MOST_RUNS, Limits
from flux.values import Object, to_json

_POLL_SECONDS = 20
_WIND_UP_SECONDS = 0.5
_MOST_KEPT = 2 * MOST_RUNS


class Run:
    def __init__(self, line: socket.socket, job: Object, limits: Limits) -> None:
        self._limits = limits
        self._events: list[Object] = []
        self._news, self._answering = asyncio.Event(), asyncio.Lock()
        self._replies = asyncio.Queue[Object]()
        self._writer: asyncio.StreamWriter | None = None
        self._is_parked = False
        self._ending = _outcome("stopped", limits.reached("clock"))
        """What to say if its process is ended before it has said anything itself."""
        self._following = asyncio.create_task(self._follow(line, job))

    @property
    def has_ended(self) -> bool:
        return bool(self._events) and self._events[-1]["type"] == "outcome"

    async def events(self, after: int) -> Object:
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                while len(self._events) <= after and not self.has_ended:
                    await self._news.wait()
        return {"next": len(self._events), "ended": self.has_ended, "events": self._events[after:]}

    async def answer(self, answer: Object) -> None:
        async with self._answering:
            if not self._is_parked:
                raise UserError("the run waits for no answer now")
            self._order(answer)
            if problem := (await self._replies.get()).get("error"):
                raise UserError(problem)

    async def cancel(self) -> None:
        """It may run its `finally` blocks, unless it is too busy to hear."""
        self._ending = _outcome("cancelled", None)
        self._is_parked = False
        self._order({})
        await asyncio.wait([self._following], timeout=_WIND_UP_SECONDS)
        self._following.cancel()
        await asyncio.wait([self._following])

    def _order(self, order: Object) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(to_json(order).encode() + b"\n")

    async def _follow(self, line: socket.socket, job: Object) -> None:
        try:
            reader, writer = await asyncio.open_unix_connection(
                sock=line, limit=self._limits.shown_mib * MIB
            )
            with closing(writer), suppress(TimeoutError):
                self._writer = writer
                self._order(job)
                async with asyncio.timeout(self._limits.seconds):
                    self._ending = await self._listen(reader)
        finally:
            self._tell({"type": "pending", "requests": []})
            self._tell(self._ending)
            self._replies.put_nowait({"error": "the run has ended"})

    async def _listen(self, reader: asyncio.StreamReader) -> Object:
        room, process = self._limits.shown_mib * MIB, None
        try:
            process = int(await reader.readuntil())
            while (room := room - len(line := await reader.readuntil())) >= 0:
                match event := msgspec.json.decode(line, type=Object):
                    case {"type": "outcome"}:
                        process = None
                        return event
                    case {"type": "reply"}:
                        self._replies.put_nowait(event)
                    case _:
                        self._tell(event)
        except asyncio.LimitOverrunError:
            pass
        except (EOFError, ConnectionError, msgspec.DecodeError):
            if process is None:
                return _outcome("failed", "the run's process did not start")
            process = None
            return _outcome("stopped", self._limits.reached("cpu", "memory"))
        finally:
            if process and not reader.at_eof():  # Once it has gone, its number may be another's.
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
        return _outcome("stopped", self._limits.reached("shown"))

    def _tell(self, event: Object) -> None:
        if event["type"] == "pending":
            self._is_parked = bool(event["requests"])
        self._events.append(event)
        self._news.set()
        self._news = asyncio.Event()


def _outcome(status: str, error: str | None) -> Object:
    return {"type": "outcome", "status": status, "result": None, "error": error}


class Runs:
    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder, self._limits = folder, limits
        self._runs: dict[str, Run] = {}
        self._forkserver: subprocess.Popen[bytes] | None = None
        self._starting = asyncio.Lock()

    def __getitem__(self, id: str) -> Run:
        if id not in self._runs:
            raise UserError("there is no such run any more")
        return self._runs[id]

    def warm(self) -> None:
        if self._forkserver and self._forkserver.poll() is None:
            return
        self._door, theirs = socket.socketpair()
        environ = {
            "HOME": str(self._folder.with_name("home")),
            "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path)),
            "MALLOC_ARENA_MAX": "1",  # Each thread's arena would count against the memory limit.
        }
        with theirs:
            self._forkserver = subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", "-m", f"{__package__}.forkserver"],
                stdin=theirs.fileno(),
                cwd=self._folder.parent,
                env=environ,
                start_new_session=True,
            )

    async def start(self, job: Object) -> str:
        async with self._starting:
            live = [run for run in self._runs.values() if not run.has_ended]
            if len(live) >= MOST_RUNS:
                await live[0].cancel()
            if len(self._runs) >= _MOST_KEPT:
                del self._runs[next(id for id, run in self._runs.items() if run.has_ended)]
            self.warm()
            ours, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(self._door, [b"+"], [theirs.fileno()])
            id = secrets.token_hex(6)
            setting = {"folder": str(self._folder), "limits": self._limits}
            self._runs[id] = Run(ours, job | setting, self._limits)
            return id

    async def cancel(self) -> None:
        await asyncio.gather(*(run.cancel() for run in self._runs.values()))

    async def aclose(self) -> None:
        if self._forkserver:
            if self._forkserver.poll() is None:
                os.killpg(self._forkserver.pid, signal.SIGKILL)
            self._forkserver.wait()
            self._door.close()
        await self.cancel()
