"""One of an editor's sessions: a chat on a host of its own, which takes a prompt at a time."""

import asyncio
from collections.abc import Sequence

import acp
from acp import schema

from flux.exceptions import RunError, UserError
from flux.present.modes import ABOUT_MODES
from flux.services.chat.chat import Chat
from flux.services.chat.commands import available
from flux.surfaces.acp.prompt import message_of
from flux.surfaces.acp.view import EditorView

_LEAVE_THE_SESSION = ("/clear", "/quit", "/resume", "/rewind")
"""The commands that would put another session behind the id that the editor holds."""


class Session:
    def __init__(self, client: acp.Client, id: str, chat: Chat) -> None:
        self.chat, self.view = chat, EditorView(client, id, chat)
        self._running = asyncio.create_task(self.view.run())
        self._id, self._has_prompt = id, False

    @property
    def modes(self) -> schema.SessionModeState:
        modes = [
            schema.SessionMode(id=mode, name=mode.capitalize(), description=about)
            for mode, about in ABOUT_MODES.items()
        ]
        current = self.chat.modes.current
        return schema.SessionModeState(current_mode_id=current, available_modes=modes)

    async def open(self) -> None:
        """Wait until the chat has begun, and has shown a loaded session's history."""
        self.view.take_warnings()
        await self._wait()
        self.view.is_replaying = False
        commands = [
            schema.AvailableCommand.model_validate(
                {
                    "name": name.removeprefix("/"),
                    "description": about,
                    "input": {"hint": argument} if argument else None,
                }
            )
            for name, (about, argument) in (await available(self.chat.host)).items()
            if name not in _LEAVE_THE_SESSION
        ]
        self.view.send(schema.AvailableCommandsUpdate(available_commands=commands))

    async def prompt(self, blocks: Sequence[object]) -> schema.StopReason:
        """Returns when it is the person's turn again. Raises `RunError` if the turn failed."""
        view = self.view
        text, files = message_of(blocks, self.chat.host.workspace)
        if text and (word := text.split()[0]) in _LEAVE_THE_SESSION:
            raise UserError(f"{word} is for a terminal; here the editor opens and closes sessions")
        if self._has_prompt:
            raise UserError("this session is at work on a prompt; wait for it, or cancel it")
        if files and view.answer:
            raise UserError("a question is open, and its answer can only be text")
        self._has_prompt = True
        try:
            if not view.answer:
                await self._wait()
            if self.chat.session is None:  # Only now, or each idle panel would leave a session.
                self.chat.session = self.chat.host.start_session(session=self._id)
            view.begin_prompt()
            if view.answer:
                view.answer.set_result(text)
            else:
                self.chat.submit(" ".join([text, *map(self.chat.images.attach, files)]))
            await self._wait()
            error, view.error = view.error, None
            await view.flush()
        except asyncio.CancelledError:
            self.cancel()
            raise
        finally:
            self._has_prompt = False
        if view.was_cancelled:
            return "cancelled"
        if error:
            raise RunError(error)
        return "end_turn"

    def cancel(self) -> None:
        self.view.answer = None
        self.view.is_waiting.clear()
        self.view.cancel()

    async def close(self) -> None:
        async with self.chat.host:
            self.chat.quit()
            await asyncio.wait([self._running])
            await self.view.flush()
            self.view.stop_sending()

    async def _wait(self) -> None:
        if not self._running.done():
            await self.view.is_waiting.wait()
        if self._running.done():
            self._running.result()
            raise UserError("this session is closed")
