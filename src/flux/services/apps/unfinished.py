"""An app's unfinished runs, as the store has them: whoever ran them, and before any restart."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from flux.host.host import Host
from flux.host.kinds import AppMessage
from flux.journal.journal import unanswered
from flux.journal.records import Asked, Cause, Question
from flux.journal.store import NoSuchRun, RunInfo, skipping_unverified
from flux.ops.apps import asked_on


class Unfinished(Struct, frozen=True):
    info: RunInfo
    cause: Cause

    @property
    def key(self) -> tuple[str, int]:
        return self.info.session, self.info.run

    @property
    def is_message(self) -> bool:
        """Whether it only holds a message, until that one's conversation is free."""
        return self.info.mode == AppMessage.mode

    @property
    def is_startup_that_asks(self) -> bool:
        cause = self.cause
        is_startup = cause.event == "startup" and not (cause.is_message or cause.depth)
        return is_startup and self.info.status in ("awaiting", "awaiting_approval")


class Waiting:
    def __init__(self, host: Host, origin: str) -> None:
        self._host, self._origin = host, origin
        self._causes: dict[tuple[str, int], Cause | None] = {}

    def runs(self) -> list[Unfinished]:
        """Oldest first."""
        host, known = self._host, self._causes
        infos = {(info.session, info.run): info for info in host.store.unfinished()}
        self._causes = {key: known[key] if key in known else self._cause(*key) for key in infos}
        return [Unfinished(infos[key], cause) for key, cause in self._causes.items() if cause]

    def questions(self, message: Cause) -> Iterator[tuple[Unfinished, Asked]]:
        """Those that the message could answer, oldest first."""
        for run in self.runs():
            # A run that asks on its own channel asks in its own conversation.
            is_elsewhere = run.cause.channel == message.channel and run.cause.conversation not in (
                None,
                message.conversation,
            )
            if run.is_message or is_elsewhere or run.info.status == "running":
                continue
            records = []
            with skipping_unverified():
                records = self._host.store.records(*run.key)
            for asked in unanswered(records):
                is_question = isinstance(asked.request, Question)
                if is_question and asked_on(records[0], asked) == message.channel:
                    yield run, asked

    def _cause(self, session: str, run: int) -> Cause | None:
        with skipping_unverified(), suppress(NoSuchRun):
            opened = self._host.store.opened(session, run)
            is_ours = (opened.origin, opened.workspace) == (self._origin, self._host.workspace)
            return opened.cause if is_ours else None
        return None
