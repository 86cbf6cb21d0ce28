"""The input box. Keys take effect in the order typed, and a paste of any size is cheap."""

from collections.abc import Callable

from textual import events
from textual.binding import Binding
from textual.widgets import TextArea

from flux.services.chat.images import Images
from flux.services.chat.pastes import Pastes

INVITATION = "Ask for anything; @ names a file, and / a command"
_LONGEST_SHOWN = 2000


class Prompt(TextArea):
    """The input box. `take` sees each key first, and says whether it has used it."""

    BINDINGS = [Binding("ctrl+j,shift+enter,alt+enter", "new_line")]  # noqa: RUF012

    def __init__(
        self, take: Callable[[events.Key], bool], history: Callable[[], list[str]], images: Images
    ):
        super().__init__(compact=True, highlight_cursor_line=False, placeholder=INVITATION)
        self.cursor_blink = False
        self._take, self._submitted, self._images = take, history, images
        self._pastes = Pastes(_LONGEST_SHOWN)
        self._steps_back, self._draft, self._recalled = 0, "", ""

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    @property
    def is_recalled(self) -> bool:
        return bool(self._steps_back) and self.text == self._recalled

    def pop(self) -> str:
        """Empty the prompt, and give what it held with its pastes in full."""
        text = self._pastes.filled_in(self.text)
        self._pastes, self._steps_back = Pastes(_LONGEST_SHOWN), 0
        self.load_text("")
        return text

    def put_back(self, text: str) -> None:
        """Put text before the draft, to be edited."""
        self.load_text("\n".join(filter(None, [self._pastes.stand_in(text), self.text])))
        self.move_cursor(self.document.end)

    def complete(self, text: str, replaces: int) -> None:
        row, column = self.cursor_location
        self.replace(text, (row, column - replaces), (row, column), maintain_selection_offset=False)

    def action_new_line(self) -> None:
        self._type("\n")

    async def on_key(self, key: events.Key) -> None:
        key.stop()
        key.prevent_default()
        if self._take(key) or self._recall(key.key):
            return
        if key.is_printable and key.character:
            self._type(key.character)
        # Left to bubble, a binding such as Backspace would run after the letters typed behind it.
        elif bound := self.screen.active_bindings.get(key.key):
            await self.app.run_action(bound.binding.action, bound.node)

    def on_paste(self, paste: events.Paste) -> None:
        paste.stop()
        paste.prevent_default()
        self._type(self._pastes.take(paste.text, self.text, self._images))

    def _type(self, text: str) -> None:
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def _recall(self, key: str) -> bool:
        """Up on the first line and Down on the last go through the history."""
        if key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            steps = self._steps_back + 1
        elif key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            steps = self._steps_back - 1
        else:
            return False
        history = self._submitted()
        if not 0 <= steps <= len(history):
            return False
        if not self._steps_back:
            self._draft = self.text
        self._steps_back = steps
        self._recalled = self._pastes.stand_in(history[-steps]) if steps else self._draft
        self.load_text(self._recalled)
        self.move_cursor(self.document.end)
        return True
