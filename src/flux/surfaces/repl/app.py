"""The prompt, and the live lines above it. It holds the terminal from its start to its end.

A request takes keys only once it is on the screen and the keyboard has been still, so what was
typed ahead stays in the draft.
"""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from flux import __version__
from flux.envelope.recovery import Settled
from flux.exceptions import UserError
from flux.present.terminal import escape_control, spinner
from flux.services.chat import answers, commands
from flux.services.chat.chat import Chat
from flux.services.chat.pastes import Pastes
from flux.services.chat.view import Decision, Entry, Notice, Proposal, Said, Status, ends_long_wait

if TYPE_CHECKING:
    from flux.surfaces.repl.page import Page

T = TypeVar("T")

_STILL_SECONDS = 0.7
_TICK_SECONDS = 0.1
_LONGEST_SHOWN = 1000
_KEYS = (
    "Enter sends; Alt-Enter, or \\ and Enter, starts a line. @ names a file, and Tab completes.\n"
    "Ctrl-C or Esc cancels, Ctrl-O unfolds output, Ctrl-R searches history, Ctrl-D quits.\n"
    "Shift-Tab changes the mode, Ctrl-V pastes an image, and !COMMAND runs a command."
)
_STYLES = {
    "mark": "ansicyan bold",
    "asking": "ansiyellow bold",
    "quiet": "dim",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default ansicyan bold noreverse",
    "completion-menu.meta.completion": "bg:default fg:default dim",
    "completion-menu.meta.completion.current": "bg:default ansicyan",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
}


class ChatCompleter(Completer):
    """The chat's completions, as prompt_toolkit takes them."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        """Listing files takes time, so none is given at once."""
        return ()

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        for found in await self._chat.completer.complete(document.text_before_cursor):
            yield Completion(found.text, -found.replaces, display_meta=found.about)


class Repl:
    """The REPL as a `View` of a chat."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._status, self._pastes = chat, chat.status, Pastes(_LONGEST_SHOWN)
        self._busy_since = self._last_key = 0.0
        self._is_used = False
        self._hint: StyleAndTextTuples = []
        self._typed: asyncio.Future[str] | None = None
        self._offered: asyncio.Future[bool] | None = None
        self._drawn = asyncio.Event()
        self._buffer = Buffer(
            completer=ChatCompleter(chat),
            complete_while_typing=Condition(lambda: not self._typed),
            history=InMemoryHistory(chat.history.read()),
        )
        output = create_output()
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # Nothing here depends on where the cursor is.
        self._app: Application[None] = Application(
            self._layout(),
            Style.from_dict({} if os.environ.get("NO_COLOR") else _STYLES),
            key_bindings=self._bindings(),
            erase_when_done=True,
            min_redraw_interval=0.03,
            before_render=lambda app: self._print_due(),
            after_render=lambda app: self._drawn.set(),
            output=output,
        )
        self._app.ttimeoutlen, self._app.timeoutlen = 0.05, 0.3
        self._app.key_processor.before_key_press += self._note_key
        chat.edit_prompt = self._edit

    async def run(self) -> None:
        app, workspace = self._app, escape_control(self._chat.host.workspace)
        app.output.write_raw(f"Flux {__version__} in {workspace}\n/help lists commands and keys.\n")
        screen = asyncio.create_task(self._hold_terminal())
        try:
            await self._drawn.wait()
            app.create_background_task(self._tick())
            await self._chat.run(self)
        finally:
            if app.is_running and not app.is_done:
                app.exit()
            await screen

    def show(self, entry: Entry) -> None:
        self._page.show(entry)
        if entry == Said("/help"):
            self._page.show(Notice(_KEYS))
        self._app.invalidate()

    def clear(self) -> None:
        """What was printed belongs to the terminal, and stays."""

    def show_status(self, status: Status) -> None:
        if ends_long_wait(self._status, status, time.monotonic() - self._busy_since):
            self._app.output.bell()
        if not self._status.is_busy:
            self._busy_since = time.monotonic()
        self._status = status
        self._app.invalidate()

    async def ask_approval(self, proposal: Proposal) -> Decision:
        from flux.surfaces.repl import drawing

        self._page.add(drawing.proposal(proposal))
        hint, offers_always = answers.approval_hint(proposal), bool(proposal.always)
        return await self._ask("Approve?", hint, lambda text: answers.decision(text, offers_always))

    async def ask_question(self, question: str, options: tuple[str, ...]) -> str:
        from flux.surfaces.repl import drawing

        self._page.add(drawing.question(question, options))
        hint = "a number, or your own words" if options else "in your own words"
        return await self._ask("Answer", hint, lambda text: answers.choice(text, options))

    async def ask_doubt(self, doubt: str) -> Settled:
        from flux.surfaces.repl import drawing

        self._page.add(drawing.question(doubt, answers.SETTLEMENTS.values()))
        return await self._ask("Settle it", "with 1, 2 or 3", answers.settlement)

    async def ask_offer(self, offer: str) -> bool:
        from flux.surfaces.repl import drawing

        self._page.add(drawing.question(offer, ()))
        await self._wait_for_quiet()
        while self._buffer.text:  # A draft that was begun earlier is a message.
            await self._wait_for_quiet()
        self._offered = asyncio.get_running_loop().create_future()
        self._app.invalidate()
        try:
            return await self._offered
        finally:
            self._offered = None
            self._app.invalidate()

    @cached_property
    def _page(self) -> "Page":
        """Loaded with the first entry, since the prompt need not wait for rich."""
        from flux.surfaces.repl.page import Page

        self._is_used = True
        return Page()

    async def _hold_terminal(self) -> None:
        try:
            with suppress(EOFError, OSError):  # The terminal has gone.
                await self._app.run_async(set_exception_handler=False)
        finally:
            self._drawn.set()
            self._chat.quit()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self._status.is_busy and not self._typed:
                self._app.invalidate()

    async def _wait_for_quiet(self) -> None:
        self._drawn.clear()
        self._app.invalidate()
        await self._drawn.wait()
        await asyncio.sleep(_TICK_SECONDS)  # For the keys that are still on their way.
        while (wait := self._last_key + _STILL_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def _ask(self, label: str, hint: str, read: Callable[[str], T | None]) -> T:
        self._app.output.bell()
        await self._wait_for_quiet()
        draft, since = self._buffer.document, time.monotonic()
        self._hint = [("class:asking", f"{label} "), ("", hint)]
        try:
            while True:
                self._buffer.reset()
                self._typed = asyncio.get_running_loop().create_future()
                self._app.invalidate()
                text = await self._typed
                if commands.is_command(text):
                    self._chat.submit(text)
                    continue
                if (answer := read(self._pastes.filled_in(text))) is not None:
                    self.show(Said(escape_control(self._chat.host.secrets.redact(text))))
                    return answer
                self._hint = [("class:asking", f"That is no answer. {label} "), ("", hint)]
        finally:
            self._typed = None
            self._busy_since += time.monotonic() - since
            self._buffer.reset(draft)
            self._app.invalidate()

    def _edit(self, text: str) -> None:
        lines = [self._pastes.stand_in(text), self._buffer.text]
        self._buffer.document = Document("\n".join(filter(None, lines)))
        self._app.invalidate()

    def _note_key(self, sender: object) -> None:
        self._last_key = time.monotonic()

    def _print_due(self) -> None:
        """Just before a frame, so the prompt is back at once and the terminal stays raw."""
        if self._is_used and (lines := self._page.take_due(self._width())):
            self._app.renderer.erase()
            self._app.output.write_raw("".join(f"{line}\r\n" for line in lines))

    def _width(self) -> int:
        return self._app.output.get_size().columns - 1

    def _layout(self) -> Layout:
        def text(content: Callable[[], Any], **options: Any) -> Window:
            return Window(FormattedTextControl(content), dont_extend_height=True, **options)

        search = SearchToolbar()
        draft = Window(
            BufferControl(self._buffer, search_buffer_control=search.control, preview_search=True),
            get_line_prefix=lambda line, wraps: [("class:mark", "  " if line or wraps else "> ")],
            wrap_lines=True,
            dont_extend_height=True,
        )
        rows: list[AnyContainer] = [
            text(lambda: [*self._live(), *self._activity()], wrap_lines=True),
            draft,
            search,
            CompletionsMenu(max_height=8),
            text(lambda: [("class:quiet", f"  {self._status}")]),
        ]
        return Layout(HSplit(rows, align=VerticalAlign.TOP), draft)

    def _live(self) -> StyleAndTextTuples:
        lines = self._page.live(self._width()) if self._is_used else []
        room = max(self._app.output.get_size().rows - 10, 1)
        return to_formatted_text(ANSI("".join(f"{line}\n" for line in lines[-room:])))

    def _activity(self) -> StyleAndTextTuples:
        if self._typed:
            return [("", "\n"), *self._hint]
        if self._offered:
            return [("class:asking", "\n[y/n] "), ("", "or just type your message")]
        if not self._status.is_busy:
            return []
        seconds = time.monotonic() - self._busy_since
        frame = spinner(seconds)
        queued = "".join(f"\n  queued: {text}" for text in self._status.queued)
        about = f"({seconds:.0f}s, Ctrl-C cancels){queued}"
        return [("class:mark", f"\n{frame}"), ("", " Working "), ("class:quiet", about)]

    def _send(self, event: KeyPressEvent) -> None:
        buffer = self._buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
            if not buffer.text.startswith("/"):
                buffer.insert_text(" ")
                return
        if buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif not buffer.text.strip():
            return
        elif self._typed and buffer.text.strip() != "/quit":
            if not self._typed.done():
                self._typed.set_result(buffer.text.strip())
            buffer.reset()
        elif self._answer_offer(buffer.text):
            buffer.reset()
        else:
            self._chat.submit(self._pastes.filled_in(buffer.text))
            buffer.reset(append_to_history=True)

    def _answer_offer(self, text: str) -> bool:
        answer = answers.yes_or_no(text)
        if answer is None or self._offered is None or self._offered.done():
            return False
        self._offered.set_result(answer)
        return True

    def _interrupt(self, event: KeyPressEvent) -> None:
        if self._status.is_busy:
            self._chat.cancel()
        elif self._buffer.text:
            self._buffer.reset(append_to_history=True)
        else:
            self.show(Notice("Ctrl-D or /quit leaves."))

    def _escape(self, event: KeyPressEvent) -> None:
        if self._buffer.complete_state:
            self._buffer.cancel_completion()
        elif self._status.is_busy:
            self._chat.cancel()

    def _paste_image(self, event: KeyPressEvent) -> None:
        try:
            self._buffer.insert_text(self._chat.images.attach_clipboard())
        except UserError as error:
            self.show(Notice(str(error), "warning"))

    def _bindings(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self._buffer
        in_draft = Condition(lambda: self._app.current_buffer is buffer)
        is_empty = Condition(lambda: not buffer.text)
        keys.add("enter", filter=in_draft)(self._send)
        keys.add("escape", "enter", filter=in_draft)(lambda event: buffer.insert_text("\n"))
        keys.add("c-c", filter=in_draft)(self._interrupt)
        keys.add(Keys.SIGINT)(self._interrupt)
        keys.add("escape", filter=in_draft)(self._escape)
        keys.add("c-d", filter=in_draft & is_empty)(lambda event: self._chat.quit())
        keys.add("s-tab", filter=~has_completions)(lambda event: self._chat.modes.cycle())
        keys.add("c-o")(lambda event: self._page.unfold())
        keys.add("c-z")(lambda event: self._app.suspend_to_background())
        keys.add(Keys.BracketedPaste, filter=in_draft)(
            lambda event: buffer.insert_text(
                self._pastes.take(event.data, buffer.text, self._chat.images)
            )
        )
        keys.add("c-v", filter=in_draft)(self._paste_image)
        return keys
