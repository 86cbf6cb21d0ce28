"""A run's requests as a chat's prompts. Nothing is cut: what is approved was shown."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from flux.envelope.approval import Request
from flux.envelope.confinement import UNCONFINED
from flux.envelope.settings import Settings
from flux.journal.records import CONFIRM, Action, Doubt, Question
from flux.journal.views.irreversible import why_irreversible
from flux.present.requests import (
    always_saves,
    always_warning,
    caution_of,
    is_command,
    note_of,
    question_parts,
    show_request,
    title_of,
)
from flux.present.terminal import escape_control, one_line
from flux.services.chat.view import Proposal, Proposed
from flux.values import to_json

T = TypeVar("T")

_IN_A_COMMAND = {"program", "args", UNCONFINED}


class Asking:
    """Waits for a person's answers, until they leave."""

    def __init__(self) -> None:
        self._open: asyncio.Task[Any] | None = None
        self._has_left = False
        self._one_at_a_time = asyncio.Lock()

    async def answer(self, ask: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        async with self._one_at_a_time:
            return await self._answer(ask)

    async def _answer(self, ask: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        if self._has_left:
            return None
        self._open = asked = asyncio.create_task(ask())
        try:
            await asyncio.wait([asked])
        finally:
            self._open = None
            asked.cancel()
        return None if asked.cancelled() else asked.result()

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def give_up(self) -> bool:
        """Answer None from now on. Tells whether anything was being asked."""
        self._has_left = True
        return self.withdraw()

    def withdraw(self) -> bool:
        """Answer None to what is being asked. Tells whether anything was."""
        return self._open is not None and self._open.cancel()


def proposal_of(request: Request, agent: str | None, settings: Settings) -> Proposal:
    actions = tuple(_proposed(action) for action in request.actions if not action.refusal)
    always = escape_control(always_saves(request.always, settings)) if request.always else ""
    return Proposal(actions, always, agent, always_warning(request.always, settings))


def _proposed(action: Action) -> Proposed:
    if action.op == CONFIRM:
        return Proposed(escape_control(action.input["message"]), f"{action.risk} risk")
    is_in_title = action.op == "proc.run" and action.input.keys() <= _IN_A_COMMAND
    return Proposed(
        escape_control(one_line(title_of(action))),
        escape_control(note_of(action) + _lasting(action)),
        escape_control(action.diff or ""),
        ""
        if action.diff or is_in_title or not action.input
        else escape_control(to_json(action.input)),
        escape_control(caution_of(action)),
    )


def _lasting(action: Action) -> str:
    if (why := why_irreversible(action)) is None:
        return ""
    if is_command(action):
        return "; cannot be undone beyond the workspace's files"
    return "; cannot be undone" + f": {why}" * bool(action.changes)


def question_of(question: Question) -> tuple[str, tuple[str, ...]]:
    text, options = question_parts(question)
    return escape_control(text), tuple(map(escape_control, options))


def doubt_of(doubt: Doubt) -> str:
    lines: list[str] = []
    show_request(doubt, lambda line, colour: lines.append(line))
    return escape_control("\n".join(lines))
