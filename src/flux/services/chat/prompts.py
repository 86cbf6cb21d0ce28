"""A run's requests as a chat's prompts. Nothing is cut: what is approved was shown."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from flux.envelope.approval import Request
from flux.journal.records import CONFIRM, Action, Doubt, Question
from flux.journal.views.irreversible import why_irreversible
from flux.present.requests import (
    always_saves,
    always_warning,
    question_parts,
    show_request,
    title_of,
)
from flux.present.terminal import escape_control, one_line
from flux.services.chat.view import Proposal, Proposed
from flux.values import to_json

T = TypeVar("T")

_IN_A_COMMAND = {"program", "args"}


class Asking:
    """Waits for a person's answers, until they leave."""

    def __init__(self) -> None:
        self._open: asyncio.Task[Any] | None = None
        self._has_left = False

    async def answer(self, ask: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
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
        return self._open is not None and self._open.cancel()


def proposal_of(request: Request, agent: str | None) -> Proposal:
    actions = tuple(_proposed(action) for action in request.actions if not action.refusal)
    always = escape_control(always_saves(request.always)) if request.always else ""
    return Proposal(actions, always, agent, always_warning(request.always))


def _proposed(action: Action) -> Proposed:
    if action.op == CONFIRM:
        return Proposed(escape_control(action.input["message"]), f"{action.risk} risk")
    is_in_title = action.op == "proc.run" and action.input.keys() <= _IN_A_COMMAND
    why = why_irreversible(action)
    lasting = "" if why is None else "; cannot be undone" + f": {why}" * bool(action.changes)
    return Proposed(
        escape_control(one_line(title_of(action))),
        escape_control(f"{action.risk} risk; {action.rule}{lasting}"),
        escape_control(action.diff or ""),
        ""
        if action.diff or is_in_title or not action.input
        else escape_control(to_json(action.input)),
    )


def question_of(question: Question) -> tuple[str, tuple[str, ...]]:
    text, options = question_parts(question)
    return escape_control(text), tuple(map(escape_control, options))


def doubt_of(doubt: Doubt) -> str:
    lines: list[str] = []
    show_request(doubt, lambda line, colour: lines.append(line))
    return escape_control("\n".join(lines))
