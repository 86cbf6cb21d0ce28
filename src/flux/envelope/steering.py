"""Steering: the messages that a person sends while a turn is under way.

A message is recorded as it joins a conversation, and a call that it stops is recorded as skipped.
So a replay needs no person.
"""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from flux.envelope.site import CallSite
from flux.journal.journal import Journal
from flux.journal.records import Decided, Failure, Finished, Record, Told, ToolUse
from flux.media import File, to_recorded
from flux.secrets.registry import Secrets
from flux.values import Object

STEERED = Failure(
    "skipped", "not run, because the user sent a message first; call it again if it still fits"
)
_STEP, _MORE_CALLS = ":steering:", ":calls:"
_TO_A_SUB_AGENT = "[The user has sent this to the agent that you work for. Heed what applies.]\n\n"


class Person(Protocol):
    """Whoever attends a turn."""

    def unread(self) -> Sequence[str]:
        """The messages that the turn's own conversation has not had, oldest first."""

    def attached_to(self, message: str) -> list[File]: ...

    def mark_read(self, messages: Sequence[str]) -> None: ...

    async def may_go_on(self, calls: int) -> bool:
        """Whether a turn that has made this many model calls, its limit, may make more."""


def is_steering(told: Told) -> bool:
    return told.step.rpartition("/")[2].startswith(_STEP)


def _raises_the_limit(record: Record) -> bool:
    return isinstance(record, Decided) and record.step.startswith(_MORE_CALLS)


class Steering:
    """One run's contact with its person. With none, it changes nothing."""

    def __init__(self, journal: Journal, secrets: Secrets, person: Person | None) -> None:
        is_open = journal.opened.mode == "turn" and not journal.opened.agent
        # A Python agent's input has guardrails, which only a new turn passes through.
        self._journal, self._secrets, self._person = journal, secrets, person if is_open else None
        self._told: dict[str, int] = {}
        """How many of the unread messages each sub-agent has had, by thread."""
        self._asking, self._was_refused = asyncio.Lock(), False

    def stops(self, use: ToolUse | None) -> bool:
        """Whether the model that made this call has a message to read first."""
        reply = self._journal.find(Finished, use.reply) if self._person and use else None
        return bool(reply and reply.input and self._unread(reply.input.get("thread", "")))

    def deliver(self, site: CallSite, thread: str) -> None:
        """Add the unread messages to a conversation. A sub-agent gets a copy."""
        if not self._person or site.cancellation or not (texts := self._unread(thread)):
            return
        opening = _TO_A_SUB_AGENT if thread else ""
        for text in texts:
            message: Object = {"role": "user", "content": opening + self._secrets.redact(text)}
            if files := self._person.attached_to(text):
                message["parts"] = to_recorded(files)
            step = site.step_of(f"{_STEP}{len(self._journal.records)}")
            self._journal.append(Told(step, thread, [message]), sync=True)
        if thread:
            self._told[thread] = self._told.get(thread, 0) + len(texts)
        else:
            self._told.clear()
            self._person.mark_read(texts)

    async def allows_more_calls(self, site: CallSite, made: int, limit: int) -> bool:
        """Whether a turn may go past its limit. Each yes is recorded, and grants as many again."""
        with site.waiting_for_a_person():
            async with self._asking:
                if made < limit * (1 + len(self._journal.filtered(_raises_the_limit))):
                    return True
                if self._was_refused or not (self._person and await self._person.may_go_on(made)):
                    self._was_refused = True
                    return False
                self._journal.append(Decided(f"{_MORE_CALLS}{made}", made + limit))
                return True

    def _unread(self, thread: str) -> Sequence[str]:
        return self._person.unread()[self._told.get(thread, 0) :] if self._person else ()
