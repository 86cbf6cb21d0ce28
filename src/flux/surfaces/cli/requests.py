"""The approver that asks on the terminal."""

import asyncio
import os
import termios
from typing import Self

from flux.envelope.approval import Request, Review
from flux.envelope.settings import Settings
from flux.journal.records import DURING, Approval
from flux.present.requests import WITHDRAWN, always_saves, show_request
from flux.present.terminal import err, has_piped_input
from flux.services.chat.answers import decision


class TerminalApprover:
    def __init__(self, name: str, keyboard: int, settings: Settings) -> None:
        self._name, self._keyboard, self._settings = name, keyboard, settings
        self._was_withdrawn = False

    @classmethod
    def if_present(cls, name: str, settings: Settings) -> Self | None:
        """With input piped in, the keyboard is that of the terminal which shows the prompt."""
        if not (os.isatty(2) and (os.isatty(0) or has_piped_input())):
            return None
        return cls(name, 0 if os.isatty(0) else 2, settings)

    async def review(self, request: Request) -> Review | None:
        # Neither a late answer nor a line that was typed as a command ran may answer this one.
        if self._was_withdrawn or DURING in request.step:
            termios.tcflush(self._keyboard, termios.TCIFLUSH)
            self._was_withdrawn = False
        try:
            return await self._ask(request)
        except asyncio.CancelledError:
            self._was_withdrawn = True
            err(f"\n{WITHDRAWN}", "dim")
            raise

    async def _ask(self, request: Request) -> Review | None:
        show_request(Approval(request.actions), err)
        choices = "y/a/N" if request.always else "y/N"
        if request.always:
            err(f"a: always, saving {always_saves(request.always, self._settings)}", "dim")
        while True:
            err(f"Approve? [{choices}] ", "yellow", end="")
            line = await _read_line(self._keyboard)
            if not line:  # End of input is no answer, so the run parks.
                err("")
                return None
            if answer := decision(line.strip() or "no", bool(request.always)):
                is_approved, is_always = answer.choice != "no", answer.choice == "always"
                return Review(is_approved, self._name, answer.reason or None, is_always)
            err(f"Answer one of {choices.lower()}. A reason can follow n.")


async def _read_line(descriptor: int) -> str:
    """Waits on the event loop, so that Ctrl-C and the run's other arms are not held up."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
    return os.read(descriptor, 4096).decode(errors="replace")
