"""The menus by the prompt, which keeps the focus. No key answers what was not yet on screen."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from rich.text import Text
from textual import events
from textual.timer import Timer
from textual.widgets import OptionList

from flux.services.chat.answers import yes_or_no
from flux.services.chat.commands import is_command
from flux.services.chat.view import Completion
from flux.surfaces.tui.prompt import INVITATION, Prompt

_QUIET_SECONDS = 0.3


class Menu(OptionList, can_focus=False):
    def offer(self, rows: Sequence[Text], highlighted: int | None = None) -> None:
        self.set_options(rows)
        self.highlighted = highlighted
        self.display = bool(rows)

    def steer(self, key: str) -> bool:
        if key == "up":
            self.action_cursor_up()
        elif key == "down":
            self.action_cursor_down()
        return key in ("up", "down")


class Completions(Menu):
    def __init__(self, prompt: Prompt) -> None:
        super().__init__()
        self._prompt, self._typed = prompt, ""
        self._found: list[Completion] = []

    def suggest(self, typed: str, found: list[Completion]) -> None:
        self._typed, self._found = typed, found
        width = max((len(each.text) for each in found), default=0) + 2
        rows = [Text.assemble(each.text.ljust(width), (each.about, "dim")) for each in found]
        # Enter takes the highlighted row, which must not turn a whole name into another.
        goes_on = found and found[0].text.startswith(typed[len(typed) - found[0].replaces :])
        self.offer(rows, 0 if goes_on else None)

    def take(self, key: str) -> bool:
        if not self._found or self._typed != self._prompt.before_cursor:
            return False
        if key == "tab" or (key == "enter" and self.highlighted is not None):
            self._accept(self.highlighted or 0)
        elif key == "escape":
            self.suggest("", [])
        else:
            return self.steer(key)
        return True

    def on_option_list_option_selected(self, selected: OptionList.OptionSelected) -> None:
        self._accept(selected.option_index)

    def _accept(self, index: int) -> None:
        if self._found and self._typed == self._prompt.before_cursor:
            chosen = self._found[index]
            self._prompt.complete(chosen.text + " " * chosen.text.startswith("@"), chosen.replaces)
        self.suggest("", [])


class Choices(Menu):
    """A request's answers. It opens once that is drawn, the prompt is empty and no key is pressed.

    Until then keys go on into the message that the person was typing.
    """

    def __init__(self, prompt: Prompt) -> None:
        super().__init__()
        self._prompt = prompt
        self._answer: asyncio.Future[int | str] | None = None
        self._labels: dict[str, str] = {}
        self._in_words = ""
        self.is_optional = False
        """Whether it is an offer, where any words but yes or no are a message."""
        self._opened_at: float | None = None
        self._timer: Timer | None = None

    @property
    def is_asking(self) -> bool:
        return self._answer is not None and not self._answer.done()

    @property
    def is_open(self) -> bool:
        return self.is_asking and self._opened_at is not None

    async def ask(self, labels: dict[str, str], in_words: str, is_optional: bool) -> int | str:
        """The index of the label that was chosen, or the line that was typed."""
        self._labels, self._in_words, self.is_optional = labels, in_words, is_optional
        self._answer = asyncio.get_running_loop().create_future()
        self.call_after_refresh(self._wait_for_quiet)
        try:
            return await self._answer
        finally:
            self._answer = None
            self._close()

    def take(self, key: events.Key) -> bool:
        if not self.is_asking:
            return False
        if self._opened_at is None or key.time < self._opened_at:
            self._close()
            self.call_after_refresh(self._wait_for_quiet)
            return False
        if key.key != "enter":
            return not self._prompt.text and self.steer(key.key)
        text = self._prompt.text.strip()
        if is_command(text) or (self.is_optional and text and yes_or_no(text) is None):
            return False
        if words := self._prompt.pop().strip():
            self._give(words)
        elif self.highlighted is not None:
            self._give(self.highlighted)
        return True

    def on_option_list_option_selected(self, selected: OptionList.OptionSelected) -> None:
        if self._opened_at is not None and selected.time > self._opened_at:
            self._give(selected.option_index)

    def _give(self, answer: int | str) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)

    def _wait_for_quiet(self) -> None:
        self._close()
        if self.is_asking:
            self._timer = self.set_timer(_QUIET_SECONDS, self._open)

    def _open(self) -> None:
        if self._prompt.text or not self.is_asking:
            self._wait_for_quiet()
            return
        rows = [Text.assemble((f"{key}  ", "bold"), text) for key, text in self._labels.items()]
        self.offer(rows)
        self._prompt.placeholder = self._in_words
        self._opened_at = monotonic()

    def _close(self) -> None:
        if self._timer:
            self._timer.stop()
        self._opened_at = None
        self._prompt.placeholder = INVITATION
        self.offer([])
