"""A chat's view in an editor: entries become a session's updates, and prompts its requests."""

import asyncio
import os
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, cast

import acp
from acp import schema

from flux.envelope.recovery import Settled
from flux.services.chat.chat import Chat
from flux.services.chat.view import (
    Decision,
    Diff,
    Entry,
    Notice,
    Proposal,
    Reply,
    Said,
    Status,
    Step,
    Table,
)
from flux.surfaces.acp import content

_Choices = dict[str, tuple[str, schema.PermissionOptionKind]]
"""The label and the kind of each option, by its id."""
_DOUBT: _Choices = {
    "retry": ("Run it again", "allow_once"),
    "done": ("It happened", "reject_once"),
    "fail": ("Count it as failed", "reject_once"),
}
_running: ContextVar["EditorView"] = ContextVar("running")
"""The view whose chat is at work. Every chat is told of each logged warning, even another's."""


class EditorView:
    """Updates wait in a queue, which keeps their order, until `start_sending` is called."""

    def __init__(self, client: acp.Client, session: str, chat: Chat) -> None:
        self._client, self._session, self._chat = client, session, chat
        self.is_waiting = asyncio.Event()
        """Set while it is the person's turn: the chat is idle, or a question is open."""
        self.was_cancelled = False
        self.answer: asyncio.Future[str] | None = None
        """The answer to an open question, which is the person's next message."""
        self.error: str | None = None
        """An error that nothing has followed yet. If nothing does, it is the prompt's outcome."""
        self.is_replaying = bool(chat.options.session)
        self._updates: asyncio.Queue[Any] = asyncio.Queue()
        self._sender: asyncio.Task[None] | None = None
        self._streamed: dict[str, str] = {}
        self._calls: set[str] = set()
        self._has_text = False
        """Whether the last update was text, which further text must be set apart from."""
        self._mode, self._plan = chat.modes.current, chat.status.plan

    def take_warnings(self) -> None:
        """Show what the current task logs in this session, and in no other."""
        _running.set(self)

    async def run(self) -> None:
        """Run the chat until it quits."""
        self.take_warnings()
        try:
            await self._chat.run(self)
        finally:
            self.is_waiting.set()

    def start_sending(self) -> None:
        self._sender = self._sender or asyncio.create_task(self._send_updates())

    def stop_sending(self) -> None:
        if self._sender:
            self._sender.cancel()

    async def flush(self) -> None:
        self.start_sending()
        await self._updates.join()

    def send(self, update: Any) -> None:
        self.show_error()
        self._updates.put_nowait(update)
        self._has_text = isinstance(update, schema.AgentMessageChunk)

    def show_error(self) -> None:
        error, self.error = self.error, None
        if error:
            self._say(f"Error: {content.plain(error)}")

    def begin_prompt(self) -> None:
        self.show_error()
        self.is_waiting.clear()
        self.was_cancelled = self._has_text = False

    def cancel(self) -> None:
        self.was_cancelled = True
        self._chat.cancel()
        self.show_status(self._chat.status)

    def show(self, entry: Entry) -> None:
        match entry:
            case Said() if self.is_replaying:  # The editor shows what is typed.
                self._send_text(schema.UserMessageChunk, entry.text)
            case Reply(agent=None):
                self._stream(entry)
            case Reply(is_done=True) if entry.text:  # Whole, since sub-agents speak at once.
                self._send_text(schema.AgentThoughtChunk, f"{entry.agent}: {entry.text}\n\n")
            case Step():
                self._show_call(entry.key, content.step_fields(entry, self._chat.host.workspace))
            case Notice() if _running.get(self) is not self:
                pass
            case Notice(level="error"):
                self.show_error()
                self.error = entry.text
            case Notice():
                self._say(content.plain(entry.text))
            case Table():
                self._say(content.markdown_table(entry))
            case Diff():
                self._say(content.fenced(entry.text, "diff"))

    def clear(self) -> None:
        """Nothing is shown before a session is loaded, and it is never replaced."""

    def show_status(self, status: Status) -> None:
        if self._mode != (mode := self._chat.modes.current):
            self._mode = mode
            self._updates.put_nowait(schema.CurrentModeUpdate(current_mode_id=mode))
        if self._plan != status.plan:
            self._plan = status.plan
            entries = [
                schema.PlanEntry(content=each.step, status=each.status, priority="medium")
                for each in status.plan
            ]
            self._updates.put_nowait(schema.AgentPlanUpdate(entries=entries))
        if not (status.is_busy or status.queued):
            self.is_waiting.set()

    async def ask_approval(self, proposal: Proposal) -> Decision | None:
        choices: _Choices = {"yes": ("Allow", "allow_once")}
        if proposal.always:
            choices["always"] = (f"Always allow {proposal.always}", "allow_always")
        choices["no"] = ("Reject", "reject_once")
        fields = content.proposal_fields(proposal, self._chat.host.workspace)
        choice = await self._choose(fields, choices)
        return Decision(cast(Any, choice)) if choice else None

    async def ask_question(self, question: str, options: tuple[str, ...]) -> str | None:
        """An answer in words ends the prompt, and the next one brings it."""
        self._say(content.plain(question))
        if options:
            choices: _Choices = {str(n): (text, "allow_once") for n, text in enumerate(options)}
            choices["other"] = ("Type an answer", "reject_once")
            choice = await self._choose({"title": question, "kind": "other"}, choices)
            if choice != "other":
                return choice and options[int(choice)]
        self.answer = asyncio.get_running_loop().create_future()
        self.is_waiting.set()
        try:
            return await self.answer
        finally:
            self.answer = None

    async def ask_doubt(self, doubt: str) -> Settled | None:
        shown = [content.text_content(content.fenced(doubt))]
        fields = {"title": doubt.partition("\n")[0], "kind": "other", "content": shown}
        return cast(Settled | None, await self._choose(fields, _DOUBT))

    async def ask_offer(self, offer: str) -> bool:
        """An editor has its own menu of modes."""
        return False

    async def _choose(self, fields: dict[str, Any], choices: _Choices) -> str | None:
        """The option's id. None if the editor fails, or gives one that was not on offer."""
        key, choice = f"request/{os.urandom(6).hex()}", None
        options = [
            schema.PermissionOption(option_id=option, name=name, kind=kind)
            for option, (name, kind) in choices.items()
        ]
        self._show_call(key, fields | {"status": "pending"})
        try:
            await self.flush()
            call = schema.ToolCallUpdate(tool_call_id=key, **fields)
            with suppress(ConnectionError, acp.RequestError, ValueError):
                response = await self._client.request_permission(
                    session_id=self._session, tool_call=call, options=options
                )
                if not isinstance(response.outcome, schema.AllowedOutcome):
                    self.cancel()
                elif response.outcome.option_id in choices:
                    choice = response.outcome.option_id
            return choice
        finally:
            label = choices[choice][0] if choice else "Not answered"
            status = "failed" if choice in (None, "no") else "completed"
            shown = [content.text_content(content.plain(label))]
            self._show_call(key, {"status": status, "content": shown})

    def _show_call(self, key: str, fields: dict[str, Any]) -> None:
        kind = schema.ToolCallProgress if key in self._calls else schema.ToolCallStart
        self._calls.add(key)
        self.send(kind(tool_call_id=key, **fields))

    def _stream(self, reply: Reply) -> None:
        """Text cannot be taken back, so a reply that starts over is a new paragraph."""
        sent = self._streamed.pop(reply.key, "")
        if not (sent and reply.text.startswith(sent)):
            self._say(reply.text)
        elif more := reply.text.removeprefix(sent):
            self._send_text(schema.AgentMessageChunk, more)
        if not reply.is_done:
            self._streamed[reply.key] = reply.text

    def _say(self, markdown: str) -> None:
        if markdown:
            self.show_error()
            self._send_text(schema.AgentMessageChunk, "\n\n" * self._has_text + markdown)

    def _send_text(self, kind: type[schema.ContentChunk], text: str) -> None:
        self.send(kind(content=schema.TextContentBlock(text=text)))

    async def _send_updates(self) -> None:
        while True:
            update = await self._updates.get()
            try:
                with suppress(ConnectionError):
                    await self._client.session_update(session_id=self._session, update=update)
            finally:
                self._updates.task_done()
