"""The main function of a process that runs until it is told to stop. It needs no extra."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

from flux.journal.suspending import suspendable

T = TypeVar("T")


def run_service(main: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """SIGTERM or SIGINT sets the event that `main` is given. A second one ends the process."""

    async def until_signalled() -> T:
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()

        def stop(number: int) -> None:
            if stopping.is_set():
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            stopping.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop, number)
        return await main(stopping)

    with asyncio.Runner(loop_factory=_new_loop) as runner:
        return runner.run(suspendable(until_signalled()))


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
