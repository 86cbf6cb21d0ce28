"""The chat's completions, as prompt_toolkit takes them."""

from collections.abc import AsyncGenerator, Iterable

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from flux.services.chat.chat import Chat


class ChatCompleter(Completer):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        """Listing files takes time, so none is given at once."""
        return ()

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        for found in await self._chat.completions(document.text_before_cursor):
            yield Completion(found.text, -found.replaces, display_meta=found.about)
