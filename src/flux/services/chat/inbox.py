"""What a person has sent and the chat has not yet taken: messages, which steer, and commands."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from flux.media import File
from flux.services.chat.answers import yes_or_no
from flux.services.chat.commands import is_command
from flux.services.chat.images import Images
from flux.settings.file_io import LARGEST
from flux.values import count

ONLY_LOOK = ("/diff", "/evidence", "/help", "/sessions", "/usage")
"""The commands that change nothing."""
_GO_ON, _STOP = "Go on", "Stop"


class Inbox:
    """The queue of a chat, and the `Person` of its turns."""

    def __init__(
        self,
        images: Images,
        choose: Callable[[str, tuple[str, ...]], Awaitable[str | None]],
        on_read: Callable[[Sequence[str]], None],
    ) -> None:
        self.queue: deque[str] = deque()
        self._images, self._choose, self._on_read = images, choose, on_read

    def unread(self) -> list[str]:
        """A message behind a command such as `/clear` is meant for after it, and so waits."""
        messages = []
        for text in self.queue:
            if not (is_command(text) or len(text.encode()) > LARGEST):
                messages.append(text)
            elif text.partition(" ")[0] not in ONLY_LOOK:
                break
        return messages

    def attached_to(self, message: str) -> list[File]:
        return self._images.named_in(message)

    def mark_read(self, messages: Sequence[str]) -> None:
        for text in messages:
            self.queue.remove(text)
        self._on_read(messages)

    async def may_go_on(self, calls: int) -> bool:
        """An answer in other words ends the turn, and is the next message."""
        question = f"This turn has made {count(calls, 'model call')}. Go on?"
        answer = (await self._choose(question, (_GO_ON, _STOP)) or _STOP).strip()
        choice = {_GO_ON.lower(): True, _STOP.lower(): False}.get(answer.lower(), yes_or_no(answer))
        if choice is None:
            self.queue.append(answer)
        return bool(choice)
