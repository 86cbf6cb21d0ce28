"""The questions about hosts that a running command has for its client."""

import asyncio
from typing import Any

from flux.net.destinations import Destination

_PATIENCE_SECONDS = 3600


class Questions:
    """One command's questions, numbered in the order that they came."""

    def __init__(self) -> None:
        self.asked: list[Destination] = []
        self._answers: list[asyncio.Future[str | None]] = []
        self._next: asyncio.Future[None] = asyncio.Future()

    async def ask(self, destination: Destination) -> str | None:
        self.asked.append(destination)
        answer: asyncio.Future[str | None] = asyncio.Future()
        self._answers.append(answer)
        self._next.set_result(None)
        self._next = asyncio.Future()
        try:  # The command's timeout stands still meanwhile, and its client may have vanished.
            return await asyncio.wait_for(answer, _PATIENCE_SECONDS)
        except TimeoutError:
            return "nobody answered"

    def answer(self, number: int, refusal: str | None) -> None:
        if 0 <= number < len(self._answers) and not self._answers[number].done():
            self._answers[number].set_result(refusal)

    async def wait(self, seen: int, reply: asyncio.Future[bytes]) -> None:
        """Wait until there are more than `seen`, or the command has ended."""
        if len(self.asked) <= seen:
            either: list[asyncio.Future[Any]] = [self._next, reply]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
