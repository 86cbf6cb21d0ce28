"""The cli channel: standard input and output, as one conversation.

A line is read only when the work of the last has ended or parked. So piped input answers the
questions that it would have met if typed, and an approval has the keyboard to itself.
"""

import asyncio
import io
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager

from flux.exceptions import FluxError, RunError
from flux.present import terminal
from flux.services.apps.app import TERMINAL, App
from flux.settings.file_io import LARGEST
from flux.values import Json, Object


class Cli:
    def __init__(self, name: str, settings: Object) -> None:
        self._name = name

    @asynccontextmanager
    async def listen(self, app: App) -> AsyncIterator[None]:
        with ExitStack() as stack:
            if app.cli == self._name:
                stack.callback(asyncio.create_task(self._read(app)).cancel)
            yield

    async def send(self, app: App, message: str, reply_to: Json) -> None:
        try:
            terminal.out(message.removesuffix("\n"))
        except OSError as error:
            raise RunError(f"cannot write the output: {error.strerror}") from None

    async def _read(self, app: App) -> None:
        await app.started.wait()
        lines = _Lines()
        while True:
            await app.settled(lambda cause: cause.channel == self._name)
            try:
                if (text := await lines.next()) is None:
                    break
                if text.strip():
                    await app.deliver(
                        self._name, "user_input", {"text": text}, conversation=TERMINAL
                    )
            except FluxError as error:
                app.refused(f"a line of input is left out: {error}")
        app.input_ended.set()


class _Lines:
    """Reads on a thread that does not hold up an exit, since a file cannot be waited on."""

    def __init__(self) -> None:
        self._input: io.BufferedReader | None = None

    async def next(self) -> str | None:
        line: Future[bytes] = Future()
        line.set_running_or_notify_cancel()
        threading.Thread(target=lambda: line.set_result(self._line()), daemon=True).start()
        data = await asyncio.wrap_future(line)
        if len(data) > LARGEST:
            raise FluxError("it is longer than 8 MiB, the limit")
        return data.decode("utf-8-sig", errors="replace").rstrip("\r\n") if data else None

    def _line(self) -> bytes:
        try:
            # Not `sys.stdin`, whose lock the interpreter needs on its way out.
            self._input = self._input or io.BufferedReader(io.FileIO(0, closefd=False))
            first = rest = self._input.readline(LARGEST + 1)
            while len(rest) > LARGEST and not rest.endswith(b"\n"):
                rest = self._input.readline(LARGEST + 1)
        except OSError:  # It is closed, or its terminal has gone.
            return b""
        return first
